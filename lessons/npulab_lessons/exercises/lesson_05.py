"""The exercises of 05_pypto_tiling. PyPTO takes only contiguous tensors."""

from collections.abc import Iterator

import torch

from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _matrices() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(37, 70))
    yield Case(tr("one element"), torch.randn(1, 1))
    yield Case(tr("all negative"), -1 - torch.rand(16, 16))


def _with_limits() -> Iterator[Case]:
    def integers(rows: int, columns: int, high: int = 100) -> torch.Tensor:
        return torch.randint(-100, high, (rows, columns), dtype=torch.int32)

    yield Case(tr("whole views"), integers(16, 24), integers(1, 24))
    yield Case(tr("ragged"), integers(20, 13), integers(1, 13))
    yield Case(tr("one element"), integers(1, 1), integers(1, 1))
    yield Case(tr("all negative"), integers(9, 17, 0), integers(1, 17, 0))


def _rows() -> Iterator[Case]:
    yield Case(tr("a ragged last band"), torch.randn(21, 13))
    yield Case(tr("whole bands"), torch.randn(18, 64))
    yield Case(tr("one element out"), torch.randn(3, 1))
    yield Case(tr("all negative"), -1 - torch.rand(12, 8))


def _integers() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randint(-300, 300, (10, 20), dtype=torch.int32))


def _halves() -> Iterator[Case]:
    yield Case(tr("whole views"), torch.randn(24, 32))


def _partly_filled() -> Iterator[Case]:
    yield Case(tr("11 filled rows"), torch.randn(24, 16), 11)
    yield Case(tr("whole views"), torch.randn(24, 16), 16)


def _double_filled(x: torch.Tensor, filled: int) -> torch.Tensor:
    return torch.cat([2 * x[:filled], torch.zeros_like(x[filled:])])


EXERCISES = [
    Exercise("05-clamp", tr("limit both ends"), lambda x: x.clamp(-127, 127), _integers),
    Exercise("05-halves", tr("the larger of two halves"), lambda x: torch.maximum(*x.chunk(2, 1)), _halves),
    Exercise("05-filled", tr("only the filled rows"), _double_filled, _partly_filled),
    Exercise("05-leaky", "leaky ReLU", lambda x: torch.where(x > 0, x, 0.1 * x), _matrices),
    Exercise("05-cap-columns", tr("a limit for each column"), torch.minimum, _with_limits, on_host=True),
    Exercise("05-pool", tr("a sliding maximum"), lambda x: x.unfold(0, 3, 1).amax(-1), _rows),
]
