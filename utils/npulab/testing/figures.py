"""What a test's launches of one kernel cost, and the baseline file that keeps it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from npulab.system.paths import write_whole

FORMAT = 1


@dataclass
class Figures:
    launches: int = 0
    ub_bytes: int = 0
    """The largest of the launches, as is `scalar_lines`."""
    scalar_lines: int = 0
    simulated_us: float = 0
    """The sum over the launches."""
    uncosted: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, other: "Figures") -> None:
        self.launches += other.launches
        self.simulated_us += other.simulated_us
        self.ub_bytes = max(self.ub_bytes, other.ub_bytes)
        self.scalar_lines = max(self.scalar_lines, other.scalar_lines)
        for name in ("uncosted", "notes", "errors"):
            setattr(self, name, list(dict.fromkeys(getattr(self, name) + getattr(other, name))))


Tests = dict[str, dict[str, Figures]]
"""By test, and then by kernel."""


@dataclass(frozen=True)
class Baseline:
    chip: str
    compiler: str
    tests: Tests

    def write(self, path: Path) -> None:
        write_whole(path, json.dumps({"format": FORMAT, **asdict(self)}, indent=1, sort_keys=True) + "\n")

    @classmethod
    def read(cls, path: Path, chip: str, compiler: str) -> "Baseline":
        """Raises ValueError, with the cause, for a file that is no baseline for this chip and compiler."""
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(f"it has format {stored['format']!r}, and this npulab reads {FORMAT}")
            tests = {
                test: {kernel: _checked(Figures(**figures)) for kernel, figures in kernels.items()}
                for test, kernels in stored["tests"].items()
            }
            if (stored["chip"], stored["compiler"]) != (chip, compiler):
                raise ValueError(
                    f"it is for the {stored['chip']} with ascendnpu-ir {stored['compiler']}, and this run for "
                    f"the {chip} with {compiler}. Save a new one under another name."
                )
            return cls(chip, compiler, tests)
        except (KeyError, TypeError, AttributeError, RecursionError):
            raise ValueError(f"{path} is not a file from --npulab-save.") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"The baseline {path} cannot be read: {error}") from None


def _checked(figures: Figures) -> Figures:
    if not min(figures.ub_bytes, figures.scalar_lines, figures.simulated_us) >= 0:
        raise TypeError
    return figures


def pairs(old: Tests, new: Tests) -> Iterator[tuple[str, str, Figures, Figures]]:
    for test, kernels in new.items():
        for kernel, after in kernels.items():
            if (before := old.get(test, {}).get(kernel)) and not (before.errors or after.errors):
                yield test, kernel, before, after


def regressions(old: Tests, new: Tests, percent: float) -> Iterator[str]:
    limits: Mapping[str, tuple[str, float]] = {
        "ub_bytes": ("UB use {:,} to {:,} bytes", percent),
        "scalar_lines": ("scalar lines {} to {}", 0),
        "simulated_us": ("simulated time {:,.1f} to {:,.1f} us", percent),
    }
    for test, kernel, before, after in pairs(old, new):
        for name, (words, allowed) in limits.items():
            if getattr(after, name) > getattr(before, name) * (1 + allowed / 100):
                yield f"{kernel} in {test}: {words.format(getattr(before, name), getattr(after, name))}"
