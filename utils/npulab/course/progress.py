"""Writes and reads the marks that `lab.exercise` leaves in saved notebooks."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npulab.course import records

FORMAT = 1
"""The version of the mark that each exercise leaves in its output's metadata."""
# From worst to best. An exercise that is checked in several places counts at its best.
STATUSES = ("todo", "failed", "solved")


class OtherFormat(Exception):
    """A mark that this version cannot read."""


@dataclass(frozen=True)
class Progress:
    statuses: dict[str, str]
    notebooks: int
    unreadable: dict[Path, str]
    is_solutions: bool = False
    """Whether the folder is the one with the worked solutions."""


def mark(exercise: str, status: str) -> dict[str, Any]:
    return {"npulab": {"format": FORMAT, "exercise": exercise, "status": status}}


def remember(code: str, exercise: str, status: str) -> None:
    """Run All stops at a wrong answer, and clears the outputs below it. So a solved cell's code is noted too."""
    with suppress(OSError):  # The mark in the notebook is still there.
        record = records.files(records.SOLVED).get(_digest(code))
        if status == "solved":
            records.write(records.SOLVED, _digest(code), exercise)
        elif record:
            record.unlink()


def _digest(code: str) -> str:
    return hashlib.sha256(code.strip().encode(errors="replace")).hexdigest()


def marks(notebook: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each checked exercise and its status, in the order of the cells."""
    solved = records.files(records.SOLVED)
    for cell in notebook["cells"]:
        if cell.get("outputs") == [] and (record := solved.get(_digest("".join(cell["source"])))):
            yield record.read_text(), "solved"
        for output in cell.get("outputs", ()):
            if found := output.get("metadata", {}).get("npulab"):
                if found["format"] != FORMAT or found["status"] not in STATUSES:
                    raise OtherFormat("it was saved with another version of npulab")
                yield str(found["exercise"]), found["status"]


def exercises_in(file: Path) -> list[str]:
    return list(dict(marks(json.loads(file.read_bytes()))))


def read(folder: Path) -> Progress:
    """Only the folder itself is read: the worked solutions and Jupyter's checkpoints lie below it."""
    statuses: dict[str, str] = {}
    unreadable = {}
    files = sorted(path for path in folder.glob("*.ipynb") if not path.name.startswith("."))
    for path in files:
        try:
            found = list(marks(json.loads(path.read_bytes())))
        except (OSError, OtherFormat) as error:
            unreadable[path] = str(error)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            unreadable[path] = "it is cut short, or is not a notebook"
        else:
            for exercise, status in found:
                statuses[exercise] = max(status, statuses.get(exercise, "todo"), key=STATUSES.index)
    is_solutions = folder.resolve().name == "solutions" and any(folder.resolve().parent.glob("00_*.ipynb"))
    return Progress(statuses, len(files), unreadable, is_solutions)
