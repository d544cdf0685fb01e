"""Mixture of experts."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from npulab.course.exercises.budgets import NoScalarLoop, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _best_cases() -> Iterator[Case]:
    yield Case(tr("different scores"), torch.randn(16, 64))
    yield Case(tr("several experts with the best score"), -torch.randint(1, 5, (16, 64)).float())


def _starts(ids: Tensor, experts: int) -> Tensor:
    return torch.searchsorted(ids.sort().values, torch.arange(experts + 1), out_int32=True)


def _starts_cases() -> Iterator[Case]:
    yield Case(tr("an expert with no rows"), torch.tensor([2, 0, 3, 0, 2, 2], dtype=torch.int32), 4)
    yield Case(tr("several blocks"), torch.randint(8, (2500,), dtype=torch.int32), 8)


def _groups(sizes: Sequence[int], n: int, k: int) -> tuple[Tensor, Tensor, Tensor]:
    x, w = torch.randn(sum(sizes), k), torch.randn(len(sizes), n, k) / k**0.5
    return x.bfloat16(), w.bfloat16(), torch.tensor([0, *sizes]).cumsum(0).int()


def _grouped(x: Tensor, w: Tensor, starts: Tensor) -> Tensor:
    groups = zip(x.split(starts.diff().tolist()), w, strict=True)
    return torch.cat([rows.float() @ weights.float().T for rows, weights in groups]).bfloat16()


def _grouped_cases() -> Iterator[Case]:
    yield Case(tr("an expert with no rows"), *_groups([3, 0, 140, 1], 300, 100))
    yield Case(tr("more tiles than programs"), *_groups([2] * 25, 20, 30))


EXERCISES = [
    Exercise(
        "20-best",
        tr("the best expert"),
        lambda scores: scores.argmax(dim=1).int(),
        _best_cases,
        budgets=[NoScalarLoop(advice=tr("Keep the experts' numbers in float32."))],
    ),
    Exercise("20-starts", tr("where each group starts"), _starts, _starts_cases),
    Exercise(
        "20-balanced",
        tr("one popular expert"),
        _grouped,
        _grouped_cases,
        atol=1e-3,
        timed=TimeToBeat(
            120,
            lambda: _groups([4096] + [16] * 31, 512, 1024),
            tr("Give each program about the same number of tiles, counted over all the experts."),
        ),
    ),
]
