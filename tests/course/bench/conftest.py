import itertools

import pytest

from npulab.course import records
from npulab.course.bench import results
from npulab.course.bench.results import EAGER, KERNEL, Measurement, Result, Time


@pytest.fixture
def define(tmp_path):
    """Runs source text as a notebook runs a cell, and returns its names."""
    numbers = itertools.count()

    def run(source):
        path = tmp_path / f"cell_{next(numbers)}.py"
        path.write_text(source)
        names = {"__name__": "cell"}
        exec(compile(source, str(path), "exec"), names)
        return names

    return run


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Empty stand-ins for the user's results and for those that come with the course."""
    mine, shipped = tmp_path / "data/bench", tmp_path / "shipped"
    mine.mkdir(parents=True)
    shipped.mkdir()
    monkeypatch.setenv("NPULAB_DATA", str(mine.parent))
    # The real cache has compiled kernels that save time, and may have results that are not the test's.
    monkeypatch.setattr(records, "bring_along", lambda kind: {})
    monkeypatch.setattr(results, "SHIPPED", shipped)
    return mine, shipped


@pytest.fixture
def made_up():
    """Builds a result with invented times, in which a copy of the kernel's bytes takes 90 us."""

    def build(
        backend="cuda", device="Made-up H100", *, name="add", code="0", kernel_us=100.0, date="2026-01-02"
    ):
        times = {KERNEL: Time(kernel_us, kernel_us, kernel_us), EAGER: Time(200.0, 190.0, 210.0)}
        measurement = Measurement(name, code, "1024 float32", {"block": 8}, 3000, 0, times)
        return Result(
            backend, device, date, {"torch": "0"}, 2000, Time(60.0, 60.0, 60.0), {name: measurement}
        )

    return build
