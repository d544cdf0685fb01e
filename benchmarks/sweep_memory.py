"""Shows that memory stays level through sweeps: the resident size after some trials, and after ten times as many."""

import gc
import os
import sys
from pathlib import Path

import npulab as lab  # isort: skip

import pypto
import torch
import triton
import triton.language as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from pypto_kernels import run


@triton.jit
def copy_kernel(x, out, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i), i < LIMIT)


def with_triton(x, scale):
    """Each trial compiles a kernel of its own, and every third one does not fit."""
    block = len(x) if scale % 3 == 2 else 4096
    copy_kernel[(len(x) // block,)](x, out := torch.zeros_like(x), len(x) + scale, block)
    return out


def with_pypto(x, scale):
    def double(x, out):
        for _ in pypto.loop(1):
            out[:] = x * 2.0

    return run(double, x, torch.empty_like(x))


def resident_mib():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


print("function      trials     MiB   trials     MiB")
for fn, x, few in ((with_triton, torch.rand(1 << 20), 6), (with_pypto, torch.rand(64, 64), 4)):
    figures = []
    for trials in (few, 10 * few):
        result = lab.sweep(fn, x, scale=range(trials))
        figures.append(f"{len(result.trials):8} {resident_mib():7.1f}")
    print(f"{fn.__name__:11}", *figures)
