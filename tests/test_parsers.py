"""Our parsers on damaged input, in a child with limited time and memory. Each input gets a result or a clear error."""

import contextlib
import json
import random

import pytest

import made_up_profiles
from npulab.course import build, copy, progress, source
from npulab.course.bench import results, table
from npulab.errors import Explained
from npulab.profiling.reader import read_profile
from npulab.system import isolate, paths
from npulab.views import capture

ROUNDS = 150
PIECES = [
    *(
        b"",
        b"\0",
        b"\xff\xfe",
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"-1",
        b"0",
        b"1e999",
        b"nan",
        b"null",
        b"[]",
        b"{}",
    ),
    *(b'"x"', b"9" * 5000, b"[" * 100_000, b"# %%", b"# BEGIN SOLUTION\n", b"\t", "合计".encode()),
]
VALUES = [None, -1, 0, 1e308, float("nan"), "", "x", [], {}, [1], True]


def damaged(data, random):
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        end = at + random.choice([0, 1, 3, 20, len(data)])
        data = data[:at] + random.choice([*PIECES, data[at // 2 : at]]) + data[end:]
    return data


def with_another_value(data, random):
    """Valid JSON, which gets past the first line of a reader."""
    top = holder = json.loads(data)
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key]) or random.random() < 0.1:
            holder[key] = random.choice(VALUES)
            return json.dumps(top).encode()
        holder = holder[key]


def overwritten(data, random):
    """SQLite refuses any file whose length has changed."""
    at = random.choice([at for at, byte in enumerate(data) if byte])
    return data[:at] + random.randbytes(2) + data[at + 2 :]


def profile(path):
    found = read_profile(path)
    capture.text(found.by_kernel, 20, found.notes)


def lesson(path):
    source.for_learner(path), source.with_solutions(path)


def record(path):
    course = path.parent.with_name("course")
    course.mkdir(exist_ok=True)
    (course / "a.txt").write_text("a")
    copy.refresh(course, path.parent)


def sample(name, folder):
    entry = {"file": "0" * 64, "text": "1" * 64}
    solved = {"source": ["x"], "outputs": [{"metadata": progress.mark("01-relu", "solved")}]}
    return {
        "kernel_details.csv": lambda: made_up_profiles.text().encode(),
        "msprof_1.db": lambda: made_up_profiles.database(folder / "sample.db").read_bytes(),
        "result.json": lambda: (
            paths.course().parent / "utils/npulab/course/bench/recordings/h100.json"
        ).read_bytes(),
        "01.ipynb": lambda: json.dumps({"cells": [solved, {"source": ["y"], "outputs": []}]}).encode(),
        copy.RECORD: lambda: json.dumps({"format": 1, "language": "en", "files": {"a.txt": entry}}).encode(),
        "01_lesson.py": lambda: (build.LESSONS / "01_elementwise.py").read_bytes()[-6000:],
    }[name]()


@pytest.mark.parametrize(
    ("name", "read", "changes"),
    [
        ("kernel_details.csv", profile, [damaged]),
        ("msprof_1.db", profile, [damaged, overwritten, overwritten]),
        ("result.json", lambda path: table.markdown(results.read(path)), [damaged, with_another_value]),
        ("01.ipynb", lambda path: progress.read(path.parent), [damaged, with_another_value]),
        (copy.RECORD, record, [damaged, with_another_value]),
        ("01_lesson.py", lesson, [damaged]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_input(name, read, changes, tmp_path):
    data, path = sample(name, tmp_path), tmp_path / "input" / name
    path.parent.mkdir()

    def attempts():
        path.write_bytes(data)
        read(path)
        escaped = {}
        for seed in range(ROUNDS):
            path.write_bytes(changes[seed % len(changes)](data, random.Random(seed)))
            try:
                with contextlib.suppress(Explained):
                    read(path)
            except Exception as error:
                escaped[repr(error)[:150]] = seed
        return escaped

    assert isolate.run(attempts, isolate.Limits(seconds=120, memory_bytes=1 << 30)) == {}
