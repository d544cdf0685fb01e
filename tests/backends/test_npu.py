"""The `npu` back end against tests/support/standin_host. Nothing here has touched a device."""

import json
import subprocess
import sys
import textwrap
import zipfile

import pytest

import standin_host

PRELUDE = """
import npulab as lab
import os, sys, pictures, pytest, torch, torch_npu
from npulab.errors import SetupError
from profiled_kernels import add
x = torch.arange(300.0, device=lab.device)
"""


@pytest.fixture
def on_npu(tmp_path):
    def run(code, *, prelude=PRELUDE, row="9.1", chip="Ascend910B1", **settings):
        script = tmp_path / "script.py"
        script.write_text(prelude + textwrap.dedent(code))
        env = standin_host.environment(tmp_path, row, chip=chip) | settings
        return subprocess.run([sys.executable, script], env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def assert_silent_success(done):
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr


def test_picks_the_device_launches_on_it_and_does_not_pretend(on_npu):
    code = """
        assert (lab.backend, str(lab.device), torch.npu.current_device()) == ("npu", "npu:1", 1)
        assert (lab.vector_cores, lab.cube_cores) == (48, 24)
        assert add(x, x).tolist() == list(range(0, 600, 2))
        assert "add_kernel" in torch_npu._chip.queued
        lab.pretend_npu()
        assert sys.modules["torch_npu"] is torch_npu and torch.npu is torch_npu.npu
    """
    assert_silent_success(on_npu(code, TILE_FWK_DEVICE_ID="1"))


def test_a_check_runs_on_the_device_and_compiles_for_its_chip_with_its_compiler(on_npu):
    code = """
        from compiler_kernels import looped
        assert "also run as compiled for 910B4 (1.0.0)" in lab.check(add, torch.add, x, x).detail
        assert "add_kernel" in torch_npu._chip.queued
        assert (lab.vector_cores, lab.cube_cores) == (40, 20)
        lab.check(add, torch.sub, x, x, expect="mismatch")

        # This fits with 1.2.0, and not with the host's 1.0.0.
        def too_large():
            with torch.device("npu"):
                return looped(16384)

        assert "It fits with" in str(lab.check(too_large, lambda: x, expect="ub-overflow").error)
        assert lab.compile_for_npu(too_large).ok
        assert lab.compile_for_npu(too_large).kernels[0].chip == "Ascend910B4"

        # The host's PyPTO is too old for the lessons, so ours computes the values, and says so.
        from pypto_kernels import minimum
        square = torch.ones(8, 8, device="npu")
        assert "PyPTO's verifier" in lab.check(minimum, torch.minimum, square, square).detail
        profile = lab.profile({"pypto": minimum, "torch": torch.minimum}, square, square)
        assert not profile.on_device

        # Showing it must not start a measurement, which would compute PyPTO's values at any size.
        import dataclasses, pictures
        assert pictures.png(dataclasses.replace(profile, measure=None))
    """
    done = on_npu(code, row="8.5", chip="Ascend910B4")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_pypto_kernel_from_a_cell_is_simulated_beside_the_device(on_npu):
    code = """
        from npulab.course import cells
        kernels = cells.load(9)
        square = torch.ones(256, 256, device="npu")
        assert lab.simulate(kernels["minimum"], square, square).cycles > 0
    """
    assert_silent_success(on_npu(code))


def test_pypto_runs_on_the_device_and_its_mistakes_and_simulations_never_do(on_npu):
    code = """
        from functools import partial
        from pypto_kernels import minimum
        square = torch.ones(256, 256, device="npu")
        whole = partial(minimum, view=(256, 256), tile=(256, 256))
        lab.check(whole, torch.minimum, square, square, expect="ub-overflow")
        assert lab.simulate(minimum, square, square).kernels[0].tasks == 16
        assert "PYPTO_minimum_kernel" not in torch_npu._chip.queued
        assert "run on Ascend910B1" in lab.check(minimum, torch.minimum, square, square).detail
        assert "PYPTO_minimum_kernel" in torch_npu._chip.queued
    """
    done = on_npu(code)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_report_has_versions_verdicts_and_each_kernels_time(tmp_path):
    command = [sys.executable, "-m", "npulab", "report", "00", "-o", "report.zip"]
    env = standin_host.environment(tmp_path, "9.0")
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(tmp_path / "report.zip") as archive:
        summary, results = archive.read("summary.txt").decode(), json.loads(archive.read("results.json"))
    assert "9.0.0, with Ascend910B3" in summary
    assert "problem" not in summary
    assert results["packages"]["torch_npu"] == "2.10.0"
    lesson, solutions = results["notebooks"]
    assert [(each["passed"], each["warnings"]) for each in (lesson, solutions)] == [(True, [])] * 2
    times = {each["name"]: each for each in lesson["times"]}
    assert set(times) == {"our kernel", "torch", "celsius_kernel"}
    # Steps 13 to 22 are recorded, and the stand-in's kernels take as long as their step's number.
    assert times["celsius_kernel"]["duration_us"] == 17.5
    assert times["celsius_kernel"]["arguments"]["degrees_ptr"] == {"shape": [8192], "dtype": "float32"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TILE_FWK_DEVICE_ID": "2"}, "sees NPUs 0 to 1"),
        ({"STANDIN_NPUS": "0", "NPULAB_BACKEND": "npu"}, "sees no device"),
        ({"STANDIN_FAULT": "no-cann"}, "set_env.sh"),
    ],
)
def test_a_missing_or_broken_npu_is_an_error(on_npu, settings, message):
    done = on_npu("import npulab, torch", prelude="", **settings)
    assert "SetupError" in done.stderr
    assert message in done.stderr


def test_profiles_with_the_agreed_settings_and_in_silence(on_npu, tmp_path):
    code = """
        result = lab.profile({"once": add, "twice": lambda a, b: add(add(a, b), b)}, x, x)
        # Steps 13 to 42 are recorded, and the stand-in's kernels take as long as their step's number.
        assert result.table["duration_us"].tolist() == [27.5, 55.0]
        assert result.table["runs"].tolist() == [30, 30]
        assert (set(result.table["clock"]), result.device_name) == ({"device"}, "Ascend910B1")
        assert result.kernels["aiv_mte2_ratio"].tolist() == [0.75] * 90
        assert any("Ascend910B1" in text for text in pictures.texts(*pictures.figures(result)))

        api = torch_npu.profiler
        made = api.profiles[0]
        assert set(made.activities) == {api.ProfilerActivity.CPU, api.ProfilerActivity.NPU}
        assert vars(made.schedule) == dict(skip_first=10, wait=0, warmup=3, active=30, repeat=1)
        assert made.record_shapes and made.step_num == 43
        assert made.experimental_config.profiler_level == api.ProfilerLevel.Level1
        assert made.experimental_config.aic_metrics == api.AiCMetrics.PipeUtilization
    """
    assert_silent_success(on_npu(code, NPULAB_CACHE=str(tmp_path / "cache")))
    assert not list(tmp_path.rglob("*_ascend_pt"))


def test_the_profilers_failures_are_explained_or_survived(on_npu):
    code = """
        os.environ["STANDIN_FAULT"] = "no-msprof"
        with pytest.raises(SetupError, match="msprof command not found"):
            lab.profile(add, x, x)

        os.environ["STANDIN_FAULT"] = "no-steps"
        assert lab.profile(lambda a: add(add(a, a), a), x).table["duration_us"].tolist() == [55.0]
        turns = iter(range(1000))
        with pytest.raises(SetupError, match="which call launched each"):
            lab.profile(lambda a: next(turns) % 2 or add(a, a), x)
    """
    assert_silent_success(on_npu(code))


def test_a_triton_whose_launches_cannot_be_seen_still_launches_and_says_so(on_npu):
    prelude = """if True:
        import functools, torch, torch_npu, triton
        run = triton.JITFunction.run
        triton.JITFunction.__getitem__ = lambda kernel, grid: functools.partial(run, kernel, grid=grid, warmup=False)
    """
    code = """
        assert "cannot see the launches" in sys.modules["npulab.backends"].active().blind
        assert add(x, x).tolist() == list(range(0, 600, 2))
    """
    done = on_npu(code, prelude=prelude + PRELUDE)
    assert done.returncode == 0, done.stderr


@pytest.mark.long
def test_an_ascend_950_is_the_default_chip_and_gets_no_simulated_time(on_npu):
    code = """
        assert "also run as compiled for 950PR_9599" in lab.check(add, torch.add, x, x).detail
        assert lab.simulate(add, x, x).source == "simulated for Ascend910B1"
    """
    done = on_npu(code, row="9.2", chip="Ascend950PR_9599")
    assert done.returncode == 0, done.stderr
