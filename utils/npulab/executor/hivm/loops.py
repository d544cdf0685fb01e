"""Finds the scalar loops whose iterations can run as a batch, or in one step, with the same result."""

import operator
from typing import Any

import numpy as np

from npulab.executor import arithmetic, control
from npulab.executor.batching import number, take, uniform
from npulab.executor.evaluate import Code, Function, is_ignored, is_pure
from npulab.executor.hivm import memrefs
from npulab.executor.hivm.core import Core
from npulab.executor.hivm.operations import entry
from npulab.executor.views import View
from npulab.mlir.ir import Module, Op, Value, constant

_MOST_AT_ONCE = 1 << 16
_BUFFERS = ("hivm.hir.pointer_cast", "arith.select", "memref.alloc", "memref.alloca")


def code_of(function: Op, slots: int, *, in_order: bool = False) -> Code:
    """With `in_order`, the instances of each block also run in the order of the iterations."""
    found = {op: _private(op) for op in function.walk() if op.name == "scf.for"}
    batched = {
        op: private
        for op, private in found.items()
        if private is not None and not (in_order and any(found.get(inner, ()) is None for inner in op.walk()))
    }

    def loop(op: Op) -> Function:
        return _batched(op, batched[op]) if op in batched else _running_total(op) or control.for_loop(op)

    given = {buffer.producer for private in batched.values() for buffer in private if buffer.producer}
    return Code(Module({"": function}, slots), {"scf.for": loop}, given)


def _batched(op: Op, private: list[Value]) -> Function:
    body = op.regions[0][0]

    def all_at_once(core: Core, start: Any, stop: Any, step: Any) -> None:
        total = (count := control.iterations(core, op, start, stop, step)) * (core.shape or (1,))[0]
        for first in range(0, total, _MOST_AT_ONCE):
            core.tick(op)
            owners, done = np.divmod(np.arange(first, min(first + _MOST_AT_ONCE, total)), count)
            with core.part(owners, op) as part:
                for buffer in private:
                    part.values[buffer.slot] = part.allocate(buffer.type.dtype, buffer.type.shape)
                part.run(body, [(take(start, owners) + done * uniform(step)).astype(start.dtype)])

    return all_at_once


def _private(loop: Op) -> list[Value] | None:
    """The buffers of one element that each iteration needs for itself. None if the iterations must run in turn."""
    local = {loop, *loop.walk()}
    inside = [op for op in loop.walk() if not is_ignored(op)]
    if loop.results or not all(_takes_iterations(op, local) for op in inside):
        return None
    # For each buffer, whether its accesses write, in program order.
    accesses: dict[Value, list[bool]] = {}
    for op in inside:
        for buffer, is_write in entry(op).accessed(op):
            accesses.setdefault(memrefs.root(buffer), []).append(is_write)
    private = [
        root
        for root, writes in accesses.items()
        if root.type.elements == 1 and root.type.space != "gm" and any(writes)
    ]
    for root, writes in accesses.items():
        is_local = (
            root.producer
            and root.producer.name in _BUFFERS
            and all(user in local or is_ignored(user) for user in root.users)
        )
        if not (is_local and writes[0] if root in private else len(set(writes)) == 1):
            return None
    return private


def _takes_iterations(op: Op, local: set[Op]) -> bool:
    """It works on single elements, and the iterations stay in their order."""
    if buffers := entry(op).accessed(op):
        return entry(op).cost == "element" or all(buffer.type.elements == 1 for buffer, _ in buffers)
    if op.name in ("scf.for", "hivm.hir.pointer_cast"):
        fixed, carried = op.operands[:3], op.operands[3:] if op.regions else ()
        return not any(value.producer in local for value in fixed) and not any(
            each.type.space for each in carried
        )
    if op.name in ("arith.select", "scf.if"):
        return all(not each.type.space or each.type.elements == 1 for each in op.results)
    return is_pure(op) or op.name == "scf.yield"


def _running_total(op: Op) -> Function | None:
    """`total[i] = total[i - 1] + tile[i]`, or the like with another operation: what a scan becomes."""
    body = op.regions[0][0]
    *steps, _ = (inner for inner in body.ops if not is_ignored(inner))
    if op.results or len(steps) != 5 or constant(op.operands[2]) != 1 or steps[-1].name != "memref.store":
        return None
    (counter,), (*_, combine, store) = body.arguments, steps
    function = arithmetic.associative_function(combine.name, store.operands[0].type.dtype)
    _, total, *place = store.operands
    loads = {
        load.operands[0]: load.operands[1:]
        for value in combine.operands
        if (load := value.producer) and load.name == "memref.load"
    }
    tile = next((buffer for buffer in loads if buffer is not total), None)
    if not function or not tile or total not in loads or loads[tile] != place or place.count(counter) != 1:
        return None
    axis = place.index(counter)
    before = loads[total][axis]
    if store.operands[0] is not combine.results[0] or "gm" in (tile.type.space, total.type.space):
        return None
    if not _is_one_less(before, counter) or loads[total] != [
        before if each is counter else each for each in place
    ]:
        return None

    def accumulate(core: Core, start: Any, stop: Any, step: Any) -> None:
        first, count, values = uniform(start) - 1, uniform(stop) - uniform(start), core.values
        at = [first if each is counter else number(values[each.slot]) for each in place]

        def line(view: View) -> View:
            offset = view.offset + sum(map(operator.mul, at, view.strides))
            return view.at(offset, [max(count, 0) + 1], [view.strides[axis]])

        results, source = line(values[total.slot]), line(values[tile.slot])
        terms = np.concatenate([results.read()[..., :1], source.read()[..., 1:]], axis=-1)
        results.write(function.accumulate(terms, -1, terms.dtype))

    return accumulate


def _is_one_less(value: Value, counter: Value) -> bool:
    op = value.producer
    if not op or op.operands[:1] != [counter]:
        return False
    return op.attributes.get("map") == "()[s0] -> (s0 - 1)" or (
        op.name == "arith.subi" and constant(op.operands[1]) == 1
    )
