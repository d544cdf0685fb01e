"""The errors that a learner can meet."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Literal

from npulab.language import translate

Kind = Literal[
    "out-of-bounds",
    "race",
    "undefined-lanes",
    "non-associative",
    "unsupported",
    "unwritten-output",
    "mismatch",
    "miscompiled",
    "ub-overflow",
    "grid-limit",
    "compile",
    "assertion",
    "limit",
    "no-kernel",
    "budget",
    "unchecked",
]


class Explained(Exception):
    """An error whose message says all that is needed, so IPython shows it with no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31m{self.heading}\x1b[0m", *translate(str(self)).splitlines()]

    @property
    def heading(self) -> str:
        return type(self).__name__


class KernelError(Explained):
    """A mistake in a kernel or its launch: what happened, on which line, and what to try."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.finding: str = kind
        """The name by which a waiver allows it."""
        self.kernel = ""

    @property
    def heading(self) -> str:
        return f"KernelError ({self.kind})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, str(self))


class SetupError(Explained, RuntimeError):
    """This machine or environment is not ready. The message names the command that mends it."""


class Unavailable(Explained, RuntimeError):
    """A feature cannot work on this machine, or for this kernel, and no set-up would change that."""


def without_our_frames(error: Exception) -> Exception:
    """`error` with only the learner's part of its traceback."""
    entries, entry = [], None if isinstance(error, KernelError) else error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        if not entry.tb_frame.f_globals.get("__name__", "").startswith("npulab"):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)
