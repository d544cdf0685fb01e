"""Keeps torch.compile out of our own code, without importing its tracer, which takes a second."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from npulab.system.imports import ImportHook


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `torch.compiler.disable`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tracer = sys.modules.get("torch._dynamo")
        return (tracer.disable(function) if tracer else function)(*args, **kwargs)

    return call


@contextmanager
def eagerly(entering: Callable[[], None] = lambda: None) -> Iterator[None]:
    """In the block, a function under torch.compile runs as it is written, after a call of `entering`."""

    def take_over() -> None:
        frames = importlib.import_module("torch._dynamo.eval_frame")

        def no_compiler(callback: object) -> None:
            if callback:  # `torch.compiler.disable` has none.
                entering()

        stack.enter_context(mock.patch.object(frames, "_callback_from_stance", no_compiler))

    with ExitStack() as stack:
        hook = ImportHook(["torch._dynamo"], take_over)
        stack.callback(hook.remove)
        hook.install()
        yield
