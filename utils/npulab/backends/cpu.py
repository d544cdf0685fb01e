"""No accelerator: Triton-Ascend's front end, then our executor."""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from npulab import chips
from npulab.backends.base import Backend, HostEvent
from npulab.errors import KernelError
from npulab.executor.ttir.launcher import execute, module_of
from npulab.language import join, tr
from npulab.launch import Launch, own_stage
from npulab.npuir.compiler import compile_launch
from npulab.timing.kernels import predict
from npulab.triton_ascend import installation, patches
from npulab.triton_ascend.frontend import FrontEnd
from npulab.usercode.location import quote_caller

_trial_us: ContextVar[list[float] | None] = ContextVar("trial_us", default=None)
"""While an autotuner times a configuration, the simulated time of each launch."""


class CpuBackend(Backend):
    name = "cpu"
    device = torch.device("cpu")
    vector_cores, cube_cores = chips.DEFAULT.vector_cores, chips.DEFAULT.cube_cores

    def __init__(self) -> None:
        super().__init__()
        self.device_name = tr("this machine's {machine} CPU").format(machine=platform.machine())
        self.front_end = FrontEnd(installation.ours())
        installation.load_ours()
        self.front_end.worker.start()
        self.blind = patches.install()
        interface = SimpleNamespace(Event=HostEvent, synchronize=lambda device=None: None)
        driver = {
            "get_benchmarker": lambda: self._time_configuration,
            "get_device_interface": lambda: interface,
            "get_empty_cache_for_benchmark": lambda: torch.empty(0),
        }
        patches.replace_device(self.front_end, self._run, driver)
        patches.report_core_counts(self.cube_cores, self.vector_cores)

    def synchronize(self) -> None:
        """A launch has run by the time it returns."""

    def _run(self, launch: Launch) -> None:
        times = _trial_us.get()
        launch = replace(launch, grid=_whole(launch.grid), tuning=times is not None)
        self._require_reachable(launch)
        with own_stage():
            rejected = launch.tuning and not compile_launch(launch).ok
        if rejected:
            raise _Rejected
        with torch._C.DisableTorchFunction(), own_stage():
            for observer in self.observers:
                observer.launch(launch)
            if times is not None and launch.programs:
                times.append(predict(launch, compile_launch(launch).module, chips.DEFAULT).duration_us)
            if not self.skipping:
                execute(launch, [observer for observer in self.observers if observer.reads_memory])

    def _require_reachable(self, launch: Launch) -> None:
        """Triton-Ascend 3.2.0 does not look at a pointer, so only one that the kernel uses does harm."""
        for place, (name, value) in enumerate(launch.arguments.items() if self.device.type == "npu" else ()):
            is_on_host = isinstance(value, torch.Tensor) and value.is_cpu and value.numel()
            if is_on_host and module_of(launch).kernel.regions[0][0].arguments[place].users:
                problem = tr(
                    "{name} is a tensor on the host, which an NPU cannot reach. Move it with .npu()."
                )
                raise KernelError("compile", join("\n", [problem.format(name=name), quote_caller()]))

    def _time_configuration(
        self, call: Callable[[], None], quantiles: Sequence[float], **repeats: Any
    ) -> list[float]:
        """The autotuner's clock: simulated milliseconds. As on an NPU, what does not compile never wins."""
        outer = _trial_us.set(times := [0.0])
        try:
            call()
        except _Rejected:
            times.append(math.inf)
        finally:
            _trial_us.reset(outer)
        return [sum(times) / 1000 for _ in quantiles]


class _Rejected(Exception):
    """Huawei's compiler refuses the configuration that an autotuner is timing."""


def _whole(grid: tuple[Any, Any, Any]) -> tuple[int, int, int]:
    if not all(hasattr(size, "__index__") and size >= 0 for size in grid):
        raise KernelError(
            "grid-limit",
            tr(
                "The grid is {grid}, and each side must be a whole number of programs, 0 or more. Use "
                "triton.cdiv(n, BLOCK) to divide and round up."
            ).format(grid=grid),
        )
    x, y, z = map(operator.index, grid)
    return x, y, z
