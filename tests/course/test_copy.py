import json

import pytest

from npulab.course.copy import RECORD, Changes, refresh
from npulab.errors import SetupError

NOTHING = Changes((), (), ())


def lesson(source, output=""):
    return json.dumps({"cells": [{"source": [source], "outputs": [output]}]})


@pytest.fixture
def course(tmp_path):
    folder = tmp_path / "released"
    for name in ("01.ipynb", "solutions/01.ipynb", ".ipynb_checkpoints/01.ipynb", "__pycache__/x.pyc"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(lesson("first"))
    return folder


@pytest.fixture
def mine(course, tmp_path):
    refresh(course, tmp_path / "我的 course")
    return tmp_path / "我的 course"


def test_the_copy_has_the_lessons_and_solutions_and_no_litter(mine):
    files = {path.relative_to(mine).as_posix() for path in mine.rglob("*") if path.is_file()}
    assert files == {"01.ipynb", "solutions/01.ipynb", RECORD}


def test_a_read_only_course_gives_a_copy_that_can_be_edited(course, tmp_path):
    (course / "01.ipynb").chmod(0o444)
    refresh(course, tmp_path / "copy")
    assert (tmp_path / "copy/01.ipynb").stat().st_mode & 0o200


def test_a_second_start_keeps_an_edit(course, mine):
    (mine / "01.ipynb").write_text("my work")
    assert refresh(course, mine) == NOTHING
    assert (mine / "01.ipynb").read_text() == "my work"


def test_a_changed_lesson_is_offered_once_beside_an_edited_one(course, mine):
    (mine / "01.ipynb").write_text("my work")
    (course / "01.ipynb").write_text(lesson("second"))
    assert refresh(course, mine).offered == (mine / "01.new.ipynb",)
    assert (mine / "01.ipynb").read_text() == "my work"
    assert (mine / "01.new.ipynb").read_text() == lesson("second")
    (mine / "01.new.ipynb").unlink()
    assert refresh(course, mine) == NOTHING


def test_an_edited_offer_is_kept_too(course, mine):
    (mine / "01.ipynb").write_text("my work")
    (mine / "01.new.ipynb").write_text("more of my work")
    (course / "01.ipynb").write_text(lesson("third"))
    assert refresh(course, mine).offered == (mine / "01.new-2.ipynb",)
    assert (mine / "01.new.ipynb").read_text() == "more of my work"


def test_an_untouched_lesson_is_updated(course, mine):
    (course / "01.ipynb").write_text(lesson("second"))
    assert refresh(course, mine) == Changes((), (mine / "01.ipynb",), ())
    assert (mine / "01.ipynb").read_text() == lesson("second")


@pytest.mark.parametrize(
    ("cells", "is_edited"),
    [
        ([{"source": "first", "outputs": ["mine"]}, {"source": [], "outputs": []}], False),
        ([{"source": ["first"]}, {"source": ["a note of mine"]}], True),
        ([{"source": ["first "]}], True),
        ([{"source": 1}], True),
    ],
)
def test_only_a_changed_source_counts_as_an_edit(course, mine, cells, is_edited):
    (mine / "01.ipynb").write_text(saved := json.dumps({"cells": cells, "metadata": {"opened": True}}))
    (course / "01.ipynb").write_text(lesson("second"))
    refresh(course, mine)
    assert (mine / "01.ipynb").read_text() == (saved if is_edited else lesson("second"))
    assert (mine / "01.new.ipynb").exists() == is_edited


def test_new_timings_alone_are_no_change(course, mine):
    (mine / "01.ipynb").write_text("my work")
    (course / "01.ipynb").write_text(lesson("first", output="another plot"))
    assert refresh(course, mine) == NOTHING


def test_a_deleted_lesson_comes_back(course, mine):
    (mine / "01.ipynb").unlink()
    assert refresh(course, mine).added == (mine / "01.ipynb",)


@pytest.mark.parametrize("record", ["", "[]", '{"format": 1, "files": {"01.ipynb": 3}}', '{"format": "x"}'])
def test_a_damaged_record_loses_no_edit(course, mine, record):
    (mine / "01.ipynb").write_text("my work")
    (mine / RECORD).write_text(record)
    assert refresh(course, mine) == Changes((), (), (mine / "01.new.ipynb",))
    assert (mine / "01.ipynb").read_text() == "my work"


def test_a_copy_from_a_newer_version_is_left_alone(course, mine):
    (mine / RECORD).write_text('{"format": 2}')
    with pytest.raises(SetupError, match="newer npulab"):
        refresh(course, mine)
    assert (mine / RECORD).read_text() == '{"format": 2}'


@pytest.mark.parametrize("inside", [".", "mine"])
def test_the_originals_cannot_be_the_copy(course, inside):
    with pytest.raises(SetupError, match="originals"):
        refresh(course, course / inside)


def test_a_file_in_place_of_the_folder_is_explained_and_kept(course, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(SetupError, match="could not be copied"):
        refresh(course, tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"
