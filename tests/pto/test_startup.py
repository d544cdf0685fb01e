"""What importing does to a new process, off an NPU and on one."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from npulab.pto import calculator


@pytest.fixture
def python(tmp_path):
    """Runs a script in an empty folder, with an empty home, and requires that both stay empty."""

    def run(code, clean=("HOME", "TMPDIR", "work")):
        folders = {name: tmp_path / name for name in ("HOME", "TMPDIR", "work", "NPULAB_CACHE")}
        for folder in folders.values():
            folder.mkdir()
        (tmp_path / "script.py").write_text(textwrap.dedent(code))
        litter = ("TILE_FWK_OUTPUT_DIR", "PYPTO_HOME", "ASCEND_PROCESS_LOG_PATH")
        env = {name: value for name, value in os.environ.items() if name not in litter}
        env |= {name: str(folder) for name, folder in folders.items()}
        env |= {"NPULAB_TOOLS": str(calculator.folder().parent)}
        env |= {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
        done = subprocess.run(
            [sys.executable, tmp_path / "script.py"],
            cwd=folders["work"],
            env=env,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert [file for name in clean for file in folders[name].iterdir()] == []
        return done.stdout

    return run


def test_pypto_loads_late_quietly_and_without_litter(python):
    printed = python("""
        import logging, sys
        import npulab as lab
        assert "pypto" not in sys.modules
        import torch
        from pypto_kernels import minimum
        x = torch.ones(8, 8)
        print(minimum(x, 2 * x).sum().item(), repr(lab.simulate(minimum, x, x)))
        assert (logging.root.level, logging.root.handlers) == (logging.WARNING, [])
    """)
    assert printed == "64.0 <simulation: minimum_kernel>\n"


def test_pypto_may_be_imported_first(python):
    printed = python(
        """
        import torch
        from pypto_kernels import minimum
        import npulab as lab
        x = torch.ones(256, 256)
        print(minimum(x, 2 * x).sum().item())
        try:
            minimum(x, x, (256, 256), (256, 256))
        except lab.KernelError as error:
            print(error.kind)
    """,
        clean=("TMPDIR", "work"),
    )  # PyPTO has chosen the home folder for its log before we can.
    assert printed == "65536.0\nub-overflow\n"


def test_on_an_npu_pypto_compiles_here_and_stops_after_an_error(python):
    # Real PyPTO with only our guard on it. It has no device, so it compiles and runs nothing.
    printed = python("""
        from npulab import KernelError, backends
        from npulab.errors import SetupError
        from npulab.pto import startup, trial
        trial.obstacle = lambda: None
        backends.cancel_start()
        startup.install(on_device=True)
        import pypto, torch

        def compile_here(factor):
            pypto.runtime._device_init()
            pypto.set_host_options(compile_stage=pypto.CompStage.EXECUTE_GRAPH)
            x, out = (pypto.tensor([8, 8], pypto.DT_FP32) for _ in range(2))
            with pypto.function("scale", x, out):
                for _ in pypto.loop(1):
                    pypto.set_vec_tile_shapes(8, 8)
                    out[:] = x * float(factor)

        compile_here(2)
        compile_here(3)
        for factor in ("typo", 2):
            try:
                compile_here(factor)
            except (KernelError, SetupError) as error:
                print(type(error).__name__, "typo" in str(error), "Restart the kernel" in str(error))
    """)
    assert printed == "KernelError True True\nSetupError False True\n"


def test_the_cost_model_may_be_the_first_to_import_pypto(python):
    printed = python("""
        import npulab as lab
        try:
            lab.simulate(lambda: None)
        except lab.KernelError as error:
            print(error.kind)
    """)
    assert printed == "no-kernel\n"
