import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from npulab import versions
from npulab.errors import SetupError
from npulab.install import machine, setup, tools
from stand_in_wheels import stand_in_wheel

TOOL = tools.Tool("stand-in", "1.0")


@pytest.fixture(autouse=True)
def tool_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NPULAB_TOOLS", str(tmp_path / "tools"))


def test_the_front_end_goes_where_the_back_end_looks():
    assert tools.FRONT_END.folder == tools.triton.folder()


def test_a_failed_install_leaves_nothing_that_looks_complete_and_the_next_one_resumes(wheels):
    with pytest.raises(SetupError, match=r"could not get stand-in 1\.0.*again"):
        tools.install(TOOL, print)
    assert not TOOL.folder.exists()

    leftover = TOOL.folder.with_name("stand-in-1.0.partial") / "stand_in"
    leftover.mkdir(parents=True)
    (leftover / "__init__.py").write_text("cut sho")
    stand_in_wheel(wheels, "stand-in", "1.0", requires=["never-to-be-fetched"])
    tools.install(TOOL, print)
    assert (TOOL.folder / "stand_in/__init__.py").read_text() == "__version__ = '1.0'\n"


def test_two_set_ups_at_once_install_once(wheels):
    stand_in_wheel(wheels, "stand-in", "1.0")
    said = []
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: tools.install(TOOL, said.append), range(2)))
    assert said.count("Installing stand-in 1.0") == 1
    assert (TOOL.folder / "stand_in").is_dir()


def test_downloaded_wheels_install_with_no_index(wheels, tmp_path, monkeypatch):
    stand_in_wheel(wheels, "stand-in", "1.0")
    tools.download(TOOL, tmp_path / "stick", print)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "stick"))
    tools.install(TOOL, print)
    assert (TOOL.folder / "stand_in").is_dir()


def test_with_nothing_missing_set_up_starts_no_process_and_writes_nothing(tmp_path, monkeypatch):
    for folder in [setup.calculator.folder(), *(tool.folder for tool in tools.needed(None))]:
        folder.mkdir(parents=True)
    monkeypatch.setattr(setup.calculator, "is_built", lambda: True)
    monkeypatch.setattr(tools.triton, "is_native", lambda: True)
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **kwargs: pytest.fail(f"ran {args}"))
    before = sorted(tmp_path.rglob("*"))
    setup.complete(print)
    assert sorted(tmp_path.rglob("*")) == before


def test_set_up_goes_on_without_gxx(monkeypatch):
    monkeypatch.setattr(tools, "needed", lambda stack: [])
    monkeypatch.setattr(tools.triton, "is_native", lambda: True)
    monkeypatch.setenv("PATH", "")
    said = []
    setup.complete(said.append)
    assert said[-1].endswith("The Triton lessons run without it.")


@pytest.mark.parametrize(
    ("row", "triton", "pypto", "extra"),
    [
        (0, "3.2.0", "0.1.2", ["pypto 0.2.0"]),
        (0, None, "0.2.0", []),
        (1, None, None, ["pypto 0.2.0", "triton-ascend 3.2.1"]),
        (2, "3.2.2", "0.2.1", ["pypto 0.2.0"]),
    ],
)
def test_a_host_gets_only_what_it_lacks_and_in_folders_of_ours(
    row, triton, pypto, extra, monkeypatch, tmp_path
):
    monkeypatch.setattr(versions, "installed", {"triton-ascend": triton, "pypto": pypto}.get)
    monkeypatch.setattr(tools.triton, "is_native", lambda: True)
    needed = tools.needed(versions.STACKS[row])
    assert list(map(str, needed)) == [
        "triton-ascend 3.2.0",
        "ascendnpu-ir 1.2.0",
        "ascendnpu-ir 1.0.0",
        *extra,
    ]
    assert {tool.folder.parent for tool in needed} == {tmp_path / "tools"}


def test_cann_8_5_cannot_be_driven_from_a_newer_python(monkeypatch):
    monkeypatch.setattr(versions, "installed", lambda package: None)
    monkeypatch.setattr(tools.triton, "is_native", lambda: False)
    with pytest.raises(SetupError, match=r"only from Python 3\.11"):
        tools.needed(versions.STACKS[0])


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(machine.platform, "system", lambda: "Darwin")
    with pytest.raises(SetupError, match=r"Darwin.*only for Linux"):
        setup.complete(print)


def test_set_up_and_the_doctor_load_where_torch_is_broken(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('libhccl.so')")
    command = [sys.executable, "-m", "npulab", "doctor"]
    ran = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr) == (1, "")
    assert "ImportError: libhccl.so" in ran.stdout
