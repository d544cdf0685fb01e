"""What a check finds, and the one policy that says what follows from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from npulab.errors import KernelError, Kind
from npulab.language import tr

REMARK = "remark"
"""Worth knowing, and never an error."""
DIFFERS = "differs"
"""The compiled code leaves other values than the source. Whoever judges the values decides if that matters."""
RISKS = ("zero-fill", "changed-input", "different-update", "all-nan", "stray-read")
"""Unsafe, although the result is right. Every other finding has the name of its error's kind."""

LENIENT: frozenset[str] = frozenset()
IN_TESTS = frozenset({"unchecked"})
STRICT = frozenset({"unchecked", "stray-read"})
"""Each says which of these two findings are errors. All others always are, but for a remark and a difference."""

_NEVER_WAIVED = ("mismatch", "unwritten-output", "no-kernel", "budget")
"""With one of these the result itself is wrong."""
WAIVABLE = (*RISKS, *(kind for kind in get_args(Kind) if kind not in _NEVER_WAIVED))


@dataclass(frozen=True)
class Finding:
    name: str
    note: str
    """One line, for when it is no error."""
    error: KernelError | None = None
    kernel: str = ""

    def __post_init__(self) -> None:
        if self.error:
            self.error.finding, self.error.kernel = self.name, self.kernel

    @classmethod
    def of(cls, error: KernelError, kernel: str = "") -> "Finding":
        return cls(error.kind, kernel, error, kernel)

    @classmethod
    def gap(cls, note: str, kernel: str = "") -> "Finding":
        """A check that should have run, and could not."""
        message = tr("A check could not run ({note}).\nThis is a gap in npulab, and no fault of your kernel.")
        return cls("unchecked", note, KernelError("unchecked", message.format(note=note)), kernel)


@dataclass(frozen=True)
class Waiver:
    name: str
    """Of a finding, or of its error's kind."""
    kernel: str | None = None
    reason: str = ""

    def __post_init__(self) -> None:
        if self.name not in WAIVABLE:
            raise ValueError(f"{self.name!r} cannot be allowed. These can: {', '.join(WAIVABLE)}.")

    def covers(self, finding: Finding) -> bool:
        names = (finding.name, finding.error.kind) if finding.error and finding.name != DIFFERS else ()
        return self.name in names and self.kernel in (None, finding.kernel)


@dataclass(frozen=True)
class Policy:
    also_fails: frozenset[str] = LENIENT
    waivers: Sequence[Waiver] = ()
    on_purpose: bool = False
    """Whether the kernel is meant to be broken. It then reaches a device only if every check ran and passed."""

    def waiver(self, finding: Finding) -> Waiver | None:
        return next((waiver for waiver in self.waivers if waiver.covers(finding)), None)

    def fails(self, finding: Finding) -> bool:
        if self.on_purpose and finding.name == "unchecked":
            return True
        is_note = finding.name in {REMARK, DIFFERS, *(STRICT - self.also_fails)}
        return not (is_note or self.waiver(finding))

    def enforce(self, findings: Iterable[Finding]) -> None:
        """Raises the first error. A fault of the kernel comes before a gap of ours."""
        for finding in sorted(findings, key=lambda each: each.name == "unchecked"):
            if finding.error and self.fails(finding):
                raise finding.error

    def notes(self, findings: Iterable[Finding]) -> list[str]:
        """What is left to say of findings that are no errors."""
        notes = (
            tr("allowed {name}: {note}").format(name=waiver.name, note=each.note)
            if (waiver := self.waiver(each))
            else each.note
            for each in findings
            if each.name != DIFFERS
        )
        return list(dict.fromkeys(notes))
