"""Operations, values and types."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npulab.language import tr
from npulab.usercode.location import Location

DYNAMIC = -(2**63)
"""MLIR's mark for a size or an offset that is known only at run time."""
LOOPS = ("scf.for", "scf.while")


@dataclass(frozen=True)
class Type:
    """A scalar, a tile or a buffer. IR integers have no sign: we hold them as signed, and pointers as int64."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()
    pointee: "Type | None" = None
    space: str = ""
    """For a buffer, its memory, such as "ub" or "gm"."""
    element: str = ""
    """MLIR's name for the dtype."""

    @property
    def elements(self) -> int | None:
        return None if DYNAMIC in self.shape else math.prod(self.shape)

    def __str__(self) -> str:
        return f"{'×'.join('?' if size == DYNAMIC else str(size) for size in self.shape) or 1} {self.element}"


@dataclass(eq=False)
class Value:
    slot: int
    """Where a running program keeps this value."""
    type: Type
    producer: "Op | None" = None
    """The operation that computes it, or that owns the block whose argument it is."""
    users: "list[Op]" = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: "list[Op]" = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Op:
    name: str
    attributes: dict[str, Any]
    location: Location | None
    parent: "Op | None"
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"

    @property
    def type(self) -> Type:
        return self.results[0].type

    def walk(self) -> "Iterator[Op]":
        """Every operation inside this one, in program order."""
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield op
                    yield from op.walk()

    def ancestors(self) -> "Iterator[Op]":
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def quote(self) -> str:
        """The learner's line that this operation came from, or the nearest one around it."""
        lines = [op.location for op in (self, *self.ancestors()) if op.location]
        return (
            lines[0].quote(lines[-1]) if lines else tr("    (the compiler kept no line for this operation)")
        )


@dataclass(frozen=True, eq=False)
class Module:
    functions: dict[str, Op]
    slots: int
    cores: int = 0
    """In HIVM, how many of its programs the chip runs at the same time."""

    @property
    def entries(self) -> list[Op]:
        """The functions that a launch starts: one, or in HIVM two where cube and vector cores share a kernel."""
        found = self.functions.values()
        return [
            f for f in found if f.attributes.get("sym_visibility") == "public" or "hacc.entry" in f.attributes
        ]

    @property
    def kernel(self) -> Op:
        return self.entries[0]

    def walk(self) -> Iterator[Op]:
        for function in self.functions.values():
            yield from function.walk()


def constant(value: Value) -> Any:
    """The value of a constant, or None for any other value."""
    op = value.producer
    return op.attributes.get("value") if op and op.name == "arith.constant" else None


def sources(value: Value) -> Iterator[Op]:
    """The operations that `value` depends on, nearest first, through loops and branches."""
    seen: set[Op] = set()
    pending = [value]
    for current in pending:
        op = current.producer
        if op is None or op.name == "tt.func":
            continue
        if op.name in ("scf.for", "scf.if", "scf.while"):
            pending += [v for v in _carried(op, current) if v not in pending]
        elif op not in seen:
            seen.add(op)
            pending += op.operands
            yield op


def _carried(op: Op, value: Value) -> list[Value]:
    """What flows into one result, or one block argument, of a loop or a branch."""
    blocks = [region[0] for region in op.regions if region]
    if op.name == "scf.while":
        return [*op.operands, *(v for block in blocks for v in block.ops[-1].operands)]
    if value in op.results:
        position = op.results.index(value)
    elif (position := blocks[0].arguments.index(value) - 1) < 0:
        return op.operands[:3]
    initial = [op.operands[3 + position]] if op.name == "scf.for" else []
    return [*initial, *(block.ops[-1].operands[position] for block in blocks)]
