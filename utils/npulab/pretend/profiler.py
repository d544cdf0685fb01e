"""`torch_npu.profiler` while we pretend: torch's profiler on the host, under torch_npu's names."""

import os
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import Enum
from pathlib import Path
from typing import Any

import torch.profiler
from torch.profiler import ProfilerAction  # noqa: F401

from npulab.capture import kernels
from npulab.triton_ascend import patches

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1 Level2 Level_none")
AiCMetrics = Enum(
    "AiCMetrics",
    "PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB ResourceConflictRatio L2Cache "
    "MemoryAccess AiCoreNone",
)
ExportType = Enum("ExportType", {"Db": "db", "Text": "text"}, type=str)
HostSystem = Enum("HostSystem", "CPU MEM DISK NETWORK OSRT")

_SETTINGS = (
    *("profiler_level", "aic_metrics", "l2_cache", "msprof_tx", "mstx", "data_simplification"),
    *("record_op_args", "op_attr", "gc_detect_threshold", "export_type", "host_sys", "mstx_domain_include"),
    *("mstx_domain_exclude", "sys_io", "sys_interconnection"),
)


class _ExperimentalConfig:
    """All of these settings are about the device, so they are checked for spelling and then unused."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        for name in settings.keys() - set(_SETTINGS):
            raise TypeError(f"_ExperimentalConfig got an unexpected keyword argument {name!r}")


def supported_activities() -> set[ProfilerActivity]:
    return set(ProfilerActivity)


def schedule(wait: int, active: int, warmup: int = 0, repeat: int = 0, skip_first: int = 0) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return torch.profiler.schedule(
            wait=wait, warmup=warmup, active=active, repeat=repeat, skip_first=skip_first
        )


def tensorboard_trace_handler(
    dir_name: str | None = None,
    worker_name: str | None = None,
    analyse_flag: bool = True,
    async_mode: bool = False,
) -> Callable[[Any], None]:
    def save(profiler: Any) -> None:
        folder = Path(dir_name or ".")
        folder.mkdir(parents=True, exist_ok=True)
        profiler.export_chrome_trace(str(folder / f"host_only_{os.getpid()}_{time.time_ns()}.pt.trace.json"))

    return save


class profile(torch.profiler.profile):
    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        experimental_config: _ExperimentalConfig | None = None,
        use_cuda: bool | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(activities=[torch.profiler.ProfilerActivity.CPU], **settings)
        self.preset_metadata_json("npulab", '"Host times only. No NPU took part."')
        self._running: ExitStack | None = None

    # Programs call these inside a `with` block too, which torch_npu lets pass and torch does not.
    def start(self) -> None:
        if self._running is None:
            self._running = ExitStack()
            self._running.enter_context(kernels.intercept(_record_launch, patches.on_call))
            super().start()

    def stop(self) -> None:
        if self._running is not None:
            with self._running:
                self._running = None
                super().stop()


def _record_launch(call: patches.Call, proceed: kernels.Proceed) -> Any:
    """torch's profiler would not see a Triton launch."""
    with torch.profiler.record_function(f"{call.name} (host)"):
        return proceed()


OFFERED = """
    AiCMetrics ExportType HostSystem ProfilerAction ProfilerActivity ProfilerLevel _ExperimentalConfig profile
    schedule supported_activities tensorboard_trace_handler
"""
