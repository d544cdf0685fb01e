"""Gathers and rotary embedding."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab import backends
from npulab.course.exercises.budgets import BytesMoved, NoScalarLoop, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_BY_ROW = NoScalarLoop(advice=tr("Keep the last axis of every address a plain range."))


def _table(rows: int, cols: int) -> Tensor:
    return torch.randn(rows, cols).half()


def _more_than_cores() -> int:
    return backends.active().vector_cores + 7


def _two_tables(table: Tensor, ids: Tensor, by_position: Tensor, positions: Tensor) -> Tensor:
    return table[ids] + by_position[positions]


def _two_tables_cases() -> Iterator[Case]:
    positions = torch.tensor([0, 1, 2, 0, 1])
    yield Case(
        tr("two texts in one batch"), _table(50, 100), torch.randint(50, (5,)), _table(8, 100), positions
    )


def _undo(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    return _partial_rope(x[:, None], cos, -sin, positions)[:, 0]


def _undo_cases() -> Iterator[Case]:
    x, *angles = _rope_inputs(5, 1, 64, 64)
    yield Case(tr("positions in no order"), x[:, 0].float(), *angles)


def _embed_padded(table: Tensor, ids: Tensor) -> Tensor:
    return torch.where(ids[..., None] >= 0, table[ids.clamp(min=0).long()], 0)


def _padding_cases() -> Iterator[Case]:
    yield Case(tr("no padding"), _table(50, 100), torch.tensor([3, 49, 3, 20]))
    yield Case(tr("padding, and the id 0"), _table(50, 100), torch.tensor([7, -1, 0, -100, 49]))
    yield Case(tr("more tokens than cores"), _table(9, 100), torch.randint(-2, 9, (_more_than_cores(),)))
    yield Case(tr("one element"), _table(1, 1), torch.tensor([0]))
    yield Case(tr("the widest"), _table(3, 4096), torch.tensor([2, -1]))


def _partial_rope(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> Tensor:
    c, s, pairs = cos[positions][:, None], sin[positions][:, None], cos.shape[1]
    a, b, rest = x[..., :pairs], x[..., pairs : 2 * pairs], x[..., 2 * pairs :]
    return torch.cat([a * c - b * s, a * s + b * c, rest], dim=-1).to(x.dtype)


def _rope_inputs(tokens: int, heads: int, dim: int, rotary: int) -> tuple[Tensor, ...]:
    angles = 6 * torch.rand(2000, rotary // 2)
    return torch.randn(tokens, heads, dim).half(), angles.cos(), angles.sin(), torch.randint(2000, (tokens,))


def _rope_cases() -> Iterator[Case]:
    yield Case(tr("a quarter of each head"), *_rope_inputs(3, 32, 128, 32))
    yield Case(tr("three heads, and more tokens than cores"), *_rope_inputs(_more_than_cores(), 3, 64, 32))
    yield Case(tr("one token, and the whole head"), *_rope_inputs(1, 4, 64, 64))


def _rope_bytes(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor) -> int:
    """Allows for an answer that loads the angles again for each head."""
    tokens, heads, _ = x.shape
    return 2 * x.nbytes + tokens * heads * (2 * cos[0].nbytes + positions.element_size())


def _bags(rows: int, bags: int, length: int, lowest: int) -> tuple[Tensor, Tensor]:
    return _table(rows, 128), torch.randint(lowest, rows, (bags, length), dtype=torch.int32)


def _bag_cases() -> Iterator[Case]:
    yield Case(tr("bags of 5 with no padding"), *_bags(300, 3, 5, 0))
    yield Case(tr("padding, and more bags than cores"), *_bags(6, _more_than_cores(), 3, -3))
    yield Case(tr("only padding"), _table(6, 128), torch.full((2, 7), -1, dtype=torch.int32))
    yield Case(tr("one id"), *_bags(6, 1, 1, 0))
    yield Case(tr("bags of 64 with no padding"), *_bags(300, 2, 64, 0))


def _many_bags() -> tuple[Tensor, Tensor]:
    return torch.rand(10**6, 128, dtype=torch.float16), torch.randint(10**6, (16_384, 64), dtype=torch.int32)


EXERCISES = [
    Exercise(
        "15-two-tables", tr("add the position's row"), _two_tables, _two_tables_cases, budgets=[_BY_ROW]
    ),
    Exercise("15-undo", tr("undo the rotation"), _undo, _undo_cases),
    Exercise("15-padding", tr("padding ids"), _embed_padded, _padding_cases, budgets=[_BY_ROW]),
    Exercise(
        "15-partial-rope",
        tr("rotate a part of each head"),
        _partial_rope,
        _rope_cases,
        budgets=[_BY_ROW, BytesMoved(_rope_bytes, advice=tr("Copy only the columns that are not rotated."))],
    ),
    Exercise(
        "15-bag",
        tr("a bag of embeddings"),
        lambda table, ids: _embed_padded(table, ids).float().sum(dim=1),
        _bag_cases,
        budgets=[
            _BY_ROW,
            NoScalarLoop(compiler="1.0.0", advice=tr("This version compares integers on the scalar unit.")),
        ],
        timed=TimeToBeat(600, _many_bags, tr("Load all the ids of a bag as one tile.")),
    ),
]
