"""Turns a profile's cells into numbers, whichever decimal mark a spreadsheet gave them."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from npulab.language import tr
from npulab.msprof import ProfileError

MISSING = {"", "n/a", "na", "#n/a", "nan", "null", "none", "-"}
_VOTERS = 10_000


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}\s']\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?\s?%?", re.ASCII)


_STYLES = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN: dict[str, Any] = {
    ".": str.maketrans({",": None, " ": None, "'": None}),
    ",": str.maketrans({".": None, " ": None, "'": None, ",": "."}),
}


def to_numbers(cells: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Floats, with NaN for `N/A` and empty cells. Each distinct text is converted once."""
    if (cells.dtypes == "float64").all() and not np.isinf(cells).any(axis=None):
        return cells
    coded = {name: pd.factorize(column.map(str).to_numpy(dtype=object)) for name, column in cells.items()}
    texts = {name: distinct for name, (_, distinct) in coded.items()}
    marks = _decimal_marks(texts, file)
    numbers = {}
    for name, (codes, _) in coded.items():
        values = _convert(texts[name], marks[name])[codes]
        if np.isinf(values).any():
            line = cells.index[np.isinf(values).argmax()]
            raise ProfileError(
                tr(
                    "Line {line} of {file} has {cell!r} for {name}, which is not a number with {mark!r} as its "
                    "decimal mark. Use the profiler's own file, or mend that cell."
                ).format(
                    line=line, file=file, cell=str(cells.at[line, name])[:40], name=name, mark=marks[name]
                )
            )
        numbers[name] = values
    return pd.DataFrame(numbers, index=cells.index)


def _convert(texts: np.ndarray, mark: str) -> np.ndarray:
    """Infinity stands for a text that is no number."""
    values = np.full(len(texts), np.nan)
    if mark == ".":
        values[:] = pd.to_numeric(texts, errors="coerce")
    for index in np.flatnonzero(np.isnan(values)):
        text = _tidy(texts[index])
        if _STYLES[mark].fullmatch(text):
            values[index] = float(text.rstrip("% ").translate(_PLAIN[mark])) / (100 if "%" in text else 1)
        elif text not in MISSING:
            values[index] = np.inf
    return values


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())


def _decimal_marks(columns: dict[str, np.ndarray], file: Path) -> dict[str, str]:
    """Each column's own cells decide, since a spreadsheet rewrites only those that it takes for numbers."""
    with_comma = (text for texts in columns.values() for text in texts if "," in text)
    example = next((text for text in with_comma if _possible_marks(text)), None)
    if example is None:
        return dict.fromkeys(columns, ".")
    votes = {
        name: Counter(marks[0] for marks in map(_possible_marks, texts[:_VOTERS]) if len(marks) == 1)
        for name, texts in columns.items()
    }
    decided = {name: own.most_common(1)[0][0] for name, own in votes.items() if own}
    if not decided:
        raise ProfileError(
            tr(
                "In {file}, {example!r} could have a decimal comma or a thousands separator, and no other cell "
                "tells which. Save the file with a decimal point and no thousands separator."
            ).format(file=file, example=example)
        )
    # Where one column has decimal commas, a comma in another does not separate thousands.
    return dict.fromkeys(columns, "," if "," in decided.values() else ".") | decided


def _possible_marks(text: str) -> list[str]:
    """6,54 and 0,186 can only have a decimal comma, and 6.54 a point. 53,741 could have either."""
    return [mark for mark, style in _STYLES.items() if style.fullmatch(_tidy(text))]
