"""Compares the cpu back end with real Triton on a GPU, on the course's kernels and a table of operations.

python benchmarks/against_gpu.py record gpu.pt     # on the GPU
python benchmarks/against_gpu.py record cpu.pt     # anywhere, with NPULAB_BACKEND=cpu
python benchmarks/against_gpu.py compare cpu.pt gpu.pt
"""

import ast
import math
import multiprocessing
import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import npulab as lab
from npulab import backends
from npulab.checking.compare import Tolerance, compare
from npulab.course import cells
from npulab.course.bench.suite import SUITE
from npulab.course.exercises import catalog
from npulab.pytorch.tensors import copy_inputs, tensors_in

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import torch

from snippets import define, evaluate

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8")
HELPERS = """
@triton.jit
def affine(scale_a, shift_a, scale_b, shift_b):
    return scale_a * scale_b, shift_a * scale_b + shift_b

@triton.jit
def recurrence(a, b, reverse: tl.constexpr):
    _, state = tl.associative_scan((a, b), 1, affine, reverse=reverse)
    return state

@triton.jit
def swapped(a):
    left, right = tl.split(tl.reshape(a, (16, 8, 2)))
    return tl.reshape(tl.join(right, left), (16, 16))
"""
EVERY = "a + b; a - b; a * b; -a; tl.abs(a); tl.maximum(a, b); tl.minimum(a, b); tl.where(a > b, a, b); a < b; a >= b"
EVERY += "; a == b; a != b; tl.trans(a); tl.flip(a, 1); swapped(a)"
FOLDS = "tl.sum(a, 1)[:, None]; tl.max(a, 0)[None, :]; tl.min(a, 1)[:, None]; tl.argmax(a, 1)[:, None]"
FOLDS += "; tl.argmin(a, 0)[None, :]; tl.cumsum(a, 1); tl.cumsum(a, 0, reverse=True); tl.sort(a)"
INTEGER = "a // b; a % b; a & b; a | b; a ^ b; ~a; a << (b & 7); a >> (b & 7); tl.xor_sum(a, 1)[:, None]"
FLOAT = "a / b; a % b; tl.fma(a, b, a); tl.clamp(a, -1.0, 1.0); tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)"
FLOAT += "; tl.dot(a, b); tl.gather(a, (b > 0).to(tl.int32) * 5, 1)"
MATH = [
    f"tl.{name}(a)" for name in ("exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sin", "cos", "erf", "floor")
]
MATH += ["tl.ceil(a)", "tl.sigmoid(a)", "tl.sqrt_rn(a)", "tl.div_rn(a, b)", "libdevice.pow(a, b)"]
MATH += [f"libdevice.{name}(a)" for name in ("tanh", "tan", "atan", "log1p", "round", "isnan", "isinf")]
MATH += ["recurrence(a, b, False)", "recurrence(a, b, True)", "tl.cumprod(a, 1)"]
RANDOM = [
    "tl.randint(7, a)",
    "tl.rand(7, a) * 1e6",
    "tl.umulhi(a, b)",
    "tl.histogram(tl.reshape(a & 15, (256,)), 16)[None, :]",
]
ATOMIC = """
@triton.jit
def kernel(out_ptr, index_ptr, x_ptr):
    lanes = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.atomic_{}(out_ptr + tl.load(index_ptr + lanes), tl.load(x_ptr + lanes), mask=lanes % 5 != 0)
"""


def tile(name, seed, edges):
    """16 x 16 values of both signs. With `edges`, the first rows hold the dtype's extremes."""
    dtype, random = getattr(torch, name), np.random.default_rng(seed)
    if dtype.is_floating_point:
        values = torch.from_numpy(random.normal(0, 3, 256))
        limits = torch.finfo(dtype)
        special = [
            0.0,
            -0.0,
            math.nan,
            math.inf,
            -math.inf,
            limits.max,
            limits.min,
            limits.tiny / 2,
            0.5,
            -2.5,
        ]
    else:
        values = torch.from_numpy(random.choice([*range(-60, -1), *range(1, 60)], 256))
        special = [torch.iinfo(dtype).min or 1, torch.iinfo(dtype).max, 1, 2]
    values = values.to(dtype)
    if edges:
        values[:96] = torch.tensor(special, dtype=dtype)[random.integers(0, len(special), 96)]
    return values.reshape(16, 16)


def operation(name, expression, result):
    like = torch.zeros(16, 16, dtype=getattr(torch, result), device=lab.device)
    pairs = ([tile(name, seed, edges).to(lab.device) for seed in (1, 2)] for edges in (False, True))
    return [evaluate(expression, like, *pair, helpers=HELPERS) for pair in pairs]


def atomic(name, update):
    index = (tile("int32", 3, False).abs() % 16).to(lab.device)
    outs = [tile(name, 4, False)[0].clone().to(lab.device) for _ in range(2)]
    for out, edges in zip(outs, (False, True), strict=True):
        define(ATOMIC.format(update))["kernel"][(4,)](out, index, tile(name, 1, edges).to(lab.device))
    return outs


def benchmarked(name):
    benchmark, random = SUITE[name], np.random.default_rng(0)
    inputs = []
    for spec in benchmark.inputs(2**14):
        values = random.integers(0, spec.below, spec.shape) if spec.below else random.normal(size=spec.shape)
        inputs.append(torch.from_numpy(values).to(lab.device, getattr(torch, spec.dtype)))
    return [cells.load(benchmark.lesson)[name](*inputs, *benchmark.scalars)]


def solution(id):
    from exercise_cells import HOMES
    from pypto_detection import uses_pypto

    path = cells.notebook(HOMES[id])
    path = path.parent / "solutions" / path.name
    *body, call = ast.parse(code := next(c for c in cells.tagged(path, ["exercise"]) if f'"{id}"' in c)).body
    names = cells.run([*cells.tagged(path, ["setup"]), "\n".join(code.splitlines()[: body[-1].end_lineno])])
    fn = eval(ast.unparse(call.value.args[1]), names)
    if uses_pypto(fn):
        return []
    # Some cases grow with the number of cores.
    backend = backends.active()
    backend.vector_cores, backend.cube_cores = 40, 20
    torch.manual_seed(0)
    outputs = [fn(*copy_inputs(case.inputs, lab.device)) for case in catalog.find(id).cases()]
    return [output.flatten()[:4096] for output in tensors_in(outputs)]


def jobs():
    for name in (*FLOATS, *INTEGERS):
        for expression in f"{EVERY}; {FOLDS}; {FLOAT if name in FLOATS else INTEGER}".split("; "):
            yield operation, name, expression, name
        for target in {*FLOATS, *INTEGERS} - {name}:
            yield operation, name, f"a.to(tl.{target})", target
    yield from ((operation, "float32", expression, "float32") for expression in MATH)
    yield from ((operation, "int32", expression, "int32") for expression in RANDOM)
    yield from ((atomic, "int32", update) for update in ("add", "max", "min", "and", "or", "xor"))
    yield from ((atomic, "float32", update) for update in ("add", "max", "min"))
    yield from ((benchmarked, name) for name in SUITE)
    yield from ((solution, exercise.id) for exercise in catalog.all_exercises())


def run(job):
    function, *arguments = job
    name = " ".join([function.__name__, *arguments[:2]])
    try:
        return name, [
            (str(x.dtype), x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
            for x in function(*arguments)
        ]
    except Exception as error:
        return name, f"{type(error).__name__}: {str(error.__cause__ or error).strip().splitlines()[-1][:150]}"


def difference(ours, theirs):
    ours, theirs = (
        torch.frombuffer(bytearray(data), dtype=getattr(torch, dtype[6:])) for dtype, data in (ours, theirs)
    )
    if ((ours == theirs) | (ours.isnan() & theirs.isnan())).all():
        return "equal", ""
    (comparison,) = compare([ours], [theirs], Tolerance())
    if not comparison.wrong.any():
        return "within lab.check's tolerance", ""
    at = comparison.wrong.nonzero()[0].item()
    return (
        "different",
        f"{int(comparison.wrong.sum())} elements, such as [{at}]: cpu {ours[at]}, gpu {theirs[at]}",
    )


def report(ours, theirs):
    tally = Counter()
    for name in sorted(ours):
        if refusals := [
            f"{side}: {r}" for side, r in (("cpu", ours[name]), ("gpu", theirs[name])) if type(r) is str
        ]:
            tally[name.split()[0], "refused"] += 1
            print(name, *refusals, sep=" | ")
            continue
        for position, pair in enumerate(zip(ours[name], theirs[name], strict=True)):
            verdict, detail = difference(*pair)
            tally[name.split()[0], verdict] += 1
            if detail:
                print(f"{name} | result {position} | {detail}")
    for (kind, verdict), count in sorted(tally.items()):
        print(f"{kind}: {count} {verdict}")


if __name__ == "__main__":
    if sys.argv[1] == "record":
        with multiprocessing.get_context("spawn").Pool(min(8, os.cpu_count())) as pool:
            torch.save(dict(pool.imap_unordered(run, jobs(), 4)), sys.argv[2])
    else:
        report(torch.load(sys.argv[2]), torch.load(sys.argv[3]))
