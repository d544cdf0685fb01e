"""Each fault is set up for real, in the environment that the doctor's child inherits."""

import pytest

from npulab import versions
from npulab.cli import main
from npulab.install import doctor, machine


@pytest.fixture
def diagnose(capsys):
    def run(expected_status=1):
        assert main(["doctor"]) == expected_status
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Writes stand-in packages where the child will find them."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def test_a_working_machine_really_runs_each_tool(diagnose):
    said = diagnose(expected_status=0)
    assert "ok Triton kernel ran, and agrees with torch" in said
    assert "ok inspection bounds, races, the compiler's report and simulated times work" in said
    assert "ok Huawei's compiler 1.2.0 and 1.0.0 compiled" in said
    assert "ok PyPTO kernel ran, and agrees with torch" in said


def test_set_up_not_yet_run(diagnose, tmp_path, monkeypatch):
    monkeypatch.setenv("NPULAB_TOOLS", str(tmp_path))
    monkeypatch.setenv("NPULAB_BACKEND", "cpu")
    said = diagnose()
    assert "problem ascendnpu-ir 1.0.0 Not installed. Run `npulab setup`" in said
    assert "note PyPTO calculator Not built" in said
    assert "problem back end Triton-Ascend is not installed" in said


def test_the_interpreter_left_on_and_no_gxx(diagnose, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("PATH", str(tmp_path))
    said = diagnose()
    assert "`unset TRITON_INTERPRET`" in said
    assert "note g++ Not found" in said
    assert "`apt install g++`" in said


def test_torch_npu_without_cann(diagnose, plant, monkeypatch):
    monkeypatch.delenv("NPULAB_BACKEND", raising=False)
    monkeypatch.delenv("TORCH_DEVICE_BACKEND_AUTOLOAD", raising=False)
    plant("torch_npu.py", "raise ImportError('libhccl.so: cannot open shared object file')")
    plant("torch_npu-2.7.1.dist-info/METADATA", "Name: torch_npu\nVersion: 2.7.1\n")
    plant("torch_npu-2.7.1.dist-info/entry_points.txt", "[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    said = diagnose()
    assert "problem back end torch_npu is installed but does not load: libhccl.so" in said
    assert "set_env.sh" in said


def test_a_library_that_kills_python_does_not_kill_the_doctor(diagnose, plant):
    plant("torch.py", "import os; os.kill(os.getpid(), 9)")
    assert "In the next trial, Python was stopped from outside (Killed)" in diagnose()


def test_a_trial_that_hangs_is_stopped(diagnose, plant, monkeypatch):
    plant("torch.py", "import time; time.sleep(600)")
    monkeypatch.setattr(doctor, "PROBE_LIMIT_S", 0.5)
    assert "had not ended after 0.5 s" in diagnose()


def test_a_cache_that_cannot_be_made(diagnose, tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("NPULAB_CACHE", str(tmp_path / "a file/cache"))
    assert "Set NPULAB_CACHE to a folder" in diagnose()


def test_an_unsupported_system(diagnose, monkeypatch):
    monkeypatch.setattr(machine.platform, "machine", lambda: "riscv64")
    assert "only for Linux on x86_64 and aarch64" in diagnose()


def test_a_hosts_packages_are_compared_with_its_row(monkeypatch):
    monkeypatch.setattr(versions, "installed", {"triton-ascend": "3.6.0"}.get)
    monkeypatch.setattr(machine.cann, "version", lambda: "9.1.0")
    missing, other = machine.mismatches(versions.STACKS[2])
    assert "pip install torch==2.10.0 torch_npu==2.10.0.post4" in missing
    assert other == "This host's triton-ascend 3.6.0 is kept. Our table pairs CANN 9.1 with 3.2.2."
