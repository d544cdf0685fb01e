"""Finds the learner's line, whether Python runs it or PyPTO's parser does."""

import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from npulab.pto import private
from npulab.usercode.location import Location, is_library


def current() -> Location:
    return _innermost(traceback.walk_stack(sys._getframe(1)))[0] or Location("<unknown>", 0)


def of(error: BaseException) -> Location | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))[0]


def callers(error: BaseException) -> list[tuple[Location, FrameType | None]]:
    """The learner's lines that led to `error`, innermost first. Under the parser there is no frame."""
    found = (_innermost([entry]) for entry in reversed(list(traceback.walk_tb(error.__traceback__))))
    return [(line, owner) for line, owner in found if line]


def frame() -> FrameType | None:
    """The learner's frame. None under the parser, which has no Python frame for the kernel."""
    return _innermost(traceback.walk_stack(sys._getframe(1)))[1]


def variables() -> dict[str, object]:
    """The learner's variables. Empty under the parser."""
    return learner.f_locals if (learner := frame()) else {}


def value(name: str) -> object:
    """One of the learner's variables, also under the parser."""
    if frame():
        return variables().get(name)
    parsers = (each for each, _ in traceback.walk_stack(sys._getframe(1)) if private.parsed_line(each))
    return next((private.parsed_variables(each).get(name) for each in parsers), None)


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> tuple[Location | None, FrameType | None]:
    for each, line in frames:
        if parsed := private.parsed_line(each):
            return parsed, None
        if not is_library(each.f_code.co_filename):
            return Location(each.f_code.co_filename, line), each
    return None, None
