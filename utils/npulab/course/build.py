"""Rebuilds notebooks/ from lessons/: `python -m npulab.course.build [NN ...]`."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode

from npulab.course import cells, figures, source, translation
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


def execute(
    notebook: NotebookNode, other_language: str = "", after: Mapping[int, str] = {}
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Returns the outputs in the other language, and the errors of the code that runs `after` some cells."""
    errors: list[str] = []

    async def follow(execute_reply: dict[str, Any], **_: object) -> None:
        if code := after.get(execute_reply["content"]["execution_count"] - 1):
            kernel: Any = client.kc
            reply = await kernel.execute(code, silent=True, stop_on_error=False, reply=True)
            if reply["content"]["status"] != "ok":
                errors.append("{ename}: {evalue}".format(**reply["content"]))

    metadata = dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=600, record_timing=False, coalesce_streams=True)
        client.on_cell_executed = follow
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
    return twins, errors


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m npulab.course.build", description=__doc__)
    parser.add_argument("lessons", nargs="*", metavar="NN", help="lesson numbers; all if none")
    try:
        texts = cells.of_lessons([*LESSONS.glob("[0-9]*.py")], parser.parse_args().lessons)
    except Explained as error:
        parser.error(str(error))
    status = 0
    for text in texts:
        for path, notebook in targets(text).items():
            name, start = path.relative_to(paths.course().parent), time.perf_counter()
            after = figures.calls(text) if path.parent == paths.course() else {}
            try:
                twins, misquoted = execute(notebook, OTHER_LANGUAGE, after)
            except CellExecutionError as error:
                print(f"{name} failed, and was left as it is.\n{error}", file=sys.stderr)
                return 1
            saved = translation.outputs_path(path, OTHER_LANGUAGE)
            paths.write_whole(saved, json.dumps(twins, ensure_ascii=False, indent=1) + "\n")
            paths.write_whole(path, nbformat.writes(notebook) + "\n")
            print(
                f"{name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size // 1024} KiB", flush=True
            )
            for fault in misquoted:  # The notebook is saved all the same, to show what the text should say.
                print(f"{text.name}: {fault}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
