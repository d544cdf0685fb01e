"""Switches the redirection on, and covers the corners of torch that a mode does not reach."""

import functools
import threading
from contextlib import nullcontext
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.utils._device import DeviceContext, _device_constructors

from npulab.pretend.device import NpuDevice, index_of, names_npu
from npulab.pretend.tensors import MARK, Redirect, inherit, mark, npu_index
from npulab.pytorch.tensors import tensors_in


def install(real: torch.device) -> None:
    redirect = Redirect(real)
    redirect.__enter__()
    _add_methods(real)
    _cover_default_device(redirect)
    _cover_backward(redirect)
    _cover_threads(redirect)
    _cover_named_devices(real)
    _cover_compile()


def _add_methods(real: torch.device) -> None:
    def npu(self: Any, device: Any = None, non_blocking: bool = False, **settings: Any) -> Any:
        # torch.compile passes functions through the mode, but not a tensor's methods.
        target = real if torch.compiler.is_compiling() else f"npu:{index_of(device)}"
        return self.to(target, non_blocking=non_blocking, **settings)

    torch.Tensor.npu = npu  # type: ignore[attr-defined]
    torch.Tensor.is_npu = property(lambda self: npu_index(self) is not None)  # type: ignore[attr-defined]
    torch.nn.Module.npu = npu  # type: ignore[attr-defined]
    torch.Tensor.record_stream = lambda self, s: None  # type: ignore[method-assign]
    if not torch.cuda.is_available():
        # Pinning needs an accelerator, and changes no value.
        torch.Tensor.pin_memory = lambda self, device=None: self.clone()  # type: ignore[method-assign]


def _cover_default_device(redirect: Redirect) -> None:
    """torch fills in the default device below every other mode, so ours has to run again after it."""
    fill_in = DeviceContext.__torch_function__

    def fill_in_and_redirect(self: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        unplaced = func in _device_constructors() and (kwargs or {}).get("device") is None
        with redirect if unplaced and isinstance(self.device, NpuDevice) else nullcontext():
            return fill_in(self, func, types, args, kwargs)

    DeviceContext.__torch_function__ = fill_in_and_redirect  # type: ignore[method-assign]


def _cover_backward(redirect: Redirect) -> None:
    """Modes are off during `backward()`, where a custom function launches its kernels."""
    apply = BackwardCFunction.apply

    def apply_redirected(self: Any, *gradients: Any) -> Any:
        with redirect:
            return apply(self, *mark(gradients, index_of()))

    BackwardCFunction.apply = apply_redirected  # type: ignore[method-assign]


def _cover_threads(redirect: Redirect) -> None:
    """A mode belongs to one thread."""
    start = threading.Thread.start

    def start_redirected(self: threading.Thread) -> None:
        run = self.run

        def run_redirected() -> None:
            del self.run  # It would keep the thread's arguments alive.
            with redirect:
                run()

        self.run = run_redirected  # type: ignore[method-assign]
        start(self)

    threading.Thread.start = start_redirected  # type: ignore[method-assign]


def _cover_named_devices(real: torch.device) -> None:
    """These places take a device's name without passing through a mode."""
    real_generator, start_autocast = torch.Generator, torch.autocast.__init__

    class _SameAsReal(type(real_generator)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> torch.Generator:
            return real_generator(real if names_npu(device) else device)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, real_generator)

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **settings: Any) -> None:
        if device_type == "npu":
            device_type, dtype = real.type, dtype or torch.float16
        start_autocast(self, device_type, dtype, *args, **settings)

    def on_real_device(function: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*(real.type if names_npu(each) else each for each in args), **kwargs)

    def restore(storage: Any, location: str) -> Any:
        if not names_npu(location):
            return None
        moved = storage.to(device=real)
        setattr(getattr(moved, "_untyped_storage", moved), MARK, index_of(location))
        return moved

    torch.Generator = _SameAsReal("Generator", (real_generator,), {"__module__": "torch"})  # type: ignore[misc]
    torch.autocast.__init__ = autocast  # type: ignore[method-assign]
    for name in ("get_autocast_dtype", "set_autocast_dtype", "is_autocast_enabled", "set_autocast_enabled"):
        setattr(torch, name, functools.partial(on_real_device, getattr(torch, name)))
    torch.serialization.register_package(5, lambda storage: None, restore)


def _cover_compile() -> None:
    """Inductor's code allocates its results where no mode sees it."""
    real_compile = torch.compile

    def place(module: object, inputs: Any, result: Any) -> Any:
        return result if torch.compiler.is_compiling() else inherit(result, list(tensors_in(inputs)))

    @functools.wraps(real_compile)
    def compile(model: Any = None, **settings: Any) -> Any:
        compiled = real_compile(model, **settings)
        if isinstance(compiled, torch.nn.Module):
            compiled.register_forward_hook(place)
        elif model is not None:
            return functools.wraps(compiled)(lambda *a, **k: place(None, [a, k], compiled(*a, **k)))
        return compiled

    torch.compile = compile
