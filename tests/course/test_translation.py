"""The Chinese notebooks have the English ones' code and plain text, which is all that nbval compares."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import both_languages
from npulab.course import copy, jupyter, manual, translation
from npulab.system import paths
from translations import faults

COURSE = paths.course()
LESSONS = sorted(path.name for path in COURSE.glob("*.ipynb"))
FIRST = LESSONS[0]


@pytest.mark.parametrize("name", [*LESSONS, manual.CATALOG])
def test_every_paragraph_has_a_current_translation(name):
    entries = {entry.id: entry for entry in translation.read_catalog(name, "zh") if entry.id}
    wanted = manual.paragraphs() if name == manual.CATALOG else translation.lesson_paragraphs(name)
    assert set(entries) == set(wanted), "run `make translations`"
    assert not [text for text, entry in entries.items() if entry.fuzzy or not entry.string]
    assert not [(text, fault) for text, entry in entries.items() for fault in faults(text, entry.string)]


@pytest.mark.parametrize(
    "name", [name for name in copy.released_files(COURSE) if name.suffix == ".ipynb"], ids=str
)
def test_only_the_prose_and_the_pictures_differ(name):
    english, chinese = (
        nbformat.reads(translation.translated(COURSE / name, language).decode(), 4).cells
        for language in ("en", "zh")
    )
    for ours, theirs in zip(english, chinese, strict=True):
        assert (ours.source == theirs.source) == (ours.cell_type == "code")
        for old, new in zip(ours.get("outputs", ()), theirs.get("outputs", ()), strict=True):
            shown = [
                [each.get("data", {}).pop(kind, "") for kind in ("image/png", "text/html")]
                for each in (old, new)
            ]
            assert old == new
            assert shown[0] != shown[1] or not shown[0][0], "run `make notebooks`"
        assert ours.source.split("```")[1::2] == theirs.source.split("```")[1::2]


@pytest.mark.parametrize(
    ("chinese", "fault"),
    [
        ("**预测：**看 `x` 的 128 行", "renders 0 bold spans, not 1"),
        ("**预测：** 看 `y` 的 128 行", "other code"),
        ("**预测：** 看 `x` 的 127 行", "lacks the numbers ['128']"),
    ],
)
def test_a_faulty_translation_is_found(chinese, fault):
    assert list(faults("**Predict:** see 128 rows of `x`", chinese)) == [fault]


def test_paragraphs_are_joined_and_code_is_left_out():
    text = "## A b\n\n<details>\n<summary>c</summary>\n\n```python\nd\n\ne\n```\n\nf\ng\n\n- h\n  i\n- j\n\n</details>"
    assert translation.replace_paragraphs(text, str.upper) == (
        "## A B\n\n<details>\n<summary>C</summary>\n\n```python\nd\n\ne\n```\n\nF G\n\n- H I\n- J\n\n</details>"
    )


@pytest.fixture
def locale(monkeypatch):
    for name in ("LANGUAGE", "LC_ALL", "LC_MESSAGES"):
        monkeypatch.delenv(name, raising=False)
    return lambda value: monkeypatch.setenv("LANG", value)


@pytest.mark.parametrize(
    ("value", "language"), [("zh_CN.UTF-8", "zh"), ("de_DE", "en"), ("C", "en"), ("", "en")]
)
def test_the_language_of_a_locale(locale, value, language):
    locale(value)
    assert translation.of_locale() == language


def test_a_copy_keeps_its_language_and_its_edits(locale, tmp_path):
    locale("zh_CN.UTF-8")
    copy.refresh(COURSE, tmp_path)
    assert (tmp_path / FIRST).read_bytes() == translation.translated(COURSE / FIRST, "zh")
    locale("C")
    assert copy.refresh(COURSE, tmp_path) == copy.Changes((), (), (), "zh")
    (tmp_path / FIRST).write_text("mine")
    (offered,) = copy.refresh(COURSE, tmp_path, "en").offered
    assert (tmp_path / FIRST).read_text() == "mine"
    assert offered.read_bytes() == (COURSE / FIRST).read_bytes()
    assert (tmp_path / LESSONS[1]).read_bytes() == (COURSE / LESSONS[1]).read_bytes()


def test_jupyterlab_has_the_language_that_we_ask_for():
    from jupyterlab_server.translation_utils import get_language_packs

    folder = jupyter.environment(language="zh")["JUPYTER_CONFIG_PATH"].split(":")[0]
    with open(f"{folder}/labconfig/default_setting_overrides.json") as file:  # noqa: PTH123
        assert json.load(file)["@jupyterlab/translation-extension:plugin"]["locale"] == "zh_CN"
    assert "zh_CN" in get_language_packs()[0]


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_chinese_page_of_the_manual_has_not_drifted(page):
    assert manual.twin(page, "zh").read_text() == manual.translated(page, "zh"), "run `make translations`"


def test_the_first_command_of_the_chinese_readme_gives_the_chinese_course():
    assert (
        manual.twin("README.md", "zh")
        .read_text()
        .split("```sh\n")[1]
        .startswith('make lab ARGS="--lang zh"\n')
    )


def test_a_chinese_lesson_passes_strict_nbval(tmp_path):
    """One stands for all. The others' results are drawn in Chinese by tests/support/both_languages.py."""
    copy.refresh(COURSE, tmp_path, "zh")
    command = [sys.executable, "-m", "pytest", "--nbval", "-q", LESSONS[1]]
    variables = os.environ | jupyter.environment(language="zh")
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


DRAWS = """\
from npulab import language
from npulab.views import display as results

def picture():
    assert language.current() != {broken_in!r}, "no picture"
    return {{"text/plain": "drawn"}}

display(results.with_twin(picture), raw=True)
"""


def test_the_run_of_an_english_notebook_fails_where_only_the_chinese_cannot_be_drawn(tmp_path):
    saved = [nbformat.v4.new_output("display_data", {"text/plain": "drawn"})]
    cells = [
        nbformat.v4.new_code_cell(DRAWS.format(broken_in=each), outputs=saved, execution_count=1)
        for each in ("no language", "zh")
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lesson.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "-q", "-p", "both_languages"]
    variables = os.environ | {"PYTHONPATH": str(Path(both_languages.__file__).parent), "NPULAB_LANG": "en"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert "1 failed, 1 passed" in done.stdout and "no picture" in done.stdout, done.stdout
