"""Maps the locations in MLIR text back to the learner's files.

A cell's file is named after its process. So the front end sees each function in a file `source0`, `source1`
and so on: then one process can reuse another's compilation, and no path ends up in a saved notebook.
"""

import re
from dataclasses import dataclass

from npulab.usercode.location import Location

_PLACE = re.compile(r'\bsource(\d+)"?:(\d+):(\d+)')


def alias(number: int) -> str:
    return f"source{number}"


@dataclass(frozen=True)
class Origins:
    files: tuple[str, ...]
    """The file that each alias stands for."""

    def find(self, text: str) -> Location | None:
        """The innermost line of the learner's that the text names. For `tl.sum`, that is its call."""
        return next(iter(self.find_all(text)), None)

    def find_all(self, text: str) -> list[Location]:
        return [
            Location(self.files[int(n)], int(line), int(column)) for n, line, column in _PLACE.findall(text)
        ]

    def restore(self, text: str) -> str:
        """The text with the real file names."""
        return _PLACE.sub(lambda place: f"{self.files[int(place[1])]}:{place[2]}:{place[3]}", text)
