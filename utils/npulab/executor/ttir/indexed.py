"""Triton-Ascend's own loads and stores by a tile of indices. Their meaning is from its docstrings and tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npulab.executor.evaluate import Function, Program, effect
from npulab.executor.ttir.lanes import Site
from npulab.executor.ttir.transfers import read, write
from npulab.executor.views import contiguous_strides
from npulab.mlir.ir import Op


def _positions(starts: Sequence[Any], shape: Sequence[int]) -> list[np.ndarray]:
    """For each axis of a tile, where its lanes stand on that axis of the tensor."""
    return list(np.ix_(*(int(start) + np.arange(size) for start, size in zip(starts, shape, strict=True))))


def _inside(positions: Sequence[np.ndarray], limits: Sequence[Any], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.ones(shape, bool)
    for position, limit in zip(positions, limits, strict=True):
        mask &= position < limit
    return mask


def _pointers(
    site: Site, base: Any, positions: Sequence[np.ndarray], strides: Sequence[Any], mask: Any
) -> Any:
    offsets = sum(at.astype(np.int64) * int(stride) for at, stride in zip(positions, strides, strict=True))
    return np.broadcast_to(base + offsets * site.type.dtype.itemsize, mask.shape)


def _box(
    site: Site, base: Any, index: np.ndarray, chosen: int, fields: Sequence[Any], tile: tuple[int, ...]
) -> tuple[Any, Any]:
    """A box of a contiguous tensor, with one axis chosen by the indices. `fields` is its shape, then offsets."""
    shape = fields[: len(tile)]
    positions = _positions(fields[len(tile) : 2 * len(tile)], tile)
    mask = _inside(positions, [np.inf if axis == chosen else size for axis, size in enumerate(shape)], tile)
    positions[chosen] = index.reshape(positions[chosen].shape)
    return _pointers(site, base, positions, contiguous_strides(tuple(map(int, shape))), mask), mask


@effect("tt.index_select_simd")
def _select_box(op: Op) -> Function:
    site, axis, shape = Site("load", op, op.type), op.attributes["dim"], op.type.shape
    return lambda program, base, index, *rest: read(
        site, program, *_box(site, base, index, axis, rest, shape)
    )


@effect("tt.index_put")
def _put(op: Op) -> Function:
    site = Site("store", op, op.operands[2].type)

    def put(
        program: Program, base: Any, index: np.ndarray, tile: np.ndarray, axis: Any, *fields: Any
    ) -> None:
        write(site, program, *_box(site, base, index, int(axis), fields, tile.shape), tile)

    return put


@effect("tt.embedding_gather")
def _select_rows(op: Op) -> Function:
    """`tl.index_select`. The offsets and sizes are of the indices' axes, and then of a row."""
    site, shape = Site("load", op, op.type), op.type.shape

    def select(program: Program, base: Any, index: np.ndarray, bound: Any, width: Any, *fields: Any) -> Any:
        positions, sizes, rows = (
            _positions(fields[: len(shape)], shape),
            fields[len(shape) :],
            index[..., None],
        )
        mask = _inside([*positions, rows], [*sizes, bound], shape)
        return read(site, program, _pointers(site, base, [rows, positions[-1]], [sizes[-1], 1], mask), mask)

    return select


@effect("tt.gather_out_to_ub")
def _gather(op: Op) -> Function:
    site, shape, rank = Site("load", op, op.type), op.type.shape, len(op.type.shape)

    def gather(program: Program, base: Any, index: np.ndarray, bound: Any, axis: Any, *fields: Any) -> Any:
        strides, sizes, starts, other = (fields[rank * part : rank * (part + 1)] for part in range(4))
        positions = _positions(starts, shape)
        mask = _inside([*positions, index], [*sizes, bound], shape) & (index >= 0)
        positions[int(axis)] = index
        return read(site, program, _pointers(site, base, positions, strides, mask), mask, *other)

    return gather
