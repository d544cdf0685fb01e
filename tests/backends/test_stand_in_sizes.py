"""Which large tensors the stand-in for an NPU computes."""

import subprocess
import sys

import standin_host

SCRIPT = """
import npulab as lab
import torch
from torch_npu import _chip
from npulab.pytorch.tensors import copy_inputs

table = torch.ones(_chip.LARGE).to(lab.device, torch.float16)
assert table.sum(0, dtype=torch.float32).item() == _chip.LARGE
assert _chip.launch("weights", [table, table.view(2, -1)])
assert _chip.launch("with an output", [table, torch.empty_like(table)])
assert not _chip.launch("never filled", [torch.empty_like(table), table[:1].clone()])
assert not _chip.launch("profiled", copy_inputs([table]))
"""


def test_large_tensors_are_computed_only_if_they_came_from_the_host(tmp_path):
    env = standin_host.environment(tmp_path, "9.1")
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
