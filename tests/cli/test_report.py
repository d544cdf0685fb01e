import json
import os
import zipfile
from importlib import metadata

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from npulab.cli import main
from npulab.course import host_report
from npulab.install import doctor
from npulab.system import paths

UNSOLVED = "display('x', metadata={'npulab': {'format': 1, 'exercise': '01-relu', 'status': 'failed'}})"
STAND_IN_COURSE = {
    "00_good.ipynb": ["6 * 7"],
    "01_bad.ipynb": ["raise ValueError('no such device')", "1 / 0"],
    "02_crash.ipynb": ["import os; os._exit(1)", "'never reached'"],
    "solutions/01_bad.ipynb": [UNSOLVED],
}


@pytest.fixture(autouse=True)
def stand_in_course(tmp_path, monkeypatch):
    (tmp_path / "course/solutions").mkdir(parents=True)
    saved = [new_output("stream", text="saved on another machine")]
    for name, sources in STAND_IN_COURSE.items():
        cells = [new_code_cell(source, outputs=saved) for source in sources]
        nbformat.write(new_notebook(cells=cells), tmp_path / "course" / name)
    monkeypatch.setattr(paths, "course", lambda: tmp_path / "course")
    monkeypatch.setattr(doctor, "examine", lambda: [doctor.Finding("ok", "back end", "a stand-in")])
    # The command sets these, and monkeypatch puts back only what it has touched.
    for name in ("PATH", "JUPYTER_PATH", "JUPYTER_CONFIG_PATH"):
        monkeypatch.setenv(name, os.environ.get(name, ""))
    monkeypatch.chdir(tmp_path)


def read(name):
    with zipfile.ZipFile("report.zip") as archive:
        return archive.read(name).decode()


def test_the_report_has_the_machine_every_failure_and_the_notebooks_as_they_ran():
    assert main(["report", "-o", "report.zip"]) == 1
    summary = read("summary.txt")
    assert "a stand-in" in summary
    assert "1 of 4 notebooks passed" in summary
    assert "01_bad.ipynb, cell [1]: ValueError: no such device" in summary
    assert "01_bad.ipynb, cell [2]: ZeroDivisionError" in summary
    assert "solutions/01_bad.ipynb, 01-relu did not pass" in summary
    assert "02_crash.ipynb, stopped early" in summary
    results = json.loads(read("results.json"))
    assert [each["passed"] for each in results["notebooks"]] == [True, False, False, False]
    assert results["packages"]["torch"] == metadata.version("torch")
    assert '"42"' in read("notebooks/00_good.ipynb")
    assert "saved on another machine" not in read("notebooks/02_crash.ipynb")


def test_one_lesson_can_be_named():
    assert main(["report", "0", "-o", "report.zip"]) == 0
    assert "1 of 1 notebooks passed" in read("summary.txt")


def test_an_interrupted_run_still_leaves_its_summary(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(host_report, "execute", interrupt)
    assert main(["report", "-o", "report.zip"]) == 130
    assert "0 of 4 notebooks passed" in read("summary.txt")


def test_a_run_that_is_killed_leaves_a_whole_report_of_what_had_run(monkeypatch):
    on_disk = []

    def execute(course, name):
        on_disk.append(read("summary.txt"))
        return host_report.Outcome(name, 0, (), "{}")

    monkeypatch.setattr(host_report, "execute", execute)
    assert main(["report", "-o", "report.zip"]) == 0
    assert [f"{count} of 4 notebooks passed" in text for count, text in enumerate(on_disk)] == [True] * 4


def test_an_existing_file_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "report.zip").write_text("mine")
    assert main(["report", "-o", "report.zip"]) == 1
    assert "Name another file" in capsys.readouterr().err
    assert (tmp_path / "report.zip").read_text() == "mine"


def test_an_unknown_lesson_is_explained(capsys):
    assert main(["report", "77"]) == 1
    assert "There is no lesson 77. The lessons are 00, 01, 02." in capsys.readouterr().err


def test_a_doctor_that_fails_does_not_stop_the_report(monkeypatch):
    monkeypatch.setattr(doctor, "examine", lambda: 1 / 0)
    assert main(["report", "0", "-o", "report.zip"]) == 0
    assert "stopped early: ZeroDivisionError" in read("summary.txt")
