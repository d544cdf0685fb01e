"""The exercises of 04_scans."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import BytesMoved, Uses
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_BLOCK = 256
"""The block that the lesson's launchers use."""


def _lengths() -> Iterator[Case]:
    for name, n in {tr("a few sentences"): 13, tr("one sentence"): 1, tr("a whole block"): 1024}.items():
        yield Case(name, torch.randint(1, 500, (n,), dtype=torch.int32))
    yield Case(tr("some empty sentences"), torch.randint(0, 2, (301,), dtype=torch.int32))
    yield Case(tr("sums too large for float32"), torch.randint(10**5, 10**6, (301,), dtype=torch.int32))


def _losses() -> Iterator[Case]:
    yield Case(tr("inside one block"), torch.randn(3, 50))
    yield Case(tr("all positive"), 1 + torch.rand(3, 50))
    yield Case(tr("one element"), torch.randn(1, 1))
    yield Case(tr("several blocks, all negative"), -1 - torch.rand(3, 3 * _BLOCK + 7))
    yield Case(tr("the lowest comes first"), torch.randn(2, 3 * _BLOCK + 7).sort().values)
    yield Case(tr("always falling"), torch.randn(2, 3 * _BLOCK + 7).sort(descending=True).values)
    yield Case(tr("more rows than programs"), torch.randn(backends.active().vector_cores + 7, 50))
    yield Case(tr("huge losses"), 1e38 * (1 + torch.rand(2, 50)))


def _packed(n: int, share: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Whole numbers, so that no grouping of the sums rounds, and the places where sentences begin."""
    return torch.randint(1, 10, (n,)).float(), (torch.rand(n) < share).int()


def _sentences() -> Iterator[Case]:
    yield Case(tr("inside one block"), *_packed(101, 0.2))
    yield Case(tr("one element"), *_packed(1, 1))
    x, first = _packed(4 * _BLOCK + 7, 0.1)
    first[_BLOCK] = 0
    yield Case(tr("short sentences, several blocks"), x, first)
    x, first = _packed(4 * _BLOCK + 7, 0)
    yield Case(tr("one long sentence, all negative"), -x, first)
    edges = torch.tensor([0, _BLOCK - 1, 2 * _BLOCK])
    yield Case(tr("sentences begin at the edges of blocks"), x, first.index_fill(0, edges, 1))


def _restarting_sum(x: torch.Tensor, first: torch.Tensor) -> torch.Tensor:
    sentences = x.cpu().tensor_split(first.cpu().nonzero().flatten())
    return torch.cat([sentence.cumsum(0) for sentence in sentences])


def _weights() -> Iterator[Case]:
    yield Case(tr("the task's example"), torch.tensor([1.0, 3.0, 4.0]))
    yield Case(tr("one whole block"), torch.rand(16))


def _readings() -> Iterator[Case]:
    yield Case(tr("the task's example"), torch.tensor([0.0, 5, 0, 0, -2, 0, 0, 0]))
    yield Case(tr("both signs"), torch.randn(64) * (torch.rand(64) < 0.5))


def _fill_gaps(x: torch.Tensor) -> torch.Tensor:
    return x[(torch.arange(len(x)) * (x != 0)).cummax(0).values]


def _games() -> Iterator[Case]:
    yield Case(tr("8 games of 4 steps"), torch.randint(1, 10, (4, 8)).float())


def _scores() -> Iterator[Case]:
    yield Case(tr("both signs"), torch.randn(16) + torch.linspace(-3, 3, 16))
    yield Case(tr("equal scores"), torch.tensor([2.0, 5, 5, 7]).repeat(4))


def _best_step(scores: torch.Tensor) -> torch.Tensor:
    return torch.stack([scores[: step + 1].argmax() for step in range(len(scores))]).int()


EXERCISES = [
    Exercise("04-cumulative", tr("cumulative probabilities"), lambda x: x.cumsum(0) / x.sum(), _weights),
    Exercise("04-fill-gaps", tr("fill the gaps"), _fill_gaps, _readings),
    Exercise("04-rewards", tr("the rewards still to come"), lambda x: x.flip(0).cumsum(0).flip(0), _games),
    Exercise("04-best-step", tr("the best step so far"), _best_step, _scores),
    Exercise(
        "04-starts",
        tr("where each sentence starts"),
        lambda lengths: lengths.cumsum(0, dtype=lengths.dtype) - lengths,
        _lengths,
    ),
    Exercise(
        "04-lowest-so-far",
        tr("the lowest loss so far"),
        lambda x: torch.cummin(x.cpu(), dim=1).values,
        _losses,
        budgets=(
            BytesMoved(
                lambda x: 2 * x.nbytes, advice=tr("Keep the carry in a variable, and load nothing twice.")
            ),
        ),
        rtol=0,
        atol=0,
    ),
    Exercise(
        "04-restarting-sum",
        tr("a sum that starts again"),
        _restarting_sum,
        _sentences,
        budgets=(
            Uses("tt.scan", tr("a scan"), case=tr("inside one block")),
            BytesMoved(
                lambda x, first: 2 * x.nbytes + first.nbytes,
                advice=tr("Take the carry from the tile of results, and not from global memory."),
            ),
        ),
    ),
]
