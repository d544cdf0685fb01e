"""The exercises of 07_vector_or_scalar."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import NoScalarLoop, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _labels() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randint(-100, 300, (5001,)), 100)
    yield Case(tr("one element"), torch.tensor([7]), 7)
    yield Case(tr("large ids, close together"), torch.randint(150_000, 150_010, (3000,)), 150_005)
    yield Case(tr("all negative"), torch.randint(-100, 0, (100,)), -50)


def _shapes(widest: int) -> dict[str, tuple[int, int]]:
    return {
        tr("ragged"): (3, 50),
        tr("one element"): (1, 1),
        tr("more rows than cores"): (backends.active().vector_cores + 7, 50),
        tr("the widest"): (2, widest),
    }


def _orders() -> Iterator[Case]:
    for name, (rows, cols) in _shapes(2048).items():
        yield Case(name, torch.randn(rows, cols), torch.randint(0, cols, (cols,)))


def _rows() -> Iterator[Case]:
    for name, shape in _shapes(1024).items():
        yield Case(name, torch.randn(shape))
    yield Case(tr("all negative"), -1 - torch.rand(3, 50))
    yield Case(tr("the largest comes first"), torch.randn(2, 1024).sort(descending=True).values)


def _probabilities() -> Iterator[Case]:
    shapes = _shapes(64) | {tr("more tiles than cores"): (128 * backends.active().vector_cores + 5, 24)}
    for name, shape in shapes.items():
        yield Case(name, 1 - 0.1 * torch.rand(shape))
    yield Case(tr("some zeros"), torch.rand(70, 50) * (torch.rand(70, 50) > 0.1))


def _pages() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randint(0, 1000, (3001,)), 16)
    yield Case(tr("results just below 2³¹"), 2**31 // 99 - torch.randint(1, 1000, (100,)), 99)


def _groups() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(3001), torch.randint(0, 16, (3001,)).int(), torch.randn(16))


EXERCISES = [
    Exercise(
        "07-slots",
        tr("positions in a cache"),
        torch.mul,
        _pages,
        budgets=[NoScalarLoop(advice=tr("Cast to int32 before the multiplication."))],
    ),
    Exercise(
        "07-rescale",
        tr("a scale for each group"),
        lambda x, groups, scales: x * scales[groups],
        _groups,
        budgets=[NoScalarLoop(advice=tr("Select from the tile in the UB, with tl.gather."))],
    ),
    Exercise(
        "07-midpoints",
        tr("the midpoints"),
        lambda x: (x[:-1] + x[1:]) / 2,
        lambda: [Case(tr("ragged"), torch.randn(50)), Case(tr("many blocks"), torch.randn(9001))],
        budgets=[NoScalarLoop(advice=tr("Load again, from a pointer that is one element later."))],
    ),
    Exercise(
        "07-loss-mask",
        tr("a mask for the loss"),
        lambda labels, first: (labels >= first).float(),
        _labels,
        budgets=(
            NoScalarLoop(advice=tr("The vector unit cannot compare int64.")),
            NoScalarLoop(
                compiler="1.0.0", advice=tr("This version cannot compare int32 on the vector unit either.")
            ),
        ),
    ),
    Exercise(
        "07-reorder",
        tr("reorder the columns"),
        lambda x, order: x[:, order],
        _orders,
        budgets=(
            NoScalarLoop(advice=tr("Load each row in its original order, and reorder it with tl.gather.")),
        ),
    ),
    Exercise(
        "07-running-max",
        tr("a running maximum"),
        lambda x: torch.cummax(x, dim=1).values,
        _rows,
        budgets=(
            NoScalarLoop(advice=tr("Build the scan from tl.gather, doubling the distance at each step.")),
        ),
    ),
    Exercise(
        "07-running-product",
        tr("a running product, and a time to beat"),
        lambda x: torch.cumprod(x, dim=1),
        _probabilities,
        budgets=[NoScalarLoop(advice=tr("A scan along the last axis is a scalar loop. Transpose the tile."))],
        timed=TimeToBeat(
            650,
            lambda: (torch.empty(2**20, 64).uniform_(0.9, 1),),
            tr("Transpose a tile that has enough rows to fill the vector unit."),
        ),
    ),
]
