"""The exercises of 06_unified_buffer."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import (
    Budget,
    BytesMoved,
    DoubleBuffered,
    Evidence,
    Programs,
    TimeToBeat,
    UbBytes,
)
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_HALF_UB = 96 * 1024
_LONG = tr("rows longer than the UB")


class _FillsHalfTheUb(Budget):
    def missed(self, evidence: Evidence) -> str | None:
        used = max(compiled.ub_bytes for compiled in evidence.compiled(self.compiler))
        return (
            tr("it uses {used:,} bytes of the UB, and the task asks for {half_ub:,}").format(
                used=used, half_ub=_HALF_UB
            )
            if used < _HALF_UB
            else None
        )


def _cores(*inputs: object) -> int:
    return backends.active().vector_cores


def _vectors() -> Iterator[Case]:
    sizes = {tr("ragged"): 5001, tr("one element"): 1, tr("more blocks than cores"): 6144 * _cores() + 77}
    for name, n in sizes.items():
        yield Case(name, torch.randn(n), torch.randn(n), torch.rand(n))


def _matrices() -> Iterator[Case]:
    yield Case(tr("short rows"), torch.randn(3, 100))
    yield Case(tr("one element"), torch.randn(1, 1))
    yield Case(tr("all negative"), -1 - torch.rand(5, 5001))
    yield Case(tr("more rows than cores"), torch.randn(_cores() + 7, 33))
    yield Case(_LONG, torch.randn(3, 100_000))


def _short_rows() -> Iterator[Case]:
    shapes = {
        tr("ragged"): (70, 50),
        tr("one element"): (1, 1),
        tr("the widest"): (3, 64),
        tr("more tiles than cores"): (128 * _cores() + 5, 24),
    }
    for name, (rows, cols) in shapes.items():
        yield Case(name, torch.randn(rows, cols), torch.randn(cols))


EXERCISES = [
    Exercise(
        "06-blend",
        tr("make it fit"),
        lambda x, y, weight: x + weight * (y - x),
        _vectors,
        budgets=(
            Programs(_cores, advice=tr("Start one program for each vector core, and loop over the blocks.")),
            DoubleBuffered(
                case=tr("ragged"),
                advice=tr("It needs a loop, and room in the UB for two copies of each tile."),
            ),
            _FillsHalfTheUb(
                case=tr("ragged"), advice=tr("Small blocks mean many small transfers. Try a larger one.")
            ),
        ),
    ),
    Exercise(
        "06-row-norm",
        tr("a row longer than the UB"),
        lambda x: x.double().norm(dim=1).float(),
        _matrices,
        budgets=(
            DoubleBuffered(case=_LONG, advice=tr("Try a smaller block.")),
            UbBytes(_HALF_UB, advice=tr("Try a smaller block.")),
            BytesMoved(
                lambda x: 4 * (x.numel() + len(x)), advice=tr("Load each block once, and store once a row.")
            ),
        ),
        rtol=1e-4,
        atol=1e-5,
    ),
    Exercise(
        "06-below-peak",
        tr("two passes on a budget"),
        lambda x: x - x.amax(dim=1, keepdim=True),
        _matrices,
        budgets=(
            Programs(_cores, advice=tr("Start one program for each vector core, and loop over the rows.")),
            DoubleBuffered(case=_LONG, advice=tr("Try a smaller block.")),
            UbBytes(_HALF_UB, advice=tr("Each loop has its own buffers. Try a smaller block.")),
            BytesMoved(
                lambda x: 12 * x.numel(), advice=tr("Two reads and one write of each element are enough.")
            ),
        ),
    ),
    Exercise(
        "06-add-bias",
        tr("short rows, and a time to beat"),
        torch.add,
        _short_rows,
        timed=TimeToBeat(
            650,
            lambda: (torch.rand(2**20, 64), torch.rand(64)),
            tr("Use all the cores, and put many rows in each tile."),
        ),
    ),
]
