"""The interface through which checks, traces and counters see a launch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from npulab.capture.kernels import KernelCall
from npulab.executor.memory import Buffer, Memory
from npulab.launch import Launch
from npulab.mlir.ir import Op

AccessKind = Literal["load", "store", "atomic"]
Combine = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], list[np.ndarray]]


@dataclass(slots=True)
class Access:
    """The lanes of one load, store or atomic that are switched on and point into one tensor."""

    kind: AccessKind
    op: Op
    program: int
    buffer: Buffer
    index: slice | np.ndarray
    """The elements' offsets in `buffer`; a slice where they are consecutive."""
    lanes: int
    nbytes: int
    values: np.ndarray | None = None
    """What a store is about to write, one for each offset."""
    punned: bool = False
    """Whether the pointer was cast to another width, so that lanes and elements do not match."""
    counts: np.ndarray | None = None
    """In a batch, how many of the lanes belong to `program` and to each program after it."""

    @property
    def offsets(self) -> np.ndarray:
        return np.arange(self.index.start, self.index.stop) if isinstance(self.index, slice) else self.index

    def by_program(self) -> Iterator["Access"]:
        if self.counts is None:
            yield self
            return
        end, index = 0, self.index
        for program, count in enumerate(self.counts.tolist(), self.program):
            own = slice(end, end := end + count)
            if count:
                yield replace(
                    self,
                    program=program,
                    index=slice(index.start + own.start, index.start + end)
                    if isinstance(index, slice)
                    else index[own],
                    lanes=count,
                    nbytes=count * self.buffer.itemsize,
                    values=None if self.values is None else self.values[own],
                    counts=None,
                )


class Observer:
    """Override what you need. Raising from any method stops the launch."""

    reads_memory = True
    """False spares a device back end the rehearsal that all methods but `launch` need."""

    def launch(self, launch: Launch) -> None:
        """A launch is about to run."""

    def ended(self, call: KernelCall) -> None:
        """A launch of any language has ended, or has failed with `call.error`."""

    def unobserved(self, kernel: str, reason: str) -> None:
        """The launch runs on a device, and could not be rehearsed to its end on the executor."""

    def start(self, launch: Launch, memory: Memory) -> None:
        """The executor has found the launch's tensors, and its first program is next."""

    def finish(self, launch: Launch, memory: Memory) -> None:
        """The last program has ended."""

    def tick(self, op: Op, program: int) -> None:
        """A program, or an iteration of the loop `op`, begins."""

    def barrier(self) -> None:
        """All programs have reached a barrier, so what follows cannot race with what came before."""

    def access(self, access: Access) -> None:
        """An access is within bounds, and happens next."""

    def batch(self, access: Access) -> None:
        """The same for several programs, none of which touches what another of them stores."""
        if type(self).access is not Observer.access:
            for each in access.by_program():
                self.access(each)

    def masked(self, access: Callable[[], list[Access]]) -> None:
        """A mask switched lanes off. Calling `access` tells where they pointed, in bounds or not."""

    def fault(self, access: Access) -> None:
        """These lanes are out of bounds. The launch fails next, unless this is a load in compiled code."""

    def padding(self, op: Op) -> Any:
        """A value for the switched-off lanes of the load `op`, or None to leave them as they are."""

    def combine(self, op: Op, combine: Combine, tiles: Sequence[np.ndarray]) -> None:
        """A scan or reduction is about to fold `tiles` along their last axis, with a custom function."""


class Traffic(Observer):
    """Counts what the launches move to and from global memory. An atomic lane counts as a write."""

    def __init__(self) -> None:
        self.launches = self.bytes_read = self.bytes_written = self.atomics = 0
        self.complete = True

    def launch(self, launch: Launch) -> None:
        self.launches += not launch.tuning

    def unobserved(self, kernel: str, reason: str) -> None:
        self.complete = False

    def start(self, launch: Launch, memory: Memory) -> None:
        self._counting = not launch.tuning

    def access(self, access: Access) -> None:
        if not self._counting:
            return
        if access.kind == "load":
            self.bytes_read += access.nbytes
        else:
            self.bytes_written += access.nbytes
            self.atomics += access.lanes * (access.kind == "atomic")

    batch = access
