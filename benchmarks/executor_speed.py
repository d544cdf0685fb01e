"""Times the cpu back end, with every check on, beside Triton-Ascend's own interpreter.

    python benchmarks/executor_speed.py

The interpreter needs TRITON_INTERPRET=1 before Triton loads, so this file runs itself again for that half.
"""

import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETED:
    import npulab as lab

    lab.backend  # noqa: B018  This starts the back end, which the modules below need.
    from npulab import backends
    from npulab.checking.inspection import Inspection
    from npulab.checking.marks import Marks
    from npulab.triton_ascend import installation

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, inside) + tl.load(y_ptr + offsets, inside), inside)


@triton.jit
def softmax_kernel(x_ptr, out_ptr, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    x = tl.load(x_ptr + offsets)
    powers = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + offsets, powers / tl.sum(powers, 0))


@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def scan_kernel(x_ptr, out_ptr, WIDTH: tl.constexpr):
    offsets = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out_ptr + offsets, tl.associative_scan(tl.load(x_ptr + offsets), 0, larger))


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(len(x), 1024),)](x, y, out, len(x), 1024)
    return out


def by_rows(kernel):
    def launch(x):
        out = torch.empty_like(x)
        kernel[(len(x),)](x, out, x.shape[1])
        return out

    return launch


def cases(scale=1):
    """Each has a function, torch's answer and the inputs."""
    n = scale * 2**20
    return {
        "masked add, 2^20": (add, torch.add, torch.randn(n), torch.randn(n)),
        "softmax, 512x1024": (
            by_rows(softmax_kernel),
            lambda x: x.softmax(1),
            torch.randn(scale * 512, 1024),
        ),
        "max-scan, 8192": (by_rows(scan_kernel), lambda x: x.cummax(1).values, torch.randn(scale, 8192)),
    }


def run(fn, *inputs):
    if INTERPRETED:
        return fn(*inputs)
    marks = Marks(second=False)
    with Inspection(backends.active(), time_limit=600).watching(marks), marks.applied(fn):
        return fn(*inputs)


def median_seconds(call, runs):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(fn, reference, *inputs):
    torch.testing.assert_close(run(fn, *inputs), reference(*inputs))
    return median_seconds(lambda: run(fn, *inputs), 3 if INTERPRETED else 9)


def extra_memory(fn, _, *inputs):
    """Peak bytes that NumPy and Python allocate in a launch, over the bytes of its tensors."""
    tracemalloc.start()
    out = run(fn, *inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / sum(tensor.nbytes for tensor in (*inputs, out))


def main():
    torch.set_num_threads(1)
    if INTERPRETED:
        print(json.dumps({name: measure(*case) for name, case in cases().items()}))
        return
    environment = {**os.environ, "TRITON_INTERPRET": "1", "PYTHONPATH": str(installation.folder())}
    theirs = json.loads(subprocess.check_output([sys.executable, __file__], env=environment))
    print(
        "| kernel | interpreter | cpu back end | speed-up | 10x the data takes | extra memory | with 10x the data "
        "| whole lab.check |"
    )
    print("| --- " * 8 + "|")
    for (name, case), tenfold in zip(cases().items(), cases(10).values(), strict=True):
        ours = measure(*case)
        with contextlib.redirect_stdout(io.StringIO()):
            check = median_seconds(lambda case=case: lab.check(*case), 5)
        print(
            f"| {name} | {theirs[name] * 1e3:,.0f} ms | {ours * 1e3:.1f} ms | {theirs[name] / ours:,.1f}x "
            f"| {measure(*tenfold) / ours:.1f}x | {extra_memory(*case):.1f}x "
            f"| {extra_memory(*tenfold):.1f}x | {check * 1e3:.0f} ms |"
        )


if __name__ == "__main__":
    main()
