"""The committed notebooks: true to their source, fit for a code host, and a real test under nbval."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import run_kernel

from npulab.course import build, source
from npulab.system import paths

TEXTS = sorted(build.LESSONS.glob("[0-9]*.py"))
WANTED = {path: notebook for text in TEXTS for path, notebook in build.targets(text).items()}
each_notebook = pytest.mark.parametrize(
    "path", WANTED, ids=lambda path: str(path.relative_to(paths.course()))
)


def test_every_notebook_has_a_source():
    assert {
        path for path in paths.course().rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts
    } == set(WANTED)


@each_notebook
def test_it_has_not_drifted_from_its_source(path):
    saved, wanted = (
        [(cell.cell_type, cell.source, source.tags(cell)) for cell in notebook.cells]
        for notebook in (nbformat.read(path, 4), WANTED[path])
    )
    assert saved == wanted, f"Run `make notebooks ARGS={path.name[:2]}`."


@each_notebook
def test_it_is_saved_with_clean_outputs(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    # nbval does not compare a cell that has no execution count.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert not [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ]
    assert path.stat().st_size < 600 * 1024
    text = re.sub(r"[A-Za-z0-9+/]{200,}", "", path.read_text())
    assert not re.findall(r"ipykernel_\d+|site-packages|/(?:tmp|home|root|work)/", text)


def test_nbval_fails_on_a_broken_kernel_and_leaves_no_litter(tmp_path):
    folder, home = tmp_path / "course", tmp_path / "home"
    folder.mkdir()
    home.mkdir()
    shutil.copy(paths.course() / "conftest.py", folder)
    name = "01_elementwise.ipynb"
    right = (paths.course() / "solutions" / name).read_text()
    assert right.count("tl.maximum(x, 0.0)") == 1
    (folder / name).write_text(right.replace("tl.maximum(x, 0.0)", "tl.minimum(x, 0.0)"))
    kept = {
        key: value for key, value in os.environ.items() if key in ("PATH", "NPULAB_TOOLS", "NPULAB_BACKEND")
    }
    command = [sys.executable, "-B", "-m", "pytest", "--nbval", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(
        command, cwd=folder, env={**kept, "HOME": str(home)}, capture_output=True, text=True
    )
    assert re.search(r"\b1 failed, \d+ passed", done.stdout), done.stdout
    assert "KernelError (mismatch)" in done.stdout
    assert sorted(path.name for path in folder.iterdir()) == [name, "conftest.py"]
    # IPython's own folder is there after any notebook.
    assert {path.name for path in home.iterdir()} <= {".cache", ".ipython"}


ENDLESS = """\
import npulab as lab, torch, triton, triton.language as tl

@triton.jit
def spin(flag_ptr):
    while tl.load(flag_ptr, volatile=True) == 0:
        tl.store(flag_ptr + 1, 1)

def fn(flag):
    spin[(1,)](flag)
    return flag

lab.check(fn, torch.clone, torch.ones(2))
"""


def test_the_next_cell_works_after_an_interrupt_or_an_error(tmp_path):
    with run_kernel(cwd=tmp_path) as client:

        def reply(code):
            return client.execute(code, reply=True, timeout=300, stop_on_error=False)["content"]

        assert reply(ENDLESS)["status"] == "ok"
        client.execute("print('spinning', flush=True); fn(torch.zeros(2))", stop_on_error=False)
        while client.get_iopub_msg(timeout=300)["content"].get("text") != "spinning\n":
            pass
        time.sleep(0.2)
        client.parent.interrupt_kernel()
        stopped = client.get_shell_msg(timeout=300)["content"]
        assert stopped["ename"] == "KeyboardInterrupt"
        assert len(stopped["traceback"]) == 4 and "line 5: while tl.load(" in stopped["traceback"][2]
        shown = "\n".join(reply("lab.check(fn, torch.clone, torch.zeros(1))")["traceback"])
        assert "line 6: tl.store(flag_ptr + 1, 1)" in shown
        assert str(Path(paths.__file__).parent) not in shown
        assert reply("lab.check(fn, torch.clone, torch.ones(2))")["status"] == "ok"
