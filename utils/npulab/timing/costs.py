"""The instructions that each HIVM operation gives the pipes. A figure is a scalar, or an array over instances."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from npulab.executor.evaluate import is_ignored, is_pure
from npulab.executor.hivm import vector
from npulab.executor.hivm.instances import Instances, origin
from npulab.executor.hivm.operations import entry
from npulab.executor.views import View
from npulab.mlir.ir import Op, Value
from npulab.timing import constants

Kind = Literal["scalar", "run", "multiply", "set", "wait", "barrier", "signal", "arrive", "await"]
_PIPES = {"S": "scalar", "V": "vec", "M": "mac", "FIX": "fixpipe"}
_LINKS = {"ub": constants.UB_LINK, "cbuf": constants.L1_LINK, "cc": constants.FIXPIPE_LINK}
"""The bytes in a cycle between each memory of the chip and global memory."""
_FREE = ("arith.constant", "arith.index_cast", "arith.trunci", "arith.ext", "memref.")
_WITH_A_SCALAR = ("vadd", "vsub", "vmul", "vmax", "vmin")
"""These take one cycle for a repeat if an operand is a scalar."""
_UNKNOWN_REPEAT = 2


@dataclass(frozen=True)
class Instruction:
    kind: Kind
    op: Op
    pipe: str = "scalar"
    cycles: Any = 0
    """How long the pipe takes no other instruction."""
    latency: Any = 0
    """From then until the result is there."""
    flag: tuple[str, str] = ("", "")
    """The pipe that sets a flag, and the one that waits."""
    number: Any = 0
    """Of a flag. A negative one is no flag. For a product, the parts in which L0 takes it."""
    tensor: Value | None = None
    """The argument that it reads or writes in global memory."""
    writes: bool = False
    nbytes: Any = 0
    repeats: Any = 0
    known: bool = True


def instructions(op: Op, instances: Instances, tensor_bytes: dict[Value, int]) -> Iterator[Instruction]:
    match entry(op).cost:
        case "transfer":
            yield _transfer(op, instances)
        case "barrier":
            yield Instruction("barrier", op, _pipe(op.attributes["pipe"]))
        case "flag" | "signal":
            yield from _synchronisation(op, instances)
        case "product":
            yield from _product(op, instances)
        case "element":
            yield _element(op, tensor_bytes)
        case "repeats" if op.name == "hivm.hir.vbrc" and (target := op.operands[1]).type.space == "cbuf":
            nbytes = math.prod(instances.view(target).sizes) * target.type.dtype.itemsize
            yield Instruction("run", op, "mte2", nbytes / constants.L0A_LINK, constants.VECTOR_LATENCY)
        case "repeats" | "reduction" | "scan":
            yield _vector(op, instances)
        case "word":  # The scalar unit waits for one word of global memory. A print takes far longer.
            yield Instruction(
                "scalar", op, cycles=constants.TRANSFER_LATENCY, known=op.name != "hivm.hir.debug"
            )
        case "scalar" if not (op.name.startswith(_FREE) or is_ignored(op)):
            yield Instruction("scalar", op, cycles=_arithmetic(op), known=is_pure(op))


def _arithmetic(op: Op) -> int:
    if op.name.startswith(("math.", "arith.div", "arith.rem")):
        return constants.SCALAR_DIVIDE
    return constants.SCALAR_FLOAT if op.name.endswith("f") else 1


def _element(op: Op, tensor_bytes: dict[Value, int]) -> Instruction:
    writes = op.name == "memref.store"
    buffer, cycles = op.operands[writes], 1 if writes else constants.SCALAR_LOAD
    if buffer.type.space != "gm":
        return Instruction("scalar", op, cycles=cycles)
    if tensor_bytes.get(tensor := origin(buffer), math.inf) > constants.SCALAR_CACHE:
        cycles = constants.TRANSFER_LATENCY
    return Instruction(
        "scalar", op, cycles=cycles, tensor=tensor, writes=writes, nbytes=buffer.type.dtype.itemsize
    )


def _ceiling(value: Any, step: Any) -> Any:
    return -(-value // step)


def _transfer(op: Op, instances: Instances) -> Instruction:
    pipe = _pipe(entry(op).pipe or "")
    writes = pipe != "mte2"
    buffer, link = op.operands[writes], _LINKS.get(op.operands[not writes].type.space, constants.UB_LINK)
    view, size = instances.view(buffer), buffer.type.dtype.itemsize
    elements = math.prod(view.sizes)
    run: Any = 1
    joined: Any = True
    for length, stride in zip(view.sizes[::-1], view.strides[::-1], strict=True):
        joined = joined & ((stride == run) | (length == 1))
        run = np.where(joined, run * np.maximum(length, 1), run)
    bursts = elements // run * _ceiling(run * size, constants.BURST)
    cycles, latency = bursts * constants.BURST / link, constants.TRANSFER_LATENCY * (elements > 0)
    if op.attributes.get("atomic_kind", "none") != "none":
        cycles, latency = cycles + latency, 0  # Huawei's routine for an atomic starts with a barrier.
    return Instruction(
        "run", op, pipe, cycles, latency, tensor=origin(buffer), writes=writes, nbytes=elements * size
    )


def _pipe(name: str) -> str:
    """The profiler's name for one of HIVM's pipes."""
    name = name.removeprefix("PIPE_")
    return _PIPES.get(name, name.lower())


def _synchronisation(op: Op, instances: Instances) -> Iterator[Instruction]:
    static = op.attributes.get("static_event_id", op.attributes.get("static_flag_id"))
    number = instances.value(op.operands[0]) if static is None else int(str(static).removeprefix("EVENT_ID"))
    if entry(op).cost == "signal":
        known = op.attributes.get("tsync_instr_mode", "INTRA").startswith("INTRA")
        if op.name.endswith("set"):
            yield Instruction(
                "signal" if known else "arrive", op, _pipe(op.attributes["tpipe"]), number=number, known=known
            )
        else:
            yield Instruction("await", op, _pipe(op.attributes["pipe"]), number=number)
        return
    flag = _pipe(op.attributes["set_pipe"]), _pipe(op.attributes["wait_pipe"])
    if op.name.endswith("wait_flag"):
        yield Instruction("wait", op, flag[1], flag=flag, number=number)
        return
    if flag == ("scalar", "vec"):
        yield Instruction("scalar", op, cycles=constants.SCALAR_TO_VECTOR)
    yield Instruction("set", op, flag[0], flag=flag, number=number)


def _product(op: Op, instances: Instances) -> Iterator[Instruction]:
    """As Huawei's routine (LocalMmad.cpp): L0 takes K in parts, and the routine has the flags of its operands."""
    m, k, n = (_ceiling(instances.value(operand), 16) * 16 for operand in op.operands[3:6])
    size = op.operands[0].type.dtype.itemsize
    flags = [instances.value(each) for each in op.operands[7 : 7 + op.attributes["operandSegmentSizes"][7]]]
    parts = np.maximum(_ceiling(k * size * np.maximum(m, n), constants.L0_HALF), 1)
    # A cycle multiplies 16 × 32 bytes by 32 bytes × 16. In float32 it takes two.
    cycles = (
        m * n * _ceiling(k * size, 32) / 256 * (2 if size == 4 and "enable_HF32" not in op.attributes else 1)
    )
    feeding = (
        k * size * (m / constants.L0A_LINK + n / constants.L0B_LINK) + parts * 2 * constants.VECTOR_LATENCY
    )
    for number in flags[:2]:
        yield Instruction("wait", op, "mte1", flag=("mte2", "mte1"), number=number)
    yield Instruction("multiply", op, "mac", cycles, feeding, number=parts)
    for number in flags[2:4]:
        yield Instruction("set", op, "mte1", flag=("mte1", "mte2"), number=number)
    # Without flags of its own for L0, the routine waits for its last part before it returns.
    if len(flags) < 7 or np.all(flags[5] < 0):
        yield Instruction("set", op, "mac", flag=("mac", "L0"))
        yield Instruction("wait", op, "mte1", flag=("mac", "L0"))


def _rows(view: View, dtype: np.dtype) -> tuple[Any, Any]:
    """The number of rows, and the repeats in each."""
    if not view.sizes:
        return 1, 1
    width = (view.sizes[-1] - 1) * view.strides[-1] + 1
    return math.prod(view.sizes[:-1]), _ceiling(np.maximum(width, 0) * dtype.itemsize, constants.REPEAT)


def _vector(op: Op, instances: Instances) -> Instruction:
    name, cost, per_repeat = op.name.rpartition(".")[2], entry(op).cost, entry(op).cycles or _UNKNOWN_REPEAT
    buffers = [operand for operand in op.operands[: vector.inputs(op) + 1] if operand.type.space]
    shapes = [_rows(instances.view(buffer), buffer.type.dtype) for buffer in buffers]
    repeats = functools.reduce(np.maximum, (rows * each for rows, each in shapes))
    sizes, steps, known = instances.view(buffers[0]).sizes, 1, entry(op).cycles is not None
    if cost == "reduction":
        # A tree of additions, in which each level waits for the one before.
        (rows, each), axes = shapes[0], op.attributes["reduce_dims"]
        across = len(sizes) - 1 in axes
        terms = each if across else math.prod(sizes[axis] for axis in axes)
        steps = np.ceil(np.log2(np.maximum(terms, 1))) + across
        cycles = per_repeat * repeats + across * constants.ACROSS_LANES * rows
        known = "index" not in op.attributes["arith"]
    elif cost == "scan":
        steps, cycles = sizes[op.attributes["cum_dims"][0]], per_repeat * repeats
    else:
        has_scalar = name in _WITH_A_SCALAR and len(buffers) < 3
        slow_half = name in ("vexp", "vdiv") and buffers[0].type.dtype == np.float16
        cycles = repeats * (1 if has_scalar else per_repeat) * (1 + slow_half)
    cycles = cycles + np.maximum(steps - 1, 0) * constants.VECTOR_LATENCY
    return Instruction("run", op, "vec", cycles, constants.VECTOR_LATENCY, repeats=repeats, known=known)
