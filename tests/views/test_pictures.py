"""What each picture shows: its labels, and the values that its shapes stand for."""

import dataclasses
import subprocess
import sys

import pytest
import torch

import made_up_profiles
import npulab as lab
import pictures
from npulab.course import cells
from npulab.views import units

pytestmark = pytest.mark.skipif(lab.backend != "cpu", reason="needs the cpu back end")
X = torch.ones(1000)


@pytest.fixture(scope="module")
def add():
    return cells.load(1)["add"]


def test_a_profile_draws_simulated_time_its_bound_and_pipe_ratios(add):
    large = torch.empty(1 << 26)
    functions = {"triton": add, "twice": lambda x, y: x + y + y, "scan": lambda x, y: x.cumsum(0)}
    result = lab.profile(functions, large, torch.empty_like(large))
    (figure,) = pictures.figures(result)
    times, traffic, ratios = figure.axes
    assert pictures.bar_lengths(times) == result.simulated["duration_us"].tolist()
    assert times.collections[-1].get_offsets()[:, 0].tolist() == result.simulated["roofline_us"].tolist()
    assert pictures.bar_lengths(traffic) == [768, 1536, 512]
    assert [text for text in pictures.texts(times) if text.endswith("*")] == ["504 µs *"]
    assert {"triton: add_kernel", "memory bandwidth", "MTE2"} <= set(pictures.texts(ratios))
    assert "Time simulated for Ascend910B3; not measured" in pictures.texts(figure)


def test_the_bytes_of_torchs_product_are_marked_as_a_lower_bound():
    (figure,) = pictures.figures(lab.profile({"mm": torch.mm, "add": torch.add}, *torch.empty(2, 1024, 1024)))
    assert [text for text in pictures.texts(figure.axes[1]) if text.startswith("12 M")] == [
        "12 MiB †",
        "12 MiB",
    ]


def test_a_swimlane_draws_each_program_and_names_the_bottleneck(add):
    (figure,) = pictures.figures(lab.simulate(add, *torch.empty(2, 1 << 22)))
    cores, pipes = figure.axes
    assert len(cores.collections[0].get_paths()) == 40
    lanes = [label.get_text().rpartition(" ")[0] for label in pipes.get_yticklabels()]
    assert lanes == ["loads (MTE2)", "vector unit", "stores (MTE3)", "scalar unit"]
    shown = "\n".join(pictures.texts(figure))
    assert "simulated for Ascend910B3" in shown and "Bottleneck: memory bandwidth\nadd_kernel, line" in shown


def test_each_result_has_a_text_form(add):
    for result, text in (
        (lab.compile_for_npu(add, X, X), "add_kernel(BLOCK=4096) fits: UB 98,304 of 196,608 bytes"),
        (lab.trace(add, X, X), "add_kernel writes 1,000 of 1,000 elements of out_ptr"),
        (lab.check(add, torch.add, X, X), "add matches torch"),
        (lab.profile(add, X, X), "simulated for Ascend910B3"),
        (lab.sweep(add, X, X, block=[4096]), "block=4096: "),
        (lab.recorded("add", add), "add, recorded on NVIDIA H100"),
    ):
        assert text in str(result)


def test_a_profile_on_the_hosts_clock_draws_its_table(add):
    result = lab.profile({"triton": add, "twice": lambda x, y: x + y + y}, X, X, clock="host")
    (figure,) = pictures.figures(result)
    times, traffic = figure.axes
    assert {"triton", "twice", *map(units.duration, result.table["duration_us"])} <= set(
        pictures.texts(times)
    )
    assert pictures.bar_lengths(traffic) == pytest.approx([12_000 / 1024, 24_000 / 1024])
    assert any("host time is no guide to NPU speed" in text for text in pictures.texts(figure))


def test_a_capture_draws_each_kernels_total_and_what_bounds_it(tmp_path):
    path = made_up_profiles.write(tmp_path / "kernel_details.csv", None)
    (figure,) = pictures.figures(lab.read_profile(path))
    assert pictures.bar_lengths(figure.axes[0]) == [1200.5, 300.25, 80.5, 1.5]
    assert {"MatMul_1", "80.5 µs (2×)", "0.95", "cube unit", "loads (MTE2)"} <= set(pictures.texts(figure))


def test_a_recording_draws_the_recorded_times_and_names_the_device(add):
    shown = lab.recorded("add", add)
    (figure,) = pictures.figures(shown)
    times = shown.result.measurements["add"].times
    assert pictures.bar_lengths(figure.axes[0]) == [each.median_us for each in times.values()]
    assert any("a GPU, not an Ascend NPU" in text for text in pictures.texts(figure))


def test_a_trace_has_a_panel_for_each_access_and_counts_the_bytes(add):
    (figure,) = pictures.figures(lab.trace(add, X, X))
    assert {
        "x_ptr (1000), read",
        "y_ptr (1000), read",
        "out_ptr (1000), written",
        "a masked-off lane pointed here",
        "Counted from the executed kernel: 8,000 bytes read and 4,000 written.",
    } <= set(pictures.texts(figure))


def test_the_compilers_report_draws_each_buffer_and_each_operation(add):
    memory, pipes = map(pictures.texts, pictures.figures(lab.compile_for_npu(add, X, X)))
    assert sum("\n16 KiB" in text for text in memory) == 6
    assert "UB: 96 of 192 KiB (50%)" in memory
    assert [text for text in pipes if text in ("load", "vadd", "store")] == ["load", "load", "vadd", "store"]


def test_a_sweep_names_the_setting_that_changes_the_result(add):
    swept = lab.sweep(lambda x, n=2**16: add(x[:n], x[:n]), torch.ones(2**16), n=[2**16, 8])
    assert "changes the result" in pictures.texts(*pictures.figures(swept))
    assert "The results were not compared." not in pictures.texts(*pictures.figures(swept))
    unchecked = dataclasses.replace(swept, unchecked="the reason")
    assert "The results were not compared." in pictures.texts(*pictures.figures(unchecked))


def test_whichever_picture_comes_first_keeps_matplotlib_out_of_the_home_folder():
    # Each import stops where it first asks for matplotlib, which reads the variable only then.
    script = """
import importlib, os, sys
import npulab
npulab.backend
sys.modules["matplotlib"] = None
views = {"npulab." + view.partition(":")[0] for view in npulab._VIEWS.values() if view}
for name in sorted({*views, "npulab_lessons.diagrams.chip"}):
    os.environ.pop("MPLCONFIGDIR", None)
    try:
        importlib.import_module(name)
    except ModuleNotFoundError:
        print(name, "MPLCONFIGDIR" in os.environ)
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "npulab.views.sweep True" in said
    assert [line for line in said if line.endswith("False")] == []
