"""A core's instructions for all programs as a tree, and the stream of them that one program issues."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from npulab.executor.hivm.instances import Instances
from npulab.mlir.ir import Op, Value
from npulab.timing import constants
from npulab.timing.costs import Instruction, instructions

_LOOP_CYCLES = 2  # A comparison and a branch.
_LONGEST_WHOLE_LOOP = 24
_EDGE, _SAMPLED_PAIRS = 4, 5


def _total(figure: Any, count: int) -> Any:
    return figure.sum() if np.ndim(figure) else figure * count


@dataclass
class Totals:
    """Over all programs."""

    read: Counter[Value] = field(default_factory=Counter)
    written: Counter[Value] = field(default_factory=Counter)
    cube_cycles: float = 0
    repeats: float = 0
    uncosted: dict[str, None] = field(default_factory=dict)
    locked: Counter[Op] = field(default_factory=Counter)
    """For each operation that takes the lock, the cycles for which it is then held."""

    def add(self, instruction: Instruction, count: int) -> None:
        total = functools.partial(_total, count=count)
        if instruction.tensor:
            (self.written if instruction.writes else self.read)[instruction.tensor] += total(
                instruction.nbytes
            )
        self.cube_cycles += total(instruction.cycles) if instruction.kind == "multiply" else 0
        self.repeats += total(instruction.repeats)
        if not instruction.known:
            self.uncosted[instruction.op.name.rpartition(".")[2]] = None


@dataclass
class Tree:
    instances: Instances
    children: "list[Instruction | Tree]"
    work: Any
    """For each instance, the cycles that it would take if no two pipes worked at once."""

    @functools.cached_property
    def parts(self) -> "list[_Row | Tree]":
        groups = itertools.groupby(self.children, type)
        return [part for kind, group in groups for part in (group if kind is Tree else [_Row(group)])]  # type: ignore[misc]


def build(instances: Instances, totals: Totals, tensor_bytes: dict[Value, int]) -> Tree:
    children: list[Instruction | Tree] = []

    def add(child: Instruction | Tree) -> None:
        """Scalar work in a row becomes one instruction, which has the line of the longest part."""
        last = children[-1] if children else None
        if _is_scalar(child) and _is_scalar(last):
            assert isinstance(child, Instruction) and isinstance(last, Instruction)
            longer = max(last, child, key=lambda each: np.max(each.cycles))
            children[-1] = replace(longer, cycles=last.cycles + child.cycles)
        else:
            children.append(child)

    def add_region(op: Op, region: int) -> None:
        inner = instances.inside(op, region)
        if inner.count:
            tree = build(inner, totals, tensor_bytes)
            if not all(map(_is_scalar, tree.children)):
                add(tree)
            else:
                line = next((each.op for each in tree.children if isinstance(each, Instruction)), op)
                cycles = inner.totals(tree.work + _LOOP_CYCLES)
                add(Instruction("scalar", op if op.location else line, cycles=cycles))

    for op in instances.block.ops[:-1]:
        if op.name == "hivm.hir.sync_block_lock":
            lock, before = op, sum(map(_work, children))
        for region in range(1 if op.name == "scf.while" else len(op.regions)):
            if op.regions[region]:
                add_region(op, region)
        for instruction in () if op.regions else instructions(op, instances, tensor_bytes):
            totals.add(instruction, instances.count)
            add(instruction)
        if op.name == "hivm.hir.sync_block_unlock":
            totals.locked[lock] += _total(sum(map(_work, children)) - before, instances.count)
    if (end := instances.block.ops[-1]).name == "scf.condition" and end.parent:
        add_region(end.parent, 1)
    return Tree(instances, children, sum(map(_work, children)))


def _is_scalar(child: object) -> bool:
    return isinstance(child, Instruction) and child.kind == "scalar"


def _work(child: Instruction | Tree) -> Any:
    if isinstance(child, Tree):
        return child.instances.totals(child.work)
    return child.cycles + child.latency + constants.ISSUE * (child.kind in ("run", "multiply"))


class Issued(NamedTuple):
    """One instance of some instructions in a row."""

    instructions: list[Instruction]
    figures: list[float]
    """The cycles, the latency and the number of each."""
    weight: float
    iteration: int


class _Row:
    """Instructions that follow each other. Few of their figures differ between instances."""

    def __init__(self, instructions: Iterable[Any]) -> None:
        self.instructions = list(instructions)
        figures = [
            figure for each in self.instructions for figure in (each.cycles, each.latency, each.number)
        ]
        self.varying = [(place, figure) for place, figure in enumerate(figures) if np.ndim(figure)]
        self.fixed = [0.0 if np.ndim(figure) else float(figure) for figure in figures]

    def at(self, instance: int) -> list[float]:
        figures = self.fixed.copy()
        for place, figure in self.varying:
            figures[place] = figure.item(instance)
        return figures


class Skip(NamedTuple):
    """Ends a sample of a loop's iterations. The others take `factor` times as long as it. None begins one."""

    factor: float | None


def stream(tree: Tree, instance: int, weight: float = 1, iteration: int = 0) -> Iterator[Issued | Skip]:
    """The instructions of one instance. Of a long loop, it has both ends and a sample of the middle."""
    for child in tree.parts:
        if isinstance(child, _Row):
            yield Issued(child.instructions, child.at(instance), weight, iteration)
            continue
        first, end = child.instances.starts[instance : instance + 2].tolist()
        if end - first == 1:
            yield from stream(child, first, weight, iteration)
        elif end - first <= _LONGEST_WHOLE_LOOP:
            yield from _iterations(child, range(first, end), weight, 0)
        else:
            # Iterations are left out in pairs, because double buffering alternates between two flags.
            pairs = (end - first - 2 * _EDGE) // 2
            start, stop = first + _EDGE, first + _EDGE + 2 * pairs
            chosen = (pairs * (2 * place + 1) // (2 * _SAMPLED_PAIRS) for place in range(_SAMPLED_PAIRS))
            sample = [start + 2 * pair + half for pair in chosen for half in (0, 1)]
            share = 2 * pairs / len(sample)
            if np.ndim(child.work):
                share = child.work[start:stop].sum() / max(child.work[sample].sum(), 1)
            yield from _iterations(child, range(first, start), weight, 0)
            yield Skip(None)
            yield from _iterations(child, sample, weight * share, _EDGE)
            yield Skip(share - 1)
            yield from _iterations(child, range(stop, end), weight, stop - first)


def _iterations(tree: Tree, chosen: Any, weight: float, first: int) -> Iterator[Issued | Skip]:
    for iteration, instance in enumerate(chosen, first):
        yield from stream(tree, instance, weight, iteration)
