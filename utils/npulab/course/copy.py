"""Gives a learner their own copy of the course, and brings it up to date without losing an edit."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from npulab.course import translation
from npulab.errors import SetupError
from npulab.system import paths

DEFAULT_FOLDER = Path("npulab-course")
RECORD = ".npulab-course.json"
FORMAT = 1


@dataclass(frozen=True)
class Release:
    """The version of a file that the learner was last given.

    Both are digests. `text` leaves out saved outputs, so that a lesson that was only run, or whose
    timings alone differ, does not count as changed.
    """

    file: str
    text: str


@dataclass(frozen=True)
class Changes:
    added: tuple[Path, ...]
    updated: tuple[Path, ...]
    offered: tuple[Path, ...]
    language: str = translation.ENGLISH


def released_files(course: Path) -> Iterator[Path]:
    for path in sorted(course.rglob("*")):
        name = path.relative_to(course)
        if path.is_file() and not any(part.startswith((".", "__")) for part in name.parts):
            yield name


Trust = Callable[[bytes], None]


def refresh(
    course: Path, folder: Path, language: str | None = None, trust: Trust = lambda data: None
) -> Changes:
    """Add what is missing and update what is untouched. A change to an edited file goes beside it.

    Another language is such a change. Without `language`, a copy keeps its own, and a new one takes the locale's.
    `trust` gets each notebook before it is written, so that an interruption leaves none unsigned.
    """
    if folder.resolve().is_relative_to(course.resolve()):
        raise SetupError(f"{folder} holds the course's originals. Name another folder for your copy.")
    try:
        return _refresh(course, folder, language, trust)
    except OSError as error:
        raise SetupError(f"The course could not be copied to {folder}: {error}") from error


def _refresh(course: Path, folder: Path, language: str | None, trust: Trust) -> Changes:
    given, before = _read_record(folder)
    language = language or before or translation.of_locale()
    added, updated, offered = [], [], []
    for name in released_files(course):
        data, theirs = translation.translated(course / name, language), folder / name
        new, old = _release(name, data), given.get(name.as_posix())
        if theirs.exists() and old and old.text == new.text:
            continue
        if name.suffix == ".ipynb":
            trust(data)
        if not theirs.exists():
            added.append(paths.write_whole(theirs, data))
        elif old and _is_unedited(name, theirs.read_bytes(), old) and os.access(theirs, os.W_OK):
            updated.append(paths.write_whole(theirs, data))
        elif theirs.read_bytes() != data:
            offered.append(paths.write_whole(_beside(theirs, data), data))
        given[name.as_posix()] = new
    files = {name: asdict(release) for name, release in given.items()}
    record = {"format": FORMAT, "language": language, "files": files}
    paths.write_whole(folder / RECORD, json.dumps(record, indent=1))
    return Changes(tuple(added), tuple(updated), tuple(offered), language)


def _is_unedited(name: Path, data: bytes, given: Release) -> bool:
    """Opening or running a notebook changes its file, but not its text."""
    try:
        return _release(name, data).text == given.text
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _release(name: Path, data: bytes) -> Release:
    text = data
    if name.suffix == ".ipynb":
        # Running the last cell adds an empty one.
        sources = ("".join(cell["source"]) for cell in json.loads(data)["cells"])
        text = json.dumps([each.splitlines(keepends=True) for each in sources if each]).encode()
    return Release(_digest(data), _digest(text))


def _read_record(folder: Path) -> tuple[dict[str, Release], str | None]:
    """The files and their language. With no usable record every file counts as edited, which loses nothing."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] > FORMAT:
            raise SetupError(f"{folder} was made by a newer npulab. Upgrade, or name another folder.")
        language = record.get("language", translation.ENGLISH)
        files = {name: Release(**fields) for name, fields in record["files"].items()}
        return files, language if language in translation.LOCALES else None
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return {}, None


def _beside(theirs: Path, data: bytes) -> Path:
    """The learner may have gone on to edit an earlier offer too."""
    marks = itertools.chain(["new"], (f"new-{number}" for number in itertools.count(2)))
    places = (theirs.with_name(f"{theirs.stem}.{mark}{theirs.suffix}") for mark in marks)
    return next(place for place in places if not place.exists() or place.read_bytes() == data)
