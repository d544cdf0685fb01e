"""The exercises of 03_atomics."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import Atomics, BytesMoved, NoScalarLoop
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _cores() -> int:
    return backends.active().vector_cores


def _gradients() -> Iterator[Case]:
    yield Case(tr("one whole block"), torch.randn(1024))
    yield Case(tr("several blocks, ragged"), torch.randn(5003))
    yield Case(tr("one element"), torch.randn(1))
    yield Case(tr("an all-negative matrix"), -1 - torch.rand(37, 61))


def _ranges() -> Iterator[Case]:
    yield Case(tr("both signs"), torch.randn(5003))
    yield Case(tr("all negative"), -1 - torch.rand(3001))
    yield Case(tr("all positive"), 1 + torch.rand(3001))
    yield Case(tr("one element"), torch.randn(1))
    yield Case(tr("huge and positive"), 1e38 * (1 + torch.rand(101)))
    yield Case(tr("huge and negative"), -1e38 * (1 + torch.rand(101)))
    # Sorted, so that the first block and the last each hold one of the answers.
    rising = torch.randn(2 * _cores() * 2048 + 77).sort().values
    yield Case(tr("more blocks than programs, rising"), rising)
    yield Case(tr("more blocks than programs, falling"), rising.flip(0))


def _tokens(n: int, experts: int) -> tuple[torch.Tensor, torch.Tensor, int]:
    return torch.randint(0, experts, (n,), dtype=torch.int32), 0.5 + torch.rand(n), experts


def _routings() -> Iterator[Case]:
    yield Case(tr("16 experts"), *_tokens(1001, 16))
    yield Case(tr("5 experts"), *_tokens(1001, 5))
    yield Case(tr("one token, one expert"), *_tokens(1, 1))
    ids, weights, experts = _tokens(301, 5)
    yield Case(tr("negative weights, all for the last expert"), ids.fill_(4), -weights, experts)
    yield Case(tr("many tokens"), *_tokens(_cores() * 1024 + 77, 5))


def _expert_load(ids: torch.Tensor, weights: torch.Tensor, experts: int) -> torch.Tensor:
    return torch.bincount(ids.cpu(), weights.cpu().double(), minlength=experts).float()


def _prices() -> Iterator[Case]:
    yield Case(tr("one whole block"), 1 + torch.rand(16))
    yield Case(tr("ragged"), 1 + torch.rand(5))
    yield Case(tr("huge and positive"), 1e38 * (1 + torch.rand(5)))


def _with_limit() -> Iterator[Case]:
    yield Case(tr("one whole block"), torch.linspace(-1, 2, 64), 0.5)
    yield Case(tr("several blocks, ragged"), torch.randn(200), -0.5)


def _short_rows() -> Iterator[Case]:
    yield Case(tr("one whole block"), torch.randn(3, 16))
    yield Case(tr("ragged"), torch.randn(5, 11))


def _magnitudes() -> Iterator[Case]:
    yield Case(tr("all positive"), 1 + torch.rand(50))
    yield Case(tr("all negative"), -1 - torch.rand(50))
    yield Case(tr("more blocks than programs, falling"), torch.rand(500).sort(descending=True).values)


EXERCISES = [
    Exercise("03-cheapest", tr("the lowest price"), torch.min, _prices),
    Exercise(
        "03-count-above", tr("count the large values"), lambda x, limit: (x > limit).sum().int(), _with_limit
    ),
    Exercise("03-column-sums", tr("the sum of each column"), lambda x: x.sum(0), _short_rows),
    Exercise("03-magnitude", tr("the largest magnitude"), lambda x: x.abs().max(), _magnitudes),
    Exercise(
        "03-sum-of-squares",
        tr("the size of a gradient"),
        lambda x: (x * x).sum(),
        _gradients,
        budgets=(
            Atomics(
                lambda x: -(-x.numel() // 1024),
                advice=tr("Reduce the block to one number with tl.sum, and add only that."),
            ),
        ),
    ),
    Exercise(
        "03-min-max",
        tr("minimum and maximum in one pass"),
        lambda x: (x.min(), x.max()),
        _ranges,
        budgets=(
            Atomics(
                lambda x: 2 * _cores(),
                advice=tr("Keep two accumulators, and issue the atomics after the loop."),
            ),
            # Each program may move a few single numbers as well, such as its two atomics.
            BytesMoved(
                lambda x: x.nbytes + 32 * _cores(), advice=tr("Load each block once, and use it twice.")
            ),
        ),
        rtol=0,
        atol=0,
    ),
    Exercise(
        "03-expert-load",
        tr("the load on each expert"),
        _expert_load,
        _routings,
        budgets=(
            Atomics(
                lambda ids, weights, experts: _cores() * experts,
                advice=tr("Keep a program's totals in an accumulator, and add them once, after the loop."),
            ),
            NoScalarLoop(advice=tr("Compare the ids with all the bins at once, as histogram_kernel does.")),
        ),
    ),
]
