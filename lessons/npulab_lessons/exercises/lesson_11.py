"""The exercises of 11_softmax_and_norm. Cross-entropy stands in 21_gradients."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab import backends
from npulab.course.exercises.budgets import BytesMoved, NoScalarLoop, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _shapes(widest: int) -> dict[str, tuple[int, int]]:
    return {
        tr("a power of two"): (3, 64),
        tr("ragged"): (3, 50),
        tr("one element"): (1, 1),
        tr("more rows than cores"): (backends.active().vector_cores + 7, 50),
        tr("the widest"): (2, widest),
    }


def _scores(widest: int = 4096) -> Iterator[Case]:
    for name, shape in _shapes(widest).items():
        yield Case(name, torch.randn(shape))
    yield Case(tr("large scores"), torch.randn(3, 50) + 200)
    yield Case(tr("scores far below zero"), torch.randn(3, 50) - 200)
    yield Case(tr("scores far apart"), 200 * torch.randn(3, 50))


def _small() -> Iterator[Case]:
    yield Case(tr("a power of two"), torch.rand(16, 64) + 1)
    yield Case(tr("ragged"), torch.rand(48, 48) + 1)


def _long_rows() -> Iterator[Case]:
    yield from _scores(50_000)
    scores = torch.randn(3, 10_000)
    scores[0, 0] = scores[1, 5000] = scores[2, -1] = 200
    yield Case(tr("a long row with one high score"), scores)


def _add_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    summed = x + residual
    return summed, torch.nn.functional.rms_norm(summed.float(), weight.shape, weight.float(), eps).half()


def _residuals() -> Iterator[Case]:
    def case(name: str, shape: tuple[int, int], size: float = 1, eps: float = 1e-6) -> Case:
        x, residual = (size * torch.randn(2, *shape)).half()
        return Case(name, x.clone(), residual.clone(), torch.randn(shape[1]).half(), eps)

    for name, shape in _shapes(4096).items():
        yield case(name, shape)
    yield case(tr("values in the thousands"), (3, 50), size=2000)
    yield case(tr("values so small that eps matters"), (3, 50), size=0.01, eps=1e-3)


def _one_pass(x: Tensor, *_: object) -> int:
    rows, cols = x.shape
    return (4 * rows + backends.active().vector_cores) * cols * x.element_size()


def _cross_entropy(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    hit = torch.arange(scores.shape[1], device=scores.device) == labels[:, None]
    loss = torch.nn.functional.cross_entropy(scores, labels, reduction="none")
    return loss, torch.softmax(scores, dim=1) - hit.float()


def _labelled() -> Iterator[Case]:
    for case in _scores(50_000):
        (scores,) = case.inputs
        yield Case(case.name, scores, torch.randint(0, scores.shape[1], scores.shape[:1]))
    scores = torch.randn(3, 5000)
    scores[0, 0] = scores[1, 2500] = scores[2, -1] = 200
    yield Case(tr("a long row with one high score"), scores, torch.tensor([4999, 0, 2048]))


def _four_passes(scores: Tensor, labels: Tensor) -> int:
    """With room for a few single numbers in each row, such as its label and its loss."""
    return 4 * scores.nbytes + 64 * len(labels)


def _short_rows() -> Iterator[Case]:
    yield Case(tr("whole tiles"), torch.randn(256, 128))
    yield Case(tr("ragged"), torch.randn(77, 128))
    yield Case(tr("one row"), torch.randn(1, 128))
    yield Case(tr("rows of zeros"), torch.zeros(3, 128))
    yield Case(
        tr("more tiles than cores"), torch.randn(128 * min(backends.active().vector_cores, 48) + 5, 128)
    )


_THREE_LOOPS = tr("Three loops over the row are enough. Store in the last one.")
_COMPARE = tr("Compare the columns with the label in float32.")

EXERCISES = [
    Exercise("11-shares", tr("shares of a row"), lambda x: x / x.sum(dim=1, keepdim=True), _small),
    Exercise("11-log-softmax", "log-softmax", lambda x: torch.log_softmax(x, dim=1), _scores),
    Exercise("11-centre", tr("centre each row"), lambda x: x - x.mean(dim=1, keepdim=True), _small),
    Exercise("11-variance", tr("the variance of a row"), lambda x: x.var(dim=1, correction=0), _small),
    Exercise(
        "11-add-norm",
        tr("add, then normalise"),
        _add_norm,
        _residuals,
        budgets=(
            BytesMoved(
                _one_pass, advice=tr("Load the weight before the loop, and do not load the sum again.")
            ),
        ),
    ),
    Exercise(
        "11-cross-entropy",
        tr("cross-entropy over a whole vocabulary"),
        _cross_entropy,
        _labelled,
        # Finding the softmax as exp(x - log_sum_exp) is a fair answer, and loses digits near 200.
        rtol=2e-4,
        atol=1e-6,
        budgets=(
            BytesMoved(_four_passes, advice=_THREE_LOOPS),
            NoScalarLoop(advice=_COMPARE),
            NoScalarLoop(compiler="1.0.0", advice=_COMPARE),
        ),
    ),
    Exercise(
        "11-unit-rows",
        tr("many short rows"),
        lambda x: x * torch.rsqrt(x.square().sum(dim=1, keepdim=True) + 1e-6),
        _short_rows,
        timed=TimeToBeat(700, lambda: [torch.rand(2**19, 128)], tr("Put more rows in a tile.")),
    ),
    Exercise(
        "11-long-softmax",
        tr("rows that do not fit"),
        lambda x: torch.softmax(x, dim=1),
        _long_rows,
        budgets=[BytesMoved(lambda x: 4 * x.nbytes, advice=_THREE_LOOPS)],
    ),
]
