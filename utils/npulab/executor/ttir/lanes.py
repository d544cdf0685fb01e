"""From a tile of pointers to places in tensors, with every lane's bounds checked before any is used."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npulab.executor.accesses import describe
from npulab.executor.batching import across, number
from npulab.executor.evaluate import Program
from npulab.executor.memory import SPACING, Buffer
from npulab.executor.observer import Access, AccessKind
from npulab.executor.ttir import faults
from npulab.executor.ttir.pointers import Pointers, box
from npulab.executor.views import View
from npulab.mlir.ir import Op, Type

Place = tuple[Any, View]
"""(lanes, view): `tile[lanes]` are the elements of the view. The lanes are slices, or a mask."""


class _Box(NamedTuple):
    """Active lanes that fill a corner of the tile, and whose offsets step evenly along each axis."""

    lanes: tuple[Any, ...]
    first: Any
    sizes: tuple[int, ...]
    steps: tuple[int, ...]


def _find_box(offsets: Any, mask: Any, sizes: tuple[int, ...]) -> _Box | None:
    rank = len(sizes)
    if mask is not None:
        zeros = (0,) * (mask.ndim - 1)
        edges = (mask[*zeros[:axis], :, *zeros[axis:]] for axis in range(mask.ndim - rank, mask.ndim))
        sizes = tuple(int(np.count_nonzero(edge)) for edge in edges)
    lanes = ..., *map(slice, sizes)
    if mask is not None and not np.count_nonzero(mask) == np.count_nonzero(mask[lanes]) == mask[lanes].size:
        return None
    if not rank:
        return _Box(lanes, number(offsets), (), ())
    offsets, corner = offsets[lanes], offsets[..., *[slice(1)] * rank]
    relative, after, steps = offsets - corner, 1, []
    for size in reversed(sizes):
        steps.append(relative.item(after) if size > 1 else 0)
        after *= size
    if np.count_nonzero(relative != box(sizes, strides := tuple(steps[::-1]), relative.dtype)):
        return None
    return _Box(lanes, number(corner[..., *[0] * rank]), sizes, strides)


@dataclass(frozen=True)
class Site:
    """One load, store or atomic in the kernel's code."""

    kind: AccessKind
    op: Op
    type: Type
    """Of the tile that it moves."""

    def places(self, program: Program, pointers: Any, mask: Any, values: Any = None) -> list[Place]:
        """Checks the lanes that `mask` leaves on, announces the accesses, and says where the lanes are."""
        program.cache[Site] = self, pointers, mask  # For `slicing`.
        if mask is not None:
            if (active := np.count_nonzero(mask)) == mask.size:
                mask = None
            else:
                for observer in program.observers:
                    observer.masked(lambda: self._switched_off(program, np.asarray(pointers)[~mask]))
                if not active:
                    return []
        if place := self._as_box(program, pointers, mask):
            program.announce(self.kind, self.op, place[1], None if values is None else values[place[0]])
            return [place]
        shape = program.shape + self.type.shape
        lanes = np.broadcast_to(True if mask is None else mask, shape)
        places = list(self._by_tensor(program, np.broadcast_to(pointers, shape), lanes))
        for lanes, view in places:
            stored = None if values is None else np.broadcast_to(values, shape)[lanes]
            programs = (
                program.journal
                and np.broadcast_to(across(program.number, len(self.type.shape)), shape)[lanes]
            )
            program.announce(self.kind, self.op, view, stored, programs)
        return places

    def _as_box(self, program: Program, pointers: Any, mask: Any) -> Place | None:
        """The commonest access, a box inside one tensor, needs no offset for each lane."""
        base, offsets, unit = 0, pointers, 1
        if isinstance(pointers, Pointers):
            base = number(
                pointers.base[..., *[0] * len(self.type.shape)] if pointers.base.ndim else pointers.base
            )
            offsets, unit = pointers.offsets, pointers.size
        # Several pointers often share their offsets and their mask.
        last = program.cache.get(_Box)
        if not last or last[0] is not offsets or last[1] is not mask:
            last = program.cache[_Box] = offsets, mask, _find_box(offsets, mask, self.type.shape)
        if not (found := last[2]):
            return None
        first, size = base + found.first * unit, self.type.dtype.itemsize
        buffer = program.memory.owner(first if type(first) is int else int(first[0]))
        # In a larger tensor, offsets that have wrapped around could look as if they went on.
        if not buffer or buffer.itemsize != size or (buffer.extent >> 31 and offsets.dtype != np.int64):
            return None
        start, misaligned = divmod(first - buffer.base, size)
        if np.count_nonzero(misaligned) or any(step * unit % size for step in found.steps):
            return None
        strides = tuple(step * unit // size for step in found.steps)
        view = View(buffer.view(self.type.dtype), start, found.sizes, strides, buffer)
        return (found.lanes, view) if view.is_inside() else None

    def _by_tensor(self, program: Program, pointers: np.ndarray, lanes: np.ndarray) -> Iterator[Place]:
        active = pointers[lanes]
        buffer = self._owner(program, int(active.min()))
        if buffer is self._owner(program, int(active.max())):
            yield lanes, self._scattered(program, buffer, active - buffer.base)
            return
        numbers = (pointers + SPACING // 2) // SPACING
        for each in np.unique(numbers[lanes]):
            buffer, own = self._owner(program, int(each) * SPACING), lanes & (numbers == each)
            yield own, self._scattered(program, buffer, pointers[own] - buffer.base)

    def _owner(self, program: Program, pointer: int) -> Buffer:
        buffer = program.memory.owner(pointer)
        if buffer is None:
            raise faults.wild_pointer(program, self.kind, self.op)
        return buffer

    def _scattered(self, program: Program, buffer: Buffer, distances: np.ndarray) -> View:
        """The lanes at these distances in bytes from the tensor's start."""
        dtype, size = self.type.dtype, self.type.dtype.itemsize
        if size == buffer.itemsize and not np.bitwise_or.reduce(distances) % size:
            view = View(buffer.view(dtype), distances >> (size.bit_length() - 1), tensor=buffer)
        else:
            at_every_byte = np.ndarray(
                max(len(buffer.bytes) - size + 1, 0), dtype, buffer.bytes, strides=(1,)
            )
            view = View(at_every_byte, distances, tensor=buffer)
        if not view.is_inside():
            program.require_alone()
            access = describe(self.kind, self.op, program.number, view)
            if not buffer.holds(access.offsets).all():
                raise faults.out_of_bounds(program, access)
        return view

    def _switched_off(self, program: Program, pointers: np.ndarray) -> list[Access]:
        accesses = []
        for buffer in program.memory.buffers:
            distances = pointers[np.abs(pointers - buffer.base) < SPACING // 2] - buffer.base
            if len(distances):
                offsets = distances // buffer.itemsize
                accesses.append(Access(self.kind, self.op, program.number, buffer, offsets, len(offsets), 0))
        return accesses
