"""The first import explains what stands in its way, and never falls back in silence."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import npulab
from npulab.backends import select
from npulab.errors import SetupError
from npulab.triton_ascend import installation


def fake_triton(backend, **language):
    """A test double for another Triton."""
    driver = SimpleNamespace(
        active=SimpleNamespace(get_current_target=lambda: SimpleNamespace(backend="cuda"))
    )
    return SimpleNamespace(
        __version__="3.9.0",
        backends=SimpleNamespace(backends={backend: None}),
        language=SimpleNamespace(**language),
        runtime=SimpleNamespace(driver=driver),
    )


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [
        ("NPULAB_BACKEND", "tpu", "one of npu, cuda, cpu"),
        ("NPULAB_BACKEND", " CUDA ", "sees no NVIDIA GPU"),
        ("NPULAB_BACKEND", "npu", "torch_npu is not installed"),
        ("TRITON_INTERPRET", "1", "unset TRITON_INTERPRET"),
        ("NPULAB_TOOLS", "/nonexistent", "npulab setup"),
    ],
)
def test_the_environment(variable, value, says, monkeypatch):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SetupError, match=says):
        select.start()


def test_a_host_with_an_npu_and_no_torch_npu(monkeypatch, tmp_path):
    (tmp_path / "davinci0").touch()
    monkeypatch.setattr(select, "_DEVICE_FILES", tmp_path)
    monkeypatch.delenv("NPULAB_BACKEND", raising=False)
    with pytest.raises(SetupError, match=r"This host has an NPU.*NPULAB_BACKEND=cpu"):
        select.start()


def test_upstream_triton_loaded_first(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", fake_triton("nvidia"))
    with pytest.raises(SetupError, match="make `import npulab` the first import"):
        installation.load_ours()


@pytest.mark.parametrize(("device", "says"), [("cuda", "no block pointers"), ("npu", "compiles for cuda")])
def test_a_triton_that_cannot_serve_the_device(device, says, monkeypatch):
    triton = fake_triton("nvidia")
    monkeypatch.setitem(sys.modules, "triton", triton)
    monkeypatch.setitem(sys.modules, "triton.language", triton.language)
    with pytest.raises(SetupError, match=says):
        installation.require_loadable(device, remedy="")


def test_the_public_names():
    """What is here stays, in every later release."""
    facts = {"backend", "device", "vector_cores", "cube_cores", "KernelError"}
    calls = {"check", "trace", "profile", "read_profile", "compile_for_npu", "simulate", "sweep"}
    calls |= {"exercise", "draw", "recorded", "pretend_npu", "tune", "fetch_model", "as_dict"}
    assert set(npulab.__all__) == facts | calls
    assert all(callable(getattr(npulab, name)) for name in calls)


def run(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )


def test_importing_loads_nothing_heavy_and_does_not_depend_on_the_command_line():
    code = """if True:
        import sys
        sys.argv = ["npulab"]
        import npulab
        assert "torch" not in sys.modules
        import triton
        assert triton.runtime.driver.active.get_current_target().backend == "npu"
    """
    assert run(code).stderr == ""


def test_a_failed_start_fails_again_when_the_cell_is_run_again():
    code = """if True:
        import npulab
        for _ in range(2):
            try:
                import triton
            except RuntimeError as error:
                print(str(error)[:22])
    """
    assert run(code, NPULAB_BACKEND="tpu").stdout == "NPULAB_BACKEND is 'tpu\n" * 2
