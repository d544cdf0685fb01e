"""A line of the learner's code, as messages and pictures quote it."""

import inspect
import linecache
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from npulab.language import join, tr

_LIBRARY_PREFIXES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[1]}/",
    "<frozen",
    "<string>",
)
_LIBRARY_FOLDERS = re.compile(r"/(site-packages|dist-packages|(triton-ascend|pypto)-\d[^/]*)/")


@dataclass(frozen=True, order=True)
class Location:
    file: str
    line: int
    column: int = field(default=0, compare=False)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def function(self) -> str:
        """The name of the nearest `def` above."""
        names = re.findall(
            r"^\s*def (\w+)", "".join(linecache.getlines(self.file)[: self.line]), re.MULTILINE
        )
        return names[-1] if names else "?"

    @property
    def in_cell(self) -> bool:
        return Path(self.file).parent.name.startswith("ipykernel_") or self.file.startswith("<")

    def __str__(self) -> str:
        # IPython names a cell's file after the process and a hash, which tells a reader nothing.
        place = tr("line {line}") if self.in_cell else tr("line {line} of {file}")
        return place.format(line=self.line, file=Path(self.file).name)

    def quote(self, kernel: "Location | None" = None) -> str:
        """The line's number and code, indented for a message. Outside the function of `kernel`, it names its own."""
        place = str(self)
        if kernel and self.function != kernel.function:
            place = tr("{line}, in {function}").format(line=place, function=self.function)
        return "    " + join(": ", [place, self.text])


def is_library(file: str) -> bool:
    """Whether `file` belongs to Python, an installed package or npulab, and so is not the learner's."""
    return file.startswith(_LIBRARY_PREFIXES) or bool(_LIBRARY_FOLDERS.search(file))


def user_frames(error: BaseException | None = None) -> Iterator[tuple[FrameType, Location]]:
    """The learner's frames, innermost first: in the traceback of `error`, and then in the current stack."""
    frames: Iterable[tuple[FrameType, int]] = traceback.walk_stack(inspect.currentframe())
    if error:
        frames = [*reversed(list(traceback.walk_tb(error.__traceback__))), *frames]
    for frame, line in frames:
        if not is_library(frame.f_code.co_filename):
            yield frame, Location(frame.f_code.co_filename, line)


def quote_caller(error: BaseException | None = None) -> str:
    """The learner's innermost line, quoted."""
    return next((place.quote() for _, place in user_frames(error)), "")
