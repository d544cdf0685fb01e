"""Finds the kernel table in a result folder of torch_npu's profiler or of msprof."""

import re
from pathlib import Path

from npulab.language import tr
from npulab.msprof import ProfileError

MAX_DEPTH = 4
"""Folders below the given one. It keeps a mistaken `/` or home folder from being walked whole."""

_TABLES = ("*kernel_details*.csv", "*op_summary*.csv", "ascend_pytorch_profiler*.db", "msprof_*.db")
_SLICE = re.compile(r"_slice_\d+")


def find_tables(path: Path) -> tuple[list[Path], list[str]]:
    """The files of the newest capture at `path`, and a note if there were others."""
    if path.is_file():
        return [path], []
    if not path.is_dir():
        raise ProfileError(tr("There is no file or folder at {path}.").format(path=path))
    # torch_npu makes kernel_details.csv out of op_summary, so a folder with both holds each kernel twice.
    files = next(filter(None, (_search(path, pattern) for pattern in _TABLES)), [])
    if not files:
        raise ProfileError(
            tr(
                "{path} holds no kernel_details.csv, op_summary_*.csv or profiler's .db file, down to {max_depth} "
                "folders deep. If it is a raw capture, parse it on the NPU host with "
                "torch_npu.profiler.profiler.analyse(folder) or `msprof --export=on --output=folder`."
            ).format(path=path, max_depth=MAX_DEPTH)
        )
    captures: dict[Path, list[Path]] = {}
    for file in sorted(files, key=_age):
        # msprof cuts a big table into numbered slices.
        whole = file.with_name("slices") if _SLICE.search(file.name) else file
        captures[whole] = [*(f for f in captures.pop(whole, []) if _slice(f) != _slice(file)), file]
    newest = list(captures.values())[-1]
    note = tr("The folder holds {count} captures. This is the newest: {newest}.").format(
        count=len(captures), newest=newest[0].relative_to(path)
    )
    return sorted(newest, key=_slice), [note] if len(captures) > 1 else []


def _search(folder: Path, pattern: str) -> list[Path]:
    found = (file for depth in range(MAX_DEPTH + 1) for file in folder.glob("*/" * depth + pattern))
    return [file for file in found if file.is_file() and not file.name.startswith(".")]


def _slice(file: Path) -> int:
    match = _SLICE.search(file.name)
    return int(match[0].removeprefix("_slice_")) if match else 0


def _age(file: Path) -> tuple[list[str], float, Path]:
    # Both profilers put the time in a name, which survives a copy where the file's own date does not.
    return re.findall(r"(?<!\d)20\d{12,15}", str(file)), file.stat().st_mtime, file
