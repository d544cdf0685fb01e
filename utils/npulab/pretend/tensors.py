"""Tensors "on the NPU": ordinary tensors of this back end, whose storage is marked with a device index."""

import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from npulab.pretend.device import NpuDevice, index_of, names_npu
from npulab.pytorch.tensors import tensors_in

MARK = "npu_index"
_LIBRARIES = {"torch", "triton", "pypto", "npulab"}
"""These do the work, so they are told where a tensor really is."""
_MODULES = torch.nn.Module.__module__
_ANSWERS: dict[Any, Callable[[int], Any]] = {
    torch.Tensor.device.__get__: lambda index: NpuDevice(f"npu:{index}"),
    torch.Tensor.is_cpu.__get__: lambda index: False,  # type: ignore[attr-defined]
    torch.Tensor.is_cuda.__get__: lambda index: False,  # type: ignore[attr-defined]
    torch.Tensor.get_device: lambda index: index,
}


def npu_index(tensor: torch.Tensor) -> int | None:
    """Which NPU the tensor is said to be on, or None if it is on the host."""
    storage = _storage(tensor)
    return getattr(storage, MARK, 0 if storage is not None and storage.device.type == "cuda" else None)


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def mark(value: Any, index: int) -> Any:
    for storage in map(_storage, tensors_in(value)):
        if storage is not None and not hasattr(storage, MARK):
            setattr(storage, MARK, index)
    return value


class Redirect(TorchFunctionMode):
    """Swaps "npu" for the real device in every torch call, and passes the mark from inputs to results."""

    def __init__(self, real: torch.device) -> None:
        self.real = real

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.device:
            return _device(*args, **(kwargs or {}))
        target, args, kwargs = self._swap(func, args, kwargs or {})
        # torch.compile traces this method into its graph, where tensors have no storage to mark.
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        caller = _caller(func)
        by_library = caller.partition(".")[0] in _LIBRARIES
        if func in _ANSWERS and not by_library and (index := npu_index(args[0])) is not None:
            return _ANSWERS[func](index)
        inputs = list(tensors_in([args, kwargs]))
        result = func(*args, **kwargs)
        if func is torch._C._nn._parse_to:
            return (NpuDevice(f"npu:{index_of(target)}"), *result[1:]) if names_npu(target) else result
        if func is torch.Tensor.double and not by_library and npu_index(args[0]) is not None:
            warnings.warn("An NPU has no float64, so `.double()` gives float32.", stacklevel=2)
            result = args[0].float()
        # Where these two have nothing to convert, they share their argument's memory.
        shared = func in (torch.as_tensor, torch.asarray) or any(result is given for given in inputs)
        if names_npu(target):
            return _place(result, index_of(target), shared)
        if isinstance(target, torch.Tensor):
            return _place(result, npu_index(target), shared)
        # A library that names the CPU is repeating what it was told. `Module.to` speaks for the program.
        if func is torch.Tensor.cpu or (target is not None and (not by_library or caller == _MODULES)):
            return _place(result, None, shared)
        return inherit(result, inputs)

    def _swap(self, func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        """The device or tensor that the call moves its result to, and its arguments with the real device."""
        target, name = kwargs.get("device"), getattr(func, "__name__", "")
        if kwargs.get("pin_memory") and self.real.type == "cpu":
            kwargs = {**kwargs, "pin_memory": False}
        if names_npu(target):
            return target, args, {**kwargs, "device": self.real}
        if name in ("to", "type_as", "_parse_to"):
            at = 0 if name == "_parse_to" else 1
            if len(args) > at and not isinstance(args[at], torch.dtype):
                target = args[at]
                args = (*args[:at], self.real if names_npu(target) else target, *args[at + 1 :])
        return target, args, kwargs


def _caller(func: Any) -> str:
    """The module that made the torch call, behind any modes that passed it on."""
    frame = sys._getframe(1)
    for outer, _ in traceback.walk_stack(frame):  # Our own recorder passes it on through its listeners.
        if not outer.f_globals.get("__name__", "").startswith("npulab"):
            break
        if outer.f_code.co_name == "__torch_function__" and outer.f_locals["func"] == func:
            frame = outer
    while frame.f_code.co_name == "__torch_function__" and frame.f_back:
        frame = frame.f_back
    return frame.f_globals.get("__name__") or ""


def _device(*args: Any, **kwargs: Any) -> Any:
    kind, index = (*args, kwargs.get("index"))[:2] if args else (kwargs.get("type"), kwargs.get("index"))
    if type(kind) is int:
        return NpuDevice(f"npu:{kind}")
    if names_npu(kind):
        return NpuDevice(str(kind) if index is None else f"{kind}:{index}")
    return torch.device(*args, **kwargs)


def _place(result: Any, index: int | None, shared: bool) -> Any:
    """A move between host and NPU makes a copy, also where both are really the CPU."""
    if not isinstance(result, torch.Tensor) or npu_index(result) == index:
        return result
    if shared:
        result = result.clone()
    return result if index is None else mark(result, index)


def inherit(result: Any, inputs: list[torch.Tensor]) -> Any:
    if outputs := list(tensors_in(result)):
        index = next((place for place in map(npu_index, inputs) if place is not None), None)
        if index is not None:
            # `host.copy_(x)` and `host.view_as(x)` return the host's memory, which stays where it is.
            given = [_storage(tensor) for tensor in inputs]
            mark([tensor for tensor in outputs if not any(_storage(tensor) is old for old in given)], index)
    return result
