"""Pointer arithmetic and block pointers. A plain pointer is an int64 in `Memory`'s address space."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npulab.executor.batching import Record, across, number, uniform
from npulab.executor.evaluate import Function, effect, pure
from npulab.executor.views import lattice
from npulab.mlir.ir import Op, Type


def pointee(type: Type) -> Type:
    assert type.pointee, "the front end accesses memory only through pointers"
    return type.pointee


@dataclass(slots=True)
class Pointers:
    """A tile of `base + offsets * size` with a scalar base. A load or store can mostly do without computing that."""

    base: Any
    offsets: Any
    size: int

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.base + np.multiply(self.offsets, self.size, dtype=np.int64))


@dataclass(frozen=True)
class BlockPointer(Record):
    """A window of `block.shape` elements at `offsets` in a tensor. A tensor descriptor is one too."""

    base: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offsets: tuple[Any, ...]
    block: Type

    @classmethod
    def of(cls, block: Type, base: Any, *fields: Any) -> "BlockPointer":
        rank = len(block.shape)
        return cls(base, fields[:rank], fields[rank : 2 * rank], fields[2 * rank :] or (0,) * rank, block)

    def numbers(self) -> tuple[Any, ...]:
        return self.base, *self.shape, *self.strides, *self.offsets

    def rebuilt(self, numbers: Sequence[Any], others: Sequence["BlockPointer"] = ()) -> "BlockPointer":
        return self.of(self.block, *numbers)

    def moved(self, steps: Iterable[Any]) -> "BlockPointer":
        return replace(
            self, offsets=tuple(at + number(by) for at, by in zip(self.offsets, steps, strict=True))
        )

    def overhang(self) -> list[int]:
        """The axes on which the window leaves the shape."""
        sizes = zip(self.offsets, self.block.shape, self.shape, strict=True)
        return [
            axis
            for axis, (at, size, end) in enumerate(sizes)
            if np.count_nonzero((at < 0) | (at + size > end))
        ]

    def lanes(self, checked: Iterable[int]) -> tuple[Pointers, Any]:
        """A pointer for each lane, and the mask that checking these axes makes."""
        shape, size, strides = self.block.shape, self.block.dtype.itemsize, tuple(map(uniform, self.strides))
        corner = self.base + size * sum(map(operator.mul, self.offsets, strides))
        pointers, mask = Pointers(across(np.int64(corner), len(shape)), box(shape, strides), size), None
        for axis in set(checked).intersection(self.overhang()):
            index = across(self.offsets[axis], len(shape)) + across(
                np.arange(shape[axis]), len(shape) - 1 - axis
            )
            inside = (index >= 0) & (index < across(self.shape[axis], len(shape)))
            mask = inside if mask is None else mask & inside
        return pointers, None if mask is None else np.broadcast_to(mask, mask.shape[: -len(shape)] + shape)


@functools.lru_cache(maxsize=64)
def box(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any = np.int64) -> np.ndarray:
    return lattice(0, shape, strides).astype(dtype)


@pure("tt.addptr", batches=True)
def _add(op: Op) -> Function:
    size, (pointers, offsets) = pointee(op.type).dtype.itemsize, op.operands
    is_address = all(
        user.name in ("tt.load", "tt.store") and user.operands[0] is op.results[0]
        for user in op.results[0].users
    )
    if (
        is_address
        and pointers.producer
        and pointers.producer.name == "tt.splat"
        and offsets.type.dtype.itemsize >= 4
    ):
        first = ..., *[slice(1)] * len(op.type.shape)
        return lambda pointers, offsets: Pointers(pointers[first], offsets, size)
    return lambda pointer, offset: pointer + np.multiply(offset, size, dtype=np.int64)


@pure("tt.make_tensor_ptr", "tt.make_tensor_descriptor", batches=True)
def _make_block_pointer(op: Op) -> Function:
    block = pointee(op.type)
    return lambda *fields: BlockPointer.of(block, *map(number, fields))


@pure("tt.advance", batches=True)
def _advance(op: Op) -> Function:
    return lambda pointer, *steps: pointer.moved(steps)


def translated(values: Any, translate: Callable[[int], int]) -> np.ndarray:
    unique, positions = np.unique(values, return_inverse=True)
    return np.array([translate(int(value)) for value in unique], np.int64)[positions].reshape(values.shape)


@effect("tt.ptr_to_int", batches=True)
def _to_address(op: Op) -> Function:
    return lambda program, pointers: translated(pointers, program.memory.address)


@effect("tt.int_to_ptr")
def _from_address(op: Op) -> Function:
    return lambda program, addresses: translated(addresses, program.memory.pointer)
