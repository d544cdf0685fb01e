"""The model stays as near to the published measurements as the manual says."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def benchmark():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return importlib.import_module("timing_model")


def test_the_error_on_huaweis_operators_is_in_the_manual(benchmark):
    mean, _, largest = benchmark.errors(benchmark.operators(), "simulated_us")
    assert mean <= 1.5 and largest <= 4
