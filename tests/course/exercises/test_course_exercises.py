"""Every solution passes, no stub does, and each plausible wrong answer fails with a useful message."""

import functools
import re
import tomllib
from pathlib import Path

import pytest

from exercise_cells import CELLS, HOMES, LESSONS, grade_cell
from lesson_marks import long_unless_first
from npulab.course import cells, source
from npulab.course.exercises import catalog

WRONG = Path(__file__).parent / "wrong"
WRONG_ANSWERS = [
    pytest.param(id, answer, id=f"{id}-{number}", marks=long_unless_first(id))
    for file in sorted(WRONG.glob("*.toml"))
    for id, answers in tomllib.loads(file.read_text()).items()
    for number, answer in enumerate(answers)
]


@functools.cache
def set_up(number):
    return cells.run(cell.source for cell in LESSONS[number] if "setup" in source.tags(cell))


def graded(id, code):
    return grade_cell(id, code, set_up(HOMES[id]))


@pytest.mark.parametrize("id", [pytest.param(id, marks=long_unless_first(id)) for id in CELLS])
def test_the_solution_passes(id):
    result = graded(id, source.solution(CELLS[id]))
    assert result.status == "solved", result.error


@pytest.mark.parametrize("id", CELLS)
def test_the_stub_is_still_to_do(id):
    assert graded(id, source.stub(CELLS[id])).status == "todo"


@pytest.mark.parametrize("id", CELLS)
def test_the_stub_fails_once_its_placeholder_is_deleted(id):
    code = re.sub(r"(?m)^( *)\.\.\.  #.*$", r"\1pass", source.stub(CELLS[id]))
    try:
        status = graded(id, code).status
    except (NameError, TypeError, KeyError):  # The rest of the stub uses what the learner was to define.
        status = "failed"
    assert status == "failed"


@pytest.mark.parametrize(("id", "answer"), WRONG_ANSWERS)
def test_a_wrong_answer_is_explained(id, answer):
    code = source.solution(CELLS[id])
    for old, new in answer["replace"]:
        assert old in code
        code = code.replace(old, new)
    error = graded(id, code).error
    assert error, f"an answer that {answer['why']} passes"
    assert error.kind == answer["kind"], error
    assert answer["says"] in str(error)


@pytest.mark.parametrize("id", CELLS)
def test_there_are_two_wrong_answers(id):
    assert sum(wrong.values[0] == id for wrong in WRONG_ANSWERS) >= 2


def test_the_catalog_and_the_lessons_list_the_same_exercises():
    assert sorted(exercise.id for exercise in catalog.all_exercises()) == sorted(CELLS)
