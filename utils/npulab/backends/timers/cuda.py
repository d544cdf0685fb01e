"""Device time on an NVIDIA GPU, from torch.profiler."""

from collections.abc import Iterable
from itertools import pairwise

import pandas as pd
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity, profile

from npulab.backends.timers.quiet import quiet
from npulab.backends.timers.timing import ACTIVE, WARM_UP, Call, Timing, warm_host_time_us
from npulab.errors import SetupError
from npulab.language import tr

Kernel = tuple[str, float]


def time_call(call: Call, *, runs: int = ACTIVE) -> Timing:
    with quiet() as printed:
        host_us = warm_host_time_us(call, torch.cuda.synchronize)
        calls = kernels_by_call(_record(call, WARM_UP + runs))[-runs:]
        if not calls:
            raise SetupError(
                tr(
                    "torch.profiler recorded nothing on the GPU. Another profiler may be running, or this machine "
                    "may not allow profiling.\n{printed}"
                ).format(printed=printed()[-1000:])
            )
    rows = [(step, *kernel) for step, kernels in enumerate(calls) for kernel in kernels]
    samples = tuple(float(sum(duration for _, duration in kernels)) for kernels in calls)
    return Timing(samples, "device", host_us, pd.DataFrame(rows, columns=["step", "name", "duration_us"]))


def _record(call: Call, calls: int) -> Iterable[FunctionEvent]:
    # The host's and the GPU's clocks differ by more than a small kernel lasts, so calls are told apart
    # on the GPU's own timeline, by a kernel that no lesson runs: filling a complex number.
    marker = torch.empty(1, dtype=torch.complex128, device="cuda")
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        marker.fill_(1)
        for _ in range(calls):
            call()
            torch.cuda.synchronize()
            marker.fill_(1)
        torch.cuda.synchronize()
    return profiler.events() or []


def kernels_by_call(events: Iterable[FunctionEvent]) -> list[list[Kernel]]:
    """The name and duration of each kernel, copy and fill that ran between one marker and the next."""
    # A `record_function` range, such as torch.compile's, is repeated on the GPU's timeline.
    work = [e for e in events if e.device_type == DeviceType.CUDA and not e.is_user_annotation]
    work.sort(key=lambda event: event.time_range.start)
    kernels = [(event.name, event.time_range.elapsed_us()) for event in work]
    markers = [i for i, (name, _) in enumerate(kernels) if "FillFunctor" in name and "complex" in name]
    return [kernels[start + 1 : end] for start, end in pairwise(markers)]
