"""`lab.recorded`: what `npulab bench` measured for a lesson's kernel, while the kernel stays the same."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from npulab.course.bench import results
from npulab.course.bench.fingerprint import fingerprint
from npulab.course.bench.results import Result, ResultError
from npulab.course.bench.suite import SUITE
from npulab.language import tr


@dataclass(frozen=True, repr=False)
class Recorded:
    name: str
    result: Result | None
    """The run that is shown. None if no run timed the kernel as it is now."""
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<recorded: {self.name}>"

    def __str__(self) -> str:
        if self.result is None:
            return "\n".join(self.notes)
        times = self.result.measurements[self.name].times
        heading = f"{self.name}, recorded on {self.result.device}, {self.result.date[:10]}:"
        return "\n".join(
            [heading, *(f"  {who}: {time.median_us:,.1f} us" for who, time in times.items()), *self.notes]
        )


def recorded(name: str, launcher: Callable[..., Any]) -> Recorded:
    """The recorded benchmark called `name`, unless `launcher` or its kernels have changed since.

    A result from an NPU is preferred to the one from a GPU that comes with the course.
    """
    if name not in SUITE:
        raise ValueError(f"There is no benchmark called {name!r}. The benchmarks are: {', '.join(SUITE)}.")
    if not isinstance(launcher, FunctionType):
        raise TypeError(f'Pass the function that launches the kernel: lab.recorded("{name}", {name}).')
    try:
        now = fingerprint(launcher)
    except OSError:
        note = tr("The source of {name} cannot be read, to compare with the recorded one.")
        return Recorded(name, None, (note.format(name=name),))

    runs, notes = _runs()
    for run in runs:
        if name not in run.measurements:
            continue
        if run.measurements[name].fingerprint == now:
            return Recorded(name, run, tuple(notes))
        notes.append(
            tr(
                "The code of {name} has changed since it was timed on {device}, so that time is left out."
            ).format(name=name, device=run.device)
        )
    never = tr("No run of `npulab bench` has timed {name}.").format(name=name)
    return Recorded(name, None, tuple(dict.fromkeys(notes)) or (never,))


def _runs() -> tuple[list[Result], list[str]]:
    """The runs worth showing, best first, and what is wrong with the files that could not be read."""
    runs, problems = [], []
    for path in (*results.from_npus(), *results.SHIPPED.glob("*.json")):
        try:
            runs.append(results.read(path))
        except ResultError as error:
            problems.append(str(error))
    on_devices = [run for run in runs if run.backend != "cpu"]
    return sorted(on_devices, key=lambda run: (run.backend == "npu", run.date), reverse=True), problems
