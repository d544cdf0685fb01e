"""Computes the values that steer a launch, for all programs and all iterations at once.

An *instance* of a block is one execution of it. A value is an array with an element for each instance of
its block, in program order, or a scalar if it is the same in all. It is computed only when it is asked for,
by the evaluator's own rules, so the tiles that steer nothing cost nothing.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.executor.batching import number, trips
from npulab.executor.evaluate import pure_rule
from npulab.executor.hivm.memrefs import is_view, root, shape_of
from npulab.executor.hivm.operations import entry
from npulab.executor.views import View, contiguous_strides
from npulab.language import tr
from npulab.mlir.ir import Block, Op, Value

MAX_INSTANCES = 1 << 26
_WITH_OFFSETS = ("memref.reinterpret_cast", "memref.subview")


class NeedsRecording(Exception):
    """A value depends on tiles, or on a loop in a way that has no closed form."""


@dataclass(frozen=True)
class Inputs:
    """What one core of each program starts from."""

    core: Any
    """What the rules for registers read of a `Core`, for all programs at once."""
    arguments: Mapping[Value, Any]
    read: Callable[[Value], np.ndarray]
    """The bytes of the tensor that is this argument. It raises `NeedsRecording` if the launch may change them."""
    recorded: Mapping[Value, np.ndarray] | None = None
    most_iterations: int = np.iinfo(np.int64).max
    """For a sample, where each loop stops."""


def origin(buffer: Value) -> Value:
    """The argument or allocation that a view is of. Of several that a loop or branch may choose, the first."""
    first = _first_choice(buffer := root(buffer))
    return origin(first) if first else buffer


def _first_choice(value: Value) -> Value | None:
    op = value.producer
    if op and op.name == "arith.select":
        return op.operands[1]
    if op and op.name == "scf.for":
        return op.operands[3 + _carried_position(op, value)]
    return None


def _carried_position(loop: Op, value: Value) -> int:
    return (loop.results if value in loop.results else loop.regions[0][0].arguments[1:]).index(value)


class Instances:
    def __init__(self, block: Block, inputs: Inputs, parent: "Instances | None", counts: Any) -> None:
        """`counts` says how often the block runs in each instance of `parent`."""
        self.block, self.inputs, self.parent = block, inputs, parent
        self.counts = np.broadcast_to(counts, parent.count if parent else 1).astype(np.int64)
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self.count: int = int(self.starts[-1])
        self._defined = {*block.arguments, *(result for op in block.ops for result in op.results)}
        self._known: dict[Any, Any] = {}

    @classmethod
    def of(cls, function: Op, inputs: Inputs) -> "Instances":
        return cls(function.regions[0][0], inputs, None, len(inputs.core.number))

    @functools.cached_property
    def owners(self) -> np.ndarray:
        """For each instance, the instance of the parent in which it runs."""
        if self.count > MAX_INSTANCES:
            raise KernelError(
                "limit",
                tr(
                    "This loop makes {count:,} iterations in all programs together, and the timing model takes "
                    "{most:,}.\n{quote}\nUse larger tiles or smaller inputs."
                ).format(count=self.count, most=MAX_INSTANCES, quote=self.block.ops[-1].quote()),
            )
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def totals(self, values: Any) -> Any:
        """For each instance of the parent, the sum of `values` over the instances inside it."""
        if np.ndim(values) == 0:
            return values * (self.counts if np.ptp(self.counts) else self.counts[0])
        return np.diff(np.concatenate([[0], np.cumsum(values)])[self.starts])

    def inside(self, op: Op, region: int = 0) -> "Instances":
        """The instances of a region of `op`, which stands in this block.

        The body of a `while` loop counts as a branch at the end of its test, so ask the test for it.
        """
        if (op, region) not in self._known:
            counts = self._counts(op, region)
            self._known[op, region] = Instances(op.regions[region][0], self.inputs, self, counts)
        return self._known[op, region]

    def regions(self, op: Op) -> "list[Instances]":
        """Those that `op` runs. The body of a `while` loop belongs to the end of its test."""
        if op.name == "scf.condition" and op.parent:
            return [self.inside(op.parent, 1)]
        regions = op.regions[:1] if op.name == "scf.while" else op.regions
        return [self.inside(op, place) for place, region in enumerate(regions) if region]

    def walk(self) -> "Iterator[tuple[Op, Instances]]":
        """Each operation that runs at least once, with the instances of its block."""
        for op in self.block.ops if self.count else ():
            yield op, self
            for inner in self.regions(op):
                yield from inner.walk()

    def around(self, op: Op) -> "Instances":
        """The instances of the block in which `op` stands."""
        if not (parent := op.parent) or not parent.parent:
            return self
        region = next(place for place, blocks in enumerate(parent.regions) if op in blocks[0].ops)
        outer = self.around(parent)
        return (outer.inside(parent) if parent.name == "scf.while" and region else outer).inside(
            parent, region
        )

    def _counts(self, op: Op, region: int) -> Any:
        if op.name == "scf.for":
            start, stop, step = map(self.value, op.operands[:3])
            return np.minimum(trips(start, stop, np.maximum(step, 1)), self.inputs.most_iterations)
        if op.name == "scf.if":
            return self.value(op.operands[0]) != bool(region)
        again = self._recorded(op.regions[0][0].ops[-1].operands[0])
        return again if region else np.diff(np.flatnonzero(~again), prepend=-1)

    def value(self, value: Value) -> Any:
        if value not in self._known:
            if value in self._defined:
                try:
                    self._known[value] = self._compute(value)
                except NeedsRecording:
                    self._known[value] = self._recorded(value)
            else:
                assert self.parent, "a function defines every value that it uses"
                self._known[value] = self._spread(self.parent.value(value))
        return self._known[value]

    def _spread(self, outer: Any) -> Any:
        return outer[self.owners] if np.ndim(outer) else outer

    def _recorded(self, value: Value) -> np.ndarray:
        if self.inputs.recorded is None:
            raise NeedsRecording
        return self.inputs.recorded.get(value, np.empty(0, value.type.dtype))

    def _compute(self, value: Value) -> Any:
        op = value.producer
        assert op
        if value in self.inputs.arguments:
            return self.inputs.arguments[value]
        if op.name.startswith("hivm.hir.get_") and callable(register := entry(op).value):
            return register(op)(self.inputs.core)
        if op.name == "memref.load":
            return self._load(op)
        if op.name == "scf.for":
            return self._of_loop(op, value)
        if rule := pure_rule(op):
            result = rule(*self._operands(op, offsets=op.name == "memref.extract_strided_metadata"))
            return result[op.results.index(value)] if len(op.results) > 1 else result
        if op.name == "scf.if":
            merged = np.empty(self.count, value.type.dtype)
            for side in (self.inside(op, 0), self.inside(op, 1)):
                merged[side.owners] = side.value(side.block.ops[-1].operands[op.results.index(value)])
            return merged
        raise NeedsRecording

    def _operands(self, op: Op, *, offsets: bool) -> list[Any]:
        unused = 0 if offsets or op.name not in _WITH_OFFSETS else op.attributes["operandSegmentSizes"][1]
        return [
            self.view(operand, offsets=offsets)
            if operand.type.space
            else np.int64(0)
            if position <= unused > 0
            else self.value(operand)
            for position, operand in enumerate(op.operands)
        ]

    def _load(self, op: Op) -> Any:
        elements = self.inputs.read(origin(op.operands[0])).view(op.type.dtype)
        return elements.take(self.offset(op.operands[0], op.operands[1:]), mode="clip")

    def offset(self, buffer: Value, indices: Sequence[Value]) -> Any:
        """Of one element, in its tensor."""
        view = self.view(buffer, offsets=True)
        return view.offset + sum(
            self.value(at) * step for at, step in zip(indices, view.strides, strict=True)
        )

    def _of_loop(self, loop: Op, value: Value) -> Any:
        """The counter, or a carried value to which each iteration adds something."""
        body = self.inside(loop) if value in loop.results else self
        counter, *carried = body.block.arguments
        if value is counter:
            iteration = np.arange(len(self.owners)) - self.starts[self.owners]
            start, step = self.value(loop.operands[0]), self.value(loop.operands[2])
            return (start + iteration * step).astype(value.type.dtype)
        position = _carried_position(loop, value)
        initial = self.value(loop.operands[3 + position])
        step = body._increment(carried[position], body.block.ops[-1].operands[position])
        if value in loop.results:
            return (initial + body.totals(step)).astype(value.type.dtype)
        before = np.cumsum(np.broadcast_to(step, len(self.owners))) - step
        return (initial + before - before[self.starts[self.owners]]).astype(value.type.dtype)

    def _increment(self, old: Value, new: Value) -> Any:
        if new is old:
            return np.int64(0)
        op = new.producer
        if not op or op.name not in ("arith.addi", "affine.apply") or op.operands.count(old) != 1:
            raise NeedsRecording
        if op.name == "affine.apply" and any(word in op.attributes["map"] for word in ("div", "mod", "*")):
            raise NeedsRecording
        if any(self._is_carried(operand) for operand in op.operands if operand is not old):
            raise NeedsRecording
        rule = pure_rule(op)
        assert rule
        at_zero, at_one = (
            np.int64(rule(*(np.int64(at) if each is old else self.value(each) for each in op.operands)))
            for at in (0, 1)
        )
        if np.any(at_one - at_zero != 1):
            raise NeedsRecording
        return at_zero

    def _is_carried(self, value: Value) -> bool:
        """Whether `value` may depend on what this loop carries."""
        op = value.producer
        if value not in self._defined or op is None or value in self.block.arguments:
            return value in self.block.arguments[1:]
        return bool(op.regions) or any(map(self._is_carried, op.operands))

    def view(self, buffer: Value, *, offsets: bool = False) -> View:
        """A buffer's sizes and strides. Its offset often depends on data, so it is 0 unless it is asked for."""
        if (buffer, offsets) not in self._known:
            if buffer in self._defined or not self.parent:
                view = self._view(buffer, offsets)
            else:
                outer = self.parent.view(buffer, offsets=offsets)
                view = outer.rebuilt([self._spread(each) for each in outer.numbers()])
            self._known[buffer, offsets] = view
        return self._known[buffer, offsets]

    def _view(self, buffer: Value, offsets: bool) -> View:
        op = buffer.producer
        assert op
        if is_view(op) and (rule := pure_rule(op)):
            result = rule(*self._operands(op, offsets=offsets))
            return result[0] if len(op.results) > 1 else result
        if offsets and op.name != "func.func" and buffer.type.space == "gm":
            raise NeedsRecording
        if first := _first_choice(buffer):
            return self.view(first, offsets=offsets)
        # An operation that makes a buffer ends with its dynamic sizes.
        dynamic = sum(size < 0 for size in buffer.type.shape)
        given = [] if op.regions else map(self.value, op.operands[len(op.operands) - dynamic :])
        sizes = shape_of(buffer.type, [*map(number, given), *[1] * dynamic])
        return View(np.empty(0, buffer.type.dtype), 0, sizes, contiguous_strides(sizes))
