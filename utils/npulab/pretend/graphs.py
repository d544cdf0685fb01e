"""NPU graphs while we pretend: a capture lists the operators and launches, and a replay calls them again.

A device computes nothing during a capture. We do, to get tensors of the right shapes, and undo it at the end.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from npulab.capture.kernels import KernelCall, Proceed
from npulab.capture.operators import Listener, TorchCall, recording
from npulab.capture.steps import Step
from npulab.executor.hivm.core import UNDEFINED
from npulab.pytorch.tensors import storages_of

OFFERED = "NPUGraph graph graph_pool_handle is_current_stream_capturing"
_capturing: list["NPUGraph"] = []


class _Capture(Listener):
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.before: dict[torch.UntypedStorage, torch.UntypedStorage | None] = {}
        """What each storage held before the capture wrote it, or None if the capture made it."""

    def _keep(self, tensors: Any) -> None:
        for storage in storages_of(tensors) - self.before.keys():
            self.before[storage] = storage.clone()

    def operator(self, call: TorchCall, proceed: Proceed) -> Any:
        to_host = call.args[0].device if call.name == "copy_" else call.kwargs.get("device")
        waits = to_host == torch.device("cpu") and not (call.kwargs.get("non_blocking") or any(call.args[2:]))
        reads_values = waits or torch.Tag.data_dependent_output in call.func.tags
        if reads_values and any(map(_is_on_npu, storages_of(call.tensors))):
            raise RuntimeError("A graph is being captured, so an NPU tensor has no values to read yet.")
        if torch.Tag.inplace_view in call.func.tags:
            return proceed()
        self._keep(written := call.written)
        result = proceed()
        made = storages_of(result) - storages_of(call.tensors)
        self.before.update(dict.fromkeys(made))
        if made or written:
            self.steps.append(Step(functools.partial(call.func, *call.args, **call.kwargs), written, result))
        return result

    def kernel(self, call: KernelCall, proceed: Proceed) -> Any:
        if call.tuning:
            raise RuntimeError(f"{call.name} cannot be tuned during a capture. Call it once before.")
        self._keep(call.tensors)
        result = proceed()
        self.steps.append(Step(call.again(), call.tensors))
        return result

    def undo(self) -> None:
        for storage, before in self.before.items():
            if _is_on_npu(storage):
                storage.fill_(UNDEFINED) if before is None else storage.copy_(before)  # type: ignore[attr-defined]


def _is_on_npu(storage: torch.UntypedStorage) -> bool:
    return storage.device.type == "npu"


class NPUGraph:
    def __init__(self) -> None:
        self._steps: list[Step] | None = None
        self._hooks = ExitStack()

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global") -> None:
        if _capturing or self._steps is not None:
            raise RuntimeError("Only one capture may run at a time, and each needs a new or a reset graph.")
        _capturing.append(self)
        self._capture = _Capture()
        self._hooks.enter_context(recording(self._capture))

    def capture_end(self) -> None:
        _capturing.remove(self)
        self._hooks.close()
        self._capture.undo()
        # Work on the host alone is no part of a graph.
        self._steps = [step for step in self._capture.steps if any(map(_is_on_npu, step.touches))]
        del self._capture

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("This graph has captured nothing, so it cannot be replayed.")
        for step in self._steps:
            step.run()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> tuple[int, int]:
        return graph_pool_handle()


@contextmanager
def graph(
    npu_graph: NPUGraph,
    pool: object = None,
    stream: object = None,
    auto_dispatch_capture: bool = False,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    npu_graph.capture_begin(pool, capture_error_mode)
    try:
        yield
    finally:
        npu_graph.capture_end()


def graph_pool_handle() -> tuple[int, int]:
    """Graphs share no memory here, so one token serves all."""
    return 0, 1


def is_current_stream_capturing() -> bool:
    return bool(_capturing)
