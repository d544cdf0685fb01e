import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from npulab.cli import main

PROGRAMS = Path(__file__).parents[1] / "programs"
NOTICE = "No NPU is in use"


def npulab_run(folder, *arguments):
    command = [Path(sys.executable).with_name("npulab"), "run", *arguments]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.fixture
def programs(tmp_path):
    return shutil.copytree(PROGRAMS, tmp_path / "programs")


def test_the_programs_never_mention_us():
    assert [file.name for file in PROGRAMS.rglob("*.py") if "npulab" in file.read_text()] == []


def test_pytest_files_written_for_an_npu_pass(programs):
    done = npulab_run(programs, "-m", "pytest", "-q", "--tb=short")
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 80
    assert done.stderr.count(NOTICE) == 1


def test_the_profiler_records_the_host_and_nothing_that_passes_for_an_npu(programs, tmp_path, capsys):
    done = npulab_run(tmp_path, programs / "profile_add.py", "result")
    assert done.returncode == 0, done.stderr
    (written,) = (tmp_path / "result").rglob("*")
    trace = json.loads(written.read_text())
    assert written.name.startswith("host_only")
    assert "No NPU" in trace["npulab"]
    assert sum(event.get("name") == "add_kernel (host)" for event in trace["traceEvents"]) == 30
    assert main(["profile", str(tmp_path / "result")]) == 1
    assert "holds no kernel_details.csv" in capsys.readouterr().err


def run_script(folder, code, *arguments):
    (folder / "script.py").write_text(textwrap.dedent(code))
    return npulab_run(folder, "script.py", *arguments)


def test_passes_arguments_and_the_exit_status_through_and_works_with_lab(tmp_path):
    code = """
        import sys
        import npulab as lab
        import torch

        def double(x):
            assert x.is_npu and x.device.type == "npu"
            return 2 * x

        lab.pretend_npu()
        lab.profile(double, torch.ones(1).npu())
        print(__name__, sys.argv[1:])
        sys.exit(7)
    """
    done = run_script(tmp_path, code, "-m", "--help", "--", "a b")
    assert (done.returncode, done.stdout) == (7, "__main__ ['-m', '--help', '--', 'a b']\n")
    assert done.stderr.count(NOTICE) == 1


IN_A_NOTEBOOK = """
import npulab as lab
import torch, triton, triton.language as tl

@triton.jit
def double_kernel(x, out):
    tl.store(out + tl.arange(0, 8), 2 * tl.load(x + tl.arange(0, 8)))

def double(x):
    double_kernel[(1,)](x + 0, out := torch.empty_like(x))
    return out

earlier = torch.ones(8, device=lab.device)
lab.pretend_npu()
import torch_npu
for x in (earlier, torch.ones(8, device=lab.device), earlier.npu()):
    lab.check(double, lambda x: 2 * x, x)
    assert double(x).tolist() == [2] * 8
try:
    double_kernel[(1,)](torch_npu.npu_format_cast(torch.ones(16, 16).npu(), 29), x)
except lab.KernelError as error:
    print(error.kind)
"""


def test_a_notebook_keeps_its_tensors_and_triton_takes_none_in_nz(tmp_path):
    (tmp_path / "cells.py").write_text(IN_A_NOTEBOOK)
    done = subprocess.run([sys.executable, "cells.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.endswith("unsupported\n"), done.stderr


def test_an_operator_that_we_lack_is_named(tmp_path):
    done = run_script(tmp_path, "import torch_npu\ntorch_npu.npu_grouped_matmul()")
    assert done.returncode == 1
    assert "torch_npu.npu_grouped_matmul is not available without an NPU" in done.stderr
    assert "runpy" not in done.stderr


def test_a_kernels_mistake_shows_only_the_programs_frames(tmp_path):
    code = """
        import torch, torch_npu, triton, triton.language as tl

        @triton.jit
        def spill(x_ptr):
            tl.store(x_ptr + tl.arange(0, 16), 1.0)

        spill[1, 1, 1](torch.zeros(10).npu())
    """
    done = run_script(tmp_path, code)
    assert done.returncode == 1
    assert "KernelError" in done.stderr
    assert re.findall(r'File ".*/(.*?)"', done.stderr) == ["script.py"]


def test_a_missing_file_is_refused_before_anything_starts(tmp_path, capsys):
    assert main(["run", str(tmp_path / "typo.py")]) == 2
    assert "no file" in capsys.readouterr().err
    assert "torch_npu" not in sys.modules


MENTIONS = """
import subprocess, sys
import torch, torch_npu, torch_npu.npu.utils, torch_npu.op_plugin.atb
from torch_npu import npu_moe_init_routing
from tbe.common.platform import get_soc_spec
from asc_op_compile_base.common import platform
assert platform.get_soc_spec('UB_SIZE') == get_soc_spec('UB_SIZE')
from triton.tools.tensor_descriptor import TensorDescriptor

pool: torch.npu.MemPool | None = None
norm = torch_npu.npu_group_norm_silu
assert not hasattr(torch_npu, "npu_geglu")
assert get_soc_spec("UB_SIZE") == 192 * 1024
subprocess.run([sys.executable, "-c", "import torch; print('child:', torch.ones(1).npu().device)"], check=True)
norm(torch.ones(1))
"""


def test_a_missing_operator_fails_only_when_called_and_a_child_pretends_too(tmp_path):
    (tmp_path / "program.py").write_text(MENTIONS)
    command = [sys.executable, "-m", "npulab", "run", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "child: npu:0\n", done.stderr
    assert (
        "norm(torch.ones(1))" in done.stderr
        and "torch_npu.npu_group_norm_silu is not available" in done.stderr
    )
