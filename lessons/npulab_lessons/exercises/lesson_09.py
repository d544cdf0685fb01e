"""The exercises of 09_pypto_inside. PyPTO takes only contiguous tensors."""

from collections.abc import Iterator

import torch

from npulab.course.exercises.budgets import Budget, Cycles, Evidence
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr
from npulab.profiling.simulation import simulate

_TIMED = tr("the size in the task")


class _SixTasks(Budget):
    def missed(self, evidence: Evidence) -> str | None:
        tasks = sum(kernel.tasks for kernel in simulate(evidence.fn, *evidence.inputs).kernels)
        return None if tasks == 6 else tr("the number of tasks is {tasks:,}, and not 6").format(tasks=tasks)


def _pairs() -> Iterator[Case]:
    for name, shape in {tr("ragged"): (37, 300), tr("one element"): (1, 1), _TIMED: (96, 4096)}.items():
        yield Case(name, torch.randn(shape), torch.randn(shape))


def _batches() -> Iterator[Case]:
    yield Case(tr("a ragged last band"), torch.randn(100, 64))
    yield Case(tr("whole bands"), torch.randn(64, 64))
    yield Case(tr("one row"), torch.randn(1, 64))
    yield Case(tr("all negative"), -1 - torch.rand(45, 64))


def _factors() -> Iterator[Case]:
    for name, (m, k, n) in {
        tr("ragged"): (50, 600, 70),
        tr("one row"): (1, 32, 16),
        _TIMED: (32, 1024, 1536),
    }.items():
        yield Case(name, torch.randn(m, k).half(), torch.randn(k, n).half())


EXERCISES = [
    Exercise(
        "09-six-tasks",
        tr("six tasks"),
        lambda x: x * x + 1,
        lambda: [Case(_TIMED, torch.randn(96, 256))],
        budgets=[_SixTasks(advice=tr("Count the tiles that cover the matrix."))],
    ),
    Exercise("09-any-rows", tr("any number of rows"), lambda x: 2 * x, lambda: list(_batches())[:2]),
    Exercise(
        "09-fill",
        tr("use all the cores"),
        lambda x, y: x * y + x,
        _pairs,
        budgets=[Cycles(12_000, case=_TIMED, advice=tr("Aim for one task on each of the 48 vector cores."))],
    ),
    Exercise("09-column-max", tr("the maximum of each column"), lambda x: x.amax(0, keepdim=True), _batches),
    Exercise(
        "09-flat-matmul",
        tr("a flat matrix product"),
        lambda a, b: a.float() @ b.float(),
        _factors,
        budgets=[
            Cycles(
                17_000,
                case=_TIMED,
                advice=tr("Give all 24 cube cores a task, then use the largest k that fits."),
            )
        ],
        rtol=1e-3,
        atol=1e-2,
    ),
]
