"""Random kernels, for comparing the evaluator of Triton IR with the evaluator of the compiler's output.

    python tests/support/generated_kernels.py FIRST_SEED COUNT [CHIP]

Each kernel is right as Triton: no address strays, no lane is undefined, and no integer is divided by zero. Its
numbers are small multiples of 1/4, so that almost every step is exact, in whatever order a sum is taken.
"""

import collections
import random
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

import npulab as lab
from npulab import chips
from npulab.checking.attempt import Attempt
from snippets import define

FLOATS = ("float32", "float32", "float16", "bfloat16")
INTEGERS = ("int32", "int32", "int64", "int16", "int8")
# F is a float32 tile, I an int32 tile and B a tile of bools. A lower-case letter is a scalar of that type.
FORMS = {
    "F": [
        *(f"(F {sign} F)" for sign in "+-*"),
        "(F + f)",
        "(F * f)",
        "(F / 4.0)",
        "(-F)",
        "(F % (tl.abs(F) + 1.0))",
        "tl.abs(F)",
        "tl.maximum(F, F)",
        "tl.minimum(F, F)",
        "tl.clamp(F, -1.0, 2.0)",
        "tl.floor(F)",
        "tl.ceil(F)",
        "tl.fma(F, F, F)",
        "tl.where(B, F, F)",
        "tl.where(B, F, f)",
        "tl.where(b, F, F)",
        "I.to(tl.float32)",
        "B.to(tl.float32)",
        "F.to(tl.float16).to(tl.float32)",
        "(F - tl.max(F, AXIS, keep_dims=True))",
        "(F + tl.sum(F, AXIS, keep_dims=True))",
        "(F + tl.min(F))",
        "tl.cumsum(F, AXIS)",
        "tl.flip(F, LAST)",
    ],
    "I": [
        *(f"(I {sign} I)" for sign in "+-*&|^"),
        "(I + i)",
        "(I * i)",
        "(I // ((I & 7) + 1))",
        "(I % ((I & 7) + 1))",
        "(I // 3)",
        "(I % 3)",
        "tl.cdiv(I, 3)",
        "(I << 2)",
        "(I >> 1)",
        "(~I)",
        "tl.abs(I)",
        "tl.maximum(I, I)",
        "tl.minimum(I, I)",
        "tl.where(B, I, I)",
        "F.to(tl.int32)",
        "B.to(tl.int32)",
        "I.to(tl.int64).to(tl.int32)",
        "I.to(tl.int16).to(tl.int32)",
        "(I + tl.sum(I, AXIS, keep_dims=True))",
        "(I + tl.argmax(F, AXIS, keep_dims=True))",
        "tl.cumsum(I, AXIS)",
    ],
    "B": [
        *(f"({x} {sign} {x})" for x in "FI" for sign in ("<", ">=", "==", "!=")),
        "(F > f)",
        "(I <= i)",
        *(f"(B {sign} B)" for sign in ("&", "|", "^", "==")),
        "(B & b)",
        "(B != b)",
        "(~B)",
    ],
}
LEAVES = {
    "F": ["x", "y"],
    "I": ["k", "k", "offsets"],
    "B": ["(x > 0)", "(k < 2)", "mask"],
    "f": ["scale", "1.5"],
    "i": ["shift", "tl.program_id(0)", "-3"],
    "b": ["(shift > 0)", "(tl.program_id(0) == 1)"],
}
_TEMPLATE = """
@triton.jit
def kernel(out_ptr, x_ptr, y_ptr, k_ptr, rows, columns, scale, shift):
    {indices}
    x = tl.load(x_ptr + offsets, mask, other=0.0).to(tl.float32)
    y = tl.load(y_ptr + offsets, mask, other=1.0).to(tl.float32)
    k = tl.load(k_ptr + offsets, mask, other=0).to(tl.int32)
    {steps}
    tl.{write}(out_ptr + offsets, {result}, mask)
"""
_INDICES = {
    1: """offsets = tl.program_id(0) * {0} + tl.arange(0, {0})
    mask = offsets < rows""",
    2: """row, column = tl.program_id(0) * {0} + tl.arange(0, {0})[:, None], tl.arange(0, {1})[None, :]
    offsets, mask = row * columns + column, (row < rows) & (column < columns)""",
}


@dataclass(frozen=True)
class Generated:
    code: str
    grid: tuple
    arguments: tuple


def generate(seed, programs=3):
    """A kernel for so many programs, or one fewer."""
    draw, numbers, steps = random.Random(seed), torch.Generator().manual_seed(seed), []
    tile = draw.choice([(16,), (64,), (256,), (4, 16), (8, 32), (16, 8)])

    def value(kind, depth):
        if kind.islower() or depth == 0 or (depth < 3 and draw.random() < 0.25):
            return draw.choice(LEAVES[kind])
        form = draw.choice(FORMS[kind]).replace("AXIS", str(draw.randrange(len(tile))))
        words = re.split(r"\b([FIBfib])\b", form.replace("LAST", str(len(tile) - 1)))
        text = "".join(value(word, depth - 1) if word in LEAVES else word for word in words)
        steps.append(f"v{len(steps)} = {text}")
        return f"v{len(steps) - 1}"

    def tensor(dtype):
        whole = torch.randint(-12, 13, shape, generator=numbers)
        return (whole / 4 if "float" in dtype else whole).to(getattr(torch, dtype))

    kind = draw.choice("FFIB")
    result = value(kind, 3)
    shape = (
        draw.randrange((programs - 2) * tile[0] + 1, programs * tile[0]),
        *(draw.randint(2, size) for size in tile[1:]),
    )
    write = "store" if kind == "B" else draw.choice(["store"] * 4 + ["atomic_add", "atomic_max"])
    code = _TEMPLATE.format(
        indices=_INDICES[len(tile)].format(*tile), steps="\n    ".join(steps), write=write, result=result
    )
    out = tensor({"F": "float32", "I": "int32", "B": "bool"}[kind])
    inputs = tensor(draw.choice(FLOATS)), tensor(draw.choice(FLOATS)), tensor(draw.choice(INTEGERS))
    scalars = shape[0], shape[-1], draw.choice([-0.5, 2.0]), draw.choice([-2, 5])
    return Generated(code, (-(-shape[0] // tile[0]),), (out, *inputs, *scalars))


def compare(seed, chip=None):
    """The outcome for one seed: "agree", "refused", "unchecked", "known fault" or "differ", and why."""
    kernel = generate(seed, 9 if seed % 2 else 3)  # Nine programs run as a batch.

    def launch(out, *rest):
        define(kernel.code)["kernel"][kernel.grid](out, *rest)
        return out

    try:
        with chips.targeting(chip):
            findings = Attempt(launch, kernel.arguments).run().inspection.findings
    except lab.KernelError as error:
        if error.kind not in ("unsupported", "compile", "ub-overflow"):
            raise
        return "refused", str(error)
    for found in findings:
        if found.name == "unchecked":
            return "unchecked", found.note
        if found.error:
            return "known fault" if getattr(found.error, "is_explained", False) else "differ", str(
                found.error
            )
    return "agree", ""


if __name__ == "__main__":
    (first, count), chip = map(int, sys.argv[1:3]), next(iter(sys.argv[3:]), None)
    seeds, tally = range(first, first + count), collections.Counter()
    with ProcessPoolExecutor() as pool:
        for seed, (outcome, why) in zip(seeds, pool.map(compare, seeds, [chip] * count), strict=True):
            tally[outcome] += 1
            if outcome in ("differ", "unchecked"):
                print(f"Seed {seed}, {outcome}: {why}\n{generate(seed).code}", flush=True)
    print(dict(tally))
    sys.exit(bool(tally["differ"] or tally["unchecked"]))
