"""PyPTO beside a stand-in NPU whose release has none of the private names that we know."""

import subprocess
import sys

import standin_host

PROGRAM = """
import npulab as lab
import sys, threading
from functools import partial
import pypto, pytest, torch, torch_npu
from profiled_kernels import add
from pypto_kernels import band, run

def on_device():
    return [name for name in torch_npu._chip.queued if name.startswith("PYPTO_")]

def make(side):
    @pypto.frontend.jit(runtime_options={"run_mode": pypto.RunMode.NPU})
    def halve(x: pypto.Tensor([side, side], pypto.DT_FP32), out: pypto.Tensor([side, side], pypto.DT_FP32), extra):
        pypto.set_vec_tile_shapes(8, 8)
        out[:] = x * 0.5
    return halve

def both(x, extra=None):
    halve(add(x, x), out := torch.empty_like(x), extra)
    return out

def double(x, out):
    for index in pypto.loop(3):
        pypto.assemble(band(x, index) * 2.0, [index * 8, 0], out)

def misspelt(x, out):
    for index in pypto.loop(3):
        pypto.asemble(band(x, index) * 2.0, [index * 8, 0], out)

halve, square, rows = make(16), torch.rand(16, 16, device="npu"), torch.rand(24, 16)

lab.check(both, torch.clone, square[:8], expect="compile")
lab.check(lambda x: run(misspelt, x, torch.empty_like(x)), lambda x: 2 * x, rows, expect="compile")
assert lab.simulate(both, square).table["name"].tolist() == ["add_kernel", "halve"]
assert on_device() == []

for _ in range(2):
    assert "tried first in PyPTO's verifier" in lab.check(both, torch.clone, square).detail
assert lab.check(lambda x: run(double, x, torch.empty_like(x)), lambda x: 2 * x, rows).status == "passed"
assert set(on_device()) == {"PYPTO_halve", "PYPTO_function"}

# A lock cannot travel to the verifier's process.
with pytest.raises(lab.KernelError) as caught:
    lab.check(partial(both, extra=threading.Lock()), torch.clone, square, strict=True)
assert caught.value.kind == "unchecked"
assert "npulab.pto.private" not in sys.modules
"""


def test_launches_are_tried_first_and_then_run_on_the_device(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    env = standin_host.environment(tmp_path, "future")
    done = subprocess.run(
        [sys.executable, "program.py"], env=env, cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
