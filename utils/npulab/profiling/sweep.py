"""`lab.sweep`: the simulated time of a kernel over one or two of its settings."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from npulab.errors import KernelError
from npulab.language import join, plural, translate
from npulab.profiling import simulation
from npulab.profiling.same_result import SameResult, largest_tensor

MOST_TRIALS = 200


@dataclass(frozen=True)
class Trial:
    settings: Mapping[str, Any]
    cycles: int | None
    error: KernelError | None = None
    """Why there are no cycles. A tile that does not fit has the kind `ub-overflow`, and another result `mismatch`."""
    duration_us: float | None = None
    source: str = ""
    """Where the time comes from, in words."""

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{settings}: {self.error.kind if self.error else f'{self.duration_us:,.1f} us'}"


@dataclass(frozen=True, repr=False)
class Trials:
    trials: tuple[Trial, ...]
    unchecked: str = field(default="", kw_only=True)
    """Which check of the best trial's result could not be made, if any."""

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.cycles or math.inf)

    def __str__(self) -> str:
        lines = [*map(str, self.trials), f"The best, {self.best.source}: {self.best}", self.unchecked]
        return "\n".join(lines).strip()


@dataclass(frozen=True, repr=False)
class Sweep(Trials):
    """Shows as bars for one setting, and as a heat map for two. The last setting varies fastest."""

    axes: Mapping[str, tuple[Any, ...]]

    def __repr__(self) -> str:
        return f"<sweep: {' by '.join(self.axes)}>"


def sweep(
    fn: Callable[..., Any],
    inputs: tuple[Any, ...],
    settings: Mapping[str, Iterable[Any]],
    track: Callable[[list[Any]], Iterable[Any]],
) -> Sweep:
    """Simulates every combination of the settings. `track` yields each, and may show the progress."""
    axes = {
        name: tuple(itertools.islice(values, MOST_TRIALS + 1)) if isinstance(values, Iterable) else ()
        for name, values in settings.items()
    }
    total = math.prod(map(len, axes.values()))
    usage = (
        f"A sweep takes one or two lists of settings, with 1 to {MOST_TRIALS} combinations in all, "
        "as in `sweep(fn, x, tile=[(32, 32), (64, 64)])`."
    )
    if len(axes) not in (1, 2) or not 0 < total <= MOST_TRIALS:
        raise ValueError(usage)
    usual = defaults(fn)
    for name, default in usual.items():
        if isinstance(default, tuple) and any(isinstance(value, int) for value in axes.get(name, ())):
            raise ValueError(f"Each value of `{name}` is a shape such as {default}. {usage}")
    combinations = track(list(itertools.product(*axes.values())))
    sizes: list[int] = []
    run = functools.partial(attempt, fn, inputs, seen=lambda launch: sizes.append(largest_tensor(launch)))
    trials: list[Trial] = []
    start = {name: usual[name] for name in axes} if axes.keys() <= usual.keys() else None
    with shown_if_stopped(trials):
        trials.extend(run(dict(zip(axes, values, strict=True))) for values in combinations)
        judge = SameResult(fn, inputs, start, [trial.settings for trial in trials if not trial.error], sizes)
        for at in sorted(range(len(trials)), key=lambda at: trials[at].cycles or math.inf):
            trials[at] = judged(trials[at], judge)
            if not trials[at].error:
                break
    result = Sweep(tuple(trials), axes, unchecked=judge.unchecked(trials[at].settings))
    if result.best.error:
        raise result.best.error
    return result


class Stopped(KeyboardInterrupt):
    """The stop button, with the trials so far. It still stops Run All, a script or a test run."""

    def _render_traceback_(self) -> list[str]:
        return translate(self.args[0]).splitlines()


@contextmanager
def shown_if_stopped(trials: Collection[Trial]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        heading = plural(
            "Stopped after {count} trial. Its time is simulated, and its result was not checked.",
            "Stopped after {count} trials. The times are simulated, and the results were not compared.",
            len(trials),
        )
        ranked = sorted(trials, key=lambda trial: trial.cycles or math.inf)
        raise Stopped(join("\n", [heading, *map(str, ranked)])) from None


def judged(trial: Trial, judge: SameResult) -> Trial:
    """A trial that changes the result loses its time, and so cannot be the best."""
    error = trial.error or judge.difference(trial.settings)
    return Trial(trial.settings, None, error) if error else trial


def defaults(fn: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(fn).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def attempt(fn: Callable[..., Any], inputs: tuple[Any, ...], settings: dict[str, Any], **how: Any) -> Trial:
    try:
        result = simulation.run(functools.partial(fn, **settings), inputs, **how)
    except KernelError as error:
        return Trial(settings, None, error.with_traceback(None))  # The traceback holds tensors.
    return Trial(settings, result.cycles, None, result.duration_us, result.source)
