"""Program ids, loops, branches and calls."""

import contextvars
import functools
from typing import Any

import greenlet
import numpy as np

from npulab.errors import KernelError
from npulab.executor.batching import number, trips, uniform
from npulab.executor.evaluate import Function, Program, effect, elementwise, ignore, missing, program_ids
from npulab.language import tr
from npulab.mlir.ir import Op


@effect("tt.get_program_id", batches=True)
def _program_id(op: Op) -> Function:
    axis = op.attributes["axis"]
    return lambda program: np.int32(program_ids(program.number, program.grid)[axis])


@effect("tt.get_num_programs", batches=True)
def _num_programs(op: Op) -> Function:
    axis = op.attributes["axis"]
    return lambda program: np.int32(program.grid[axis])


def iterations(program: Program, op: Op, start: Any, stop: Any, step: Any) -> int:
    """How many the loop `op` makes, in every instance."""
    if (stride := uniform(step)) > 0:
        return uniform(trips(start, stop, stride))
    if (first := uniform(start)) == (end := uniform(stop)):
        return 0
    program.require_alone()
    raise KernelError(
        "limit" if stride == 0 else "unsupported",
        tr(
            "In {program}, this loop goes from {first} to {end} in steps of {stride}.\n{quote}\nA step that is "
            "known only at run time must be positive. To count down, use a constant."
        ).format(program=program, first=first, end=end, stride=stride, quote=op.quote()),
    )


@effect("scf.for", batches=True)
def for_loop(op: Op) -> Function:
    body = op.regions[0][0]
    counter = body.arguments[0].type.dtype.type

    def loop(program: Program, start: Any, stop: Any, step: Any, *state: Any) -> Any:
        first, stride, carried = number(start), uniform(step), list(state)
        for done in range(iterations(program, op, start, stop, step)):
            program.tick(op)
            carried = program.run(body, [counter(first + done * stride), *carried])
        return carried

    return loop


@effect("scf.while")
def _while(op: Op) -> Function:
    """In a batch, a program could wait for ever for an earlier one. A combine function may start again."""
    test, body = op.regions[0][0], op.regions[1][0]

    def loop(program: Program, *state: Any) -> list[Any]:
        again, *carried = program.run(test, state)
        while uniform(again):
            program.tick(op)
            again, *carried = program.run(test, program.run(body, carried))
        return carried

    return loop


@effect("scf.if", batches=True)
def _branch(op: Op) -> Function:
    def branch(program: Program, condition: Any) -> list[Any]:
        region = op.regions[not uniform(condition)]
        return program.run(region[0]) if region else []

    return branch


@effect("tt.call", batches=True)
def _call(op: Op) -> Function:
    def call(program: Program, *arguments: Any) -> list[Any]:
        return program.run(program.code.module.functions[op.attributes["callee"]].regions[0][0], arguments)

    return call


ignore("tt.annotation", "gpu.barrier", "llvm.intr.assume")


@elementwise("ub.poison", "llvm.mlir.undef")
def _never_read(op: Op) -> Function:
    return lambda: np.zeros(op.type.shape, op.type.dtype)[()]


def coroutine(function: Function, *arguments: Any) -> greenlet.greenlet:
    """A call that can wait for others, by switching to its parent."""
    call = greenlet.greenlet(functools.partial(function, *arguments))
    call.gr_context = contextvars.copy_context()  # NumPy's error state is a context variable.
    return call


def is_barrier(op: Op) -> bool:
    return op.name == "tt.custom" and op.attributes["op_name"] == "sync_block_all"


@effect("tt.custom", batches=lambda op: not is_barrier(op))
def _synchronise(op: Op) -> Function:
    """Signals between one program's cube and vector halves hold by themselves when it runs in order."""
    if not op.attributes["op_name"].startswith("sync_block"):
        raise missing(op, tr("the operation {name}").format(name=op.attributes["op_name"]))

    def synchronise(program: Program) -> None:
        if is_barrier(op) and program.grid != (1, 1, 1):
            greenlet.getcurrent().parent.switch(op)

    return synchronise
