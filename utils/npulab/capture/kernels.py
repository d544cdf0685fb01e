"""What a kernel language offers: it hands each launch to `dispatch`, described as a `KernelCall`."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Language:
    name: str
    on_executor: bool
    """Whether its launches run on our executor, so that observers see a `Launch` and each of its accesses."""
    rehearsed: str
    """What is checked before an observed launch reaches a device, in words."""
    unwritten_advice: str = ""
    """What to check when a part of an output was never stored. Empty where the accesses tell more."""


@dataclass(eq=False)
class KernelCall:
    """One launch. The fields from `written` on are filled in while it runs."""

    name: str
    language: Language
    tensors: Sequence["torch.Tensor"] = field(repr=False)
    again: Callable[[], functools.partial[Any]] = field(repr=False)
    """Gives the same launch for later. Its tensors are among the partial's arguments."""
    tuning: bool = False
    """Whether an autotuner makes it only to time a configuration."""
    emulated: str = ""
    """What computes its values, in words, if that is not the back end."""
    rehearse: Callable[[], None] = field(default=lambda: None, repr=False)
    """Raises for a mistake that must not reach a device, or with the kind `unchecked`."""
    estimate: Callable[[bool], Any] | None = field(default=None, repr=False)
    """Runs the language's own cost model, if it has one."""
    written: Sequence["torch.Tensor"] | None = field(default=None, repr=False)
    """None where the language does not tell: on a device, and where observers see each store."""
    suspects: Sequence[str] = ()
    """Known faults of the language that this kernel may meet. They explain a wrong result."""
    error: Exception | None = None


Proceed = Callable[[], Any]
Interceptor = Callable[[Any, Proceed], Any]
_interceptors: list[Interceptor] = []
one_at_a_time = threading.RLock()
"""Observers are shared by all threads, and keep records of the launch in progress."""
os.register_at_fork(after_in_child=one_at_a_time._at_fork_reinit)  # type: ignore[attr-defined]
work: ContextVar[Literal["launch", "autotuner"] | None] = ContextVar("work", default=None)
"""What a language is busy with. Torch calls that are made meanwhile are not the user's."""
skipping = ContextVar("skipping", default=False)
"""Whether launches are only announced, and do not run."""


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


working = functools.partial(setting, work)


@contextmanager
def intercept(interceptor: Interceptor, chain: list[Interceptor] = _interceptors) -> Iterator[None]:
    """In the block, each launch of any thread goes to `interceptor(call, proceed)`. The newest is first."""
    chain.insert(0, interceptor)
    try:
        yield
    finally:
        chain.remove(interceptor)


def pass_on(chain: Sequence[Interceptor], call: object, proceed: Proceed) -> Any:
    """Gives `call` to the first of `chain`. Each decides whether the next one gets it."""
    for interceptor in chain[::-1]:
        proceed = functools.partial(interceptor, call, proceed)
    return proceed()


def is_watched() -> bool:
    return bool(_interceptors)


def dispatch(call: KernelCall, proceed: Proceed) -> Any:
    chain = tuple(_interceptors)
    with one_at_a_time, working("launch"):
        return pass_on(chain, call, proceed)
