"""Accesses to the launch's tensors: told to the observers at once, or kept until a batch of programs has run."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npulab.executor.observer import Access, AccessKind, Observer
from npulab.executor.views import View
from npulab.mlir.ir import Op

_MOST_BYTES = 1 << 29
_ENTRY_BYTES = 1 << 10
_LONG_RUN = 1 << 10
"""From this many elements, a slice for each program is cheaper for the observers than all offsets in one array."""


class Dropped(Exception):
    """These programs must run one at a time."""


def describe(kind: AccessKind, op: Op, program: int, view: View, values: Any = None) -> Access:
    assert view.tensor, "only the launch's tensors are observed"
    index, size = view.index(), view.memory.itemsize
    lanes = index.stop - index.start if isinstance(index, slice) else len(index)
    access = Access(kind, op, program, view.tensor, index, lanes, lanes * size)
    if _is_punned(view):
        bytes_ = access.offsets[:, None] * view.memory.strides[0] + np.arange(size)
        access.index, access.punned = np.unique(bytes_ // view.tensor.itemsize), True
    elif values is not None:
        access.values = values.ravel()
    return access


def _is_punned(view: View) -> bool:
    """Whether lanes and elements do not match, after a cast of the pointer."""
    return (
        view.tensor is not None and not view.tensor.itemsize == view.memory.itemsize == view.memory.strides[0]
    )


class _Entry(NamedTuple):
    op: Op
    view: View
    programs: np.ndarray
    """For each of the view's offsets."""
    values: np.ndarray | None


class Journal:
    """The loads and stores of a batch of programs. Until `commit`, the observers know of none."""

    def __init__(self, first: int) -> None:
        self.first, self._bytes = first, 0
        self._entries: list[_Entry] = []
        self._unwritten: dict[int, list[_Entry]] = defaultdict(list)
        """By storage. A store is made early only if a load may need it."""
        self._overwritten: list[tuple[View, np.ndarray]] = []

    def add(self, op: Op, view: View, programs: Any, values: Any = None) -> None:
        """Notes a store of `values`, or a load, after which the caller may read the view."""
        if _is_punned(view) or self._bytes > _MOST_BYTES or view.tensor is None:
            raise Dropped
        if not np.ndim(programs):
            programs = np.full(np.size(view.offset), programs)
        view = view.repeated(programs.shape)
        self._bytes += _ENTRY_BYTES + view.offset.nbytes + programs.nbytes
        waiting = self._unwritten[view.tensor.storage]  # type: ignore[union-attr]
        if values is None:
            for store in waiting:
                self._overwritten.append((store.view, store.view.read().copy()))
                store.view.write(store.values)
            waiting.clear()
            self._entries.append(_Entry(op, view, programs, None))
        else:
            kept = np.empty((len(programs), *view.sizes), view.memory.dtype)
            kept[...] = values
            self._bytes += kept.nbytes
            self._entries.append(_Entry(op, view, programs, kept))
            waiting.append(self._entries[-1])

    def undo(self) -> None:
        while self._overwritten:
            view, old = self._overwritten.pop()
            view.write(old)

    def is_independent(self) -> bool:
        """Whether no program touches what another stores. Then their order does not matter."""
        by_storage = defaultdict(list)
        for entry in self._entries:
            by_storage[entry.view.tensor.storage].append(entry)  # type: ignore[union-attr]
        stored = (
            entries for entries in by_storage.values() if any(each.values is not None for each in entries)
        )
        return not any(map(_overlap, stored))

    def commit(self, observers: Sequence[Observer]) -> None:
        for entry in self._entries:
            for access in self._accesses(entry):
                for observer in observers:
                    observer.batch(access)
            if entry.values is not None:
                entry.view.write(entry.values)

    def _accesses(self, entry: _Entry) -> Iterator[Access]:
        op, view, programs, values = entry
        kind: AccessKind = "load" if values is None else "store"
        (starts, length), first = view.runs(), int(programs[0])
        if length >= _LONG_RUN and starts.ndim == 1 and (np.diff(starts) != length).any():
            for place, (program, start) in enumerate(zip(programs.tolist(), starts.tolist(), strict=True)):
                yield describe(
                    kind,
                    op,
                    program,
                    view.at(start, [length], [1]),
                    None if values is None else values[place],
                )
        else:
            access = describe(kind, op, first, view, values)
            access.counts = np.bincount(programs - first) * math.prod(view.sizes)
            yield access


def _overlap(entries: Sequence[_Entry]) -> bool:
    """Joins the runs of bytes that overlap, and looks for a stretch that has a store and two programs."""
    columns = []
    for _, view, programs, values in entries:
        (starts, length), size = view.runs(), view.memory.itemsize
        low = view.tensor.address + starts.ravel() * size  # type: ignore[union-attr]
        owners = programs.repeat(len(low) // len(programs))
        columns.append((low, low + length * size, owners, np.full(len(low), values is not None)))
    low, end, owners, stores = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(low, kind="stable")
    joins = low[order[1:]] < np.maximum.accumulate(end[order[:-1]])
    shared = joins & (np.diff(owners[order]) != 0)
    if not shared.any():
        return False
    stretch = np.concatenate([[0], np.cumsum(~joins)])
    return bool(np.isin(stretch[1:][shared], stretch[stores[order]]).any())
