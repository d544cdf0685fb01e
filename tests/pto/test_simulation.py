import json
import subprocess
from functools import partial
from itertools import pairwise

import pypto
import pytest
import torch

import npulab as lab
import pictures
from npulab.pto import headers
from npulab.views import units
from pypto_kernels import minimum, run


def labels(result):
    (figure,) = pictures.figures(result)
    return pictures.texts(figure)


X = torch.ones(256, 256)


@pytest.fixture(scope="module")
def simulation():
    return lab.simulate(minimum, X, X)


def test_each_tile_is_a_task_on_a_vector_core(simulation):
    (kernel,) = simulation.kernels
    assert kernel.tasks == (256 // 32) * (256 // 128)
    assert [core.unit for core in kernel.cores] == ["cube"] * 24 + ["vector"] * 48
    busy = [core for core in kernel.cores if core.tasks]
    assert {core.unit for core in busy} == {"vector"}
    assert set(busy[0].pipes) == {"MTE_IN", "VECTOR_ALU", "MTE_OUT"}
    assert 0 < max(end for core in busy for _, end in core.tasks) <= simulation.cycles


def test_the_graphs_follow_one_view_down_to_its_tiles(simulation):
    body = simulation.graphs().body

    def shapes(operations):
        return [each.shape for each in operations if each.opcode == "MINIMUM"]

    assert shapes(body.tensor) == [(64, 128)]
    assert shapes(body.tile) == [(32, 128)] * 2
    assert [[each.opcode for each in block] for block in body.blocks] == [
        ["COPY_IN", "COPY_IN", "MINIMUM", "COPY_OUT"]
    ]
    assert [(sorted(task.inputs), task.outputs) for task in body.execute] == [(["x", "y"], ("out",))] * 2


def test_the_code_is_pyptos_and_holds_no_path(simulation):
    (source,) = simulation.code().sources
    assert "TMin" in source
    assert "/tmp" not in source
    assert "<b>TMin</b>" in pictures.html(simulation.code())


def test_it_shows_as_pictures(simulation):
    assert repr(simulation) == "<simulation: minimum_kernel>"
    assert {
        f"minimum_kernel: {simulation.cycles:,} cycles ({units.duration(simulation.duration_us)}), "
        "simulated by PyPTO's cost model",
        "16 tasks on 16 of the model's 72 cores. "
        f"Dashed: the roofline bound, {units.duration(simulation.roofline_us)}.",
    } <= set(labels(simulation))
    nodes = [text for text in labels(simulation.graphs()) if text.startswith("MINIMUM")]
    assert nodes == ["MINIMUM\n64×128"] + ["MINIMUM\n32×128"] * 3


def test_the_perfetto_file_overwrites_nothing(simulation, tmp_path):
    simulation.save_perfetto(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (tmp_path / "mine.json").write_text("mine")
    with pytest.raises(FileExistsError):
        simulation.save_perfetto(tmp_path / "mine.json")
    assert (tmp_path / "mine.json").read_text() == "mine"


def test_launches_add_up_and_the_callers_tensors_are_left_alone(simulation):
    def product(a, out):
        for _ in pypto.loop(1):
            pypto.set_cube_tile_shapes([128, 128], [128, 128], [128, 128])
            out[:] = pypto.matmul(a, a, pypto.DT_FP32)

    out = torch.full_like(X, 7)
    both = lab.simulate(lambda x, out: run(product, minimum(x, x), out), X, out)
    assert both.cycles == simulation.cycles + both.kernels[1].cycles
    assert {core.unit for core in both.kernels[1].cores if core.tasks} == {"cube"}
    assert any("MUL" in text for text in labels(both.graphs(1)))
    assert (out == 7).all()


def test_a_function_with_no_pypto_kernel_goes_to_the_other_model():
    assert lab.simulate(torch.minimum, X, X, chip="Ascend910B3").source == "simulated for Ascend910B3"


def test_a_sweep_agrees_with_simulate_and_marks_what_does_not_fit(simulation):
    sweep = lab.sweep(minimum, X, X, view=[(64, 128), (256, 256)], tile=[(32, 128), (256, 256)])
    assert sweep.trials[0].cycles == simulation.cycles
    assert [trial.error and trial.error.kind for trial in sweep.trials] == [None, None, None, "ub-overflow"]
    assert sweep.best.cycles == min(trial.cycles for trial in sweep.trials[:3])
    best = f"{units.duration(sweep.best.duration_us)}\n(best)"
    assert {best, "does not fit", "32×128", "64×128"} <= set(labels(sweep))


def test_a_sweep_in_which_nothing_works_raises():
    with pytest.raises(lab.KernelError, match="Unified Buffer"):
        lab.sweep(partial(minimum, view=(256, 256)), X, X, tile=[(256, 256)])


@pytest.mark.parametrize(
    "settings", [{}, {"tile": []}, {"tile": range(10**12)}, {"a": [1], "b": [1], "c": [1]}]
)
def test_an_impossible_sweep_is_refused(settings):
    with pytest.raises(ValueError, match="one or two lists"):
        lab.sweep(minimum, X, X, **settings)


def test_a_kernel_with_branches_and_a_carried_value_runs_in_single_file():
    def column_sums(x, out):
        total = pypto.tensor([8, 16], pypto.DT_FP32)
        for row in pypto.loop(0, 24, 8):
            part = pypto.view(x, [8, 16], [row, 0]) * 2.0
            total[:] = part if pypto.cond(pypto.is_loop_begin(row)) else total + part
            if pypto.cond(pypto.is_loop_end(row)):
                out[:] = total

    simulation = lab.simulate(partial(run, column_sums), torch.ones(24, 16), torch.ones(8, 16))
    tasks = sorted(task for core in simulation.kernels[0].cores for task in core.tasks)
    assert len(tasks) == 3
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(tasks))
    assert "ADD" in [operation.opcode for operation in simulation.graphs().body.tensor]


def test_gxx_finds_the_precompiled_headers_and_can_include_them_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", "")
    headers.precompile()
    (tmp_path / "a.cpp").write_text(
        "#include <stdint.h>\n#include <cstdint>\n#include <stdint.h>\nint64_t x;"
    )
    done = subprocess.run(
        ["g++", *headers._FLAGS, "-H", "-S", "a.cpp"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stderr.startswith("! ")  # Its mark for a precompiled header.


@pytest.mark.parametrize("tile", [48, 128])
def test_the_roofline_of_a_product_does_not_follow_its_tile(tile):
    @pypto.frontend.jit
    def kernel(a: pypto.Tensor([128, 128], pypto.DT_FP16), out: pypto.Tensor([128, 128], pypto.DT_FP32)):
        pypto.set_cube_tile_shapes([tile, tile], [tile, tile], [tile, tile])
        out[:] = pypto.matmul(a, a, pypto.DT_FP32)

    (estimate,) = lab.simulate(
        lambda a: kernel(a, torch.empty(128, 128)), torch.ones(128, 128).half()
    ).kernels
    assert estimate.cube_cycles == (128 // 16) ** 3
