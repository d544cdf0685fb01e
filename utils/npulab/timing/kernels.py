"""Predicts one Triton launch: its programs' times, how they are dealt to cores, and the bandwidth that they share."""

import functools
import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from npulab.chips import Chip
from npulab.executor.dtypes import scalar
from npulab.executor.evaluate import numerics
from npulab.executor.hivm import launcher
from npulab.executor.hivm.core import Shared, is_cube
from npulab.executor.hivm.instances import Inputs, Instances, NeedsRecording
from npulab.executor.hivm.memrefs import root
from npulab.executor.hivm.operations import entry
from npulab.executor.hivm.recording import record
from npulab.executor.memory import Memory, locate
from npulab.language import tr
from npulab.launch import Launch
from npulab.mlir.ir import Module, Op, Value
from npulab.timing import constants, pipes, streams
from npulab.timing.prediction import MEMORY, PIPE_NAMES, Bottleneck, Prediction, Roofline, Span
from npulab.usercode.location import Location

_SCHEDULED_PROGRAMS = 4
"""Of programs that differ in their work, so many go through the pipes. The others are interpolated."""
_BUSY = 0.5
_SLOWDOWN_STEPS = 5
_TRANSFERS = ("mte2", "mte3", "fixpipe")


def tensor_parameters(launch: Launch, function: Op) -> dict[Value, torch.Tensor]:
    given = launcher.parameters(function, launch)
    return {parameter: locate(name, value)[0] for parameter, name, value in given if parameter.type.space}


def written_tensors(launch: Launch, module: Module) -> list[torch.Tensor]:
    """The tensors that the launch may write: all of them, if the target of a write cannot be told."""
    found = []
    for function in module.entries:
        tensors = tensor_parameters(launch, function)
        for target, writes in (each for op in function.walk() for each in entry(op).accessed(op)):
            if writes and target.type.space == "gm":
                if (argument := root(target)).producer is not function:
                    return list(tensors.values())
                found += [tensors[argument]] if argument in tensors else []
    return found


def predict(
    launch: Launch, module: Module, chip: Chip, reading: Callable[[torch.Tensor], None] = lambda tensor: None
) -> Prediction:
    """`module` is the launch's HIVM. `reading` is told of each tensor before its values are used."""
    with numerics():
        try:
            trees, totals = _build(launch, module, reading, None)
        except NeedsRecording:
            for tensor in tensor_parameters(launch, module.kernel).values():
                reading(tensor)
            trees, totals = _build(launch, module, reading, record(launch, module))
    tensors = {k: v for function in module.entries for k, v in tensor_parameters(launch, function).items()}
    read, written = (_distinct_bytes(moved, tensors) for moved in (totals.read, totals.written))
    roofline = Roofline.of(chip, read, written, totals.cube_cycles, totals.repeats)
    cores = chip.cube_cores if "cube" in trees else chip.vector_cores

    if "vector 2" in trees and np.array_equal(trees["vector"].work, trees["vector 2"].work):
        del trees["vector 2"]  # It would keep step with the first.
    blocks = len(launcher.blocks_of(launch, module))
    work = np.broadcast_to(sum(tree.work for tree in trees.values()), blocks)
    sampled = _sample(work)
    issued = [{name: list(streams.stream(tree, each)) for name, tree in trees.items()} for each in sampled]
    timelines = [pipes.schedule(each) for each in issued]
    alone = np.interp(work, work[sampled], [timeline.cycles for timeline in timelines])
    demand = chip.memory_cycles(read, written) * (work + 1) / (work + 1).sum()
    unhindered = _deal(alone, cores)
    programs = _share_bandwidth(unhindered, demand / alone)

    longest = programs[sampled[-1]]
    timeline = _slowed(issued[-1], timelines[-1], longest[2] - longest[1])
    busy = _busy(timeline.spans)
    ratios = {pipe: min(sum(lines.values()) / timeline.cycles, 1) for pipe, lines in busy.items()}
    starved = programs[:, 2].max() > 1.05 * unhindered[:, 2].max()
    bottleneck = _bottleneck(busy, ratios, starved, timeline.cycles, module.kernel.location)
    # One program holds the lock at a time, so the launch takes at least as long as they all hold it.
    if (stretch := totals.locked.total() / programs[:, 2].max()) > 1:
        programs = programs * [1, stretch, stretch]
        ratios = {pipe: ratio / stretch for pipe, ratio in ratios.items()}
        line = totals.locked.most_common(1)[0][0].location
        bottleneck = Bottleneck(tr("programs that wait for a lock"), line or module.kernel.location)
    return Prediction(
        launch.name,
        chip,
        round(constants.LAUNCH + constants.CORE_START * min(cores, blocks) + programs[:, 2].max()),
        roofline,
        bottleneck,
        ratios,
        int(sum(totals.read.values())),
        int(sum(totals.written.values())),
        min(cores, blocks),
        tuple(timeline.spans),
        programs,
        tuple(timeline.skipped),
        tuple(totals.uncosted),
    )


def _build(
    launch: Launch,
    module: Module,
    reading: Callable[[torch.Tensor], None],
    recorded: Sequence[Mapping[Value, np.ndarray]] | None,
) -> tuple[dict[str, streams.Tree], streams.Totals]:
    trees, totals = {}, streams.Totals()
    changing = {tensor.untyped_storage().data_ptr() for tensor in written_tensors(launch, module)}
    shared = Shared(launcher.blocks_of(launch, module), vector_cores=len(module.entries))
    given = {
        each: value for function in module.entries for each, _, value in launcher.parameters(function, launch)
    }

    @functools.cache
    def read(parameter: Value) -> np.ndarray:
        if parameter not in given:
            raise NeedsRecording
        tensor, start = locate("", given[parameter])
        if start or tensor.untyped_storage().data_ptr() in changing:
            raise NeedsRecording
        reading(tensor)
        return Memory(copied=tensor.device.type != "cpu").add("", tensor).bytes

    for place, (function, sub_block) in enumerate(launcher.cores_of(module)):
        tensors = tensor_parameters(launch, function)
        scalars = {
            parameter: scalar(value, parameter.type.dtype)
            for parameter, _, value in launcher.parameters(function, launch)
            if parameter not in tensors
        }
        core = SimpleNamespace(shared=shared, number=np.arange(len(shared.blocks)), sub_block=sub_block)
        inputs = Inputs(core, scalars, read, recorded[place] if recorded else None)
        name = "cube" if is_cube(function) else "vector 2" if sub_block else "vector"
        sizes = {parameter: tensor.nbytes for parameter, tensor in tensors.items()}
        trees[name] = streams.build(Instances.of(function, inputs), totals, sizes)
    return trees, totals


def _distinct_bytes(moved: Mapping[Value, int], tensors: Mapping[Value, torch.Tensor]) -> int:
    """A byte that is moved again comes from the L2. So does the workspace of a mixed kernel, which is no tensor."""
    by_tensor: Counter[tuple[int, int]] = Counter()
    for parameter, nbytes in moved.items():
        if (tensor := tensors.get(parameter)) is not None:
            by_tensor[tensor.data_ptr(), min(tensor.nbytes, tensor.untyped_storage().nbytes())] += nbytes
    return int(sum(min(nbytes, size) for (_, size), nbytes in by_tensor.items()))


def _sample(work: np.ndarray) -> list[int]:
    """Programs from the one with the least work to the one with the most."""
    levels, firsts = np.unique(work, return_index=True)
    if levels[0] > 0.9 * levels[-1] and len(levels) > 2:
        return firsts[[0, -1]].tolist()
    places = np.linspace(0, len(levels) - 1, min(len(levels), _SCHEDULED_PROGRAMS))
    return firsts[places.round().astype(int)].tolist()


def _deal(durations: np.ndarray, cores: int) -> np.ndarray:
    """Each program goes to the core that is free first."""
    free, rows = [(0.0, core) for core in range(cores)], []
    for duration in durations.tolist():
        start, core = free[0]
        heapq.heapreplace(free, (start + duration, core))
        rows.append((core, start, start + duration))
    return np.array(rows)


def _share_bandwidth(programs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """While the running programs ask for more than the whole bandwidth, all slow down in proportion."""
    times, positions = np.unique(programs[:, 1:].T.ravel(), return_inverse=True)
    load = np.cumsum(np.bincount(positions, np.concatenate([shares, -shares])))
    stretched = np.concatenate([[0], np.cumsum(np.diff(times) * np.maximum(load[:-1], 1))])
    return np.column_stack([programs[:, 0], stretched[positions].reshape(2, -1).T])


def _slowed(issued: Mapping[str, Any], alone: pipes.Timeline, cycles: float) -> pipes.Timeline:
    """The timeline in which the transfers are so slow that the program takes `cycles`.

    The time is a convex function of the slowdown, and flat while the transfers are hidden. So the secant method
    starts from a slowdown that is too large.
    """
    transfers = [lines.total() for pipe, lines in _busy(alone.spans).items() if pipe.endswith(_TRANSFERS)]
    if not transfers or cycles < 1.01 * alone.cycles:
        return alone
    slowdown, before, earlier = 4 * cycles / max(transfers), 0.0, 0.0
    for _ in range(_SLOWDOWN_STEPS):
        timeline = pipes.schedule(issued, slowdown)
        if abs(timeline.cycles - cycles) < 0.01 * cycles or timeline.cycles == earlier:
            break
        step = (cycles - timeline.cycles) * (slowdown - before) / (timeline.cycles - earlier)
        slowdown, before, earlier = max(slowdown + step, 1), slowdown, timeline.cycles
    return timeline


def _busy(spans: Sequence[Span]) -> dict[str, Counter[Location | str | None]]:
    """For each pipe, the cycles that each line takes."""
    busy: dict[str, Counter[Location | str | None]] = {}
    for span in spans:
        if span.core != "vector 2":
            lines = busy.setdefault(f"{'aic' if span.core == 'cube' else 'aiv'}_{span.pipe}", Counter())
            lines[span.what if span.what == pipes.START else span.line] += span.weight * (
                span.end - span.start
            )  # type: ignore[assignment]
    return busy


def _bottleneck(
    busy: Mapping[str, Counter[Any]],
    ratios: Mapping[str, float],
    starved: bool,
    cycles: float,
    first: Location | None,
) -> Bottleneck:
    transfers = [pipe for pipe in ratios if pipe.endswith(_TRANSFERS)]
    pipe = max(transfers if starved and transfers else ratios, key=ratios.__getitem__)
    line, longest = busy[pipe].most_common(1)[0]
    if line == pipes.START:
        if longest > _BUSY / 2 * cycles:
            cause = tr("starting programs ({share:.0%} of the time)").format(share=longest / cycles)
            return Bottleneck(cause, first, tr("starting programs"))
        others = {name: ratio for name, ratio in ratios.items() if not name.endswith("scalar")}
        return (
            _bottleneck(busy, others, starved, cycles, first)
            if others
            else Bottleneck(PIPE_NAMES["scalar"], first)
        )
    cause = MEMORY if starved else PIPE_NAMES[pipe[4:]]
    if not starved and ratios[pipe] < _BUSY:
        cause = tr("pipes that wait for each other; the busiest: {pipe}").format(pipe=cause)
        return Bottleneck(cause, line or first, tr("pipes that wait for each other"))
    return Bottleneck(cause, line or first)
