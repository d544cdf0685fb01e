"""Runs cells of the released notebooks outside Jupyter, so that nothing needs a second copy of a kernel."""

import hashlib
import json
import linecache
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from npulab import backends
from npulab.errors import Explained
from npulab.system import paths

_READ_AFTER = {"19": "10", "20": "17"}


def of_lessons(files: Collection[Path], lessons: Iterable[int | str]) -> list[Path]:
    """The files that belong to these lessons, or all if none is named, in the order of the course."""
    numbers = sorted({file.name[:2] for file in files})
    wanted = {str(lesson).zfill(2) for lesson in lessons} or set(numbers)
    if unknown := sorted(wanted - set(numbers)):
        raise Explained(f"There is no lesson {', '.join(unknown)}. The lessons are {', '.join(numbers)}.")
    return sorted((file for file in files if file.name[:2] in wanted), key=lambda file: file.name)


def lessons() -> list[Path]:
    """In the order of reading. A new lesson takes the next number, wherever it belongs."""
    files = of_lessons([*paths.course().glob("*.ipynb")], [])
    return sorted(files, key=lambda file: _READ_AFTER.get(file.name[:2], "") + file.name[:2])


def notebook(lesson: int | str) -> Path:
    return of_lessons([*paths.course().glob("*.ipynb")], [lesson])[0]


def tagged(path: Path, tags: Collection[str]) -> list[str]:
    """The code of the notebook's cells that have any of `tags`."""
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    return ["".join(cell["source"]) for cell in cells if set(tags) & set(cell["metadata"].get("tags", ()))]


def run(sources: Iterable[str], namespace: dict[str, Any] | None = None) -> dict[str, Any]:
    """Executes cells in one namespace. Triton and PyPTO read a kernel's source, so it stays findable."""
    backends.active()
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    for source in sources:
        name = f"<cell-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
        linecache.cache[name] = (len(source), None, f"{source}\n".splitlines(keepends=True), name)
        exec(compile(source, name, "exec", dont_inherit=True), namespace)
    return namespace


def load(lesson: int | str) -> dict[str, Any]:
    """A lesson's imports, kernels, launchers and references, by name."""
    return run(tagged(notebook(lesson), ("setup", "kernel")))
