"""Runs the course as released, and packs what happened into one file that can be sent back."""

import functools
import io
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

from npulab.course import cells, kernel_times, progress
from npulab.errors import Explained
from npulab.install import doctor
from npulab.system import paths

FORMAT = 2
"""Format 2 is format 1 and the file results.json."""
# A first run on an NPU compiles every kernel and its launcher.
CELL_LIMIT_S = 900


@dataclass(frozen=True)
class Outcome:
    name: str
    seconds: float
    failures: tuple[str, ...]
    notebook: str
    warnings: tuple[str, ...] = ()
    times: tuple[dict[str, Any], ...] = ()

    def __str__(self) -> str:
        return f"{'FAILED' if self.failures else 'passed':<7}{self.seconds:5.0f} s  {self.name}"


def choose(course: Path, lessons: Sequence[str]) -> list[str]:
    """The named lessons, or all of them, each followed by its solutions."""
    found = [*course.glob("*.ipynb"), *course.glob("solutions/*.ipynb")]
    return [path.relative_to(course).as_posix() for path in cells.of_lessons(found, lessons)]


def execute(course: Path, name: str) -> Outcome:
    """Runs every cell, also past an error, so that one report shows every fault."""
    notebook = nbformat.read(course / name, as_version=4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # A cell that is never reached must not keep the output of another machine.
            cell.update(outputs=[], execution_count=None)
    notebook.cells.append(
        nbformat.v4.new_code_cell(f"import {kernel_times.__name__} as times; times.measure()")
    )
    client = NotebookClient(
        notebook,
        timeout=CELL_LIMIT_S,
        allow_errors=True,
        config=Config(KernelManager={"transport_encryption": "auto"}),
        extra_arguments=[f"--ext={kernel_times.__name__}"],
    )
    stopped, began = [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="npulab-") as work:
        measured = Path(work, "times.jsonl")
        measured.touch()
        try:
            client.execute(cwd=work, env={**os.environ, kernel_times.FILE_VARIABLE: str(measured)})
        except Exception as error:  # Such as a kernel that died or hangs. The next notebook gets a new one.
            stopped.append(f"stopped early: {error}")
        # A kernel that died may have left half a line.
        times = tuple(map(json.loads, measured.read_text().split("\n")[:-1]))
    untimed = (
        f"its kernels were not timed: {each.evalue}"
        for each in notebook.cells.pop().outputs
        if "evalue" in each
    )
    failures = (*_errors(notebook), *_unsolved(notebook, name), *stopped, *untimed)
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    warnings = tuple(dict.fromkeys(output.text for output in outputs if output.get("name") == "stderr"))
    return Outcome(name, time.monotonic() - began, failures, nbformat.writes(notebook), warnings, times)


def _errors(notebook: nbformat.NotebookNode) -> Iterator[str]:
    for cell in notebook.cells:
        if "raises-exception" not in cell.metadata.get("tags", ()):
            for output in cell.get("outputs", ()):
                if output.output_type == "error":
                    text = re.sub(r"\x1b\[[\d;]*m", "", output.evalue)
                    yield f"cell [{cell.execution_count}]: {output.ename}: {text}"


def _unsolved(notebook: nbformat.NotebookNode, name: str) -> Iterator[str]:
    if name.startswith("solutions/"):
        yield from (f"{each} did not pass" for each, status in progress.marks(notebook) if status != "solved")


def _machine() -> Iterator[str]:
    yield f"npulab report, format {FORMAT}, made on {datetime.now(UTC):%Y-%m-%d}\n"
    try:
        yield from map(doctor.as_text, doctor.examine())
        if shutil.which("npu-smi"):
            yield (
                "\n"
                + subprocess.run(
                    ["npu-smi", "info"], capture_output=True, text=True, errors="replace", timeout=60
                ).stdout
            )
    except Exception as error:
        yield f"The description of this machine stopped early: {error!r}"


@functools.cache
def _packages() -> dict[str, str]:
    versions = {each.name: each.version for each in reversed(list(metadata.distributions())) if each.name}
    return dict(sorted(versions.items()))


def _results(outcomes: Sequence[Outcome]) -> str:
    notebooks = [{**asdict(outcome), "passed": not outcome.failures} for outcome in outcomes]
    for entry in notebooks:
        del entry["notebook"]
    return json.dumps({"format": FORMAT, "packages": _packages(), "notebooks": notebooks}, indent=1)


def _summary(machine: Sequence[str], outcomes: Sequence[Outcome], planned: int) -> str:
    passed = sum(not outcome.failures for outcome in outcomes)
    lines = [*machine, "", *map(str, outcomes), "", f"{passed} of {planned} notebooks passed."]
    lines += [f"\n{outcome.name}, {failure}" for outcome in outcomes for failure in outcome.failures]
    return "\n".join(lines) + "\n"


def _save(target: Path, machine: Sequence[str], outcomes: Sequence[Outcome], planned: int) -> None:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("summary.txt", _summary(machine, outcomes, planned))
        archive.writestr("results.json", _results(outcomes))
        for outcome in outcomes:
            archive.writestr(f"notebooks/{outcome.name}", outcome.notebook)
    try:
        paths.write_whole(target, packed.getvalue())
    except OSError as error:
        raise Explained(f"{target} cannot be written: {error.strerror}. Name another file.") from error


def write(course: Path, names: Sequence[str], target: Path, say: Callable[[str], None]) -> bool:
    """True when every notebook passed. Each step saves a whole report, so even a killed run leaves one."""
    if os.path.lexists(target):
        raise Explained(f"{target} exists already. Name another file.")
    machine: list[str] = []
    outcomes: list[Outcome] = []
    for line in _machine():
        machine.append(line)
        _save(target, machine, outcomes, len(names))
        say(line)
    for name in names:
        outcomes.append(execute(course, name))
        _save(target, machine, outcomes, len(names))
        say(str(outcomes[-1]))
    return not any(outcome.failures for outcome in outcomes)
