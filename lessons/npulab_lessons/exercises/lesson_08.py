"""The exercises of 08_debugging. Each case adds one difficulty, so that faults show one at a time."""

from collections.abc import Iterator

import torch

from npulab.course.exercises.budgets import Launches
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _series() -> Iterator[Case]:
    yield Case(tr("one whole block of results"), torch.randn(17))
    yield Case(tr("ragged"), torch.randn(27))
    yield Case(tr("one result"), torch.randn(2))
    yield Case(tr("all negative"), -1 - torch.rand(1000))


def _rows() -> Iterator[Case]:
    yield Case(tr("rows of one whole block"), torch.randn(3, 8))
    yield Case(tr("rows shorter than a block"), torch.randn(3, 5))
    yield Case(tr("rows of several blocks"), torch.randn(3, 24))
    yield Case(tr("long ragged rows, all negative"), -8 - torch.rand(5, 101))
    yield Case(tr("one element"), torch.randn(1, 1))


def _tables() -> Iterator[Case]:
    yield Case(tr("one program"), torch.randn(8, 5))
    yield Case(tr("several programs"), torch.randn(24, 5))
    yield Case(tr("ragged rows"), torch.randn(21, 5))
    yield Case(tr("transposed"), torch.randn(7, 21).T)
    yield Case(tr("every other column, all negative"), (-1 - torch.rand(50, 64))[:, ::2])
    yield Case(tr("one element"), torch.randn(1, 1))


def _matrices() -> Iterator[Case]:
    yield Case(tr("square"), torch.randn(4, 4))
    yield Case(tr("more columns than rows"), torch.randn(3, 5))
    yield Case(tr("more rows than columns"), torch.randn(7, 3))


def _targets() -> Iterator[Case]:
    yield Case(tr("rows of one whole block"), torch.randn(3, 8), 0.5)
    yield Case(tr("rows shorter than a block"), 2 + torch.rand(3, 5), 0.5)


EXERCISES = [
    Exercise("08-mirror", tr("find it in the picture"), lambda x: x.flip(0), _matrices),
    Exercise("08-closest", tr("the closest element"), lambda x, target: (x - target).abs().amin(1), _targets),
    Exercise(
        "08-cap",
        tr("replace only some elements"),
        lambda x, limit: x.clamp(max=limit),
        lambda: [Case(tr("ragged"), torch.randn(50), 0.25)],
        in_place=True,
    ),
    Exercise("08-differences", tr("differences"), torch.diff, _series),
    Exercise("08-exp-sums", tr("the sum of exponentials"), lambda x: x.exp().sum(1), _rows),
    Exercise("08-column-sums", tr("column sums"), lambda x: x.sum(0), _tables, budgets=(Launches(1),)),
]
