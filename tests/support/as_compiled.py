"""A pytest plugin that also runs each launch of the tests as compiled, and fails a test whose outcome is new.

    PYTHONPATH=tests/support pytest -p as_compiled tests/executor

Many of those tests use NaN, infinities and extremes, on which the two forms need not agree. as_compiled.toml lists
each test that has a launch with another outcome than "agree", under that outcome.
"""

import collections
import tomllib
from pathlib import Path

import pytest

from npulab import backends
from npulab.checking.compare import Tolerance
from npulab.checking.compiled import CompiledCheck
from npulab.errors import KernelError
from npulab.npuir.compiler import compile_launch

EXPECTED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TALLY = collections.Counter()


class Outcomes(CompiledCheck):
    def __init__(self):
        super().__init__(compile_launch, Tolerance(), time_limit=20, keep=None)
        self.outcomes = {}

    def finish(self, launch, memory):
        if launch.tuning:
            return
        before, ran = len(self.findings), self.ran
        try:
            super().finish(launch, memory)
        except KernelError as error:
            if error.kind not in ("compile", "unsupported"):
                raise
        found = {each.name: str(each.error) for each in self.findings[before:]}
        found = found or {"agree" if self.ran > ran else "refused": launch.name}
        TALLY[next(iter(found))] += 1
        self.outcomes |= found


@pytest.fixture(autouse=True)
def also_as_compiled(request):
    with backends.active().observe(check := Outcomes()):
        yield
    check.outcomes.pop("agree", None)
    expected = {outcome for outcome, tests in EXPECTED.items() if request.node.name in tests}
    if set(check.outcomes) != expected:
        details = "\n".join(check.outcomes.values())
        pytest.fail(
            f"As compiled: {sorted(check.outcomes)}, expected: {sorted(expected)}\n{details}", pytrace=False
        )


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"Launches as compiled: {dict(TALLY)}")
