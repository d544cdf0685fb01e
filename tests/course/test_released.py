"""What people wrote and stored with an earlier release works with this one. It needs the git history.

`make test-released` runs the latest release's notebooks that `make test` does not, which takes minutes.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import npulab as lab
import releases
from npulab.course import copy, progress
from npulab.course.bench import results
from npulab.system import paths

# For each release: its module that copies the course, and how many exercises it has.
RELEASES = {"4b20451": ("install.course_copy", 42), releases.LATEST: ("course.copy", 60)}
NOTEBOOKS = [name for name in copy.released_files(paths.course()) if name.suffix == ".ipynb"]


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    return releases.unpack(request.param, tmp_path_factory.mktemp(request.param, numbered=False))


def test_its_documented_names_and_commands_are_still_there(release):
    manual = (release / "docs/api.md").read_text()
    names, commands = set(re.findall(r"`lab\.(\w+)", manual)), set(re.findall(r"`npulab ([a-z]+)", manual))
    assert len(names) > 10 and [name for name in names if not hasattr(lab, name)] == []
    listed = subprocess.check_output([sys.executable, "-m", "npulab", "--help"], text=True).split()
    assert len(commands) > 5 and commands <= set(listed)


def test_its_benchmark_result_is_read_and_written_back_whole(release, tmp_path):
    (stored,) = release.glob("utils/**/recordings/*.json")
    results.write(results.read(stored), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == stored.read_text()


def test_its_solved_exercises_still_count(release):
    found = progress.read(release / "notebooks/solutions")
    assert (list(found.statuses.values()), found.unreadable) == (["solved"] * RELEASES[release.name][1], {})


def test_a_copy_that_it_made_is_updated_and_keeps_an_edit(release, tmp_path):
    make = f"from npulab.{RELEASES[release.name][0]} import *; refresh(Path('notebooks'), Path(sys.argv[1]))"
    releases.run(release, make, tmp_path / "copy", env=os.environ | {"LANGUAGE": "en"})
    edited, untouched = tmp_path / "copy/01_elementwise.ipynb", tmp_path / "copy/08_debugging.ipynb"
    edited.write_text("my own work")
    # These two lessons may not have changed since, so the course is one in which they have.
    course = shutil.copytree(paths.course(), tmp_path / "course")
    for lesson in (course / edited.name, course / untouched.name):
        lesson.write_text(lesson.read_text().replace("import torch", "import  torch"))
    copy.refresh(course, tmp_path / "copy")
    assert edited.read_text() == "my own work" and edited.with_suffix(".new.ipynb").exists()
    assert untouched.read_bytes() == (course / untouched.name).read_bytes()


def what_nbval_sees(file):
    """Each cell's code, tags and outputs, less the pictures and the HTML, which are not compared."""
    cells = [cell for cell in json.loads(file.read_bytes())["cells"] if cell["cell_type"] == "code"]
    for output in (output for cell in cells for output in cell["outputs"]):
        for kind in ("image/png", "text/html"):
            output.get("data", {}).pop(kind, None)
    return [(cell["source"], cell["metadata"].get("tags"), cell["outputs"]) for cell in cells]


def not_run_today(released, course):
    """The released notebooks for which `make test` has no run of the same code against the same outputs."""
    rules = [
        (each / "conftest.py").read_text().split("def pytest_collectstart")[1] for each in (released, course)
    ]
    names = [name for name in copy.released_files(released) if name.suffix == ".ipynb"]
    return [
        str(name)
        for name in names
        if rules[0] != rules[1]
        or not (course / name).exists()
        or what_nbval_sees(released / name) != what_nbval_sees(course / name)
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "count"),
    [
        ("01_elementwise.ipynb", "Predict", "Guess", 0),
        ("01_elementwise.ipynb", '"image/png": "', '"image/png": "AAAA', 0),
        ("01_elementwise.ipynb", "tl.load(", "tl.load( ", 1),
        ("solutions/01_elementwise.ipynb", "<exercise 01-relu>", "<another>", 1),
        ("conftest.py", '"text/html",', '"text/html", "text/plain"', len(NOTEBOOKS)),
    ],
)
def test_a_released_notebook_is_run_whenever_todays_proves_less(tmp_path, file, old, new, count):
    course = shutil.copytree(paths.course(), tmp_path / "course")
    text = (course / file).read_text()
    assert old in text
    (course / file).write_text(text.replace(old, new))
    assert len(not_run_today(paths.course(), course)) == count


@pytest.mark.long
def test_the_latest_releases_notebooks_pass_strict_nbval(tmp_path):
    released = releases.unpack(releases.LATEST, tmp_path, "notebooks") / "notebooks"
    if not (names := not_run_today(released, paths.course())):
        pytest.skip("`make test` runs the same code against the same outputs")
    options = "--nbval -q -n 2 --dist loadfile -c /dev/null --rootdir ."
    command = [sys.executable, "-m", "pytest", *options.split(), *names]
    done = subprocess.run(command, cwd=released, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
