"""The one way to run many instances of some code at once, by the same rules that run one.

The instances are programs, iterations of a loop, or the pairs of a combine function. A value that differs between
them has one more axis, in front. A rule that needs one number for all, such as a loop's count or a buffer's size,
asks `uniform` for it. If they differ, the batch is split for that operation, and the results are merged.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from npulab.mlir.ir import Op


class Divergent(Exception):
    """The instances differ in the array that is the argument. A rule raises it before it has any effect."""


class Record(ABC):
    """A value that is made of scalars, any of which may differ between instances."""

    __slots__ = ()

    @abstractmethod
    def numbers(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def rebuilt(self, numbers: Sequence[Any], others: Sequence[Self] = ()) -> Self:
        """The same with these numbers. Raises ValueError if they cannot stand for `others` too."""


def uniform(value: Any) -> int:
    """The integer that `value` is in every instance."""
    if type(value) is int or not value.ndim:
        return int(value)
    raw = value.tobytes()  # On a short array this is several times quicker than NumPy's comparison.
    if raw != raw[: value.itemsize] * len(value):
        raise Divergent(value)
    return int(value[0])


def number(value: Any) -> Any:
    """An integer for arithmetic on addresses. Python's own are quicker than NumPy's scalars."""
    return value.astype(np.int64, copy=False) if value.ndim else int(value)


def across(scalar: Any, rank: int) -> Any:
    """A scalar in the shape in which it broadcasts over tiles of that rank."""
    return scalar.reshape(scalar.shape + (1,) * rank) if getattr(scalar, "ndim", 0) else scalar


def axis_of(op: Op, axis: int) -> int:
    """An axis of the first operand, counted from the end, so that it also holds in a batch."""
    return axis % (rank := len(op.operands[0].type.shape)) - rank


def transposed(tile: Any, order: Sequence[int]) -> Any:
    front = tile.ndim - len(order)
    return tile.transpose(*range(front), *(front + axis for axis in order))


def trips(start: Any, stop: Any, step: Any) -> Any:
    """How many iterations a loop with a positive step makes."""
    return np.maximum(-((np.int64(start) - stop) // step), 0)


def groups(value: np.ndarray) -> list[Any]:
    """The instances that have each value. One that is alone gets an index that takes the axis away."""
    order = np.argsort(value, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(value[order])) + 1)
    return [part if len(part) > 1 else int(part[0]) for part in reversed(parts)]


def take(value: Any, index: Any, rank: int = 0) -> Any:
    """The value in the instances that `index` names. In one instance it has `rank` axes."""
    if isinstance(value, Record):
        return value.rebuilt([take(each, index) for each in value.numbers()])
    return np.asarray(value)[index] if np.ndim(value) > rank else value


def merge(parts: Sequence[Any], indices: Sequence[Any], count: int, shape: tuple[int, ...] = ()) -> Any:
    """The reverse of `take`: one value for all `count` instances."""
    first = parts[0]
    if all(type(part) is int for part in parts) and len(set(parts)) == 1:
        return first
    if isinstance(first, Record):
        columns = zip(*(part.numbers() for part in parts), strict=True)
        return first.rebuilt([merge(column, indices, count) for column in columns], parts)
    merged = np.empty((count, *shape), np.result_type(*{np.asarray(part).dtype for part in parts}))
    for index, part in zip(indices, parts, strict=True):
        merged[index] = part
    return merged
