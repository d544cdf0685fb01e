"""Tells from its code whether a function launches PyPTO kernels, so that a survey of Triton kernels can skip it."""

import types

from npulab.usercode.introspection import names_in, reachable


def uses_pypto(fn: object) -> bool:
    """Whether `fn`, or anything of the learner's that it names, refers to PyPTO."""
    return any(map(_is_pypto, reachable(fn)))


def _is_pypto(item: object) -> bool:
    if isinstance(item, types.ModuleType):
        module = item.__name__
    elif isinstance(item, types.FunctionType):
        if "pypto" in names_in(item.__code__):
            return True
        module = item.__module__
    else:
        module = type(item).__module__
    return str(module).partition(".")[0] == "pypto"
