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


EXERCISES = [
    Exercise("05-leaky", "leaky ReLU", lambda x: torch.where(x > 0, x, 0.1 * x), _matrices),
    Exercise("05-cap-columns", tr("a limit for each column"), torch.minimum, _with_limits, on_host=True),
    Exercise("05-pool", tr("a sliding maximum"), lambda x: x.unfold(0, 3, 1).amax(-1), _rows),
]
