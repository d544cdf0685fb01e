"""Weight gradients, for benchmarks/mutants.py. Each sums thousands of rows, so that one wrong row is a small error."""

import torch

from npulab.course.exercises.spec import Case, Exercise

ROWS, COLUMNS = 4099, 48
SETUP = "import npulab as lab, torch, triton, triton.language as tl"
_BY_ROWS = """
@triton.jit
def kernel(x_ptr, dy_ptr, dw_ptr, rows, columns):
    column = tl.arange(0, 64)
    total = tl.zeros((64,), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(rows, 64), tl.num_programs(0)):
        row = block * 64 + tl.arange(0, 64)
        offsets = row[:, None] * columns + column[None, :]
        inside = (row[:, None] < rows) & (column[None, :] < columns)
        x = tl.load(x_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
        dy = tl.load(dy_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
        total += tl.sum({terms}, axis=0)
    tl.atomic_add(dw_ptr + column, total, mask=column < columns)

def gradient(x, dy):
    dw = torch.zeros(x.shape[1])
    kernel[(4,)](x, dy, dw, *x.shape)
    return dw.to(x.dtype)
"""
_BY_PRODUCTS = """
@triton.jit
def kernel(x_ptr, dy_ptr, dw_ptr, rows, COLUMNS: tl.constexpr):
    column = tl.arange(0, COLUMNS)
    total = tl.zeros((COLUMNS, COLUMNS), tl.float32)
    for block in range(tl.cdiv(rows, 128)):
        row = block * 128 + tl.arange(0, 128)[:, None]
        x = tl.load(x_ptr + row * COLUMNS + column, mask=row < rows, other=0.0)
        dy = tl.load(dy_ptr + row * COLUMNS + column, mask=row < rows, other=0.0)
        total += tl.dot(tl.trans(dy), x)
    tl.store(dw_ptr + column[:, None] * COLUMNS + column, total)

def gradient(x, dy):
    dw = torch.empty(x.shape[1], x.shape[1])
    kernel[(1,)](x, dy, dw, *x.shape)
    return dw
"""
_WEIGHT = torch.ones(COLUMNS, requires_grad=True)


def _by_backward(forward):
    """As people write it: the gradient builds up in a weight that outlives the call."""

    def reference(x, dy):
        forward(x.float(), _WEIGHT).backward(dy.float())
        return _WEIGHT.grad.to(x.dtype)

    return reference


def _subject(name, code, reference, x, dy=torch.randn, dtype=torch.float32):
    def cases():
        return [Case(name, *(draw((ROWS, COLUMNS)).to(dtype) for draw in (x, dy)))]

    return Exercise(name, name, reference, cases), f"{code}\nlab.exercise({name!r}, gradient)"


def _counts(shape):
    return torch.randint(0, 4, shape)


def _normalised(x):
    return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6)


_SCALE = _BY_ROWS.format(terms="x * dy"), _by_backward(torch.mul)
_THRESHOLD = (
    _BY_ROWS.format(terms="tl.where(x >= 1.0, x * dy, 0.0)"),
    _by_backward(lambda x, weight: torch.where(x >= 1, x * weight, 0)),
)
_NORM = (
    _BY_ROWS.format(terms="dy * x * tl.rsqrt(tl.sum(x * x, axis=1) / columns + 1e-6)[:, None]"),
    _by_backward(lambda x, weight: _normalised(x) * weight),
)
SUBJECTS = [
    _subject("sum-scale", *_SCALE, torch.randn),
    _subject("sum-scale-positive", *_SCALE, torch.rand, torch.rand),
    _subject("sum-scale-float16", *_SCALE, torch.randn, dtype=torch.float16),
    _subject("sum-threshold", *_THRESHOLD, _counts, torch.rand),
    _subject("sum-norm", *_NORM, torch.randn),
    _subject(
        "sum-linear", _BY_PRODUCTS, lambda x, dy: dy.float().T @ x.float(), torch.randn, dtype=torch.float16
    ),
]
