"""Rebuilds notebooks/ from lessons/: `python -m npulab.course.build [NN ...]`."""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode

from npulab.course import cells, source, translation
from npulab.errors import Explained
from npulab.language import ENGLISH, VARIABLE
from npulab.system import paths
from npulab.views import display

LESSONS = paths.course().parent / "lessons"
OTHER_LANGUAGE = "zh"


def targets(text: Path) -> dict[Path, NotebookNode]:
    """The notebooks that a lesson's text stands for, not yet executed, by where they belong."""
    name = f"{text.stem}.ipynb"
    both = {
        paths.course() / name: source.for_learner(text),
        paths.course() / "solutions" / name: source.with_solutions(text),
    }
    return {path: notebook for path, notebook in both.items() if notebook}


def execute(notebook: NotebookNode, other_language: str = "") -> dict[str, dict[str, str]]:
    """Returns the outputs in the other language."""
    metadata = dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
        settings = {"NPULAB_BACKEND": "cpu", VARIABLE: ENGLISH, display.ALSO: other_language}
        client.execute(cwd=folder, env=os.environ | settings | {"NPULAB_DATA": str(Path(folder, ".data"))})
    notebook.metadata = metadata
    twins = {}
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            twin = data.pop(display.TWIN, {})
            for each in (data, twin):
                if "<img" in each.get("text/html", ""):  # The picture is saved once.
                    each.pop("image/png", None)
            if twin:
                twins[translation.output_key(data)] = twin
    return twins


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m npulab.course.build", description=__doc__)
    parser.add_argument("lessons", nargs="*", metavar="NN", help="lesson numbers; all if none")
    try:
        texts = cells.of_lessons([*LESSONS.glob("[0-9]*.py")], parser.parse_args().lessons)
    except Explained as error:
        parser.error(str(error))
    for text in texts:
        for path, notebook in targets(text).items():
            name, start = path.relative_to(paths.course().parent), time.perf_counter()
            try:
                twins = execute(notebook, OTHER_LANGUAGE)
            except CellExecutionError as error:
                print(f"{name} failed, and was left as it is.\n{error}", file=sys.stderr)
                return 1
            saved = translation.outputs_path(path, OTHER_LANGUAGE)
            paths.write_whole(saved, json.dumps(twins, ensure_ascii=False, indent=1) + "\n")
            paths.write_whole(path, nbformat.writes(notebook) + "\n")
            print(
                f"{name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1024} KiB", flush=True
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
