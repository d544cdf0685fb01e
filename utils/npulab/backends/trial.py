"""Tries whether a front end's IR can be inspected: read, run, compiled, run as compiled, and simulated."""

import hashlib
import json
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from npulab import chips
from npulab.errors import KernelError, SetupError
from npulab.executor.hivm import launcher as hivm
from npulab.executor.ttir import launcher as ttir
from npulab.launch import Launch, OwnFault
from npulab.npuir.compiler import compile_launch
from npulab.system import paths
from npulab.timing.kernels import predict
from npulab.triton_ascend import worker
from npulab.triton_ascend.frontend import FrontEnd

_FORMAT = 1
_SIDE = 16


def remembered_failure(front_end: FrontEnd, compiler: str) -> str:
    """As `failure`, which runs once for each installation."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(_record(front_end, compiler).read_bytes())["failure"]
    return failure(front_end, compiler)


def failure(front_end: FrontEnd, compiler: str) -> str:
    """What goes wrong with this front end. Empty if nothing does."""
    from npulab.triton_ascend import samples

    x = (torch.arange(_SIDE * _SIDE, dtype=torch.float32, device="cpu") % 7).reshape(_SIDE, _SIDE)
    sums = {"x_ptr": x, "out_ptr": x.new_zeros(_SIDE), "rows": _SIDE, "columns": _SIDE, "BLOCK": 2 * _SIDE}
    square = {"x_ptr": x, "out_ptr": torch.zeros_like(x), "SIDE": _SIDE}
    try:
        _inspect(front_end.describe(samples.row_sums, (3, 1, 1), sums), x.sum(1), compiler)
        _inspect(front_end.describe(samples.square, (1, 1, 1), square), x @ x, compiler)
        found = ""
    except Exception as error:
        cause = error.__cause__ if isinstance(error, OwnFault) else error
        found = f"{type(cause).__name__}: {str(cause).strip()}"
        # A killed process or a missing tool says nothing about the front end.
        if isinstance(error, SetupError) or (type(error) is KernelError and error.kind == "unchecked"):
            return found
    with suppress(OSError):
        paths.write_whole(_record(front_end, compiler), json.dumps({"format": _FORMAT, "failure": found}))
    return found


def _inspect(launch: Launch, expected: torch.Tensor, compiler: str) -> None:
    out = launch.arguments["out_ptr"]

    def require(holds: bool, what: str) -> None:
        if not holds:
            raise RuntimeError(f"{launch.name} {what}")

    memory = ttir.execute(launch)
    require(torch.equal(out, expected), "gave wrong values")
    require(any(op.location for op in ttir.module_of(launch).walk()), "lost its line numbers")
    kernel = compile_launch(launch, chips.DEFAULT.name, compiler)
    require(kernel.ok, f"was refused by ascendnpu-ir {compiler}")
    out.zero_()
    hivm.execute(launch, kernel.module, memory)
    require(torch.equal(out, expected), "gave wrong values as compiled")
    predict(launch, kernel.module, chips.DEFAULT)


def _record(front_end: FrontEnd, compiler: str) -> Path:
    """Installing either Triton or npulab again changes its name."""
    source = front_end.source
    files = (source.folder / "triton" / "__init__.py", Path(worker.__file__))
    key = _FORMAT, source, compiler, metadata.version("npulab"), [file.stat().st_ctime_ns for file in files]
    return paths.cache("trials") / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.json"
