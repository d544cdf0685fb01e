"""Announces PyPTO's launches on an NPU, and refuses them after a failure that would make them hang.

It needs only documented names, so the host's PyPTO may be any release.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pypto
import torch

from npulab.capture import kernels
from npulab.errors import KernelError, SetupError
from npulab.language import tr
from npulab.pto import child, hooks, language, portable, remote
from npulab.pytorch.tensors import tensors_in
from npulab.pytorch.tracing import untraced
from npulab.usercode.location import quote_caller

_RESTART = tr("Restart the kernel (Kernel > Restart Kernel) before you run PyPTO again.")
_RUN_ONCE = "_device_run_once_data_from_host"
"""Not documented. Only a program that calls it by this name needs it."""


@dataclass
class _State:
    ruined: bool = False
    name: str = ""
    block: portable.Block = field(default_factory=portable.missing_block)
    """The last function recorded."""


_state = _State()


def adapt() -> None:
    hooks.install()
    hooks.wrap("function", _function, pypto)
    if hasattr(getattr(pypto, "runtime", None), _RUN_ONCE):
        hooks.wrap(_RUN_ONCE, _run_once, pypto.runtime)
    owners = [each for each in (pypto.frontend, pypto) if getattr(each, "jit", None) is pypto.frontend.jit]
    hooks.wrap("jit", _jit, *owners)
    # Kernels that were defined before npulab was imported have the same class as this one.
    pypto.frontend.jit(_nothing)


def _nothing():  # type: ignore[no-untyped-def]
    """PyPTO refuses an annotation of the result."""


def _jit(jit: Callable[..., Any], func: Any = None, **options: Any) -> Any:
    def decorate(function: Any) -> Any:
        surroundings = dict(sys._getframe(1).f_locals) if func is None else {}
        # PyPTO adds its defaults to these dictionaries, in forms that only its own release accepts.
        source = portable.Jit(
            function, {name: copy.copy(each) for name, each in options.items()}, surroundings
        )
        kernel = portable.decorate(jit(**options), function, surroundings)
        if inspect.isfunction(kernel):
            kernel = functools.wraps(kernel)(_Plain(kernel))
        _hook_calls(kernel.__class__)
        kernel._npulab_source, kernel.__wrapped__ = source, function
        return kernel

    return decorate if func is None else decorate(func)


class _Plain(functools.partial[Any]):
    """A function has no class of its own whose calls could be hooked."""


@functools.cache
def _hook_calls(kind: Any) -> None:
    hooks.wrap("__call__", _call_jit, kind)


def _require_health() -> None:
    if _state.ruined:
        raise SetupError(tr("An earlier error left PyPTO half-way through a function.") + " " + _RESTART)


@contextmanager
def _function(original: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Iterator[Any]:
    with language.reporting_failure(name):
        _require_health()
        _state.name, _state.block = name, portable.missing_block()
        if language.is_block_watched():
            _state.block = portable.this_block()
            _try_compiling(_state.block)
        try:
            with child.without_logging(), original(name, *args, **kwargs) as recorder:
                yield recorder
        except BaseException as error:
            _state.ruined = True
            if isinstance(error, Exception):
                raise _refusal(error) from None
            raise


def _try_compiling(block: portable.Block) -> None:
    """The host's PyPTO compiles when the block ends, and an error there would make a restart necessary."""
    try:
        with kernels.working("launch"):
            remote.rehearse(functools.partial(remote.compile_block, block))
    except KernelError as error:
        # The launch meets the same gap, and reports it.
        if error.kind != "unchecked":
            raise


def _refusal(error: Exception) -> KernelError:
    if isinstance(error, KernelError):
        return error
    text = tr(
        "PyPTO could not compile the kernel: {reason}\n{line}\n{restart} "
        "lab.check tries a kernel in PyPTO's verifier first, and explains more."
    )
    reason = " ".join(str(error).split())[:400]
    return KernelError("compile", text.format(reason=reason, line=quote_caller(error), restart=_RESTART))


@untraced
def _run_once(original: Callable[..., None], *arguments: Any) -> None:
    tensors, block = list(tensors_in(list(map(hooks.source_of, arguments)))), _state.block

    def again(*given: torch.Tensor) -> None:
        if block is not _state.block:
            block()
        _run_once(original, *map(pypto.from_torch, given))

    elsewhere = functools.partial(remote.launch_block, block, *tensors)
    _launch(_state.name, tensors, lambda: original(*arguments), functools.partial(again, *tensors), elsewhere)


@untraced
def _call_jit(original: Callable[..., None], kernel: Any, *args: Any, **kwargs: Any) -> None:
    source = getattr(kernel, "_npulab_source", None)
    again = functools.partial(kernel, *args, **kwargs)
    name = source.function.__name__ if source else getattr(kernel, "__name__", "kernel")
    elsewhere = again if source else portable.missing_block(tr("it was defined before `import npulab`"))
    _launch(
        name, list(tensors_in([args, kwargs])), lambda: original(kernel, *args, **kwargs), again, elsewhere
    )


def _launch(
    name: str,
    tensors: Sequence[torch.Tensor],
    run: Callable[[], None],
    again: functools.partial[Any],
    elsewhere: remote.Launch,
) -> None:
    """`elsewhere` is the same launch, for a process with no device."""

    def on_device() -> None:
        _require_health()
        try:
            run()
        except Exception as error:
            if _state.ruined:
                raise _refusal(_first_of_ours(error)) from None
            raise

    def rehearse() -> None:
        call.suspects = remote.rehearse(elsewhere)

    estimate = functools.partial(remote.estimate, elsewhere)
    call = kernels.KernelCall(
        name, language.PYPTO, tensors, lambda: again, rehearse=rehearse, estimate=estimate
    )
    language.dispatch(call, on_device)


def _first_of_ours(error: Exception) -> Exception:
    """PyPTO's parser wraps the error that `_function` raised."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, KernelError):
        cause = cause.__cause__ or cause.__context__
    return cause if isinstance(cause, KernelError) else error
