"""What the lessons on operators promise in their text, and their own runs do not show."""

import nbformat
import pytest

import npulab as lab
from npulab.course import cells


def cell_with(lesson, text):
    notebook = nbformat.read(cells.notebook(lesson), as_version=4)
    (source,) = [cell.source for cell in notebook.cells if cell.cell_type == "code" and text in cell.source]
    return source


@pytest.mark.skipif(lab.backend != "cpu", reason="the launchers take the device's count of cores")
def test_decoding_is_slower_if_its_loop_starts_with_the_mask():
    lesson = cells.run([cell_with(16, "def llama_batch").partition("lab.profile")[0]], cells.load(16))
    early = cell_with(16, "def attend").replace("where(slot < used", "where(valid")
    early = early.replace("        k = load_rows", "        valid = slot < used\n        k = load_rows")
    edited = cells.run([early, cell_with(16, "def decode(")], cells.load(16))
    batch = lesson["llama_batch"](5, 4096)
    ours, theirs = (lab.simulate(each["decode"], *batch).duration_us for each in (lesson, edited))
    assert theirs > 1.2 * ours
