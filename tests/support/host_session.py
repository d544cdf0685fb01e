"""What a user does on a stand-in host. This script saves the result of each step in the file that it is given.

One process takes every step, because starting it costs more than they do.
"""

import npulab as lab  # isort: skip

import json
import sys
from functools import partial
from pathlib import Path

import pypto
import torch
import triton
import triton.language as tl
from torch_npu import _chip
from triton.language.extra.cann import extension


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, MISTAKE: tl.constexpr, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets <= n if MISTAKE == "out-of-bounds" else offsets < n
        x = tl.load(x_ptr + offsets, mask=mask)
        tl.store(out_ptr + (tl.arange(0, BLOCK) if MISTAKE == "race" else offsets), x, mask=mask)


@triton.jit
def total_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


@triton.jit
def descending_kernel(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    extension.multibuffer(x, 2)
    tl.store(out_ptr + tl.arange(0, 64), extension.flip(extension.sort(x)))


@pypto.frontend.jit
def double_kernel(x: pypto.Tensor([], pypto.DT_FP32), out: pypto.Tensor([], pypto.DT_FP32), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = x * 2.0


tuned_kernel = triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64)], key=["n"])(
    copy_kernel
)


def copy(x, mistake="", programs=2, block=64, **options):
    out = torch.empty_like(x)
    copy_kernel[(programs,)](x, out, len(x), mistake, block, **options)
    return out


def tuned_copy(x):
    out = torch.empty_like(x)
    tuned_kernel[(2,)](x, out, len(x), "out-of-bounds")
    return out


def total(x, block):
    out = x.new_zeros(())
    total_kernel[(len(x) // block,)](x, out, block)
    return out


def descending(x):
    out = torch.empty_like(x)
    descending_kernel[(1,)](x, out)
    return out


def double(x, tile=(8, 64)):
    out = torch.empty_like(x)
    double_kernel(x, out, tile)
    return out


def check(function, reference, *shape):
    lab.check(function, reference, torch.rand(shape, device=lab.device))
    return "right"


def take(step):
    _chip.launched.clear()
    try:
        result = step()
    except lab.KernelError as error:
        result = error.kind
    except Exception as error:
        result = repr(error)
    return {"result": result, "on device": any("_kernel" in name for name in _chip.launched)}


large = torch.empty(2**16, device=lab.device)
STEPS = {
    "copy": partial(check, copy, torch.clone, 100),
    "atomics": partial(check, partial(total, block=8), torch.sum, 64),
    "dialects": partial(check, descending, lambda x: x.sort(descending=True).values, 64),
    "out-of-bounds": partial(check, partial(copy, mistake="out-of-bounds"), torch.clone, 100),
    "race": partial(check, partial(copy, mistake="race"), torch.clone, 100),
    "ub-overflow": partial(check, partial(copy, block=2**17), torch.clone, 100),
    "autotuned": partial(check, tuned_copy, torch.clone, 100),
    "large grid": partial(check, partial(copy, programs=2**16), torch.clone, 100),
    "large grid with atomics": partial(check, partial(total, block=2), torch.sum, 2**17),
    "simulate": lambda: lab.simulate(copy, large).cycles > 0,
    "profile": lambda: lab.profile(copy, large).table["clock"].tolist(),
    "two stages": lambda: lab.compile_for_npu(partial(copy, num_stages=2), large).double_buffered,
    "one stage": lambda: lab.compile_for_npu(partial(copy, num_stages=1), large).double_buffered,
    "pypto": partial(check, double, lambda x: 2 * x, 8, 64),
    "pypto again": partial(check, double, lambda x: 2 * x, 8, 64),
    "pypto overflow": partial(check, partial(double, tile=(256, 256)), lambda x: 2 * x, 256, 256),
}
Path(sys.argv[1]).write_text(json.dumps({name: take(step) for name, step in STEPS.items()}))
