"""How long `lab.compile_for_npu` takes, drawing included: `python benchmarks/compile_report.py`."""

import os
import tempfile
import time

import npulab as lab  # isort: skip
import torch
import triton
import triton.language as tl

from npulab.system import paths
from npulab.views import display


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n)
        y = tl.load(y_ptr + offsets, mask=offsets < n)
        tl.store(out_ptr + offsets, x + y, mask=offsets < n)


def add(x, y, block):
    add_kernel[(lab.vector_cores,)](x, y, torch.empty_like(x), x.numel(), BLOCK=block)


def main():
    x = torch.randn(100_000, device=lab.device)
    os.environ.setdefault("MPLCONFIGDIR", str(paths.cache("matplotlib")))
    with tempfile.TemporaryDirectory() as empty:
        os.environ["NPULAB_CACHE"] = empty
        for what, block in (("first of a process", 1024), ("another kernel", 2048), ("a repeat", 2048)):
            add(x, x, block)  # As in a lesson, the kernel has run before its report is asked for.
            start = time.perf_counter()
            report = lab.compile_for_npu(add, x, x, block)
            compiled = time.perf_counter()
            display.bundle(report)
            print(f"{what:>20}: {compiled - start:.2f} s, and {time.perf_counter() - compiled:.2f} s to draw")


if __name__ == "__main__":
    main()
