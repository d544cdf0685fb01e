"""`lab.tune`: a local search for the block sizes, tile shapes and grid with the least simulated time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from npulab.launch import Launch
from npulab.profiling import simulation
from npulab.profiling.same_result import SameResult, largest_tensor
from npulab.profiling.sweep import Trial, Trials, attempt, defaults, judged, shown_if_stopped
from npulab.usercode.introspection import name_of

MOST_TRIALS = 60
_WORTH_A_STEP = 0.99
Point = tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Search(Trials):
    """The trials in the order in which they were made. The first has the starting values."""

    subject: str

    def __repr__(self) -> str:
        return f"<search: {self.subject}>"


def search(
    fn: Callable[..., Any], inputs: tuple[Any, ...], start: Mapping[str, Any], progress: Callable[[int], None]
) -> Search:
    """Goes on in any direction that gains, until no neighbour is faster. `progress` gets the count of trials."""
    # What a partial has fixed stays fixed.
    fixed = fn.keywords if isinstance(fn, functools.partial) else {}
    start = start or {
        name: value for name, value in defaults(fn).items() if _is_size(value) and name not in fixed
    }
    if not start or not all(map(_is_size, start.values())):
        raise ValueError(
            "lab.tune needs a starting value for each setting: a positive integer or a tuple of them, as in "
            "`tune(fn, x, programs=40, tile=(64, 64))`. Without any, it starts from the function's defaults."
        )
    first: Point = tuple(
        itertools.chain(*(value if isinstance(value, Sequence) else [value] for value in start.values()))
    )
    constants: list[Mapping[str, Any]] = []
    elements: list[int] = []

    def seen(launch: Launch) -> None:
        constants.append(launch.constants)
        elements.append(largest_tensor(launch))

    with shown_if_stopped([]):
        trials = {first: attempt(fn, inputs, dict(start), seen=seen)}
    sizes = {value for each in constants for value in each.values() if type(value) is int}
    # A size that is no constant of a Triton kernel may be its grid.
    grids = [axis for axis, size in enumerate(first) if constants and size not in sizes]

    def cost(point: Point) -> float:
        if point not in trials and len(trials) < most:
            trials[point] = attempt(fn, inputs, _settings(start, point))
            progress(min(len(trials), MOST_TRIALS))
        return (point in trials and trials[point].cycles) or math.inf

    def keeps_result(point: Point) -> bool:
        trials[point] = judged(trials[point], judge)
        return not trials[point].error

    def walk(accepts: Callable[[Point], bool]) -> None:
        here, moved = first, True
        while moved:
            moved = False
            for step in _steps(len(here), grids):
                while min(there := step(here)) > 0 and (
                    (cost(there) < _WORTH_A_STEP * cost(here) and accepts(there))
                    or _shrinks(trials, here, there)
                ):
                    here, moved = there, True

    most = MOST_TRIALS
    with shown_if_stopped(trials.values()):
        walk(lambda point: True)
        fitting = [trial.settings for trial in trials.values() if not trial.error]
        judge = SameResult(
            fn, inputs, None if trials[first].error else trials[first].settings, fitting, elements
        )
        # Computing values is slow, so each step is judged only if the first walk ends on another result.
        if not keeps_result(min(trials, key=cost)):
            most += len(trials)
            walk(keeps_result)
            if not any(map(keeps_result, sorted(trials, key=cost))) and (error := trials[first].error):
                raise error
    return Search(
        tuple(trials.values()), name_of(fn), unchecked=judge.unchecked(trials[min(trials, key=cost)].settings)
    )


def _shrinks(trials: Mapping[Point, Trial], here: Point, there: Point) -> bool:
    """From settings that do not fit, the way leads through smaller ones that may not fit either."""
    error = trials[here].error
    return bool(error and error.kind == "ub-overflow" and there in trials and max(there) < max(here))


def _is_size(value: Any) -> bool:
    sizes = value if isinstance(value, tuple | list) else (value,)
    return bool(sizes) and all(type(size) is int and size > 0 for size in sizes)


def _settings(like: Mapping[str, Any], point: Point) -> dict[str, Any]:
    sizes = iter(point)

    def take(value: Any) -> Any:
        if isinstance(value, int):
            return next(sizes)
        return (list if isinstance(value, list) else tuple)(itertools.islice(sizes, len(value)))

    return {name: take(value) for name, value in like.items()}


def _steps(axes: int, grids: list[int]) -> Iterator[Callable[[Point], Point]]:
    """A grid of one program for each core; then all sizes, each size and each pair doubled or halved."""

    def scaled(factors: Mapping[int, float]) -> Callable[[Point], Point]:
        return lambda point: tuple(int(size * factors.get(axis, 1)) for axis, size in enumerate(point))

    chip = simulation.default_chip()
    for axis, cores in itertools.product(grids, (chip.vector_cores, chip.cube_cores)):
        yield lambda point, axis=axis, cores=cores: (*point[:axis], cores, *point[axis + 1 :])  # type: ignore[misc]
    sizes = [axis for axis in range(axes) if axis not in grids]
    for chosen, factor in itertools.product((sizes, *([axis] for axis in range(axes))), (2, 0.5)):
        yield scaled(dict.fromkeys(chosen, factor))
    # Half a tile may still be too large for double buffering, and so gain nothing.
    yield from (scaled({axis: 0.25}) for axis in sizes)
    for first, second in itertools.combinations(sizes, 2):
        yield from (scaled({first: a, second: b}) for a, b in ((2, 2), (2, 0.5), (0.5, 2)))
