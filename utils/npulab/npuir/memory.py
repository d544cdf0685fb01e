"""The compiler's plan for on-chip memory: each buffer's address, size and lifetime."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from npulab.mlir.ir import LOOPS, Op, Value, constant, sources
from npulab.mlir.origins import Origins
from npulab.mlir.parser import parse_type
from npulab.usercode.location import Location

_NAMES = {"ub": "UB", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
_OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits")
_ALIGNMENT = 32


@dataclass(frozen=True)
class Buffer:
    addresses: tuple[int, ...]
    """In bytes. A double-buffered tile has two."""
    size: int
    """In bytes, of one copy, with padding."""
    lifetime: tuple[int, int]
    """From which operation to which, counted in program order."""
    holds: str
    location: Location | None


@dataclass(frozen=True)
class Memory:
    name: str
    capacity: int
    needed: int
    """The peak, in bytes: the end of the highest buffer."""
    buffers: tuple[Buffer, ...]
    """Empty where 1.0.0 refused the kernel, since it then says only how much it needed."""

    @property
    def overflows(self) -> bool:
        return self.needed > self.capacity


@dataclass(frozen=True)
class _Cast:
    """A buffer as a `pointer_cast` in the HIVM gives it its addresses."""

    space: str
    buffer: Buffer
    declared: Location | None


def memories(
    plans: Sequence[str], functions: Sequence[Op], log: str, capacities: Mapping[str, int], origins: Origins
) -> tuple[Memory, ...]:
    """The memories that a kernel uses, from the compiler's plans or, where it writes none, from its HIVM."""
    casts = [cast for function in functions for cast in _casts(function)]
    placed = _from_plans(plans, casts, origins) if plans else [(cast.space, cast.buffer) for cast in casts]
    # A plan lists a buffer once more for each operation that works in place on it.
    unique = list(dict.fromkeys(placed))
    refused = {space: int(bits) // 8 for space, bits in _OVERFLOW.findall(log)}
    found = []
    for space, name in _NAMES.items():
        buffers = tuple(buffer for where, buffer in unique if where == space)
        ends = [address + buffer.size for buffer in buffers for address in buffer.addresses]
        if needed := max([refused.get(space, 0), *ends]):
            found.append(Memory(name, capacities[name], needed, buffers))
    # The planner stops at the memory that overflows, so what it says of the others is unfinished.
    return tuple([memory for memory in found if memory.overflows] or found)


def _from_plans(
    plans: Iterable[str], casts: Sequence[_Cast], origins: Origins
) -> Iterator[tuple[str, Buffer]]:
    # The compiler puts all temporaries of one shape on one line. The HIVM tells which line fills each of them.
    fillers = defaultdict(list)
    for cast in sorted(casts, key=lambda cast: cast.buffer.lifetime):
        fillers[cast.space, min(cast.buffer.addresses), cast.declared].append(cast.buffer.location)
    for record in (record for plan in plans for record in json.loads(plan)["Record"]):
        entries = {repr(entry): entry for entry in record["memory_info_array"]}  # Most are listed twice.
        for entry in sorted(entries.values(), key=lambda entry: entry["life_time_in_ir"]):
            first, last = entry["life_time_in_ir"]
            holds = "scratch" if entry["is_tmpbuf"] else _holds(entry["buffer"])
            # Offsets are in bytes, and extents in bits.
            addresses, size = tuple(entry["offset"]), entry["extent"] // 8
            declared = origins.find(entry["source_location"])
            lines = fillers[record["scope"], min(addresses, default=0), declared]
            yield (
                record["scope"],
                Buffer(addresses, size, (first, last), holds, lines.pop(0) if lines else declared),
            )


def _holds(operation: str) -> str:
    """The shape and dtype of the buffer that a plan quotes."""
    found = re.search(r"memref<[\d?x]*\w+", operation)
    return str(parse_type(f"{found[0]}>")) if found else ""


def _casts(function: Op) -> Iterator[_Cast]:
    """A buffer lives from its first use to its last, and belongs to the line that first uses it."""
    ops = list(function.walk())
    for index, uses in _uses(ops).items():
        cast, memref = ops[index], ops[index].type
        copies = _copies(cast)
        addresses = tuple(at for copy in copies for at in map(constant, copy.operands) if at is not None)
        if uses and addresses and memref.elements and cast is copies[0]:
            bits = memref.elements * int(re.findall(r"\d+", memref.element)[0])
            size = -(-bits // (8 * _ALIGNMENT)) * _ALIGNMENT
            location = ops[min(uses)].location or cast.location
            buffer = Buffer(addresses, size, (min(uses), max(uses)), str(memref), location)
            yield _Cast(memref.space, buffer, cast.location)


def _copies(cast: Op) -> list[Op]:
    """The casts that take turns in a double buffer. The compiler chooses between them by a counter's remainder."""
    choices = (user for user in cast.results[0].users if user.name == "arith.select")
    turns = (each for each in choices if any(op.name == "arith.remui" for op in sources(each.operands[0])))
    others = [each.producer for turn in itertools.islice(turns, 1) for each in turn.operands[:0:-1]]
    return [op for op in others if op and op.name == cast.name] or [cast]


def _uses(ops: Sequence[Op]) -> dict[int, list[int]]:
    """For the index of each `pointer_cast`, the indices at which its buffer must be alive."""
    uses: dict[int, list[int]] = {}
    views: dict[Value, set[int]] = {}
    loops = [range(i, i + 1 + len(list(op.walk()))) for i, op in enumerate(ops) if op.name in LOOPS]
    for index, op in enumerate(ops):
        casts = {cast for name in op.operands for cast in views.get(name, ())}
        if op.name == "hivm.hir.pointer_cast":
            uses[index], casts = [], {index}
        elif op.name.startswith(("hivm.hir.", "func.call", "memref.load", "memref.store")):
            for cast in casts:
                # A buffer from outside a loop is needed again on the next iteration.
                uses[cast] += [index, *(loop[-1] for loop in loops if index in loop and cast not in loop)]
        views.update(dict.fromkeys(op.results, casts if op.name != "memref.load" else set()))
    return uses
