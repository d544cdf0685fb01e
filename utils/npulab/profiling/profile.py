"""`lab.profile`: times several functions on the same inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import nan
from typing import Any, Literal, get_args

import pandas as pd
import torch

from npulab import backends
from npulab.backends.timers import cpu
from npulab.backends.timers.quiet import quiet
from npulab.backends.timers.timing import Timing
from npulab.capture import kernels, operators
from npulab.capture.kept import preserved
from npulab.errors import KernelError, Unavailable
from npulab.executor.observer import Traffic
from npulab.language import tr
from npulab.profiling import dry_run, simulation
from npulab.pytorch import tracing
from npulab.pytorch.tensors import copy_inputs, tensors_in
from npulab.timing.operators import traffic
from npulab.triton_ascend.diagnostics import explained
from npulab.usercode.introspection import Function, require_launcher

MAX_ENTRIES = 64
"""Functions times cases. More would not fit in one readable plot."""
EAGER_BYTES = 2 << 20
"""On `cpu`, the host's time for larger inputs is measured only when `table` is read, since that takes long."""

Clock = Literal["chip", "host"]
_NOT_SIMULATED = {
    "ub-overflow": tr("does not fit on the chip"),
    "compile": tr("does not compile for Ascend"),
    "no-kernel": tr("launches nothing"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    simulated: pd.DataFrame
    """A row for each case and function, from the timing model. `note` says why a `duration_us` is missing."""
    device_name: str
    clock: Clock
    """Which times the plot shows."""
    on_device: bool
    measure: Callable[[], tuple[pd.DataFrame, pd.DataFrame]]

    @property
    def table(self) -> pd.DataFrame:
        """The same rows as measured. `duration_us` is the median, between `low_us` and `high_us`."""
        return self.measure()[0]

    @property
    def kernels(self) -> pd.DataFrame:
        """A row for each kernel that a device's profiler recorded. Empty on the `cpu` back end."""
        return self.measure()[1] if backends.active().rehearses else pd.DataFrame()

    def __repr__(self) -> str:
        return f"<profile: {', '.join(self.simulated['name'].unique())}>"

    def __str__(self) -> str:
        columns = {"duration_us": "simulated_us", "roofline_us": "roofline_us", "bottleneck": "bottleneck"}
        shown = self.simulated[["case", "name", *columns, "source"]].rename(columns=columns)
        if self.on_device or self.clock == "host":
            shown.insert(2, f"measured_us on {self.device_name}", self.table["duration_us"])
        shown["bottleneck"] = shown["bottleneck"].fillna(self.simulated["note"])
        return shown.to_string(index=False, float_format="{:,.1f}".format, na_rep="-")


def profile(
    functions: Mapping[str, Function] | Function,
    *inputs: Any,
    cases: Mapping[Any, Any] | None = None,
    clock: Clock = "chip",
) -> Profile:
    """Times each function on its own copy of the inputs: by the timing model, and on a device by its profiler.

    lab.profile({"triton": add, "torch": torch.add}, x, y)
    lab.profile({"triton": add, "torch": torch.add}, cases={"fp32": (x, y), "int8": (a, b)})

    With `clock="host"`, the plot shows the host's time in place of the simulated time.
    """
    named, labelled = _named(functions), _labelled(inputs, cases)
    if clock not in get_args(Clock):
        raise ValueError(f'clock is "chip" or "host", not {clock!r}.')
    if len(named) * len(labelled) > MAX_ENTRIES:
        raise ValueError(
            f"{len(named)} functions on {len(labelled)} cases are more than the {MAX_ENTRIES} entries that "
            "one profile holds. Split them over several calls."
        )
    backend = backends.active()
    entries = [(case, name, fn, given) for case, given in labelled.items() for name, fn in named.items()]
    emulated: set[str] = set()

    def note(call: kernels.KernelCall, proceed: kernels.Proceed) -> Any:
        emulated.add(call.emulated)
        return proceed()

    with kernels.intercept(note):
        simulated = pd.DataFrame(
            {"case": case, "name": name, **_simulate(fn, given)} for case, name, fn, given in entries
        )

    @cache
    def measure() -> tuple[pd.DataFrame, pd.DataFrame]:
        rows, on_chip = [], []
        for case, name, fn, arguments in entries:
            try:
                timing, figures = _measure(fn, copy_inputs(arguments))
            except Exception as error:
                raise explained(error) from None
            rows.append({"case": case, "name": name, **figures})
            if timing.kernels is not None:
                on_chip.append(timing.kernels.assign(case=case, function=name))
        recorded = pd.concat(on_chip, ignore_index=True) if on_chip else pd.DataFrame()
        return pd.DataFrame(rows).assign(simulated_us=simulated["duration_us"]), recorded

    is_small = all(
        sum(each.nbytes for each in tensors_in(given)) <= EAGER_BYTES for given in labelled.values()
    )
    # A device has nothing to measure of a launch whose values are computed elsewhere.
    on_device = backend.rehearses and not any(emulated)
    if on_device or clock == "host" or is_small:
        measure()
    return Profile(simulated, backend.device_name, clock, on_device, measure)


def _simulate(fn: Function, inputs: Sequence[Any]) -> dict[str, Any]:
    try:
        with quiet():
            result = simulation.run(fn, inputs)
    except (KernelError, Unavailable) as error:
        # The measurement raises what this back end cannot run. It may run what an Ascend chip cannot.
        why = _NOT_SIMULATED.get(getattr(error, "kind", ""), str(error))
        missing = dict.fromkeys(("duration_us", "roofline_us", "bytes_read", "bytes_written"), nan)
        return {
            **missing,
            "bottleneck": None,
            "bound": None,
            "source": "",
            "calibrated": True,
            "note": why.splitlines()[0],
            "why": why,
        }
    longest = result.longest
    note = (
        tr("no cost for {operations}").format(operations=", ".join(result.uncosted))
        if result.uncosted
        else ""
    )
    return {
        "duration_us": result.duration_us,
        "roofline_us": result.roofline_us,
        "bytes_read": sum(each.bytes_read for each in result.predictions),
        "bytes_written": sum(each.bytes_written for each in result.predictions),
        # Huawei's products load each operand several times, in tiles that we do not know.
        "bytes_are_least": any(
            each.programs is None and "aic_mac" in each.ratios for each in result.predictions
        ),
        "bottleneck": longest.bottleneck.cause,
        "bound": longest.bottleneck.brief,
        "source": result.source,
        "calibrated": longest.calibrated,
        "note": note,
        "why": note,
        "kernel": longest.name,
        **{f"{pipe}_ratio": ratio for pipe, ratio in longest.ratios.items()},
    }


def _named(functions: Mapping[str, Function] | Function) -> dict[str, Function]:
    if callable(functions):
        functions = {getattr(functions, "__name__", type(functions).__name__): functions}
    if not isinstance(functions, Mapping) or not functions:
        raise TypeError('Name the functions to time, as in lab.profile({"triton": f, "torch": g}, x, y).')
    for name, fn in functions.items():
        require_launcher(fn, repr(name))
    return {str(name): fn for name, fn in functions.items()}


def _labelled(inputs: Sequence[Any], cases: Mapping[Any, Any] | None) -> dict[str, tuple[Any, ...]]:
    if cases is None:
        return {"": tuple(inputs)}
    if inputs or not isinstance(cases, Mapping) or not cases:
        raise TypeError('Give either inputs or cases, as in cases={"fp32": (x, y), "int8": (a, b)}.')
    return {
        str(label).removeprefix("torch."): (given,) if isinstance(given, torch.Tensor) else tuple(given)
        for label, given in cases.items()
    }


def _measure(fn: Function, inputs: Sequence[Any]) -> tuple[Timing, dict[str, Any]]:
    backend, call, count = backends.active(), partial(fn, *inputs), _Count()
    with preserved(fn, *inputs, leave=inputs, recorded=True) as kept, backend.observe(alone=True):
        # Watching takes time, so it has a call of its own. That also finds the tensors to put back.
        with (
            quiet(),
            backend.observe(count),
            tracing.eagerly(count.compiled),
            operators.recording(dry_run.Operators(count.operator), kept),
        ):
            call()
        timing = cpu.time_call(call) if count.emulated else backend.time(call)
    is_counted = count.complete and timing.clock == "host"
    return timing, {
        "duration_us": timing.median_us,
        "low_us": timing.low_us,
        "high_us": timing.high_us,
        "clock": timing.clock,
        "runs": len(timing.samples_us),
        "host_us": timing.host_us,
        "bytes_read": count.bytes_read if is_counted else nan,
        "bytes_written": count.bytes_written if is_counted else nan,
        "includes_compiling": count.emulated,
    }


class _Count(Traffic):
    """Adds torch's operators to the bytes that the executor counts."""

    def __init__(self) -> None:
        super().__init__()
        self.reads_memory, self.emulated = not backends.active().rehearses, False

    def ended(self, call: kernels.KernelCall) -> None:
        self.complete &= call.language.on_executor
        self.emulated |= bool(call.emulated)

    def operator(self, name: str, pointwise: bool, args: Any, kwargs: Any, result: Any) -> None:
        read, written = traffic(name, args, kwargs, result)
        self.bytes_read, self.bytes_written = self.bytes_read + read, self.bytes_written + written
        self.complete &= not operators.is_in_backward()

    def compiled(self) -> None:
        self.complete = False
