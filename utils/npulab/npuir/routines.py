"""The calls of Huawei's routines that the compiler makes of HIVM, and the arguments that they get."""

import functools
import hashlib
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from npulab.executor.evaluate import numerics, pure_rule
from npulab.executor.hivm.core import is_cube
from npulab.executor.hivm.instances import Inputs, Instances
from npulab.executor.hivm.operations import CALL, named
from npulab.mlir.ir import DYNAMIC, Module, Op, Value, constant
from npulab.mlir.origins import Origins
from npulab.mlir.parser import parse
from npulab.npuir import bitcode, toolchain
from npulab.npuir.instructions import BLOCK, Call, Trace, traces
from npulab.usercode.location import Location

_STATEMENT = re.compile(r'^( *")(hivm\.hir\.\w+|memref\.copy)(".*\n)', re.MULTILINE)
_MOST_CALLS = 64
"""Of one operation's different calls, so many are run. The others take the figures of the nearest."""
_ANY = 256
"""Stands for a number that is known only at run time. As an offset or a stride, it is aligned."""
_SHORTEST_LOOP = 32
_ON_MASKS = ("vcmp", "vsel", "vnot", "vand", "vor")
_PLAIN = (
    "load",
    "store",
    "copy",
    "vbrc",
    "varange",
    "vcast",
    "vadd",
    "vsub",
    "vmul",
    "vdiv",
    "vmax",
    "vmin",
    "vexp",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Hivm(Module):
    """With the text that it was read from, and the compiler that made it."""

    text: str
    origins: Origins
    version: str


def _is_routine(name: str) -> bool:
    return named(name).cost in ("routine", "transfer")


@functools.lru_cache(maxsize=64)
def with_calls(module: Module) -> Module:
    """The module in which each operation is followed by its calls, which have it as the attribute `operation`.

    The operations stay, because the evaluator runs them. Under another name, the compiler's pass leaves them.
    One that the pass cannot convert becomes a call with no `callee`.
    """
    assert isinstance(module, Hivm)
    name = f"{hashlib.sha256(module.text.encode()).hexdigest()}.mlir"
    if not (text := (bitcode.remembered(name) or b"").decode()):
        text = _STATEMENT.sub(
            lambda at: f"{at[1]}kept.{at[2]}{at[3]}" + at[0] * _is_routine(at[2]), module.text
        )
        text = toolchain.to_calls(text, module.version) or text
        text = _STATEMENT.sub(lambda at: at[1] + CALL + at[3] if _is_routine(at[2]) else at[0], text)
        text = text.replace('"kept.', '"').replace('"func.call"', f'"{CALL}"')
        bitcode.remember(name, text.encode())
    lowered = replace(parse(text, module.origins), cores=module.cores)
    for op in lowered.walk():
        if _is_routine(op.name):
            operation = op
        elif op.name == CALL:
            op.attributes["operation"] = operation
    return lowered


def calls_of(op: Op, instances: Instances) -> tuple[list[Call], Any]:
    """The different calls that `op` makes, and which of them each instance makes."""
    arguments = [_argument(op, place, instances) for place in range(len(op.operands))]
    varying = [each for numbers in arguments for each in numbers if np.ndim(each) and np.ptp(each)]
    firsts: Any = np.zeros(1, np.int64)
    chosen: Any = np.int64(0)
    if varying:
        mixed = functools.reduce(lambda key, each: key * 0x5851F42D4C957F2D + each, varying, np.int64(0))
        _, firsts, chosen = np.unique(mixed, return_index=True, return_inverse=True)
    if len(firsts) > _MOST_CALLS:
        order = np.lexsort([each[firsts] for each in varying[::-1]])
        step = (len(firsts) - 1) / (_MOST_CALLS - 1)
        firsts = firsts[order[np.round(np.arange(_MOST_CALLS) * step).astype(int)]]
        chosen = np.round(np.argsort(order) / step).astype(int)[chosen]

    def at(instance: int) -> Iterator[bitcode.Argument]:
        for operand, numbers in zip(op.operands, arguments, strict=True):
            found = tuple(int(each[instance] if np.ndim(each) else each) for each in numbers)
            yield found if operand.type.space else found[0]

    core = "aic" if is_cube([*op.ancestors()][-1]) else "aiv"
    return [Call(core, op.attributes.get("callee", ""), tuple(at(first))) for first in firsts], chosen


def _argument(op: Op, place: int, instances: Instances) -> list[Any]:
    """What cannot change a routine's path is left out, so that more calls are the same."""
    operand, operation = op.operands[place], op.attributes["operation"].name
    if operand.type.space:
        return _layout(operand, instances)
    if operand.type.element.startswith(("f", "bf")):
        return [0]
    if operation.endswith("mmadL1") and operand.type.element != "i1":
        value = instances.value(operand)
        # It counts the products so far, and chooses a half of L0.
        return [np.where(value < 0, value, value % 2) if place == len(op.operands) - 4 else value]
    if constant(operand) is not None or (operation.endswith("load") and operand.type.element == "index"):
        return [instances.value(operand)]
    return [1]


def _layout(buffer: Value, instances: Instances) -> list[Any]:
    """Its offset in its first block, its sizes and its strides."""
    view = instances.view(buffer, offsets=buffer.type.space == "ub")
    in_block = BLOCK * 8 if buffer.type.element == "i1" else BLOCK // buffer.type.dtype.itemsize
    return [view.offset % in_block, *view.sizes, *view.strides]


def elements(call: Call) -> int:
    """In its first buffer."""
    first = next((each for each in call.arguments if isinstance(each, tuple)), ())
    return math.prod(first[1 : 1 + len(first) // 2])


def is_scalar_loop(call: Call, trace: Trace) -> bool:
    """Whether the routine goes through a tile one element at a time. Many touch a few, such as a row's result."""
    accesses = sum(each.count for each in trace if each.name in ("load", "store"))
    return accesses >= max(elements(call), _SHORTEST_LOOP)


def _in_second_iteration(value: Value) -> Any:
    """Of each loop, on the second vector core. None if it depends on the launch."""
    op = value.producer
    assert op
    if op.name == "hivm.hir.get_sub_block_idx":
        return np.int64(1)
    if op.name == "scf.for" and value is op.regions[0][0].arguments[0]:
        start, _, step = map(constant, op.operands[:3])
        return None if None in (start, step) else value.type.dtype.type(start + step)
    if (rule := pure_rule(op)) and len(op.results) == 1 and not any(each.type.space for each in op.operands):
        operands = list(itertools.takewhile(lambda x: x is not None, map(_in_second_iteration, op.operands)))
        return rule(*operands) if len(operands) == len(op.operands) else None
    return None


class _Typical(Instances):
    """One instance, with no launch. All of a tile is inside its mask, and an offset from the launch is aligned."""

    def value(self, value: Value) -> Any:
        for user in value.users:
            if user.name == "memref.subview":
                shape, sizes = user.operands[0].type.shape, user.attributes["static_sizes"]
                given = user.operands[1 + user.attributes["operandSegmentSizes"][1] :]
                whole = [length for length, size in zip(shape, sizes, strict=True) if size == DYNAMIC]
                if (length := dict(zip(given, whole, strict=False)).get(value, DYNAMIC)) != DYNAMIC:
                    return np.int64(length)
        return np.int64(_ANY if (known := _in_second_iteration(value)) is None else known)


def _may_loop(op: Op, typical: Instances) -> bool:
    """Most operations are on one aligned run of elements, where their routines never loop. To ask takes time."""
    name, buffers = op.name.rpartition(".")[2], [each for each in op.operands if each.type.space]
    if not _is_routine(op.name) or (op.parent and "hivm.unlikely_condition" in op.parent.attributes):
        return False  # Filling the padding of a ragged tile does not count.
    return name not in (*_PLAIN, *_ON_MASKS) or not all(
        (each.type.dtype.itemsize in (2, 4) or (each.type.element == "i1" and name in _ON_MASKS))
        and len(each.type.shape) == 1
        and _layout(each, typical)[::2] == [0, 1]
        for each in buffers
    )


def _on_vector_cores(module: Module) -> Iterator[tuple[Op, Instances]]:
    for function in module.entries:
        typical = _Typical.of(function, Inputs(SimpleNamespace(number=[0]), {}, np.asarray))
        yield from () if is_cube(function) else ((op, typical) for op in function.walk())


def scalar_lines(module: Module) -> set[Location | None]:
    """The lines whose routine takes its scalar path."""
    with numerics():
        if not any(itertools.starmap(_may_loop, _on_vector_cores(module))):
            return set()
        found = {
            op: calls_of(op, typical)[0][0]
            for op, typical in _on_vector_cores(with_calls(module))
            if op.name == CALL and _may_loop(op.attributes["operation"], typical)
        }
    known = traces(found.values())
    return {op.location for op, call in found.items() if is_scalar_loop(call, known[call] or ())}
