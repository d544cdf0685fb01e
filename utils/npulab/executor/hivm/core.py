"""One core of the chip, and the buffers that its code refers to."""

import functools
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from npulab.executor.evaluate import Program
from npulab.executor.views import View, contiguous_strides
from npulab.mlir.ir import Op, Type, constant

UNDEFINED = 0xFF
"""The byte in memory that nothing has written. As any float it is a NaN."""
_SPACE_BYTES = 1 << 20
"""More than any on-chip memory. The compiler has already checked that its plan fits."""
_BATCH_BYTES = 1 << 24
"""The on-chip memory of all programs of a batch."""


def typed(raw: np.ndarray, dtype: np.dtype) -> np.ndarray:
    raw = raw.view(np.uint8)
    return raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)


def undefined(count: int, dtype: np.dtype) -> np.ndarray:
    return np.full(count * dtype.itemsize, UNDEFINED, np.uint8).view(dtype)


def is_cube(function: Op) -> bool:
    return function.attributes["hivm.func_core_type"] == "AIC"


def _space(type: Type) -> tuple[str, int]:
    """The array that holds such a buffer, and its bytes for each byte of the chip's. A bool takes one bit there."""
    return (f"{type.space} bits", 8) if type.dtype.kind == "b" else (type.space, 1)


def is_planned(op: Op) -> bool:
    """Whether the buffer `op` lies on the chip, with constant addresses and sizes."""
    return op.type.space != "gm" and bool(op.type.elements) and None not in map(constant, op.operands)


@functools.lru_cache(maxsize=256)
def _footprint(function: Op) -> dict[str, int]:
    """How many bytes of each array the function's buffers reach."""
    ends: dict[str, int] = {}
    for op in function.walk():
        if op.name == "hivm.hir.pointer_cast" and is_planned(op):
            name, scale = _space(op.type)
            end = max(map(constant, op.operands)) * scale + (op.type.elements or 0) * op.type.dtype.itemsize
            # An odd number of cache lines, so that the programs' buffers do not compete for the same ones.
            ends[name] = max(ends.get(name, 0), 64 * (-(-end // 64) | 1))
    return ends


@dataclass
class Shared:
    """What the cube core and the vector cores of one program have in common."""

    blocks: np.ndarray
    """The index that the runtime gives each program."""
    vector_cores: int = 1
    spaces: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    workspace: dict[int, np.ndarray] = field(default_factory=dict)
    signals: Counter[tuple[str, int, int]] = field(default_factory=Counter)
    """For the kind of core that waits, a flag and a vector core, the sets that no wait has consumed."""
    signalled: int = 0
    peers: "list[Shared]" = field(default_factory=list, repr=False)
    """Of all programs that run at the same time, with this one."""
    arrived: Counter[tuple[str, int]] = field(default_factory=Counter)
    """In the first of those, for a kind of core and a flag, the cores that have reached a barrier."""


@dataclass(kw_only=True)
class Core(Program):
    shared: Shared
    sub_block: int = 0
    locked: bool = False
    """Whether it holds the lock by which the compiler makes several transfers one atomic update."""
    atomic: str | None = None
    """The operation that `set_atomic` has switched on for the transfers that follow."""
    spaces: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    """On-chip memory, with a row for each program of a batch. The cores of one program share this dictionary."""
    turns: dict[Op, np.ndarray] = field(default_factory=dict, repr=False)
    """For a buffer with several addresses and each row, how often it has been taken."""

    @property
    def row(self) -> Any:
        return self.number - self.journal.first if self.journal else 0

    def batch_size(self) -> int:
        return min(
            super().batch_size(), _BATCH_BYTES // (sum(_footprint(self.code.module.kernel).values()) + 1)
        )

    def batch(self, numbers: range) -> Self:
        """Each program finds on the chip what an earlier one has left there."""
        batch, ends = super().batch(numbers), _footprint(self.code.module.kernel)
        batch.spaces = {
            name: self._bytes(name)[:, :end].repeat(len(numbers), 0) for name, end in ends.items()
        }
        batch.turns = {}
        return batch

    def _bytes(self, name: str, sub_block: int = 0) -> np.ndarray:
        """Each vector core has its own UB. On an Ascend 950 the cube core writes into them, and they into its L1."""
        is_bits = name.endswith("bits")
        if (sub_block or self.sub_block) and name.startswith("ub"):
            name += " 2"
        if name not in self.spaces:
            self.spaces[name] = np.full((1, _SPACE_BYTES * (1 + is_bits)), is_bits or UNDEFINED, np.uint8)
        return self.spaces[name]

    def in_second_core(self, view: View) -> View:
        """The same place in the UB of the second vector core."""
        memory = self._bytes("ub", 1).ravel().view(view.memory.dtype)
        return View(memory, view.offset, view.sizes, view.strides, start=view.start)

    def turn(self, op: Op) -> np.ndarray:
        if op not in self.turns:
            self.turns[op] = np.zeros(len(self._bytes(_space(op.type)[0])), np.int64)
        return self.turns[op]

    def buffer(self, type: Type, address: int, shape: tuple[int, ...]) -> View:
        name, scale = _space(type)
        rows = self._bytes(name)
        start = (self.row * rows.shape[1] + address * scale) // type.dtype.itemsize
        return View(rows.ravel().view(type.dtype), start, shape, contiguous_strides(shape), start=start)

    def allocate(self, dtype: np.dtype, shape: tuple[int, ...]) -> View:
        """A new buffer for each instance."""
        count = math.prod(shape)
        start = np.arange(*self.shape) * count if self.shape else 0
        return View(
            undefined(math.prod(self.shape) * count, dtype),
            start,
            shape,
            contiguous_strides(shape),
            start=start,
        )
