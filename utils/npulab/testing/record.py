"""The plug-in's own record of launches, which the tested code cannot catch or drop."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from npulab.checking.findings import Waiver
from npulab.testing.figures import Figures

VARIABLE = "NPULAB_PYTEST_RECORD"
"""Tells a child process of a test to check its launches, by which settings, and where to report them."""


@dataclass
class Entry:
    """One launch."""

    kernel: str
    figures: Figures
    failures: list[str] = field(default_factory=list)
    waived: list[str] = field(default_factory=list)
    difference: str = ""
    """Where its compiled code computed other values than its source."""
    data: dict[str, list[Any]] = field(default_factory=dict)
    """Its findings, scalar lines and advice, as `--npulab-json` writes them."""

    def dumps(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def loads(cls, text: str) -> "Entry":
        stored: dict[str, Any] = json.loads(text)
        stored["figures"] = Figures(**stored["figures"])
        return cls(**stored)


@dataclass
class Record:
    file: str
    """Child processes append their entries here, a line each."""
    owner: int
    """The process that runs the tests."""
    time_limit: float
    strict: bool
    chip: str
    waivers: list[Waiver] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._entries: list[str] = []
        self._read = 0

    def allow(self, waivers: list[Waiver]) -> None:
        """Sets the waivers, for this process and for those that it starts from now on."""
        self.waivers[:] = waivers
        os.environ[VARIABLE] = json.dumps(asdict(self))

    @classmethod
    def inherited(cls) -> "Record":
        stored = json.loads(os.environ[VARIABLE])
        return cls(**stored | {"waivers": [Waiver(**each) for each in stored["waivers"]]})

    def add(self, entry: Entry) -> None:
        if os.getpid() == self.owner:
            self._entries.append(entry.dumps())
        else:
            with Path(self.file).open("ab", buffering=0) as file:
                file.write(f"{entry.dumps()}\n".encode())

    def take(self) -> list[Entry]:
        """What was added since the last call. Each text is a plain `str`, as pytest-xdist needs."""
        with Path(self.file).open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        entries, self._entries = self._entries, []
        return [Entry.loads(text) for text in (*entries, *map(bytes.decode, lines))]
