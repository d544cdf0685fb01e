"""Reductions and scans. The combine function runs on whole arrays of pairs, level by level of a tree."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npulab.executor.arithmetic import associative_function
from npulab.executor.batching import axis_of
from npulab.executor.dtypes import HALVES, is_float
from npulab.executor.evaluate import Program, effect
from npulab.executor.observer import Combine
from npulab.mlir.ir import Op

Tiles = Sequence[np.ndarray]
_CHOICES = {"arith.cmpf", "arith.cmpi", "arith.andi", "arith.ori", "arith.xori", "arith.select"}


def builtin_fold(op: Op) -> Any:
    """The NumPy ufunc for a combine function that is one associative operation, such as `a + b`."""
    body = op.regions[0][0]
    if len(body.ops) != 2 or len(body.arguments) != 2:
        return None
    only, end = body.ops
    plain = set(only.operands) == set(body.arguments) and end.operands == only.results
    return associative_function(only.name, only.type.dtype) if plain else None


def picks_an_index(op: Op) -> bool:
    """Whether `op` reduces values and indices by comparing and choosing, as argmax and argmin do."""
    steps = {inner.name for inner in op.walk()} - {"tt.reduce.return"}
    return op.name == "tt.reduce" and len(op.operands) == 2 and steps <= _CHOICES


def _nan_wins(combine: Combine) -> Combine:
    """Triton leaves this case open. Huawei's compiler looks for a NaN first, and so does torch."""

    def choose(left: Tiles, right: Tiles) -> list[np.ndarray]:
        first, second = left[0] != left[0], right[0] != right[0]
        either, zero = first | second, left[0].dtype.type(0)
        value, index = combine(*([np.where(either, zero, x), at] for x, at in (left, right)))
        value = np.where(first, left[0], np.where(second, right[0], value))
        return [value, np.where(first == second, index, np.where(first, left[1], right[1]))]

    return choose


def _accumulator(dtype: np.dtype, function: Any) -> Any:
    """NumPy folds from left to right, so a wider total stands in for the accuracy of a tree."""
    if dtype in HALVES:
        return np.float32
    return np.float64 if dtype.kind == "f" and function is np.add else dtype


def _combiner(program: Program, op: Op) -> Combine:
    body = op.regions[0][0]

    def combine(left: Tiles, right: Tiles) -> list[np.ndarray]:
        results = program.run(body, [x.ravel() for x in (*left, *right)])
        return [np.broadcast_to(result, left[0].size).reshape(left[0].shape) for result in results]

    return combine


def _part(tiles: Tiles, start: int | None, stop: int | None, step: int = 1) -> list[np.ndarray]:
    return [tile[..., start:stop:step] for tile in tiles]


def _joined(first: Tiles, second: Tiles) -> list[np.ndarray]:
    return [np.concatenate(pair, axis=-1) for pair in zip(first, second, strict=True)]


def _reduce_tree(combine: Combine, tiles: Tiles) -> list[np.ndarray]:
    while (length := tiles[0].shape[-1]) > 1:
        even = length - length % 2
        tiles = _joined(combine(_part(tiles, 0, even, 2), _part(tiles, 1, even, 2)), _part(tiles, even, None))
    return [tile[..., 0] for tile in tiles]


def _scan_tree(combine: Combine, tiles: Tiles) -> Tiles:
    step = 1
    while step < tiles[0].shape[-1]:
        tiles = _joined(_part(tiles, 0, step), combine(_part(tiles, 0, -step), _part(tiles, step, None)))
        step *= 2
    return tiles


def _fold(program: Program, op: Op, tiles: Tiles, tree: Callable[[Combine, Tiles], Tiles]) -> Tiles:
    combine = _combiner(program, op)
    if is_float(tiles[0].dtype) and picks_an_index(op) and np.isnan(tiles[0]).any():
        combine = _nan_wins(combine)
    for observer in program.observers:
        observer.combine(op, combine, tiles)
    return tree(combine, tiles)


@effect("tt.reduce", batches=builtin_fold)
def _reduce(op: Op) -> Callable[..., Tiles]:
    axis, dtype = axis_of(op, op.attributes["axis"]), op.type.dtype
    if function := builtin_fold(op):
        wide = _accumulator(dtype, function)
        return lambda program, x: [function.reduce(x.astype(wide, copy=False), axis, wide).astype(dtype)]
    return lambda program, *tiles: _fold(program, op, [np.moveaxis(x, axis, -1) for x in tiles], _reduce_tree)


@effect("tt.scan", batches=builtin_fold)
def _scan(op: Op) -> Callable[..., Tiles]:
    axis, dtype, function = axis_of(op, op.attributes["axis"]), op.type.dtype, builtin_fold(op)
    direction = -1 if op.attributes["reverse"] else 1

    def scan(program: Program, *operands: np.ndarray) -> Tiles:
        tiles: Tiles = [x.swapaxes(axis, -1)[..., ::direction] for x in operands]
        if function:
            wide = _accumulator(dtype, function)
            tiles = [function.accumulate(tiles[0].astype(wide, copy=False), -1, wide).astype(dtype)]
        else:
            tiles = _fold(program, op, tiles, _scan_tree)
        return [x[..., ::direction].swapaxes(axis, -1) for x in tiles]

    return scan
