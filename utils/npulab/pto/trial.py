"""Decides whether PyPTO kernels can run on this host's NPU, by running one in another process."""

import functools
import hashlib
import importlib
import os
import pickle
import sys
from typing import Any

from npulab.errors import Explained
from npulab.language import tr
from npulab.pto import installation
from npulab.system import cann, isolate, paths

# A PyPTO that has no binary for this Python builds one at its first import, with CMake.
_LIMITS = isolate.Limits(seconds=1200, memory_bytes=64 * 2**30)
SIDE = 8


@functools.cache
def obstacle() -> str | None:
    """Why they cannot, or None. Only a success is kept on disk, because a failure may have a passing cause."""
    try:
        version = installation.host_version()
        folders = [] if version else [str(installation.package().parent)]
        host = (sys.executable, version, os.path.realpath(os.environ.get(cann.HOME_VARIABLE, "")))
        passed = paths.cache("pypto-trials") / hashlib.sha256(repr(host).encode()).hexdigest()
        if not passed.exists():
            _in_another_process(folders)
            passed.touch()
    except isolate.Died as death:
        return tr("a process that ran a small kernel {cause}").format(cause=death.cause)
    except Explained as error:
        return str(error)
    except Exception as error:
        return tr("a small kernel failed with {error}: {text}").format(
            error=type(error).__name__, text=" ".join(str(error).split())[:300]
        )
    return None


def _in_another_process(folders: list[str]) -> None:
    """A release that does not suit this CANN may abort, and cannot be unloaded again."""
    worker = isolate.Worker([sys.executable, "-P"], dict, os.environ)
    try:
        worker.call(pickle.dumps(functools.partial(_on_device, folders)), _LIMITS)
    finally:
        worker.stop()


def _on_device(folders: list[str]) -> None:
    sys.path[:0] = folders
    sys.stdout = sys.stderr = sys.__stderr__
    import torch

    index = int(os.environ.get("TILE_FWK_DEVICE_ID", "0"))
    importlib.import_module("torch_npu").npu.set_device(index)
    numbers = torch.arange(float(SIDE * SIDE)).view(SIDE, SIDE)
    if not torch.equal(doubled(numbers.to(f"npu:{index}")).cpu(), 2 * numbers):
        raise ValueError("its result is wrong")


def doubled(numbers: Any) -> Any:
    """Doubles a square of `SIDE` by `SIDE`, with a kernel in the form that the lessons use."""
    import pypto

    # PyPTO reads the annotations as declarations, and refuses one for the result.
    @pypto.frontend.jit
    def double(  # type: ignore[no-untyped-def]
        x: pypto.Tensor([], pypto.DT_FP32),  # type: ignore[valid-type]
        out: pypto.Tensor([], pypto.DT_FP32),  # type: ignore[valid-type]
        side,
    ):
        pypto.set_vec_tile_shapes(side, side)
        out[:] = pypto.add(x, x)

    result = numbers.new_zeros(numbers.shape)
    double(numbers, result, SIDE)
    return result
