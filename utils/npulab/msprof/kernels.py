"""One table of kernels, whichever profiler, level and version wrote the file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from npulab.language import tr
from npulab.msprof import ProfileError
from npulab.msprof.database import read_database
from npulab.msprof.numbers import MISSING, to_numbers
from npulab.msprof.pipes import PIPES, blank_idle_cores
from npulab.msprof.sheet import read_sheet, spelling

_TEXT = {
    "name": ("Name", "Op Name"),
    "type": ("Type", "OP Type"),
    "core": ("Accelerator Core", "Task Type"),
    "input_shapes": ("Input Shapes",),
    "input_dtypes": ("Input Data Types",),
}
_NUMBERS = {
    "duration_us": ("Duration(us)", "Task Duration(us)"),
    "wait_us": ("Wait Time(us)", "Task Wait Time(us)"),
    "blocks": ("Block Dim", "Block Num"),
    "step": ("Step Id",),
    "device": ("Device_id",),
    "aic_time_us": ("aicore_time(us)",),
    "aiv_time_us": ("aiv_time(us)",),
    **{pipe.column: (pipe.column,) for pipe in PIPES},
}
_COLUMNS = {**_TEXT, **_NUMBERS, "start_us": ("Start Time(us)", "Task Start Time(us)")}
_TITLES = {spelling(title): name for name, titles in _COLUMNS.items() for title in titles}
_TOTAL = r"(?i)(grand |sub)?(total|sum)s?:?|合计|总计|"


def read_kernels(files: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """A row for each kernel that ran, and notes on the rows that were left out or merged."""
    notes: list[str] = []
    kernels = pd.concat([_read(file, notes) for file in files], ignore_index=True)
    blank_idle_cores(kernels)
    kernels = _merge_pypto(kernels, files[0], notes)
    return kernels.drop(columns="start_us", errors="ignore").reset_index(drop=True), notes


def _read(file: Path, notes: list[str]) -> pd.DataFrame:
    if file.suffix.lower() == ".db":
        return read_database(file)
    sheet = read_sheet(file, _TITLES, _NUMBERS)
    for name in _TEXT:
        if name in sheet:
            sheet[name] = _each(sheet[name], _core if name == "core" else _text)
    sheet = sheet[_is_kernel(sheet, file, notes)]
    texts = sheet.reindex(columns=["name", "type", "core"], fill_value="")
    numbers = to_numbers(sheet[[name for name in _NUMBERS if name in sheet]], file)
    rest = sheet[[name for name in ("input_shapes", "input_dtypes", "start_us") if name in sheet]]
    kernels = pd.concat([texts, numbers, rest], axis=1)
    _refuse(kernels["duration_us"] < 0, file, tr("a negative duration"))
    if untimed := kernels["duration_us"].isna().sum():
        notes.append(tr("Left out {untimed:,} of the rows, whose duration is N/A.").format(untimed=untimed))
        kernels = kernels[kernels["duration_us"].notna()]
    if kernels.empty:
        raise ProfileError(
            tr("{file} has a header but no timed kernel. Nothing ran while it was recorded.").format(
                file=file
            )
        )
    return kernels


def _each(column: pd.Series, change: Callable[[str], str]) -> pd.Series:
    codes, distinct = pd.factorize(column.to_numpy())
    changed = np.array([change(text) for text in distinct], dtype=object)
    return pd.Series(changed[codes], index=column.index, dtype=object)


def _text(cell: str) -> str:
    # Shapes come in a second pair of quotes.
    text = cell.strip().strip('"')
    return "" if text.lower() in MISSING else text


def _core(cell: str) -> str:
    return _text(cell).upper()


def _is_kernel(sheet: pd.DataFrame, file: Path, notes: list[str]) -> pd.Series:
    """Tells kernels from the empty rows and totals that people add in a spreadsheet."""
    unnamed, untimed = sheet["name"] == "", sheet["duration_us"] == ""
    total = pd.Series(False, index=sheet.index)
    if "start_us" in sheet:
        unstarted = sheet[(sheet["start_us"] == "") & ~untimed]
        total[unstarted.index[unstarted["name"].astype(str).str.fullmatch(_TOTAL)]] = True
    if total.any():
        notes.append(
            tr("Left out line {line}, which has no start time and looks like a total.").format(
                line=total.idxmax()
            )
        )
    _refuse(unnamed & ~untimed & ~total, file, tr("a duration but no name"))
    _refuse(untimed & ~unnamed, file, tr("a name but no duration"))
    return ~unnamed & ~total


def _refuse(wrong: pd.Series, file: Path, what: str) -> None:
    if wrong.any():
        raise ProfileError(
            tr("Line {line} of {file} has {what}. Mend or delete that row.").format(
                line=wrong.idxmax(), file=file, what=what
            )
        )


def _merge_pypto(kernels: pd.DataFrame, file: Path, notes: list[str]) -> pd.DataFrame:
    """One PyPTO launch is three rows that overlap in time. Keeps one, as long as the longest."""
    names = [name for name in kernels["name"].unique() if name.upper().startswith("PYPTO_")]
    if not names:
        return kernels
    rows = kernels[kernels["name"].isin(names)]
    launch = _launches(rows, file)
    # The row to keep is the one from the AI cores, which has the pipe ratios.
    kept = (rows["core"] != "AI_CPU").groupby(launch).idxmax()
    kernels.loc[kept.to_numpy(), "duration_us"] = rows["duration_us"].groupby(launch).max().to_numpy()
    if len(kept) < len(rows):
        notes.append(
            tr("Merged {count:,} overlapping PyPTO rows into {kept:,}, one for each launch.").format(
                count=len(rows), kept=len(kept)
            )
        )
    return kernels.drop(index=rows.index.difference(pd.Index(kept)))


def _launches(rows: pd.DataFrame, file: Path) -> pd.Series:
    """Numbers the rows so that those of one name and device which overlap in time share a number."""
    text = rows.reindex(columns=["start_us"])["start_us"].astype(str).str.strip()
    if text.isna().any() or text.str.contains("e", case=False).any() or (text == "").any():
        raise ProfileError(
            tr(
                "{file} holds PyPTO launches, whose rows can be matched only by their start times, and those are "
                "missing or were rounded by a spreadsheet. Use the profiler's own file."
            ).format(file=file)
        )
    start = to_numbers(text.to_frame(), file)["start_us"]
    spans = rows.reindex(columns=["device", "name"]).fillna(0).assign(start_us=start - start.min())
    # A float holds a timestamp to a quarter of a microsecond, so ends that merely touch must not count.
    spans["end"] = spans["start_us"] + rows["duration_us"] - 0.5
    spans = spans.sort_values(["device", "name", "start_us"])
    keys = [spans["device"], spans["name"]]
    reached = spans["end"].groupby(keys).cummax().groupby(keys).shift()
    return (~(spans["start_us"] < reached)).cumsum().reindex(rows.index)
