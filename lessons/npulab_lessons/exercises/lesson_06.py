"""The exercises of 06_unified_buffer."""

from collections.abc import Iterator
from dataclasses import dataclass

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


@dataclass(frozen=True)
class _FillsTheUb(Budget):
    least: int

    def missed(self, evidence: Evidence) -> str | None:
        used = max(compiled.ub_bytes for compiled in evidence.compiled(self.compiler))
        message = tr("it uses {used:,} bytes of the UB, and the task asks for {least:,}")
        return message.format(used=used, least=self.least) if used < self.least else None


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


def _points() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(50, 3), 2.5)
    yield Case(tr("many blocks"), torch.randn(3001, 3), -0.5)


EXERCISES = [
    Exercise(
        "06-largest-block",
        tr("the largest block"),
        lambda x, y, z: x * y + z,
        lambda: [Case(tr("ragged"), *(torch.randn(20_001) for _ in range(3)))],
        budgets=[_FillsTheUb(2 * _HALF_UB, advice=tr("Divide the UB's size by the bytes for each element."))],
    ),
    Exercise(
        "06-both-copies",
        tr("keep both copies"),
        torch.mul,
        lambda: [Case(tr("ragged"), torch.randn(20_001).half(), torch.randn(20_001).half())],
        budgets=[
            DoubleBuffered(advice=tr("Try a smaller block.")),
            _FillsTheUb(2 * _HALF_UB, advice=tr("A float16 element has only 2 bytes. Try a larger block.")),
        ],
    ),
    Exercise(
        "06-one-row",
        tr("one long row"),
        torch.mul,
        _points,
        budgets=[UbBytes(64 * 1024, advice=tr("Use a tile with one axis, of BLOCK elements."))],
    ),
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
            _FillsTheUb(
                _HALF_UB,
                case=tr("ragged"),
                advice=tr("Small blocks mean many small transfers. Try a larger one."),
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
