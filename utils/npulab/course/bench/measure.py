"""Runs the lessons' kernels on this back end: checks each against torch, then times it beside its rivals."""

import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from math import prod
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from npulab import backends
from npulab.course import cells
from npulab.course.bench.fingerprint import fingerprint
from npulab.course.bench.results import COMPILED, EAGER, KERNEL, Measurement, Result, Time
from npulab.course.bench.suite import ELEMENTS, FLASH, SDPA, Benchmark, Random

Lesson = Mapping[str, Any]


def run(
    benchmarks: Sequence[Benchmark],
    *,
    with_compile: bool = True,
    announce: Callable[[str], object] = lambda name: None,
) -> Result:
    """One kernel that is wrong, or that this device refuses, is reported and costs none of the others."""
    backend = backends.active()
    lesson = cache(cells.load)
    copy_bytes, copy = _copy()
    measurements, failures = {}, {}
    for benchmark in benchmarks:
        announce(benchmark.name)
        try:
            measurements[benchmark.name] = measure(benchmark, lesson(benchmark.lesson), with_compile)
        except Exception as error:
            failures[benchmark.name] = _summary(error)
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return Result(
        backend.name, backend.device_name, date, _versions(), copy_bytes, copy, measurements, failures
    )


def measure(benchmark: Benchmark, lesson: Lesson, with_compile: bool) -> Measurement:
    backend = backends.active()
    wanted = benchmark.inputs(ELEMENTS[backend.name])
    tensors = [_tensor(random) for random in wanted]
    inputs = [*tensors, *benchmark.scalars]
    settings = dict(benchmark.settings.get(backend.name, {}))
    launcher, reference = lesson[benchmark.name], lesson[benchmark.reference]
    kernel = partial(launcher, **settings)

    # The kernel goes first, or its `torch.empty` could be handed memory that still holds torch's answer.
    output = kernel(*inputs)
    torch.testing.assert_close(output, reference(*inputs), rtol=benchmark.tolerance, atol=benchmark.tolerance)

    times = {KERNEL: _time(kernel, inputs), EAGER: _time(reference, inputs)}
    rivals = {COMPILED: _compiled(reference)} if with_compile else {}
    rivals |= {label: lesson[name] for label, name in benchmark.rivals.items()}
    if SDPA in rivals and backend.name == "cuda":
        rivals[FLASH] = sdpa_kernel(SDPBackend.FLASH_ATTENTION)(rivals[SDPA])
    untimed = {}
    for label, rival in rivals.items():
        try:
            times[label] = _time(rival, inputs)
        except Exception as error:
            untimed[label] = _summary(error)
    return Measurement(
        name=benchmark.name,
        fingerprint=fingerprint(launcher),
        inputs=str(max(wanted, key=lambda random: prod(random.shape))),
        settings=settings,
        bytes_moved=sum(tensor.nbytes for tensor in (*tensors, output)),
        operations=benchmark.operations(wanted),
        times=times,
        untimed=untimed,
    )


def _tensor(random: Random) -> torch.Tensor:
    dtype, device = getattr(torch, random.dtype), backends.active().device
    if random.below is None:
        return torch.randn(random.shape, dtype=dtype, device=device)
    return torch.randint(random.below, random.shape, dtype=dtype, device=device)


def _compiled(reference: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles at its first call, so that a torch.compile that refuses costs only its own time."""
    made = cache(lambda: torch.compile(reference, dynamic=False, fullgraph=True))
    return lambda *inputs: made()(*inputs)


def _copy() -> tuple[int, Time]:
    source = _tensor(Random((ELEMENTS[backends.active().name],)))
    return 2 * source.nbytes, _time(torch.empty_like(source).copy_, [source])


def _time(fn: Callable[..., Any], inputs: Sequence[Any]) -> Time:
    timing = backends.active().time(lambda: fn(*inputs))
    return Time(*(round(time, 3) for time in (timing.median_us, timing.low_us, timing.high_us)))


def _versions() -> dict[str, str]:
    """Of the modules that ran. Package metadata would name upstream Triton even where Triton-Ascend ran."""
    loaded = {name: sys.modules[name] for name in ("torch", "torch_npu", "triton") if name in sys.modules}
    return {"Python": platform.python_version()} | {name: str(m.__version__) for name, m in loaded.items()}


def _summary(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:600]
