"""The file of `--npulab-json`: one record for each kernel. docs/results-as-data.md gives the format."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from npulab.testing.figures import Figures
from npulab.testing.record import Entry
from npulab.views.data import FORMAT

Launches = Mapping[str, Sequence[Entry]]
"""By test."""


def require_replaceable(file: Path | None) -> None:
    """`--npulab-json test_add.py` must not cost the user that file."""
    if (
        file
        and file.is_file()
        and (start := file.read_bytes()[:200])
        and b'"made_by": "pytest --npulab"' not in start
    ):
        raise ValueError(f"{file} exists, and is not a file from --npulab-json. Name another.")


def dumps(launches: Launches, passed: Mapping[str, bool], is_timed: bool, **run: Any) -> str:
    kernels: dict[str, dict[str, list[Entry]]] = {}
    for test, entries in sorted(launches.items()):
        for entry in entries:
            kernels.setdefault(entry.kernel, {}).setdefault(test, []).append(entry)
    records = [
        {
            "name": name,
            **_record([entry for entries in tests.values() for entry in entries], is_timed),
            "tests": [
                {"id": test, "passed": passed.get(test), **_record(entries, is_timed)}
                for test, entries in tests.items()
            ],
        }
        for name, tests in sorted(kernels.items())
    ]
    return (
        json.dumps({"format": FORMAT, "made_by": "pytest --npulab", **run, "kernels": records}, indent=1)
        + "\n"
    )


def _record(entries: Sequence[Entry], is_timed: bool) -> dict[str, Any]:
    total = Figures()
    for entry in entries:
        total.add(entry.figures)

    def distinct(name: str) -> list[Any]:
        return list(
            {json.dumps(each): each for entry in entries for each in entry.data.get(name, ())}.values()
        )

    longest = max(entries, key=lambda entry: entry.figures.simulated_us)
    return {
        "launches": total.launches,
        "findings": distinct("findings"),
        "ub_bytes": total.ub_bytes if any("scalar_lines" in entry.data for entry in entries) else None,
        "scalar_lines": distinct("scalar_lines"),
        "simulated_us": total.simulated_us if is_timed and total.simulated_us else None,
        "uncosted": total.uncosted,
        "advice": longest.data.get("advice", []),
    }
