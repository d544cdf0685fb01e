"""The committed result, the lessons and the manual agree."""

import re
from functools import cache
from pathlib import Path

import nbformat
import pytest

from npulab.course import cells
from npulab.course.bench import results
from npulab.course.bench.fingerprint import fingerprint
from npulab.course.bench.suite import SUITE
from npulab.course.bench.table import markdown
from npulab.system import paths

H100 = results.read(results.SHIPPED / "h100.json")
lesson = cache(cells.load)


@pytest.mark.parametrize("name", SUITE)
def test_the_recording_is_of_the_lessons_kernel_as_it_is_now(name):
    # It was made under Python 3.12, so this also shows that a fingerprint outlasts the version.
    launcher = lesson(SUITE[name].lesson)[name]
    assert H100.measurements[name].fingerprint == fingerprint(launcher), "record again: docs/benchmarks.md"


def test_every_lesson_that_plots_a_recording_has_the_recorded_kernel():
    plotted = set()
    for notebook in paths.course().glob("[0-9]*.ipynb"):
        number = int(notebook.name[:2])
        for cell in nbformat.read(notebook, 4).cells:
            call = re.search(r'lab\.recorded\("(\w+)", (\w+)\)', cell.source)
            if cell.cell_type == "code" and call:
                name, launcher = call.groups()
                names = cells.run([cell.source], dict(lesson(number)))
                assert H100.measurements[name].fingerprint == fingerprint(names[launcher]), (number, name)
                plotted.add(name)
    assert plotted >= {name for name, benchmark in SUITE.items() if benchmark.min_speedup}


def test_the_manual_quotes_the_recording():
    assert markdown(H100) in (Path(__file__).parents[3] / "docs" / "benchmarks.md").read_text()
