"""The exercises of 23_ascend_950."""

from collections.abc import Iterator

import torch

from npulab.course.exercises.budgets import Budget, DoubleBuffered, Evidence, Launches, NoScalarLoop
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_NEW = "Ascend950PR_9599"


class _LargeBlock(Budget):
    def missed(self, evidence: Evidence) -> str | None:
        is_small = any(each.constants.get("BLOCK", 0) < 4096 for each in evidence.inspection.launches)
        return tr("a larger block is double buffered too") if is_small else None


def _gates() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(9001).half(), torch.randn(9001).half())


def _positions() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randint(0, 1_000_001, (1501,)), 24)


def _rows() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(3, 50))
    yield Case(tr("all negative"), -1 - torch.rand(3, 50))
    yield Case(tr("all zeros"), torch.zeros(3, 50))


def _layers() -> Iterator[Case]:
    for name, rows in ((tr("ragged"), 45), (tr("more tiles than cores"), 32 * 37 + 5)):
        yield Case(name, *((torch.randn(shape) / 4).half() for shape in ((rows, 64), (64, 128), (128, 64))))


EXERCISES = [
    Exercise(
        "23-block",
        tr("one block for both chips"),
        lambda gate, up: (gate.float().relu() * up.float()).half(),
        _gates,
        budgets=(DoubleBuffered(advice=tr("Halve the block.")), _LargeBlock()),
        also_on=_NEW,
    ),
    Exercise(
        "23-pages",
        tr("no scalar loop on either chip"),
        lambda positions, page_size: positions // page_size,
        _positions,
        budgets=(NoScalarLoop(advice=tr("The vector unit of the 910B cannot divide int64.")),),
        also_on=_NEW,
    ),
    Exercise(
        "23-scales",
        tr("a scale for e4m3"),
        lambda x: (x.abs().amax(1) / 448).clamp(min=1e-12),
        _rows,
        rtol=1e-5,
        atol=0,
        also_on=_NEW,
    ),
    Exercise(
        "23-two-layers",
        tr("two layers, for two chips"),
        lambda x, w1, w2: ((x.float() @ w1.float()).relu().half().float() @ w2.float()).half(),
        _layers,
        budgets=(Launches(1),),
        rtol=2e-3,
        atol=2e-3,
        also_on=_NEW,
    ),
]
