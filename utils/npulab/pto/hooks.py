"""Notes how each PyPTO tensor was made. It uses only documented names, and so suits any release."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import pypto
import torch

from npulab.errors import KernelError

declared: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def wrap(name: str, hook: Callable[..., Any], *owners: Any) -> None:
    """Make `owner.name(...)` call `hook(original, ...)`."""
    original = getattr(owners[0], name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return hook(original, *args, **kwargs)
        except KernelError as error:
            raise error.with_traceback(None) from None

    for owner in owners:
        setattr(owner, name, wrapper)


def before(name: str, tell: Callable[..., None], owner: Any) -> None:
    """Make `owner.name(...)` call `tell(...)` first."""

    def hook(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tell(*args, **kwargs)
        return original(*args, **kwargs)

    wrap(name, hook, owner)


@functools.cache
def install() -> None:
    wrap("from_torch", _from_torch, pypto)
    wrap("__init__", _declare, pypto.Tensor)


def _from_torch(original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        converted = original(tensor, *args, **kwargs)
    # PyPTO keeps only the address.
    converted._npulab_source = tensor
    return converted


def _declare(original: Callable[..., None], tensor: Any, *args: Any, **kwargs: Any) -> None:
    tensor._npulab_declaration = args, kwargs
    declared[id(tensor)] = tensor
    original(tensor, *args, **kwargs)


def source_of(tensor: Any) -> torch.Tensor | None:
    """The torch tensor that `pypto.from_torch` was given."""
    return getattr(tensor, "_npulab_source", None)


def declaration_of(tensor: Any) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The arguments of `pypto.Tensor`. None for the result of an operation."""
    return getattr(tensor, "_npulab_declaration", None)
