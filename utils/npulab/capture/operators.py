"""The one recorder of torch's calls. It shows them to listeners, in order with the kernel launches."""

import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from npulab.capture import kernels
from npulab.capture.kernels import KernelCall, Proceed
from npulab.pytorch.tensors import tensors_in

_PYTHON_BODY = "CompositeExplicitAutograd"
_paused = ContextVar("paused", default=False)


@dataclass(frozen=True)
class TorchCall:
    func: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @property
    def name(self) -> str:
        """With no overload."""
        return getattr(self.func, "__name__", "").partition(".")[0]

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        return list(tensors_in([self.args, self.kwargs]))

    @property
    def written(self) -> list[torch.Tensor]:
        """The arguments that an operator changes in place."""
        parameters = self.func._schema.arguments
        given = dict(zip((each.name for each in parameters), self.args, strict=False)) | dict(self.kwargs)
        names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
        if "batch_norm" in self.name and given.get("training"):
            names += ["running_mean", "running_var"]  # Its schema does not tell.
        return list(tensors_in([given.get(name) for name in names]))


class Listener:
    """Override what you need. Each method returns the call's result, usually from `proceed()`."""

    def function(self, call: TorchCall, proceed: Proceed) -> Any:
        """A call of torch as the user wrote it, such as `torch.nn.functional.linear` or `x.shape`."""
        return proceed()

    def operator(self, call: TorchCall, proceed: Proceed) -> Any:
        """An operator that torch runs for such a call, or for a gradient. torch.compile is off under this."""
        return proceed()

    def kernel(self, call: KernelCall, proceed: Proceed) -> Any:
        """A launch. The torch calls inside it are not shown."""
        return proceed()


@contextmanager
def recording(*listeners: Listener) -> Iterator[None]:
    """Shows this thread's calls to `listeners`. Each decides whether the next one hears of a call."""
    thread = threading.get_ident()

    def kernel(call: KernelCall, proceed: Proceed) -> Any:
        # torch's modes follow a backward pass into autograd's threads, and into no others.
        is_shown = (threading.get_ident() == thread or is_in_backward()) and not _paused.get()
        return kernels.pass_on([each.kernel for each in listeners if is_shown], call, proceed)

    with ExitStack() as stack:
        stack.enter_context(kernels.intercept(kernel))
        for mode, method in ((_Functions, "function"), (_Operators, "operator")):
            own = (each for each in listeners if getattr(type(each), method) is not getattr(Listener, method))
            if hooks := [getattr(each, method) for each in own]:
                stack.enter_context(mode(hooks))
        yield


@contextmanager
def paused() -> Iterator[None]:
    """The calls in the block are ours, and no listener hears of them."""
    with kernels.setting(_paused, True), torch._C.DisableTorchFunction():
        yield


def _is_ours() -> bool:
    return _paused.get() or kernels.work.get() == "launch"


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Functions(TorchFunctionMode):
    def __init__(self, hooks: Sequence[Any]) -> None:
        self.hooks = hooks

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling() or _is_ours():
            return func(*args, **(kwargs or {}))
        call = TorchCall(func, args, kwargs or {})
        return kernels.pass_on(self.hooks, call, functools.partial(func, *args, **call.kwargs))


class _Operators(TorchDispatchMode):
    def __init__(self, hooks: Sequence[Any]) -> None:
        super().__init__()
        self.hooks = hooks

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and the default would import Dynamo, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = TorchCall(func, args, kwargs or {})
        if _is_ours():
            return func(*args, **call.kwargs)
        if func.namespace != "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(
            func.name(), _PYTHON_BODY
        ):
            # An operator from `torch.library.custom_op` is a Python function, whose own work is what counts.
            with self:
                return func._op_dk(getattr(torch._C.DispatchKey, _PYTHON_BODY), *args, **call.kwargs)
        with torch._C.DisableTorchFunction():
            return kernels.pass_on(self.hooks, call, functools.partial(func, *args, **call.kwargs))
