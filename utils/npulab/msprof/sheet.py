"""Reads the wanted columns of a profiler's CSV, also after a spreadsheet has saved it again."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from npulab.language import tr
from npulab.msprof import ProfileError

_PEEK = 1 << 16
_HEADER_WITHIN = 50
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    titles: list[str]
    columns: dict[int, str]

    @property
    def width(self) -> int:
        return max(count for count, title in enumerate(self.titles, 1) if title.strip())


def spelling(title: str) -> str:
    """A column's title without case, spaces and punctuation: `Duration(us)` is `durationus`."""
    return re.sub(r"[^a-z0-9]", "", title.casefold().replace("μ", "u"))


def read_sheet(file: Path, titles: Mapping[str, str], numeric: Collection[str]) -> pd.DataFrame:
    """The columns whose `spelling` is in `titles`, under the names it gives, indexed by line number.

    The `numeric` columns are floats if all of their cells are plain numbers, and text like the rest if not.
    """
    try:
        header = _find_header(file, titles)
        _check_last_row(file, header)
        try:
            sheet = _parse(file, header, numeric)
        except ValueError:
            # Some number is not as the profiler writes it. Text is slower to convert, and loses nothing.
            sheet = _parse(file, header, ())
    except UnicodeDecodeError:
        raise ProfileError(
            tr(
                "{file} is not UTF-8 text. If it is a workbook, or a spreadsheet saved it in another encoding, save "
                'it as "CSV UTF-8". If it is an archive, unpack it.'
            ).format(file=file)
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ProfileError(
            tr("{file} is cut off or damaged: {error}").format(file=file, error=error)
        ) from None
    except OSError as error:
        raise ProfileError(
            tr("{file} cannot be read: {reason}.").format(file=file, reason=error.strerror)
        ) from None
    sheet.columns = pd.Index(header.columns.values())
    sheet.index += header.line + 1
    return sheet


def _parse(file: Path, header: _Header, numeric: Collection[str]) -> pd.DataFrame:
    floats = [header.titles[i] for i, name in header.columns.items() if name in numeric]
    return pd.read_csv(
        file,
        sep=header.separator,
        encoding="utf-8-sig",
        compression=None,
        skiprows=header.line - 1,
        index_col=False,
        usecols=list(header.columns),
        dtype=defaultdict(lambda: "object", dict.fromkeys(floats, "float64")),
        keep_default_na=False,
        na_values={title: ["N/A"] for title in floats},
        skipinitialspace=True,
        skip_blank_lines=False,
    )


def _find_header(file: Path, titles: Mapping[str, str]) -> _Header:
    with file.open(encoding="utf-8-sig") as text:
        lines = text.read(_PEEK).split("\n")[:_HEADER_WITHIN]
    if not "".join(lines).strip():
        raise ProfileError(
            tr("{file} is empty. The profiler may have stopped before it wrote its results.").format(
                file=file
            )
        )
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = _cells(line, separator)
            columns = {i: titles[spelling(cell)] for i, cell in enumerate(cells) if spelling(cell) in titles}
            names = list(columns.values())
            if "name" in names and "duration_us" in names:
                if twice := [cells[i] for i, name in columns.items() if names.count(name) > 1]:
                    raise ProfileError(
                        tr("{file} has the same column more than once: {twice}.").format(
                            file=file, twice=", ".join(twice)
                        )
                    )
                header = _Header(number, separator, cells, columns)
                _check_first_rows(file, header, lines[number:-1])
                return header
    raise ProfileError(_not_a_kernel_table(file, next(line for line in lines if line.strip())))


def _not_a_kernel_table(file: Path, first_line: str) -> str:
    if "totaltimeus" in spelling(first_line):
        cause = tr("it holds totals, as op_statistic.csv does, and not a row for each kernel")
    else:
        cause = tr(
            "none of its first {count} lines has the columns Name and Duration(us), or Op Name and Task "
            "Duration(us). It starts with {first_line!r}"
        ).format(count=_HEADER_WITHIN, first_line=first_line[:60])
    return tr(
        "{file} is not a table of kernels: {cause}. Pass kernel_details.csv or op_summary_*.csv."
    ).format(file=file, cause=cause)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _check_first_rows(file: Path, header: _Header, lines: list[str]) -> None:
    for number, line in enumerate(lines, header.line + 1):
        if any(cell.strip() for cell in _cells(line, header.separator)[header.width :]):
            raise ProfileError(
                tr(
                    "Line {number} of {file} has more cells than the header's {header.width}, so its columns cannot "
                    "be told apart. A value may hold a {header.separator!r} outside quotes."
                ).format(number=number, file=file, header=header)
            )


def _check_last_row(file: Path, header: _Header) -> None:
    with file.open("rb") as data:
        data.seek(max(0, file.stat().st_size - _PEEK))
        last = data.read().decode(errors="replace").rstrip("\r\n ").splitlines()[-1]
    cells = _cells(last, header.separator)
    if len(cells) < header.width and any(cell.strip() for cell in cells):
        raise ProfileError(
            tr(
                "{file} is cut off: its last row, {last!r}, has {count} of the {width} columns. Copy the file "
                "again, or delete that row."
            ).format(file=file, last=last[:40], count=len(cells), width=header.width)
        )
