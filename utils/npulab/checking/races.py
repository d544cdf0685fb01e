"""Finds elements whose value depends on the order in which programs, or lanes, happen to run."""

from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from npulab.errors import KernelError
from npulab.executor.dtypes import unsigned
from npulab.executor.evaluate import program_name
from npulab.executor.memory import Buffer, Memory
from npulab.executor.observer import Access, AccessKind, Observer
from npulab.language import capitalized, join, tr
from npulab.launch import Launch
from npulab.mlir.ir import Op

_RIVALS: dict[AccessKind, tuple[AccessKind, ...]] = {
    "load": ("store", "atomic"),
    "store": ("store", "atomic", "load"),
    "atomic": ("store", "load"),
}
_DOES = {"load": tr("loads"), "store": tr("stores to"), "atomic": tr("does an atomic on")}


@dataclass(frozen=True)
class Collision:
    offsets: np.ndarray
    program: int
    """The earlier program at the first offset; the same program if two of its own lanes collide."""
    kind: AccessKind


class _History:
    """For one stretch of memory and each kind of access, the first program that touched each element.

    Programs run in order, so the first is all that a later one needs. It is kept as the count of
    programs minus its number: then 0 means none, and a maximum keeps the first.
    """

    def __init__(self, buffers: list[Buffer], programs: int) -> None:
        self.start = min(buffer.address for buffer in buffers)
        self.unit = min(buffer.itemsize for buffer in buffers)
        """The bytes in an element. One of a wider view counts as several."""
        self.size = (max(b.address + len(b.bytes) for b in buffers) - self.start) // self.unit
        self.dtype = np.min_scalar_type(programs)
        self.first: dict[AccessKind, np.ndarray] = {}
        self.ops: dict[AccessKind, dict[Op, None]] = {}
        self.end: dict[AccessKind, int] = {}
        """No element from here on has been touched. Most kernels only ever move on, which is quick to see."""
        self.waiting: dict[AccessKind, list[tuple[slice, int, np.ndarray | None]]] = {}
        """Runs of elements, each with its rank and a batch's counts. They are entered only if they are needed."""

    def ranks(self, kind: AccessKind) -> np.ndarray:
        if kind not in self.first:
            self.first[kind] = np.zeros(self.size, self.dtype)
        own = self.first[kind]
        for index, rank, counts in self.waiting.pop(kind, ()):
            ranks = (
                rank if counts is None else (rank - np.arange(len(counts))).astype(self.dtype).repeat(counts)
            )
            own[index] = np.maximum(own[index], ranks)
        return own


class Collisions(Observer):
    """The base of the observers that `record` a launch's accesses, to learn which of them collide."""

    def start(self, launch: Launch, memory: Memory) -> None:
        self.grid, self.programs, self.memory = launch.grid, launch.programs, memory
        self._histories: dict[Buffer, tuple[_History, int]] = {}

    def barrier(self) -> None:
        self._histories.clear()

    def history(self, buffer: Buffer) -> tuple[_History, int]:
        """Arguments that are views of one storage share a history, each at its own shift."""
        if buffer not in self._histories:
            views = [
                b for b in self.memory.buffers if b.storage == buffer.storage and b not in self._histories
            ]
            history = _History(views, self.programs)
            self._histories |= {v: (history, (v.address - history.start) // history.unit) for v in views}
        return self._histories[buffer]

    def record(self, access: Access) -> Collision | None:
        if access.punned and access.nbytes < len(access.offsets) * access.buffer.itemsize:
            return None  # Programs may share an element and still keep to their own bytes of it.
        history, shift = self.history(access.buffer)
        kind, rank, index = access.kind, self.programs - access.program, access.index
        width = access.buffer.itemsize // history.unit
        if isinstance(index, slice):
            low, end, collision = index.start * width + shift, index.stop * width + shift, None
            index = slice(low, end)
        else:
            index = (
                np.add.outer(index * width + shift, np.arange(width)).ravel() if width > 1 else index + shift
            )
            low, end, collision = int(index.min()), int(index.max()) + 1, _among_lanes(access)
        for rival in _RIVALS[kind]:
            if low < history.end.get(rival, 0) and history.ranks(rival)[index].max() > rank:
                ranks, storers = (history.ranks(k)[index].reshape(-1, width).max(1) for k in (rival, "store"))
                collision = collision or self._with_earlier(access, rival, ranks, storers)
        if isinstance(index, slice):
            history.waiting.setdefault(kind, []).append(
                (index, rank, None if access.counts is None else access.counts * width)
            )
        else:
            own = history.ranks(kind)
            own[index] = np.maximum(own[index], rank)
        history.end[kind] = max(end, history.end.get(kind, 0))
        history.ops.setdefault(kind, {})[access.op] = None
        return collision

    def is_untouched(self, access: Access) -> bool:
        """Whether `access` is a run of elements that lies past all that it could collide with."""
        history, shift = self.history(access.buffer)
        reached = max(history.end.get(rival, 0) for rival in _RIVALS[access.kind])
        width = access.buffer.itemsize // history.unit
        return isinstance(access.index, slice) and access.index.start * width + shift >= reached

    def _with_earlier(
        self, access: Access, kind: AccessKind, ranks: np.ndarray, storers: np.ndarray
    ) -> Collision | None:
        hit = ranks > self.programs - access.program
        if access.values is not None and kind != "atomic":
            # Storing the value that is already there is the same in any order.
            present = access.buffer.view(access.values.dtype)[access.index]
            changes = unsigned(present) != unsigned(access.values)
            # A program that loaded an element and then stored to it saw another value than the present one.
            hit &= (changes | (ranks == storers)) if kind == "load" else changes
        return Collision(access.offsets[hit], self.programs - int(ranks[hit][0]), kind) if hit.any() else None


def _among_lanes(access: Access) -> Collision | None:
    if access.values is None or (np.diff(access.offsets) > 0).all():
        return None
    order = np.argsort(access.offsets, kind="stable")
    offsets, bits = access.offsets[order], unsigned(access.values)[order]
    clash = (offsets[1:] == offsets[:-1]) & (bits[1:] != bits[:-1])
    return Collision(offsets[1:][clash], access.program, "store") if clash.any() else None


class RaceCheck(Collisions):
    def access(self, access: Access) -> None:
        if collision := self.record(access):
            raise KernelError("race", self._explain(access, collision))

    def batch(self, access: Access) -> None:
        for each in [access] if self.is_untouched(access) else access.by_program():
            self.access(each)

    def _explain(self, access: Access, collision: Collision) -> str:
        buffer = access.buffer
        element = buffer.element(int(collision.offsets[0]))
        later, earlier = (program_name(number, self.grid) for number in (access.program, collision.program))
        layout = ""
        if access.kind == collision.kind == "store" and len(buffer.shape) > 1 < len(
            access.op.operands[1].type.shape
        ):
            layout = tr(
                "First check that the offsets use the strides {strides}, and that the mask limits every axis: a lane "
                "past the end of a row lands in the next row."
            ).format(strides=buffer.strides)
        if later == earlier:
            return tr(
                "Several lanes of {later} store different values to {element}, and any of them may win.\n"
                "{quote}\nGive each lane an address of its own. To combine the values, reduce them first, or "
                "use an atomic such as tl.atomic_add."
            ).format(later=later, element=element, quote=join("\n", [access.op.quote(), layout]))
        ops = [*self.history(access.buffer)[0].ops[collision.kind], access.op]
        quoted = join("\n", [*dict.fromkeys(op.quote() for op in ops), layout])
        return tr(
            "{earlier} {does} {element}, and {later} {then_does} the same element. Programs run at the same time, "
            "in no fixed order, so the result would vary.\n{quoted}\nIf they are meant to share it, use only "
            "atomics on it, such as tl.atomic_add or tl.atomic_max, and read it in a later launch. If not, give "
            "each program its own elements with tl.program_id."
        ).format(
            earlier=capitalized(earlier),
            does=_DOES[collision.kind],
            element=element,
            later=later,
            then_does=_DOES[access.kind],
            quoted=quoted,
        )


class SharedCounters(RaceCheck):
    """Finds two programs that meet at an element, when the atomics `split` are a load and then an atomic."""

    def __init__(self, split: Container[Op]) -> None:
        self.split = split
        self.found: tuple[Access, int] | None = None
        """Such an atomic, on the elements that it shares, and the other program."""

    def access(self, access: Access) -> None:
        if access.kind != "atomic" or self.found:
            return
        for half in [replace(access, kind="load"), access] if access.op in self.split else [access]:
            if met := self.record(half):
                reader = next(iter(self.history(access.buffer)[0].ops["load"]))
                self.found = replace(access, op=reader, index=met.offsets), met.program
