"""Each lesson is a row of short rounds: the learner writes early and often, and it has one subject."""

import itertools
import re

import pytest

from npulab.course import build, figures, source

TEXTS = sorted(build.LESSONS.glob("[0-9]*.py"))
each_lesson = pytest.mark.parametrize("text", TEXTS, ids=lambda text: text.stem)


def prose(cell):
    """The words of a cell that is no part of an exercise. A formula and a link's address are not words."""
    if cell.cell_type != "markdown" or {"task", "hint", "solution"} & set(source.tags(cell)):
        return ""
    return re.sub(r"(?s)\$\$.*?\$\$|\]\([^)]*\)", "", cell.source)


def words(text):
    return sum(bool(re.search(r"\w", word)) for word in text.split())


@each_lesson
def test_the_first_exercise_lies_in_the_first_third(text):
    cells = source.read(text)
    first = next(at for at, cell in enumerate(cells) if "exercise" in source.tags(cell))
    before, total = (sum(words(prose(cell)) for cell in part) for part in (cells[:first], cells))
    assert first < len(cells) / 3, f"it is cell {first + 1} of {len(cells)}"
    assert before < total / 3, f"it comes after {before} of {total} words"


@each_lesson
def test_it_is_short_and_the_learner_often_has_a_turn(text):
    marked = ("**Predict:**" if "exercise" in source.tags(c) else prose(c) for c in source.read(text))
    stretches = [words(each) for each in " ".join(marked).split("**Predict:**")]
    assert sum(stretches) <= 2500 and max(stretches) <= 700, f"{sum(stretches)} words: {stretches}"


@each_lesson
def test_it_checks_profiles_and_ends_on_a_hard_exercise(text):
    code = text.read_text()
    assert "lab.check(" in code and re.search(r"lab\.(profile|simulate)\(", code)
    tasks = code.split('tags=["task"]')[1:]
    headings = [re.search(r"### Exercise (\d+) \((quick|easy|medium|hard)\): ", task) for task in tasks]
    assert [int(heading[1]) for heading in headings] == list(range(1, len(tasks) + 1))
    assert headings[0][2] == "quick"
    assert text.name.startswith("00") or "hard" in [heading[2] for heading in headings]
    for heading, task in zip(headings, tasks, strict=True):
        assert task.count('tags=["hint"]') >= (1 if heading[2] == "quick" else 2), heading[0]
        assert task.count('tags=["solution"]') == 1, heading[0]


@each_lesson
def test_its_mathematics_is_typeset_in_a_form_that_every_reader_renders(text):
    """JupyterLab, GitHub and the site agree only on a formula that is a paragraph of its own."""
    cells = [cell.source for cell in source.read(text) if cell.cell_type == "markdown"]
    parts = itertools.chain.from_iterable(cell.split("\n\n") for cell in cells)
    formulas = [part.strip() for part in parts if "$$" in part]
    assert formulas
    assert not [each for each in formulas if not re.fullmatch(r"\$\$\n[^$]+\n\$\$", each)]
    assert "\\operatorname" not in text.read_text()  # GitHub refuses it.


@pytest.mark.parametrize(
    ("phrase", "values", "fault"),
    [
        ("about 1,024 programs of\nfloat16", (1000,), ""),
        ("80% of 2.5 µs", (79, 2.5), ""),
        ("twice as fast", (True,), ""),
        ("80% of 2.5 µs", (99, 2.5), "this run gives 99, 2.5"),
        ("80% of 2.5 µs", (80,), "has 2 numbers"),
        ("twice as fast", (), "has 0 numbers"),
        ("twice as fast", (False,), "not true"),
        ("81%", (81,), "does not say"),
    ],
)
def test_a_quoted_figure_is_held_to_its_value(phrase, values, fault):
    text = "We start about 1,024\nprograms of float16. That takes 80% of 2.5 µs, and is twice as fast."
    found = list(figures.faults(text, phrase, values, within=0.05))
    assert [fault in each for each in found] == [True] * bool(fault)
