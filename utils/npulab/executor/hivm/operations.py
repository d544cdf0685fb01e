"""One entry for each HIVM operation: what it computes, which operands it moves, its pipe and its cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from npulab.executor import casts, control  # noqa: F401  Importing rules registers them.
from npulab.executor.arithmetic import FLOAT, LIBDEVICE
from npulab.executor.evaluate import Batches, Rule, effect, ignore, pure
from npulab.executor.hivm import cube, memrefs, registers, signals, transfers, vector
from npulab.executor.hivm.core import Core, is_planned
from npulab.mlir.ir import Op, Value

Pipe = Literal["S", "V", "M", "MTE2", "MTE3", "FIX"]
Cost = Literal[
    "free",
    "scalar",
    "element",
    "word",
    "transfer",
    "routine",
    "call",
    "flag",
    "signal",
    "barrier",
]
"""The rule in `timing/costs.py` that gives its steps. A "transfer" or a "routine" takes the time of its calls."""
CALL = "routine.call"
"""A call of one of Huawei's routines, which `npuir/routines.py` puts after an operation."""


@dataclass(frozen=True)
class Operation:
    value: Rule | Literal["nothing"] | None
    """The rule that computes it; "nothing" if it changes no value; None if we cannot run it."""
    cost: Cost
    pipe: Pipe | None = None
    """None for bookkeeping, which the compiler's report leaves out."""
    reads: int | None = None
    writes: int | None = None
    """For an operation that only moves elements, the operands that they come from and go to."""
    batches: Batches = False
    is_pure: bool = False

    def accessed(self, op: Op) -> list[tuple[Value, bool]]:
        """The buffers that it moves elements between, each with whether it is written."""
        ends = ((self.reads, False), (self.writes, True))
        return [
            (op.operands[at], writes) for at, writes in ends if at is not None and op.operands[at].type.space
        ]


def _vector(value: Rule) -> Operation:
    return Operation(value, "routine", "V", batches=True)


def _transfer(value: Rule, pipe: Pipe, batches: Batches = False) -> Operation:
    return Operation(value, "transfer", pipe, reads=0, writes=1, batches=batches)


def _register(read: Callable[[Core], Any]) -> Operation:
    return Operation(lambda op: lambda core: np.int64(read(core)), "free", batches=True)


_COPY = Operation(transfers.copy, "routine", "V", reads=0, writes=1, batches=True)
_NOTHING = Operation("nothing", "free")
_IN_FUNCTION = Operation(None, "free", batches=True, is_pure=True)
_HIVM: dict[str, Operation] = {
    "load": _transfer(transfers.copy, "MTE2", batches=True),
    "store": _transfer(transfers.copy, "MTE3", transfers.is_plain),
    "nd2nz": _transfer(cube.load_matrix, "MTE2"),
    "fixpipe": _transfer(cube.store_matrix, "FIX"),
    "copy": _COPY,
    "indirect_load": Operation(transfers.indirect, "transfer", "V", reads=0, writes=2),
    "indirect_store": Operation(transfers.indirect, "transfer", "V", reads=2, writes=0),
    **dict.fromkeys(("nz2nd", "atomic_cas", "atomic_xchg", "atomic_rmw"), Operation(None, "routine", "MTE3")),
    "mmadL1": Operation(cube.product, "routine", "M"),
    "batchMmadL1": Operation(None, "routine", "M"),
    # The vector unit.
    "vadd": _vector(vector.arithmetic(np.add)),
    "vsub": _vector(vector.arithmetic(np.subtract)),
    "vmul": _vector(vector.arithmetic(np.multiply)),
    "vdiv": _vector(vector.divide),
    "vmax": _vector(vector.arithmetic(np.maximum)),
    "vmin": _vector(vector.arithmetic(np.minimum)),
    "vshl": _vector(vector.arithmetic(np.left_shift)),
    "vshr": _vector(vector.arithmetic(np.right_shift)),
    "vabs": _vector(vector.arithmetic(np.abs)),
    "vrelu": _vector(vector.arithmetic(LIBDEVICE["relu"])),
    "vexp": _vector(vector.arithmetic(np.exp)),
    "vln": _vector(vector.arithmetic(np.log)),
    "vsqrt": _vector(vector.arithmetic(np.sqrt)),
    "vrsqrt": _vector(vector.arithmetic(FLOAT["math.rsqrt"])),
    "vrec": _vector(vector.arithmetic(np.reciprocal)),
    "vand": _vector(vector.logic(np.bitwise_and)),
    "vor": _vector(vector.logic(np.bitwise_or)),
    "vxor": _vector(vector.logic(np.bitwise_xor)),
    "vnot": _vector(vector.logic(np.invert)),
    "vcmp": _vector(vector.compare),
    "vsel": _vector(vector.select),
    "vcast": _vector(vector.cast),
    "vbrc": replace(_COPY, value=vector.broadcast),
    "vreduce": _vector(vector.reduce),
    "vcumsum": _vector(vector.scan(np.add)),
    "vcumprod": _vector(vector.scan(np.multiply)),
    "varange": _vector(vector.arange),
    "vtranspose": _vector(vector.transpose),
    "vdeinterleave": _vector(vector.deinterleave),
    "vinterleave": _vector(vector.interleave),
    "vgather": _vector(vector.gather),
    "vflip": _vector(vector.flip),
    "vsort": _vector(vector.sort),
    "vmod": _vector(vector.arithmetic(np.fmod)),
    "vmodui": _vector(vector.arithmetic(vector.as_unsigned(np.remainder))),
    "vpow": _vector(vector.arithmetic(LIBDEVICE["pow"])),
    "vtanh": _vector(vector.arithmetic(np.tanh)),
    "vsin": _vector(vector.arithmetic(np.sin)),
    "vcos": _vector(vector.arithmetic(np.cos)),
    "verf": _vector(vector.arithmetic(FLOAT["math.erf"])),
    **dict.fromkeys(("vmulextended", "vmulext", "vmulextui"), _vector(vector.extended_product)),
    # Buffers and registers.
    "pointer_cast": Operation(memrefs.buffer, "free", batches=is_planned),
    "bitcast": Operation(memrefs.bitcast, "free", batches=True, is_pure=True),
    "get_block_idx": _register(lambda core: core.shared.blocks[core.number]),
    "get_block_num": _register(lambda core: len(core.shared.blocks)),
    "get_sub_block_idx": _register(lambda core: core.sub_block),
    "get_sub_block_num": _register(lambda core: core.shared.vector_cores),
    "set_atomic": Operation(transfers.set_atomic, "free"),
    **dict.fromkeys(
        ("set_mask_norm", "set_ctrl", "set_ffts_base_addr", "init_debug", "finish_debug"), _NOTHING
    ),
    "debug": Operation("nothing", "word", "S"),
    # Waiting. Within a core, operations run in program order here.
    **dict.fromkeys(("set_flag", "wait_flag"), Operation("nothing", "flag")),
    "pipe_barrier": Operation("nothing", "barrier"),
    **dict.fromkeys(("sync_block_set", "sync_block_wait"), Operation(signals.flag_between_cores, "signal")),
    **dict.fromkeys(("sync_block_lock", "sync_block_unlock"), Operation(signals.lock, "word")),
    "create_sync_block_lock": _NOTHING,
    "dcci": Operation("nothing", "word"),
}
OPERATIONS: dict[str, Operation] = {
    **{f"hivm.hir.{name}": operation for name, operation in _HIVM.items()},
    # A vector function is one step of the vector pipe. No chip that has them has a timing model.
    "func.call": Operation(registers.call, "free", "V", batches=True),
    **{f"ave.hir.{name}": replace(_IN_FUNCTION, value=rule) for name, rule in registers.ON_REGISTERS.items()},
    **{
        f"ave.hir.{name}": replace(_IN_FUNCTION, value=rule, is_pure=False)
        for name, rule in registers.ON_MEMORY.items()
    },
    "vector.bitcast": replace(_IN_FUNCTION, value=registers.same_register),
    "ave.hir.membar": _NOTHING,
    CALL: Operation("nothing", "call"),
    "memref.copy": replace(_COPY, pipe=None),
    "memref.load": Operation(transfers.load_element, "element", reads=0, batches=True),
    "memref.store": Operation(transfers.store_element, "element", writes=1, batches=True),
    **dict.fromkeys(("memref.dealloc", "annotation.mark"), _NOTHING),
}
_OTHER_VECTOR, _OTHER = Operation(None, "routine", "V"), Operation(None, "scalar")


def entry(op: Op) -> Operation:
    """Scalar arithmetic and views of buffers have no entry. Their rules are registered where they stand."""
    return named(op.name)


def named(name: str) -> Operation:
    return OPERATIONS.get(name) or (_OTHER_VECTOR if name.startswith("hivm.hir.v") else _OTHER)


for _name, _operation in OPERATIONS.items():
    if callable(_operation.value):
        (pure if _operation.is_pure else effect)(_name, batches=_operation.batches)(_operation.value)
    elif _operation.value:
        ignore(_name)
