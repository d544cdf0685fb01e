"""The smallest real use of each tool that the lessons need. A back end must be active before this loads."""

import functools

import torch

from npulab import backends, chips
from npulab.backends import trial
from npulab.errors import SetupError, Unavailable
from npulab.install import tools
from npulab.profiling.compilation import compile_for_npu
from npulab.pto import calculator
from npulab.pto import trial as pypto_trial
from npulab.triton_ascend import installation, samples
from npulab.triton_ascend.frontend import FrontEnd

SIDE = 16


def _row_sums(x: torch.Tensor) -> torch.Tensor:
    out = x.new_zeros(SIDE)
    samples.row_sums[(3,)](x, out, SIDE, SIDE, BLOCK=SIDE)
    return out


def _numbers() -> torch.Tensor:
    return torch.arange(SIDE * SIDE, dtype=torch.float32).reshape(SIDE, SIDE).to(backends.active().device)


def _require_equal(out: torch.Tensor, expected: torch.Tensor) -> str:
    backends.active().synchronize()
    if not torch.equal(out, expected):
        raise SetupError("It ran and gave wrong values. Please report this, with all that is printed here.")
    return "ran, and agrees with torch"


def triton_kernel() -> str:
    return _require_equal(_row_sums(_numbers()), _numbers().sum(1))


def profiler() -> str:
    timing = backends.active().time(functools.partial(_row_sums, _numbers()))
    return f"measured {timing.median_us:.1f} µs for that call on the device"


def inspection() -> str:
    """Runs the trial of the front end again, and so also replaces the answer in the cache."""
    backend, lost = (
        backends.active(),
        "Lost: bounds, races, traces, the compiler's report and simulated times.",
    )
    if backend.blind:
        raise Unavailable(f"{backend.blind}. {lost}")
    works = "bounds, races, the compiler's report and simulated times work, with"
    hosts_failure = ""
    if hosts := getattr(backend, "triton", None):
        if not (hosts_failure := trial.failure(FrontEnd(hosts), backend.compiler)):
            return f"{works} the host's Triton-Ascend {hosts.version}"
        hosts_failure = f"The host's Triton-Ascend {hosts.version} fails the trial: {hosts_failure}\n"
    ours = installation.ours()
    if failure := trial.failure(FrontEnd(ours), backend.compiler):
        raise SetupError(f"{hosts_failure}Triton-Ascend {ours.version} fails the trial: {failure}\n{lost}")
    if hosts_failure:
        raise Unavailable(
            f"{works} npulab's Triton-Ascend {ours.version}. Lost: the inspection of a kernel that only the "
            f"host's release compiles.\n{hosts_failure.strip()}"
        )
    return f"{works} Triton-Ascend {ours.version}"


def chip() -> str:
    backend = backends.active()
    if backend.chip != backend.device_name:
        raise Unavailable(
            f"npulab does not know the {backend.device_name}, so it compiles and simulates for the "
            f"{backend.chip}. Lost: this chip's own buffer sizes and simulated times."
        )
    if (timed := chips.timed_target().name) != backend.chip:
        return f"kernels are compiled for the {backend.chip}, and simulated for the {timed}"
    return f"kernels are compiled and simulated for the {backend.chip}"


def compilers() -> str:
    for tool in tools.COMPILERS:
        report = compile_for_npu(_row_sums, _numbers(), compiler=tool.version)
        if not report.ok:
            raise SetupError(f"{tool} refused a valid kernel. Delete {tool.folder} and run `npulab setup`.")
    return f"{' and '.join(tool.version for tool in tools.COMPILERS)} compiled that kernel"


def pypto_kernel() -> str:
    on_npu = backends.active().name == "npu"
    obstacle = pypto_trial.obstacle() if on_npu else None
    if (obstacle or not on_npu) and not calculator.is_built():
        raise Unavailable("Not tried, because the calculator is not built yet.")
    numbers = _numbers()[: pypto_trial.SIDE, : pypto_trial.SIDE].contiguous()
    agrees = _require_equal(pypto_trial.doubled(numbers), 2 * numbers)
    if obstacle:
        raise Unavailable(f"It {agrees}, but in PyPTO's verifier. Lost: PyPTO on the NPU, because {obstacle}")
    return agrees
