"""Finds the tensors, and the containers around them, that a function or an object leads to."""

import collections
import functools
import gc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.optim.lr_scheduler import LRScheduler

from npulab.usercode.introspection import is_from_library, reachable, references

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque, type(functools.cache(len)))
_DESCRIPTORS = (staticmethod, classmethod, property, functools.cached_property)
_HOLDERS = (torch.nn.Module, torch.optim.Optimizer, LRScheduler, SimpleNamespace, collections.UserDict)


def held_by(roots: Iterable[object]) -> Iterator[object]:
    """A NumPy array comes as a tensor too. A library's own state, such as Triton's caches, is left out."""
    return reachable(list(roots), lambda item: [each for each in _parts(item) if type(each) not in _ATOMS])


def _parts(item: Any) -> Iterator[object]:
    kind: Any = type(item)
    if isinstance(item, torch.Tensor):
        yield from (item.grad if item.is_leaf else item.grad_fn, *vars(item).values())
    elif isinstance(item, np.ndarray):
        yield item.base
        with suppress(TypeError, ValueError):  # No tensor can have this dtype or these strides.
            yield torch.from_numpy(item) if item.flags.writeable else None
    elif isinstance(item, type):
        yield from () if is_from_library(item) else (*vars(item).values(), *item.__bases__)
    elif hasattr(kind, "next_functions"):  # A node of autograd's graph. A leaf is its `variable`.
        yield from (getattr(item, "variable", None), *(node for node, _ in item.next_functions))
    elif isinstance(item, _CONTAINERS + _DESCRIPTORS + _HOLDERS) or not is_from_library(kind):
        yield from (getattr(item, "__dict__", None), *gc.get_referents(item))
    elif not isinstance(item, ModuleType):
        yield from references(item)
        attributes = getattr(item, "__dict__", {}).values()
        is_open = isinstance(item, FunctionType)
        yield from (each for each in attributes if is_open or isinstance(each, (torch.Tensor, *_HOLDERS)))
