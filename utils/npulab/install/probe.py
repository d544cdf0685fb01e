"""The doctor's child: imports npulab as a notebook does, and then tries real kernels.

It runs as a script, and appends a line of JSON for each finding to the file that it is given.
"""

import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path


def _try(subject: str, trial: Callable[[], str]) -> bool:
    try:
        status, detail = "ok", trial()
    except Exception as error:
        # By name, because the module that defines these may be the one that failed to import.
        kind = type(error).__name__
        status = "note" if kind == "Unavailable" else "problem"
        detail = str(error) if kind in ("SetupError", "Unavailable") else f"{kind}: {error}"
    with Path(sys.argv[1]).open("a") as results:
        print(json.dumps({"status": status, "subject": subject, "detail": detail}), file=results)
    return status == "ok"


def _back_end() -> str:
    backend = importlib.import_module("npulab.backends").active()
    return f"{backend.name}, on {backend.device_name}"


def main() -> None:
    if _try("back end", _back_end):
        from npulab import backends
        from npulab.install import trials

        backend = backends.active()
        _try("Triton kernel", trials.triton_kernel)
        if backend.rehearses:
            _try("profiler", trials.profiler)
        _try("inspection", trials.inspection)
        if backend.name == "npu":
            _try("chip", trials.chip)
        if not backend.blind:
            _try("Huawei's compiler", trials.compilers)
        _try("PyPTO kernel", trials.pypto_kernel)


if __name__ == "__main__":
    main()
