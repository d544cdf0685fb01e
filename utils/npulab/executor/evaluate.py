"""The evaluation loop, and the table of rules that it runs."""

import copy
import functools
import operator
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from npulab.errors import KernelError
from npulab.executor.accesses import Dropped, Journal, describe
from npulab.executor.batching import Divergent, groups, merge, take, uniform
from npulab.executor.memory import Memory
from npulab.executor.observer import AccessKind, Observer
from npulab.executor.views import View
from npulab.language import join, tr, translate
from npulab.mlir.ir import LOOPS, Block, Module, Op, Value
from npulab.usercode.location import quote_caller

Function = Callable[..., Any]
Rule = Callable[[Op], Function]
"""Looks at an operation once, and returns the function that computes it."""
Step = Callable[[list[Any]], None]
Batches = bool | Callable[[Op], Any]
"""Whether a rule's function takes values with an axis of instances in front, as `batching` describes."""

LANES = 1 << 18
"""In one value of a batch of programs. It takes a tile of 4,096 on each core of a chip."""
_FEWEST = 4
_REPEATED = ("affine.", "arith.index_cast", "arith.cmpi")
"""Huawei's compiler computes a loop's parity anew for each double buffer."""

_BATCHES: dict[str, Batches] = {}
_PURE: dict[str, Rule] = {}
_EFFECTS: dict[str, Rule] = {}
_IGNORED: set[str] = set()
_threads = functools.cache(ThreadpoolController)


class MissingOperation(KernelError):
    """The kernel may be right, but the executor cannot run it."""

    def __init__(self, what: str, quoted: str = "") -> None:
        lines = (
            tr("The cpu back end cannot run {what}.").format(what=what),
            quoted,
            tr("docs/executor.md lists what it leaves out, and why."),
        )
        super().__init__("unchecked", join("\n", lines))
        self.what = what

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelError, (self.kind, str(self))


def missing(op: Op, what: str = "") -> MissingOperation:
    return MissingOperation(what or tr("the operation {name}").format(name=op.name), op.quote())


def _register(table: dict[str, Rule], *names: str, batches: Batches = False) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names, rule))
        _BATCHES.update(dict.fromkeys(names, batches))
        return rule

    return add


pure = functools.partial(_register, _PURE)
"""Registers a rule whose function takes the operands' values alone."""
effect = functools.partial(_register, _EFFECTS)
"""Registers a rule whose function takes the running `Program` first."""
elementwise = functools.partial(pure, batches=True)


def ignore(*names: str) -> None:
    """Registers operations that change no value. What only they use is not computed."""
    _IGNORED.update(names)


def pure_rule(op: Op) -> Function | None:
    """The function that computes `op` from its operands' values, if it needs nothing else."""
    return _PURE[op.name](op) if op.name in _PURE else None


def is_pure(op: Op) -> bool:
    return op.name in _PURE


def is_ignored(op: Op) -> bool:
    return op.name in _IGNORED


@contextmanager
def numerics() -> Iterator[None]:
    """On a busy host, BLAS threads would spin against each other for longer than a tile's product takes."""
    with np.errstate(all="ignore"), _threads().limit(limits=1, user_api="blas"):
        try:
            yield
        except KeyboardInterrupt as interrupt:
            _name_the_line(interrupt)
            raise


def _name_the_line(interrupt: KeyboardInterrupt) -> None:
    """IPython then shows the kernel's line, in place of the executor's frames."""
    ops = [frame.f_locals.get("op") for frame, _ in traceback.walk_tb(interrupt.__traceback__)]
    loops = [op.quote() for op in ops if isinstance(op, Op) and op.name in LOOPS]
    lines = [
        "KeyboardInterrupt",
        tr("The kernel was stopped while it ran."),
        *loops[-1:],
        quote_caller(interrupt),
    ]
    vars(interrupt)["_render_traceback_"] = lambda: [translate(line) for line in lines]


@dataclass
class Program:
    """The program that is running, or several instances of its code. One object serves a whole launch."""

    code: "Code"
    memory: Memory
    observers: Sequence[Observer]
    grid: tuple[int, int, int]
    number: Any = 0
    """In a batch of programs, an array with the program of each instance."""
    shape: tuple[int, ...] = ()
    """The axis of instances, if several run at once."""
    journal: Journal | None = None
    """Only in a batch of programs."""
    prints: int = 0
    values: list[Any] = field(default_factory=list, repr=False)
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """What rules have worked out for just these instances."""

    def __post_init__(self) -> None:
        # These two are called in the innermost loop, so only on the observers that want them.
        self.listeners = [each.access for each in self.observers if type(each).access is not Observer.access]
        self.tickers = [each.tick for each in self.observers if type(each).tick is not Observer.tick]

    def __str__(self) -> str:
        return program_name(int(np.min(self.number)), self.grid)

    def start(self, arguments: Sequence[Any]) -> None:
        """Takes the kernel's arguments, and computes what is the same in every program."""
        self.values = [self, *[None] * self.code.module.slots]
        for parameter, argument in zip(self.code.entry.arguments, arguments, strict=True):
            self.values[parameter.slot] = argument
        for _, step in self.code.common:
            step(self.values)

    def tick(self, op: Op) -> None:
        for notify in self.tickers:
            notify(op, self.journal.first if self.journal else self.number)

    def announce(
        self, kind: AccessKind, op: Op, view: View, values: Any = None, programs: Any = None
    ) -> None:
        """Comes before each access to a tensor. A journal also takes a store over, and makes it later."""
        if self.journal:
            self.journal.add(op, view, self.number if programs is None else programs, values)
        elif self.listeners:
            access = describe(kind, op, self.number, view, values)
            for notify in self.listeners:
                notify(access)

    def require_alone(self) -> None:
        """Comes before a fault is reported, so that the report is of the first program that has it."""
        if self.journal:
            raise Dropped

    def run_programs(self, numbers: range) -> None:
        """In batches, until one is dropped."""
        while (size := self.batch_size()) >= _FEWEST and len(numbers) >= _FEWEST:
            count = -(-len(numbers) // -(-len(numbers) // size))
            if not self._attempt(numbers[:count]):
                break
            numbers = numbers[count:]
        for self.number in numbers:
            self.tick(self.code.module.kernel)
            self.run(self.code.entry)

    def batch_size(self) -> int:
        wants_masks = any(type(each).masked is not Observer.masked for each in self.observers)
        return LANES // self.code.largest if self.code.batches and not wants_masks else 1

    def batch(self, numbers: range) -> Self:
        batch = self.copy((len(numbers),))
        batch.number, batch.journal = np.array(numbers), Journal(numbers[0])
        return batch

    def _attempt(self, numbers: range) -> bool:
        """Runs these programs at once, or returns False and has changed nothing."""
        batch = self.batch(numbers)
        journal = batch.journal
        assert journal
        try:
            batch.tick(self.code.module.kernel)
            batch.run(self.code.entry)
        except (Dropped, KernelError, ValueError, TypeError, IndexError) as error:
            # A fault comes again when the programs run alone. A program may also have read another's store too early.
            if getattr(error, "kind", None) == "limit":
                raise
            return False
        finally:
            journal.undo()
            batch.values.clear()
        if independent := journal.is_independent():
            journal.commit(self.observers)
        return independent

    def copy(self, shape: tuple[int, ...] = ()) -> Self:
        twin = copy.copy(self)
        twin.values, twin.shape, twin.cache = [twin, *self.values[1:]], shape, {}
        return twin

    @contextmanager
    def part(self, index: Any, op: Op) -> Iterator[Self]:
        """Instances in which `op` can run. `index` names for each the one of ours that it continues."""
        part = self.copy(np.shape(index))
        part.number = take(self.number, index)
        for value in self.code.inputs(op):
            part.values[value.slot] = take(self.values[value.slot], index, len(value.type.shape))
        yield part
        part.values.clear()  # Slot 0 makes a cycle.

    def _split(self, op: Op, by: np.ndarray, results: list[Value], run: Callable[[Self], Any]) -> list[Any]:
        """Runs `op` once for each group of instances that agree in `by`."""
        indices, found = groups(by), []
        for index in indices:
            with self.part(index, op) as part:
                found.append(run(part))
        columns = zip(results, zip(*found, strict=True), strict=True)
        return [merge(column, indices, len(by), result.type.shape) for result, column in columns]

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Runs `block` and those that it branches to, and returns what the last one yields."""
        values = self.values
        for parameter, argument in zip(block.arguments, arguments, strict=False):
            values[parameter.slot] = argument
        for op, step in self.code.steps[block]:
            try:
                step(values)
            except Divergent as divergent:
                self._step_apart(op, step, *divergent.args)
        end = block.ops[-1]
        return self._jump(end) if end.successors else [values[operand.slot] for operand in end.operands]

    def _step_apart(self, op: Op, step: Step, by: np.ndarray) -> None:
        def run(part: Program) -> list[Any]:
            try:
                step(part.values)
            except Divergent as divergent:
                part._step_apart(op, step, *divergent.args)
            return [part.values[result.slot] for result in op.results]

        for result, value in zip(op.results, self._split(op, by, op.results, run), strict=True):
            self.values[result.slot] = value

    def _jump(self, op: Op) -> list[Any]:
        operands = [self.values[operand.slot] for operand in op.operands]
        if op.name == "cf.br":
            return self.run(op.successors[0], operands)
        try:
            taken, split = uniform(operands[0]), 1 + op.attributes["operandSegmentSizes"][1]
        except Divergent:
            last = op
            while last.successors:
                last = last.successors[0].ops[-1]
            return self._split(op, operands[0], last.operands, lambda part: part._jump(op))
        return self.run(op.successors[not taken], operands[1:split] if taken else operands[split:])


def program_ids(number: int, grid: tuple[int, int, int]) -> tuple[int, int, int]:
    return number % grid[0], number // grid[0] % grid[1], number // (grid[0] * grid[1])


def program_name(number: int, grid: tuple[int, int, int]) -> str:
    """`program 5` on a one-dimensional grid, `program (1, 2)` on a larger one."""
    ids = program_ids(number, grid)
    return tr("program {ids}").format(ids=ids if grid[2] > 1 else ids[:2] if grid[1] > 1 else number)


class Code:
    """A module whose operations have been turned into steps."""

    def __init__(
        self, module: Module, effects: Mapping[str, Rule] | None = None, given: Collection[Op] = ()
    ) -> None:
        """`effects` replaces the registered rules of those operations. Those rules supply the results of `given`."""
        self.module, self._given, rules = module, given, {**_EFFECTS, **(effects or {})}
        self.entry = module.kernel.regions[0][0]
        self.inputs = functools.cache(self._inputs)
        done = set(given)
        for op in reversed(ops := list(module.walk())):
            users = (user for result in op.results for user in result.users)
            if is_ignored(op) or (op.name in _PURE and done.issuperset(users)):
                done.add(op)
        shapes = (value.type for op in ops for value in op.results if value.type.space != "gm")
        self.largest = max((each.elements or 1 for each in shapes), default=1)
        # What no program id and no load feeds is the same in every program, and runs once a launch.
        shared, common = set(self.entry.arguments), []
        for op in self.entry.ops[:-1]:
            if op.name in _PURE and op not in done and shared.issuperset(op.operands):
                shared.update(op.results)
                common.append(op)
        self.common = [(op, _step(op, rules)) for op in common]
        done.update(common)
        owners = [*module.functions.values(), *ops]
        blocks = [block for op in owners for region in op.regions for block in region]
        self.steps = {
            block: _steps([op for op in block.ops[:-1] if op not in done], rules) for block in blocks
        }
        self.batches = all(_batches(op) for steps in self.steps.values() for op, _ in steps)

    def _inputs(self, op: Op) -> list[Value]:
        """The values from outside that `op` uses, with its regions and the blocks that it leads to."""
        ops, blocks = [op], set[Block]()
        for each in ops:
            for block in (*each.successors, *(block for region in each.regions for block in region)):
                ops += block.ops * (block not in blocks)
                blocks.add(block)
        inner = {value for each in ops if each not in self._given for value in each.results}
        inner.update(value for block in blocks for value in block.arguments)
        return list({value for each in ops if not is_ignored(each) for value in each.operands} - inner)


def _batches(op: Op) -> bool:
    return batches(op) if callable(batches := _BATCHES[op.name]) else batches


def _steps(ops: Sequence[Op], effects: Mapping[str, Rule]) -> list[tuple[Op, Step]]:
    """Of operations that compute the same, the later ones copy the result of the first."""
    steps: list[tuple[Op, Step]] = []
    firsts: dict[Any, Value] = {}
    same: dict[Value, Value] = {}
    for op in ops:
        if op.name.startswith(_REPEATED):
            key = op.name, op.type, *op.attributes.items(), *(same.get(each, each) for each in op.operands)
            if (first := firsts.setdefault(key, op.results[0])) is not op.results[0]:
                same[op.results[0]] = first
                steps.append((op, functools.partial(_copy_value, first.slot, op.results[0].slot)))
                continue
        steps.append((op, _step(op, effects)))
    return steps


def _copy_value(source: int, target: int, values: list[Any]) -> None:
    values[target] = values[source]


def _step(op: Op, effects: Mapping[str, Rule]) -> Step:
    slots = [operand.slot for operand in op.operands]
    if op.name in effects:
        function, slots = effects[op.name](op), [0, *slots]
    elif op.name in _PURE:
        function = _PURE[op.name](op)
    else:
        raise missing(op)
    targets = [result.slot for result in op.results]
    # Of fewer than two slots, `itemgetter` gives no sequence, unless it takes them as a slice.
    few = slice(slots[0], slots[0] + 1) if slots else slice(0)
    operands = operator.itemgetter(*slots) if len(slots) > 1 else operator.itemgetter(few)
    # A rule returns a list where its operation may have several results, and a bare value otherwise.
    if not targets:
        return lambda values: function(*operands(values))
    if op.regions or op.name == "tt.call" or len(targets) > 1:

        def several(values: list[Any]) -> None:
            results = function(*operands(values))
            for target, result in zip(targets, results or (), strict=False):
                values[target] = result

        return several
    target, first, last = targets[0], *(slots[:1] + slots[-1:] or [0, 0])

    def one(values: list[Any]) -> None:
        values[target] = function(values[first])

    def two(values: list[Any]) -> None:
        values[target] = function(values[first], values[last])

    def many(values: list[Any]) -> None:
        values[target] = function(*operands(values))

    return {1: one, 2: two}.get(len(slots), many)
