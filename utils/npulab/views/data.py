"""`lab.as_dict`: a result as plain data, for a program to read. docs/results-as-data.md gives the format."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from npulab.errors import KernelError

FORMAT = 1
_FIELDS = {
    "Checked": "name status waived findings ub_bytes scalar_lines error",
    "Graded": "id status error",
    "Trace": "name bytes_read bytes_written atomics error",
    "CompileReport": "subject ok ub_bytes scalar_lines double_buffered table",
    "Simulation": "subject source duration_us roofline_us pipes_us bottleneck uncosted advice table",
    "Profile": "simulated",
    "Capture": "file notes table",
    "Sweep": "best trials unchecked",
    "Search": "best trials unchecked",
    "Recorded": "name result notes",
    "Trial": "settings source duration_us error",
    "Finding": "name kernel note error",
    "Advice": "kind text line gain_us share",
    "Bottleneck": "cause line",
    "Location": "file line text",
}
"""By the name of the class, so that no result's module is imported for another's sake."""


def as_dict(result: object) -> dict[str, Any]:
    """A result of a `lab.` call, or a `KernelError`, in values that `json.dumps` takes."""
    if not (_is_ours(result) or isinstance(result, KernelError)):
        raise TypeError(
            f"lab.as_dict takes a result of npulab or a KernelError, not {type(result).__name__}."
        )
    is_measured = getattr(result, "on_device", False) or getattr(result, "clock", "") == "host"
    measured = {name: plain(getattr(result, name)) for name in ("device_name", "table") if is_measured}
    return {"format": FORMAT, **plain(result), **measured}


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("npulab.") and type(value).__name__ in _FIELDS


def plain(value: Any) -> Any:
    if isinstance(value, KernelError):
        return {"kind": value.kind, "kernel": value.kernel, "message": plain(str(value))}
    if _is_ours(value):
        return {name: plain(getattr(value, name)) for name in _FIELDS[type(value).__name__].split()}
    if hasattr(value, "to_json"):
        return json.loads(value.to_json(orient="records", default_handler=str))
    if dataclasses.is_dataclass(value):
        return plain(vars(value))
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    return json.loads(
        json.dumps(value, default=lambda each: each.item() if hasattr(each, "item") else str(each))
    )
