"""The flags and locks by which cores wait for each other."""

from typing import Any

import greenlet

from npulab.executor.evaluate import Function, missing
from npulab.executor.hivm.core import Core, is_cube
from npulab.language import tr
from npulab.mlir.ir import Op


def is_barrier(op: Op) -> bool:
    return op.attributes.get("tsync_instr_mode") == "INTER_BLOCK_SYNCHRONIZATION"


def lock(op: Op) -> Function:
    return lambda core, lock: setattr(core, "locked", op.name.endswith("_lock"))


def flag_between_cores(op: Op) -> Function:
    """A cube core's flag reaches both of its vector cores, and it waits for a flag from each."""
    if op.attributes.get("tsync_instr_mode") == "INTER_SUBBLOCK_SYNCHRONIZATION":
        raise missing(op, tr("a barrier between the two vector cores of a program"))
    function = next(outer for outer in op.ancestors() if outer.name == "func.func")
    kind, other = ("CUBE", "VECTOR") if is_cube(function) else ("VECTOR", "CUBE")
    sets = op.name.endswith("set")
    waiter = other if sets else kind

    def signal(core: Core, *operands: Any) -> None:
        flag, shared = int(op.attributes.get("static_flag_id", operands[0] if operands else 0)), core.shared
        if is_barrier(op):
            return _arrive(core, kind, flag)
        for sub_block in range(shared.vector_cores) if kind == "CUBE" else [core.sub_block]:
            while not sets and not shared.signals[waiter, flag, sub_block]:
                if (scheduler := greenlet.getcurrent().parent) is None:
                    raise missing(op, tr("a wait for a core that the kernel does not have"))
                scheduler.switch()
            shared.signals[waiter, flag, sub_block] += 1 if sets else -1
            shared.signalled += 1

    return signal


def _arrive(core: Core, kind: str, flag: int) -> None:
    """The last core of its kind to reach a barrier sets the flag for all of them."""
    peers, vector_cores = core.shared.peers, core.shared.vector_cores
    peers[0].arrived[kind, flag] += 1
    core.shared.signalled += 1
    if peers[0].arrived[kind, flag] % (len(peers) * (1 if kind == "CUBE" else vector_cores)) == 0:
        for shared in peers:
            shared.signals.update((kind, flag, sub_block) for sub_block in range(vector_cores))
        for observer in core.observers:
            observer.barrier()
