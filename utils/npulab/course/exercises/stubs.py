"""Finds the placeholder lines of an exercise that is not yet answered."""

import linecache
import types

from npulab.usercode.introspection import reachable
from npulab.usercode.location import Location, is_library

PLACEHOLDER = "...  # your code here"


def placeholders(fn: object) -> list[Location]:
    """The lines that hold only `...`, in `fn` and in whatever of the learner's it calls."""
    found: set[Location] = set()
    for item in reachable(fn):
        if isinstance(item, types.FunctionType) and not is_library(file := item.__code__.co_filename):
            last = max(line or 0 for _, _, line in item.__code__.co_lines())
            found |= _open_lines(file, item.__code__.co_firstlineno, last)
    # A launcher that is still a stub does not call its kernel yet, so we name the cell's other gaps too.
    for file in {location.file for location in found if location.in_cell}:
        found |= _open_lines(file, 1, len(linecache.getlines(file)))
    return sorted(found)


def _open_lines(file: str, first: int, last: int) -> set[Location]:
    lines = (Location(file, line) for line in range(first, last + 1))
    return {line for line in lines if line.text.partition("#")[0].strip() == "..."}
