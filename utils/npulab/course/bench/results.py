"""What a benchmark run measured, and the JSON file that keeps it."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from npulab.course import records
from npulab.errors import Explained
from npulab.system import paths

FORMAT = 1
SHIPPED = Path(__file__).with_name("recordings")

KERNEL, EAGER, COMPILED = "kernel", "eager torch", "torch.compile"


class ResultError(Explained, ValueError):
    """A result file that cannot be read or written."""


@dataclass(frozen=True)
class Time:
    """The median of many calls, and the quartiles around it, in microseconds."""

    median_us: float
    low_us: float
    high_us: float

    def __post_init__(self) -> None:
        if not 0 < self.low_us <= self.median_us <= self.high_us < float("inf"):
            raise ValueError(f"{self} is not a possible time")


@dataclass(frozen=True)
class Measurement:
    name: str
    fingerprint: str
    inputs: str
    """The shape and type of the largest, in words."""
    settings: dict[str, Any]
    """The launch settings that differed from the lesson's defaults."""
    bytes_moved: int
    """The least there can be: each input read once, the output written once."""
    operations: int
    """Floating-point operations of a kernel that arithmetic limits; 0 for one that memory limits."""
    times: dict[str, Time]
    """By contender: KERNEL, EAGER, and whichever others ran."""
    untimed: dict[str, str] = field(default_factory=dict)
    """Why a contender has no time."""

    def __post_init__(self) -> None:
        if not {KERNEL, EAGER} <= self.times.keys():
            raise ValueError(f"{self.name} lacks the time of its kernel or of eager torch")

    def speedup(self, rival: str) -> float | None:
        return self.times[rival].median_us / self.times[KERNEL].median_us if rival in self.times else None


@dataclass(frozen=True)
class Result:
    backend: str
    device: str
    date: str
    """ISO 8601, in UTC."""
    versions: dict[str, str]
    copy_bytes: int
    """Read plus written."""
    copy: Time
    measurements: dict[str, Measurement]
    failures: dict[str, str] = field(default_factory=dict)
    """Why a kernel was not timed: it was wrong, or it did not run."""

    def __post_init__(self) -> None:
        if not self.copy_bytes:
            raise ValueError("the copy has no size")

    @property
    def copy_bytes_per_us(self) -> float:
        return self.copy_bytes / self.copy.median_us

    def copy_us(self, measurement: Measurement) -> float | None:
        """How long the plain copy would take over as many bytes. None where memory is not the limit."""
        return None if measurement.operations else measurement.bytes_moved / self.copy_bytes_per_us

    def share_of_copy(self, measurement: Measurement) -> float | None:
        floor = self.copy_us(measurement)
        return None if floor is None else floor / measurement.times[KERNEL].median_us


def from_npus() -> list[Path]:
    """The user's own results that were measured on an NPU."""
    return [file for file in records.files(records.BENCH).values() if file.match("npu-*.json")]


def write(result: Result, path: Path | None = None) -> Path:
    """With no `path`, it becomes one of the user's own results. Each run has a file, so none replaces another."""
    text = json.dumps({"format": FORMAT, **asdict(result)}, indent=1) + "\n"
    run = f"{result.date[:19].replace(':', '')}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    try:
        if path:
            return paths.write_whole(path, text)
        return records.write(records.BENCH, f"{result.backend}-{run}.json", text)
    except OSError as error:
        place = path or f"{paths.data()}, which NPULAB_DATA can change"
        raise ResultError(f"The result cannot be saved in {place}: {error.strerror}.") from None


def read(path: Path) -> Result:
    try:
        data = json.loads(path.read_bytes())
        if (version := data.pop("format")) != FORMAT:
            raise ResultError(f"{path} has format {version}, and this npulab reads format {FORMAT}.")
        return _built(Result, data)
    except ResultError:
        raise
    except OSError as error:
        raise ResultError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ResultError(f"{path} is not a whole result of `npulab bench` ({error!r}).") from None


def _built(kind: Any, value: Any) -> Any:
    """JSON as the declared type. Raises unless it has that type, and its figures are such as a run can give."""
    if kind is Any:
        return value
    if is_dataclass(kind) and isinstance(kind, type):
        fields = get_type_hints(kind)
        return kind(**{name: _built(fields[name], item) for name, item in value.items()})
    if get_origin(kind) is dict:
        return {name: _built(get_args(kind)[1], item) for name, item in value.items()}
    if not isinstance(value, (int, float) if kind is float else kind):
        raise ValueError(f"{value!r} is no {kind.__name__}")
    if isinstance(value, int | float) and not (value == 0 or 0 < value < 1e30):
        raise ValueError(f"{value} is out of range")
    return value
