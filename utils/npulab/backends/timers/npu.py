"""Device time on an Ascend NPU, from torch_npu.profiler."""

import tempfile
from pathlib import Path

import pandas as pd
import torch_npu

from npulab.backends.timers.quiet import quiet
from npulab.backends.timers.timing import ACTIVE, SKIPPED, WARM_UP, Call, Timing, warm_host_time_us
from npulab.errors import SetupError
from npulab.language import tr
from npulab.msprof.kernels import read_kernels
from npulab.system import paths


def time_call(call: Call, *, runs: int = ACTIVE) -> Timing:
    wait = torch_npu.npu.current_stream().synchronize
    with quiet() as printed, tempfile.TemporaryDirectory(dir=paths.cache("profiles")) as folder:
        host_us = warm_host_time_us(call, wait)
        with _profiler(folder, runs) as profiler:
            for _ in range(SKIPPED + WARM_UP + runs):
                call()
                # Before the step ends, so that its kernels are recorded as its own.
                wait()
                profiler.step()
        # The profiler catches its own errors and only prints them.
        files = list(Path(folder).glob("*_ascend_pt/ASCEND_PROFILER_OUTPUT/kernel_details.csv"))
        if not files:
            raise SetupError(
                tr(
                    "torch_npu's profiler wrote no kernel_details.csv. Either the function launches nothing on the "
                    "NPU, or CANN's `msprof` could not parse the capture: source CANN's set_env.sh and start again. "
                    "The profiler printed:\n{printed}"
                ).format(printed=printed()[-2000:])
            )
        kernels, _ = read_kernels(files)
    return Timing(time_by_call(kernels, runs), "device", host_us, kernels)


def _profiler(folder: str, runs: int) -> "torch_npu.profiler.profile":
    api = torch_npu.profiler
    return api.profile(
        activities=[api.ProfilerActivity.CPU, api.ProfilerActivity.NPU],
        schedule=api.schedule(wait=0, warmup=WARM_UP, active=runs, repeat=1, skip_first=SKIPPED),
        on_trace_ready=api.tensorboard_trace_handler(folder),
        record_shapes=True,
        experimental_config=api._ExperimentalConfig(
            profiler_level=api.ProfilerLevel.Level1,
            aic_metrics=api.AiCMetrics.PipeUtilization,
            export_type=api.ExportType.Text,
        ),
    )


def time_by_call(kernels: pd.DataFrame, runs: int) -> tuple[float, ...]:
    """The summed kernel time of each recorded call."""
    if "step" in kernels and kernels["step"].notna().all():
        return tuple(kernels.groupby("step")["duration_us"].sum())
    # torch_npu leaves out the step where it cannot match a kernel to the call that launched it.
    if len(kernels) % runs == 0:
        return tuple(kernels["duration_us"].to_numpy().reshape(runs, -1).sum(axis=1).tolist())
    raise SetupError(
        tr(
            "The profiler recorded {count} kernels in {runs} calls, and not which call launched each. Profile a "
            "function that launches the same kernels every time."
        ).format(count=len(kernels), runs=runs)
    )
