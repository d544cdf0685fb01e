"""Runs a launch with its data, and records the scalars that `instances` cannot compute without them."""

import functools
from collections import defaultdict
from operator import itemgetter
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.executor.evaluate import Code, is_pure
from npulab.executor.hivm import launcher, loops
from npulab.executor.hivm.core import Core
from npulab.executor.hivm.transfers import StrayWrite
from npulab.executor.memory import Memory
from npulab.executor.time_limit import DEFAULT_SECONDS, TimeLimit
from npulab.language import tr
from npulab.launch import Launch
from npulab.mlir.ir import Block, Module, Op, Value


def record(launch: Launch, module: Module) -> list[dict[Value, np.ndarray]]:
    """For each core of a program, each scalar's values in all programs. The launch's tensors do not change."""
    memory = Memory(copied=True)
    for name, argument in launch.arguments.items():
        if hasattr(argument, "data_ptr"):
            memory.add(name, argument)
    seen: dict[tuple[Op, int, Value], list[tuple[int, Any]]] = defaultdict(list)

    def keep(wanted: list[Value], values: list[Any]) -> None:
        core: Core = values[0]
        for value in wanted:
            found = np.broadcast_to(values[value.slot], core.shape) if core.shape else values[value.slot]
            seen[core.code.module.kernel, core.sub_block, value].append((core.number, found))

    def recording_code(module: Module, function: Op) -> Code:
        code = loops.code_of(function, module.slots, in_order=True)
        code.batches = False  # A batch would run a loop's iterations out of the programs' order.
        for block, steps in code.steps.items():
            if wanted := _unpredictable(block):
                steps.append((block.ops[-1], functools.partial(keep, wanted)))
        return code

    try:
        launcher.execute(launch, module, memory, [TimeLimit(DEFAULT_SECONDS)], recording_code)
    except StrayWrite as stray:
        place = stray.args[0].op.quote()
        raise KernelError(
            "out-of-bounds",
            tr("The compiled code writes outside a tensor. lab.check explains why.\n{place}").format(
                place=place
            ),
        ) from None
    records: dict[tuple[Op, int], dict[Value, np.ndarray]] = {core: {} for core in launcher.cores_of(module)}
    for (function, sub_block, value), parts in seen.items():
        # Programs that meet at a barrier have taken turns.
        records[function, sub_block][value] = np.hstack(
            [found for _, found in sorted(parts, key=itemgetter(0))]
        )
    return list(records.values())


def _unpredictable(block: Block) -> list[Value]:
    """The scalars that no pure operation computes, and the condition of a `while` loop."""
    end = block.ops[-1]
    found = [*(block.arguments if end.name != "func.return" else ())]
    found += [result for op in block.ops if not is_pure(op) for result in op.results]
    found += end.operands[:1] if end.name == "scf.condition" else []
    return [value for value in dict.fromkeys(found) if not value.type.space]
