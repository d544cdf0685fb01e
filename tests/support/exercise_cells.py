"""The exercises' cells, as the lessons' text has them, and a way to grade a changed one."""

import ast
import re

from npulab.course import build, cells, source
from npulab.course.exercises import catalog
from npulab.course.exercises.grade import grade

LESSONS = {text.name[:2]: source.read(text) for text in sorted(build.LESSONS.glob("[0-9]*.py"))}
_FOUND = [
    (re.search(r'lab\.exercise\(\s*"([^"]+)"', cell.source)[1], number, cell.source)
    for number, lesson in LESSONS.items()
    for cell in lesson
    if "exercise" in source.tags(cell)
]
CELLS = {id: code for id, _, code in _FOUND}
# An exercise keeps its id when it moves to another lesson.
HOMES = {id: number for id, number, _ in _FOUND}
# These only show things, and take most of a lesson's time.
SHOWS = (
    "compile_for_npu",
    "draw",
    "profile",
    "read_profile",
    "recorded",
    "simulate",
    "sweep",
    "trace",
    "tune",
)


def grade_cell(id, code, names):
    """Runs an exercise's cell among `names`, with a fixed seed in place of fresh data."""
    call = ast.parse(code).body[-1]
    namespace = cells.run(["\n".join(code.splitlines()[: call.lineno - 1])], dict(names))
    return grade(catalog.find(id), eval(ast.unparse(call.value.args[1]), namespace), seed=0)
