import json

import pytest

from npulab.cli import main
from npulab.course import progress
from npulab.course.exercises.catalog import all_exercises

FIRST, SECOND, THIRD = (exercise.id for exercise in list(all_exercises())[:3])


def save(path, statuses, version=1):
    marks = [{"format": version, "exercise": each, "status": status} for each, status in statuses.items()]
    cells = [{"source": "# A title"}, *({"outputs": [{"metadata": {"npulab": mark}}]} for mark in marks)]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"cells": cells}))


@pytest.fixture
def shown(tmp_path, capsys):
    def run(expected_status=0):
        assert main(["progress", str(tmp_path)]) == expected_status
        out, err = capsys.readouterr()
        return " ".join(f"{out} {err}".split())

    return run


def test_it_lists_every_exercise_with_its_state_and_writes_nothing(tmp_path, shown):
    save(tmp_path / "01.ipynb", {FIRST: "solved", SECOND: "failed", "99-gone": "solved"})
    text = shown()
    assert f"solved {FIRST}" in text
    assert f"not yet right {SECOND}" in text
    assert f"to do {THIRD}" in text
    assert f" 1 of {len(all_exercises())} exercises solved" in text
    assert [path.name for path in tmp_path.iterdir()] == ["01.ipynb"]


def test_an_answer_stays_solved_when_its_output_is_cleared_until_its_code_changes(
    tmp_path, shown, monkeypatch
):
    monkeypatch.setenv("NPULAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NPULAB_DATA", str(tmp_path / "data"))
    progress.remember("x = 1\nlab.exercise()\n", FIRST, "solved")
    for first_line, count in (("x = 1\n", 1), ("x = 2\n", 0)):
        cell = {"source": [first_line, "lab.exercise()"], "outputs": []}
        (tmp_path / "01.ipynb").write_text(json.dumps({"cells": [cell]}))
        assert f" {count} of " in shown()


def test_worked_solutions_and_checkpoints_do_not_count(tmp_path, shown):
    save(tmp_path / "01.ipynb", {FIRST: "todo"})
    save(tmp_path / "solutions/01.ipynb", {FIRST: "solved"})
    save(tmp_path / ".ipynb_checkpoints/01-checkpoint.ipynb", {FIRST: "solved"})
    assert " 0 of " in shown()


def test_the_folder_of_solutions_is_not_taken_for_ones_own_work(tmp_path, capsys):
    save(tmp_path / "00_start_here.ipynb", {})
    save(tmp_path / "solutions/01.ipynb", {FIRST: "solved"})
    assert main(["progress", str(tmp_path / "solutions")]) == 1
    out, err = capsys.readouterr()
    assert "worked solutions" in err and "solved" not in out


def test_an_exercise_is_listed_under_the_lesson_that_has_it(tmp_path, shown):
    save(tmp_path / "01.ipynb", {})
    text = shown()
    assert text.index("Lesson 10") < text.index("Lesson 19") < text.index("Lesson 11")
    assert text.index("Lesson 20") < text.index("17-combine") < text.index("Lesson 18")


def test_a_fresh_lesson_beside_a_solved_one_takes_nothing_away(tmp_path, shown):
    save(tmp_path / "01.ipynb", {FIRST: "solved"})
    save(tmp_path / "01.new.ipynb", {FIRST: "todo"})
    assert " 1 of " in shown()


@pytest.mark.parametrize("content", [b"", b'{"cells": [', b"[1]", b'{"cells": [1]}', b"\xff\x00\xfe"])
def test_a_damaged_notebook_is_named_and_the_others_count(tmp_path, shown, content):
    save(tmp_path / "01.ipynb", {FIRST: "solved"})
    (tmp_path / "02.ipynb").write_bytes(content)
    text = shown(expected_status=1)
    assert " 1 of " in text
    assert "02.ipynb is not counted: it is cut short" in text


def test_a_mark_of_another_format_is_not_guessed_at(tmp_path, shown):
    save(tmp_path / "01.ipynb", {FIRST: "solved"}, version=2)
    assert "another version of npulab" in shown(expected_status=1)


def test_a_folder_with_no_notebooks_is_explained(shown):
    assert "There are no notebooks in" in shown(expected_status=1)
