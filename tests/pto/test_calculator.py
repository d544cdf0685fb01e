"""The build's bookkeeping, with a stand-in for g++. Every other test here uses the real build."""

from pathlib import Path

import pytest

from npulab.errors import SetupError
from npulab.pto import calculator


@pytest.fixture(autouse=True)
def no_tools(tmp_path, monkeypatch):
    monkeypatch.setenv("NPULAB_TOOLS", str(tmp_path))


def test_the_first_kernel_builds_the_calculator_and_so_needs_gxx(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match=r"needs g\+\+"):
        calculator.load()


def test_an_interrupted_build_does_not_count_and_resumes(monkeypatch):
    made = []

    def stand_in_gxx(*arguments):
        made.append(Path(arguments[-1]).suffix)
        Path(arguments[-1]).touch()
        if made.count(".so") == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(calculator.native, "gxx", stand_in_gxx)
    with pytest.raises(KeyboardInterrupt):
        calculator.build(print)
    assert not calculator.is_built()
    calculator.build(print)
    calculator.build(print)
    assert calculator.is_built()
    assert made == [".tmp", ".tmp", ".so", ".so"]
