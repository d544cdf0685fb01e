"""A pytest plug-in: under nbval, each result is also drawn in Chinese, so that one run tests both editions.

The Chinese notebooks have the English ones' code and plain text (tests/course/test_translation.py). What
is left to go wrong is the drawing, and nbval fails a cell in which that raises or warns.
"""

import os
from unittest import mock

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    from npulab.views import display

    notebook = item.parent
    if not hasattr(notebook, "skip_compare"):
        return (yield)
    notebook.skip_compare += (display.TWIN,)
    with mock.patch.dict(os.environ, {display.ALSO: "zh"}):  # The set-up of the first cell starts the kernel.
        return (yield)
