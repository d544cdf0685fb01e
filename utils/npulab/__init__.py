"""Serves a notebook course on kernels for Ascend NPUs. Import it first: `import npulab as lab`.

docs/api.md describes the names in `__all__`; all else is private.
"""

import functools
import importlib
import os
import threading
from collections.abc import Callable
from typing import Any

from npulab import backends as _backends
from npulab.errors import KernelError
from npulab.views import display as _display

# Each loads when it is first used, so that importing stays quick.
_FUNCTIONS = {
    "as_dict": "views.data",
    "check": "api",
    "compile_for_npu": "profiling.compilation",
    "draw": "course.diagrams",
    "exercise": "course.exercises.grade",
    "fetch_model": "course.weights",
    "pretend_npu": "pretend",
    "profile": "profiling.profile",
    "read_profile": "profiling.reader",
    "recorded": "course.bench.recorded",
    "simulate": "profiling.simulation",
    "sweep": "api",
    "trace": "checking.trace",
    "tune": "api",
}
_FACTS = {"backend": "name", "device": "device", "vector_cores": "vector_cores", "cube_cores": "cube_cores"}
# Results are plain data. These functions show them in a notebook.
_VIEWS = {
    "checking.check.Checked": None,
    "checking.trace.Trace": "views.trace_slider:bundle",
    "course.bench.recorded.Recorded": "course.bench.plot:html",
    "course.diagrams.Diagram": "course.diagrams:picture",
    "course.exercises.grade.Graded": None,
    "profiling.compilation.CompileReport": "views.compilation:html",
    "profiling.profile.Profile": "views.profile:picture",
    "profiling.reader.Capture": "views.capture:picture",
    "profiling.roofline.Bound": "views.roofline:html",
    "profiling.search.Search": "views.sweep:draw_search",
    "profiling.simulation.Code": "views.pto_code:html",
    "profiling.simulation.Graphs": "views.pto_graphs:draw",
    "profiling.simulation.Simulation": "views.advice:bundle",
    "profiling.sweep.Sweep": "views.sweep:draw",
}
_turn = threading.RLock()
__all__ = ["KernelError"]
__all__ += [*_FUNCTIONS, *_FACTS]


def __getattr__(name: str) -> Any:
    if name in _FACTS:
        return getattr(_backends.active(), _FACTS[name])
    if name in _FUNCTIONS:
        if name != "pretend_npu":  # That one has a say in the choice.
            _backends.active()
        function = getattr(importlib.import_module(f"npulab.{_FUNCTIONS[name]}"), name)
        return globals().setdefault(name, _one_at_a_time(function))
    raise AttributeError(f"module 'npulab' has no attribute {name!r}")


def _one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call watches the launches and prints of the whole process, so calls from several threads take turns."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with _turn:
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Hides this frame.
                raise

    return call


def __dir__() -> list[str]:
    return __all__


_display.register(_VIEWS)
_backends.start_on_import()
if "NPULAB_PYTEST_RECORD" in os.environ:  # A test under `pytest --npulab` started this process.
    importlib.import_module("npulab.testing.launches").watch()
