"""Runs every program of a launch as compiled. A mixed kernel has a cube core and two vector cores for each."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.executor.control import coroutine
from npulab.executor.dtypes import scalar
from npulab.executor.evaluate import Code, MissingOperation, numerics
from npulab.executor.hivm import loops
from npulab.executor.hivm.core import Core, Shared, is_cube, typed
from npulab.executor.hivm.signals import is_barrier
from npulab.executor.memory import Memory
from npulab.executor.observer import Observer
from npulab.executor.views import View
from npulab.language import tr
from npulab.launch import BLOCKIFY, Launch
from npulab.mlir.ir import Module, Op, Value

_VECTOR_CORES_PER_CUBE = 2


@functools.lru_cache(maxsize=256)
def _code(module: Module, function: Op) -> Code:
    return loops.code_of(function, module.slots)


def cores_of(module: Module) -> list[tuple[Op, int]]:
    """The function that each core of a program runs, and which of its kind the core is."""
    vector_cores = _VECTOR_CORES_PER_CUBE if len(module.entries) > 1 else 1
    return [
        (each, number) for each in module.entries for number in range(1 if is_cube(each) else vector_cores)
    ]


def blocks_of(launch: Launch, module: Module) -> np.ndarray:
    """The index of each block that the runtime starts, in the order of Triton's programs."""
    if BLOCKIFY in launch.ir.compiler_flags and launch.programs > module.cores:
        return np.arange(module.cores)
    # Triton counts programs along the first axis first, and the compiled code along the last.
    return np.arange(launch.programs).reshape(launch.grid).T.ravel()


def execute(
    launch: Launch,
    module: Module,
    memory: Memory,
    observers: Sequence[Observer] = (),
    code: Callable[[Module, Op], Code] = _code,
) -> None:
    """Runs the HIVM of `launch` on `memory`, which holds its tensors. Raises `MissingOperation` where it cannot."""
    blocks, barrier = blocks_of(launch, module), next(filter(is_barrier, module.walk()), None)
    if barrier and len(blocks) > module.cores:
        raise KernelError(
            "grid-limit",
            tr(
                "The chip runs {cores} of these {count:,} programs at the same time, so they wait for ever at this "
                "barrier for the others.\n{quote}\nLaunch one program for each core, and loop inside the kernel."
            ).format(cores=module.cores, count=len(blocks), quote=barrier.quote()),
        )
    together = len(blocks) if barrier else 1
    peers = [Shared(blocks, vector_cores=len(cores_of(module)) - 1 or 1) for _ in range(together)]
    for shared in peers:
        shared.peers = peers
    codes = [(code(module, function), sub_block) for function, sub_block in cores_of(module)]
    cores = [
        Core(each, memory, observers, launch.grid, shared=shared, sub_block=sub_block, spaces=shared.spaces)
        for shared in peers
        for each, sub_block in codes
    ]
    try:
        with numerics():
            for core in cores:
                core.start(_arguments(core.code.module.kernel, launch, memory))
            for observer in observers:
                observer.start(launch, memory)
            if len(cores) == 1:
                # The first leaves values on the chip, which a later program may compute with and throw away.
                cores[0].run_programs(range(len(blocks))[:1])
                cores[0].run_programs(range(1, len(blocks)))
            else:
                for first in range(0, len(blocks), together):
                    for place, core in enumerate(cores):
                        core.number = first + place // len(codes)
                    _run_together(cores)
    except (ValueError, TypeError, IndexError) as error:
        # NumPy has refused a negative size, an address outside the chip's memory, or shapes that differ.
        raise MissingOperation(
            tr("a buffer that does not suit its operation ({error})").format(error=error)
        ) from error
    finally:
        for core in cores:
            core.values.clear()


def parameters(function: Op, launch: Launch) -> list[tuple[Value, str, Any]]:
    """The parameters that the launch fills, with names and values. The runtime's own come before, and the grid last."""
    given = [*launch.arguments.items(), *(("", size) for size in launch.grid)]
    last = function.regions[0][0].arguments[-len(given) :]
    return [(parameter, *argument) for parameter, argument in zip(last, given, strict=True)]


def _arguments(function: Op, launch: Launch, memory: Memory) -> list[Any]:
    given = parameters(function, launch)
    tensors = {buffer.name: buffer for buffer in memory.buffers}
    values: list[Any] = [None] * (len(function.regions[0][0].arguments) - len(given))
    for parameter, name, value in given:
        if parameter.type.space:
            elements = typed(tensors[name].bytes, parameter.type.dtype)
            start = tensors[name].start // elements.itemsize
            values.append(View(elements, start, (len(elements) - start,), (1,), tensors[name], start))
        else:
            values.append(scalar(value, parameter.type.dtype))
    return values


def _run_together(cores: list[Core]) -> None:
    """Each core runs until it waits for a flag that another has not yet set."""
    running = [coroutine(core.run, core.code.entry) for core in cores]
    for shared in (peers := cores[0].shared.peers):
        shared.workspace.clear()
        shared.signals.clear()
    cores[0].tick(cores[0].code.module.kernel)
    while running:
        before = sum(shared.signalled for shared in peers), len(running)
        for each in running:
            each.switch()
        running = [each for each in running if not each.dead]
        if (sum(shared.signalled for shared in peers), len(running)) == before:
            raise MissingOperation(tr("cores that all wait for each other"))
