"""What every back end offers."""

import functools
import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch

from npulab import chips, versions
from npulab.capture import kernels
from npulab.capture.kernels import KernelCall
from npulab.errors import KernelError, Unavailable
from npulab.executor.observer import Observer
from npulab.language import join, tr
from npulab.launch import Launch

if TYPE_CHECKING:
    from npulab.backends.timers.timing import Timing


class Backend(ABC):
    name: str
    device: torch.device
    device_name: str
    vector_cores: int
    cube_cores: int
    compiler = versions.DEFAULT_COMPILER
    """The release of Huawei's compiler that the checks use."""
    speaks_ascend = True
    """Whether kernels go through Triton-Ascend, and so may use what only it has."""
    compiles_for_ascend = False
    """Whether a launch already passes through Huawei's compiler."""
    rehearses = False
    """Whether observers see a rehearsal on the host, and not the launch itself."""
    blind = ""
    """Why launches cannot be seen on this host's Triton, if they cannot. Observers are then told nothing."""

    def __init__(self) -> None:
        self._own: ContextVar[list[Observer] | None] = ContextVar("observers", default=None)
        self._open: dict[int, list[Observer]] = {}

    @property
    def observers(self) -> list[Observer]:
        """A thread that has opened no block of its own is seen by the observers of the newest block."""
        own = self._own.get()
        return [[], *self._open.values()][-1] if own is None else own

    @property
    def chip(self) -> str:
        """The chip that kernels are compiled for."""
        return chips.target().name

    @property
    def skipping(self) -> bool:
        return kernels.skipping.get()

    @property
    def remarks(self) -> tuple[str, ...]:
        """How this host differs from the one that npulab knows best. They vary, so no plain text has them."""
        return ()

    @abstractmethod
    def synchronize(self) -> None:
        """Waits until all that was launched has run."""

    @contextmanager
    def observe(self, *observers: Observer, alone: bool = False) -> Iterator[None]:
        """Shows every launch in the block to `observers`. With `alone`, the outer observers do not see it."""
        everyone = [*(() if alone else self.observers), *observers]
        self._open[id(everyone)] = everyone
        announce = functools.partial(self._announce, everyone)
        try:
            with kernels.setting(self._own, everyone), kernels.intercept(announce):
                yield
        finally:
            del self._open[id(everyone)]

    def _announce(self, observers: list[Observer], call: KernelCall, proceed: kernels.Proceed) -> Any:
        __tracebackhide__ = True
        if call.tuning or observers is not self.observers:
            return proceed()
        try:
            self._rehearse(call, [observer for observer in observers if observer.reads_memory])
            result = proceed()
        except Exception as error:
            call.error = error
        for observer in observers:
            observer.ended(call)
        if call.error:
            raise call.error
        return result

    def _rehearse(self, call: KernelCall, observers: list[Observer]) -> None:
        try:
            if observers and not self.skipping:
                call.rehearse()
        except KernelError as error:
            if error.kind != "unchecked":
                raise
            for observer in observers:
                observer.unobserved(call.name, str(error))

    def where(self, call: KernelCall, inspected: bool = False) -> str:
        """Where a launch's values were computed, in words. With `inspected`, also what was checked."""
        if call.emulated:
            return call.emulated
        if not self.rehearses:
            return tr("on cpu, in bounds, no race") if inspected else tr("on cpu")
        place = tr("run on {device}").format(device=self.device_name)
        return join(tr("; "), [place, call.language.rehearsed if inspected else ""])

    def skipping_launches(self) -> AbstractContextManager[None]:
        """In the block, observers are told of each launch, and it does not run."""
        return kernels.setting(kernels.skipping, True)

    @contextmanager
    def launches(self) -> Iterator[list[Launch]]:
        """Collects the Triton launches made in the block, each before it runs."""
        collector = _Collector()
        with self.observe(collector):
            yield collector.launches

    def time(self, call: Callable[[], object], **settings: Any) -> "Timing":
        return importlib.import_module(f"npulab.backends.timers.{self.name}").time_call(call, **settings)


class HostEvent:
    """A device event on the host's clock, for `triton.testing.do_bench` and `torch.npu.Event`."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "HostEvent") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("Both events must be recorded before the time between them is asked for.")
        return 1000 * (end_event._seconds - self._seconds)


class Inspected(Observer):
    """Lets a launch reach a device only after its rehearsal on the host."""

    def unobserved(self, kernel: str, reason: str) -> None:
        raise Unavailable(
            tr("{kernel} cannot be inspected here: {reason}").format(kernel=kernel, reason=reason)
        )


class _Collector(Observer):
    reads_memory = False

    def __init__(self) -> None:
        self.launches: list[Launch] = []

    def launch(self, launch: Launch) -> None:
        self.launches.append(launch)
