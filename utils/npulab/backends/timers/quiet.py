"""Hides the output of profilers and compilers."""

import logging
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

_one_at_a_time = threading.RLock()
"""Two threads would each put back what the other had set, and nothing would ever be printed again."""


@contextmanager
def quiet() -> Iterator[Callable[[], str]]:
    """Collects what Python, C++ and child processes print. Yields a function that returns it so far."""
    with _one_at_a_time, ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        _flush()
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(log.fileno(), descriptor)
        # These two write to the descriptors. A log handler made meanwhile keeps hold of its stream,
        # so it must be one that stays open afterwards.
        stack.enter_context(redirect_stdout(sys.__stdout__))
        stack.enter_context(redirect_stderr(sys.__stderr__))
        stack.callback(_flush)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)

        def printed() -> str:
            _flush()
            return os.pread(log.fileno(), os.fstat(log.fileno()).st_size, 0).decode(errors="replace")

        yield printed


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream is not None:
            stream.flush()
