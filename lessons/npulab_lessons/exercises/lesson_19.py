"""The exercises of 19_tuning."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import Budget, Evidence, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_ONE_RULE = tr("Keep about 4,096 elements in a tile, and make it as wide as a row where that is possible.")


def _halves_in_time(rows: int, cols: int) -> TimeToBeat:
    return TimeToBeat(20, lambda: (torch.rand(rows, 2 * cols),), _ONE_RULE)


class _FastForOtherShapes(Budget):
    def missed(self, evidence: Evidence) -> str | None:
        if not backends.active().speaks_ascend:  # A GPU has another grid.
            return None
        for rows, cols in ((16_384, 128), (4, 524_288)):
            target = _halves_in_time(rows, cols)
            inputs = [x.to(backends.active().device) for x in target.inputs()]
            is_in_time, time = target.judge(evidence.fn, inputs)
            if not is_in_time:
                message = tr("for a result of {rows:,} by {cols:,}, {missed}")
                return message.format(rows=rows, cols=cols, missed=time)
        return None


def _halves() -> Iterator[Case]:
    shapes = {tr("ragged"): (37, 100), tr("one element"): (1, 1), tr("rows longer than a tile"): (2, 50_001)}
    for name, (rows, cols) in shapes.items():
        yield Case(name, torch.randn(rows, 2 * cols))


EXERCISES = [
    Exercise(
        "19-short-rows",
        tr("another shape"),
        torch.add,
        lambda: [Case(tr("ragged"), torch.randn(300, 32), torch.randn(32))],
        timed=TimeToBeat(
            20,
            lambda: (torch.rand(65_536, 32), torch.rand(32)),
            tr("Make the tile as wide as a row, and put many rows in it."),
        ),
    ),
    Exercise(
        "19-grid",
        tr("a grid that depends on the block"),
        torch.neg,
        lambda: [Case(tr("ragged"), torch.randn(9001)), Case(tr("one element"), torch.randn(1))],
    ),
    Exercise(
        "19-halves",
        tr("a rule in place of a search"),
        lambda x: torch.mul(*x.chunk(2, dim=1)),
        _halves,
        budgets=[_FastForOtherShapes(case=tr("rows longer than a tile"), advice=_ONE_RULE)],
        timed=_halves_in_time(1024, 2048),
    ),
]
