"""An IPython extension that measures a notebook's kernels on the device, for `npulab report`."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from npulab import backends
from npulab.capture.kernels import Proceed, intercept
from npulab.errors import Explained
from npulab.triton_ascend import patches

FILE_VARIABLE = "NPULAB_KERNEL_TIMES"
"""Names the file that gets a line of JSON for each measurement."""
RUNS = 10

_largest: dict[str, patches.Call] = {}
"""For each Triton kernel, the launch with the most data among those that ran without an error."""
_subscription = contextlib.ExitStack()


def load_ipython_extension(shell: Any) -> None:
    _subscription.enter_context(intercept(_remember, patches.on_call))
    shell.events.register("post_run_cell", _record_profile)


def _remember(call: patches.Call, proceed: Proceed) -> Any:
    result = proceed()
    if not (call.warmup or call.tuning):
        _largest[call.name] = max(call, _largest.get(call.name, call), key=_bytes)
    return result


def _bytes(call: patches.Call) -> int:
    return sum(getattr(value, "nbytes", 0) for value in call.arguments().values())


def _record_profile(cell: Any) -> None:
    if type(cell.result).__module__ != "npulab.profiling.profile":
        return
    profile = cell.result
    rows = profile.simulated.rename(columns={"duration_us": "simulated_us", "source": "simulated"})
    rows = rows[["case", "name", "simulated_us", "simulated"]]
    if profile.on_device:
        rows = rows.join(profile.table[["duration_us", "low_us", "high_us", "clock"]])
    for row in json.loads(rows.to_json(orient="records")):
        _write({"source": "profile", "cell": cell.execution_count} | row)


def measure() -> None:
    """Launches each kernel again under the device's profiler. Host time says nothing, so `cpu` does none."""
    _subscription.close()
    backend = backends.active()
    if not (_largest and backend.rehearses):
        return

    def launch_all() -> None:
        for call in _largest.values():
            call.repeat()

    kernels = backend.time(launch_all, runs=RUNS).kernels
    assert kernels is not None, "a device's timer lists its kernels"
    for name, call in _largest.items():
        # CANN keeps the last 49 characters of a name, and may add a suffix.
        rows = kernels[kernels["name"].str.fullmatch(rf"{name[-49:]}(_mix_ai[cv]|_\d+)?")]
        ratios = rows.filter(like="_ratio").median().dropna().to_dict()
        arguments = {key: _describe(value) for key, value in call.arguments().items()}
        duration = rows["duration_us"].median() if len(rows) else None
        launch = {
            "source": "launch",
            "name": name,
            "grid": list(map(int, call.grid_size())),
            "arguments": arguments,
        }
        _write(launch | {"duration_us": duration, "clock": "device", **ratios} | _predicted(call))


def _predicted(call: patches.Call) -> dict[str, Any]:
    """What the timing model says of the same launch, so that the measurement can correct it."""
    from npulab.profiling.simulation import simulate

    try:
        result = simulate(call.repeat)
    except Explained as error:
        return {"simulated_us": None, "simulated": str(error).splitlines()[0]}
    ratios = {f"{pipe}_ratio": ratio for pipe, ratio in result.longest.ratios.items()}
    return {"simulated_us": result.duration_us, "simulated": result.source, "simulated_ratios": ratios}


def _describe(value: Any) -> Any:
    if hasattr(value, "shape"):
        return {"shape": list(value.shape), "dtype": str(value.dtype).removeprefix("torch.")}
    return value if isinstance(value, int | float) else str(value)


def _write(measurement: dict[str, Any]) -> None:
    with Path(os.environ[FILE_VARIABLE]).open("a") as file:
        print(json.dumps(measurement), file=file)
