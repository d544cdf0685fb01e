"""What a user cannot make again: benchmark results, and the records of solved cells.

They live in the user's data folder. Release 0.1.0 kept them in the cache, and so do we where the data
folder cannot be written. What the cache has is copied over as soon as that is possible.
"""

from contextlib import suppress
from pathlib import Path

from npulab.system import paths

BENCH = "bench"
SOLVED = "solved/1"
"""The number is the version of the format: a file for each cell, which holds its exercise's id."""


def files(kind: str) -> dict[str, Path]:
    """The records of one kind, by name, wherever they are."""
    return bring_along(kind) | _listed(paths.data(kind))


def write(kind: str, name: str, content: str) -> Path:
    """Returns where the record went. Raises OSError if neither folder takes it."""
    try:
        return paths.write_whole(paths.data(kind, name), content)
    except OSError:
        return paths.write_whole(paths.cache_home() / kind / name, content)


def bring_along(kind: str) -> dict[str, Path]:
    """Copies the cache's records to the data folder, and returns those that could not be copied.

    The cache keeps its own, since this data folder may be a temporary one. So each copy is noted, or a
    record that the user deletes would come back.
    """
    left = {}
    done = _listed(notes := paths.data("copied-from-cache", kind))
    for name, file in _listed(paths.cache_home() / kind).items():
        try:
            if name not in done:
                if not paths.data(kind, name).exists():
                    paths.write_whole(paths.data(kind, name), file.read_bytes())
                paths.write_whole(notes / name, b"")
        except OSError:
            left[name] = file
    return left


def _listed(folder: Path) -> dict[str, Path]:
    with suppress(OSError):  # There is no such folder yet, or it is not ours to read.
        return {file.name: file for file in folder.iterdir() if not file.name.startswith(".")}
    return {}
