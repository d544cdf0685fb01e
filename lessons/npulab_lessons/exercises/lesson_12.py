"""Matrix multiplication."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab.course.exercises.budgets import BytesMoved, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

KIB = 1024
_WHOLE = tr("sides that are multiples of the tile")
_SIZES = {
    _WHOLE: (256, 256, 256),
    tr("three different ragged sides"): (150, 100, 200),
    tr("a single row"): (1, 70, 130),
    tr("one element"): (1, 1, 1),
    tr("a long K"): (20, 4100, 30),
}


def _matrix(rows: int, cols: int, summed: int = 1) -> Tensor:
    """Scaled so that a sum of `summed` products stays near 1."""
    return (torch.randn(rows, cols) / summed**0.5).half()


def _one_tile_cases() -> Iterator[Case]:
    yield Case(tr("one pair of tiles"), _matrix(32, 32), _matrix(32, 32, 32))
    yield Case(tr("three pairs of tiles"), _matrix(32, 96), _matrix(96, 32, 96))


def _narrow_cases() -> Iterator[Case]:
    yield Case(tr("the narrow layer"), _matrix(512, 64), _matrix(64, 128, 64))


def _residual_cases() -> Iterator[Case]:
    for name, (m, k, n) in _SIZES.items():
        yield Case(name, _matrix(m, k), _matrix(k, n, k), _matrix(m, n))
    # What is left is just what an early rounding to fp16 would lose.
    a, b = 16 * _matrix(20, 50), _matrix(50, 30, 50)
    yield Case(tr("a residual that nearly cancels the product"), a, b, -(a.float() @ b.float()).half())


def _linear_cases() -> Iterator[Case]:
    for name, (m, k, n) in _SIZES.items():
        yield Case(name, _matrix(m, k), _matrix(n, k, k))


def _gated_cases() -> Iterator[Case]:
    for name, (m, k, n) in _SIZES.items():
        yield Case(name, _matrix(m, k), _matrix(k, n, k), _matrix(k, n, k))


def _product_cases() -> Iterator[Case]:
    for name, (m, k, n) in _SIZES.items():
        yield Case(name, _matrix(m, k), _matrix(k, n, k))


def _few_rows() -> tuple[Tensor, Tensor]:
    return _matrix(16, 16384), _matrix(16384, 1024, 16384)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return (a.float() @ b.float()).half()


def _residual(a: Tensor, b: Tensor, residual: Tensor) -> Tensor:
    return (a.float() @ b.float() + residual).half()


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return (x.float() @ weight.float().T).half()


def _gated(x: Tensor, w_gate: Tensor, w_up: Tensor) -> Tensor:
    return (torch.nn.functional.silu(x.float() @ w_gate.float()) * (x.float() @ w_up.float())).half()


# A result can be small by cancellation, with the rounding errors of its larger terms.
_ATOL = 1e-3

EXERCISES = [
    Exercise("12-one-tile", tr("your first product"), _product, _one_tile_cases, atol=_ATOL),
    Exercise(
        "12-tile",
        tr("choose the tile"),
        _product,
        _narrow_cases,
        atol=_ATOL,
        torch_allowed=["contiguous"],
        budgets=[
            BytesMoved(
                224 * KIB, advice=tr("Make the tile as wide as the result, and as high as L0C allows.")
            )
        ],
    ),
    Exercise("12-residual", tr("add the residual"), _residual, _residual_cases, atol=_ATOL),
    Exercise("12-linear", tr("weights in the layout of nn.Linear"), _linear, _linear_cases, atol=_ATOL),
    Exercise(
        "12-gated",
        tr("both halves of SwiGLU"),
        _gated,
        _gated_cases,
        atol=_ATOL,
        budgets=[
            BytesMoved(
                896 * KIB,
                case=_WHOLE,
                advice=tr(
                    "Load each tile of x once for both products, and make the tile as large as L0C allows."
                ),
            )
        ],
    ),
    Exercise(
        "12-few-rows",
        tr("a product with few rows"),
        _product,
        _product_cases,
        atol=_ATOL,
        timed=TimeToBeat(
            40, _few_rows, tr("Choose TILE_N so that most cube cores get a tile, and keep TILE_K large.")
        ),
    ),
]
