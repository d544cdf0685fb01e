import json
import os
import sys

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from nbformat.sign import NotebookNotary

from npulab.cli import main
from npulab.system import paths


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """What `npulab start` would have become. tests/workshop starts the real JupyterLab."""
    seen = {}

    def record(program, command, environment):
        seen.update(command=command, environment=environment)
        return 0

    monkeypatch.setattr(os, "execve", record)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.chdir(tmp_path)
    return seen


def test_it_opens_the_first_lesson_of_a_trusted_copy_on_loopback(launched, tmp_path):
    assert main(["start"]) == 0
    first = tmp_path / "npulab-course/00_start_here.ipynb"
    assert first.read_bytes() == (paths.course() / first.name).read_bytes()
    assert NotebookNotary().check_signature(nbformat.read(first, as_version=4))
    assert f"--ServerApp.root_dir={first.parent}" in launched["command"]
    assert f"--LabApp.default_url=/lab/tree/{first.name}" in launched["command"]
    assert "--ServerApp.ip=127.0.0.1" in launched["command"]


def test_the_users_own_python3_kernel_does_not_replace_ours(launched, tmp_path, monkeypatch):
    theirs = tmp_path / "jupyter/kernels/python3/kernel.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text(json.dumps({"argv": ["/another/python"], "display_name": "theirs"}))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    assert KernelSpecManager().get_kernel_spec("python3").argv == ["/another/python"]
    main(["start"])
    monkeypatch.setenv("JUPYTER_PATH", launched["environment"]["JUPYTER_PATH"])
    assert KernelSpecManager().get_kernel_spec("python3").argv[0] == sys.executable


def test_a_start_that_is_interrupted_after_a_copy_leaves_no_notebook_unsigned(
    launched, tmp_path, monkeypatch
):
    write = paths.write_whole

    def interrupted(path, data):
        write(path, data)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(paths, "write_whole", interrupted)
        assert main(["start"]) == 130
    assert main(["start"]) == 0
    notebooks = [nbformat.read(path, 4) for path in tmp_path.glob("npulab-course/0[01]*.ipynb")]
    assert [NotebookNotary().check_signature(each) for each in notebooks] == [True, True]


@pytest.mark.parametrize(
    ("variable", "named"), [("XDG_CACHE_HOME", "NPULAB_CACHE"), ("JUPYTER_DATA_DIR", "HOME")]
)
def test_a_home_that_cannot_be_written_gets_one_line(
    launched, tmp_path, monkeypatch, capsys, variable, named
):
    (tmp_path / "a file").touch()
    monkeypatch.delenv("NPULAB_CACHE", raising=False)
    monkeypatch.setenv(variable, str(tmp_path / "a file/folder"))
    assert main(["start"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"Set {named} to" in line


def test_a_learner_picks_a_device(launched):
    main(["start", "--device", "3"])
    assert launched["environment"]["TILE_FWK_DEVICE_ID"] == "3"


@pytest.mark.parametrize("option", ["--device=-1", "--device=first", "--port=70000"])
def test_a_bad_option_is_refused_before_anything_is_copied(launched, tmp_path, capsys, option):
    with pytest.raises(SystemExit):
        main(["start", option])
    assert "is not a whole number from 0 to" in capsys.readouterr().err
    assert not (tmp_path / "npulab-course").exists()
