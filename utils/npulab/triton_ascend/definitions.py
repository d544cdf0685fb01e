"""Compiles a kernel again when something that it names has changed, as when a notebook's cell is run again.

Triton itself goes on running the code that it made from the first definition of a helper.
"""

from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from npulab.usercode.introspection import names_in, reachable
from npulab.usercode.location import is_library

_Binding = tuple[Mapping[str, Any], str, object]


def refresh(kernel: Any) -> None:
    """Takes a few microseconds if nothing has changed."""
    known = vars(kernel).get("_npulab_bindings")
    if known is not None and all(names.get(name) is value for names, name, value in known):
        return
    reached = list(reachable(kernel))
    functions = (each for each in reached if isinstance(each, FunctionType))
    kernel._npulab_bindings = [binding for each in functions for binding in _bindings(each)]
    # A helper's hash is part of the key of the cache on disk, and includes the hashes of its own helpers.
    for each in reached:
        if isinstance(each, type(kernel)) and not is_library(each.fn.__code__.co_filename):
            vars(each).update(hash=None, used_global_vals={})
    for cache in ("cache", "device_caches"):  # Before Triton 3.3, and since.
        vars(kernel).get(cache, {}).clear()


def _bindings(function: FunctionType) -> Iterator[_Binding]:
    """The globals that a function of the user's may read, and the attributes of those."""
    if is_library(function.__code__.co_filename):
        return
    wanted = names_in(function.__code__)
    namespaces: list[Mapping[str, Any]] = [function.__globals__]
    for names in namespaces:
        for name in wanted & names.keys():
            yield names, name, names[name]
            inner = getattr(names[name], "__dict__", None)
            if inner and not any(inner is each for each in namespaces):
                namespaces.append(inner)
