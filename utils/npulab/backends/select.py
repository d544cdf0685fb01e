"""Picks the back end. One that is wanted and does not work is an error, and is never replaced by another."""

import gc
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from npulab.errors import SetupError
from npulab.language import tr
from npulab.pto import startup
from npulab.system import paths

if TYPE_CHECKING:
    from npulab.backends.base import Backend

NAMES = ("npu", "cuda", "cpu")
_FOR_INFORMATION = r"On the interactive interface, the value of TASK_QUEUE_ENABLE|.* owner .*does not match"
"""torch_npu says these under IPython, and where root installed CANN. They would fail a first cell under nbval."""
_DEVICE_FILES = Path("/dev")
skipped: set[str] = set()
"""Back ends that are picked only if NPULAB_BACKEND names them."""


def start() -> "Backend":
    wanted = os.environ.get("NPULAB_BACKEND", "").strip().lower()
    if wanted and wanted not in NAMES:
        problem = tr("NPULAB_BACKEND is {wanted!r}. Set it to one of {names}, or unset it.")
        raise SetupError(problem.format(wanted=wanted, names=", ".join(NAMES)))
    if os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on"):
        raise SetupError(
            tr(
                "TRITON_INTERPRET is set. Triton's interpreter gives other results than compiled code, and npulab "
                "runs kernels without it. Run `unset TRITON_INTERPRET`, and start Python or JupyterLab again."
            )
        )
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(paths.cache("inductor")))
    os.environ.setdefault("TRITON_CACHE_DIR", str(paths.cache("triton")))
    warnings.filterwarnings("ignore", message=_FOR_INFORMATION)
    # Frozen objects are hidden from the executor's search for tensors, so none may exist yet.
    with _frozen() if "torch" not in sys.modules and gc.isenabled() else nullcontext():
        _import_torch(wanted)
        is_npu = not wanted and (_npu_problem() is None or _host_has_npu())
        is_cuda = not is_npu and "cuda" not in skipped and _has_gpu()
        backend = _create(wanted or ("npu" if is_npu else "cuda" if is_cuda else "cpu"))
    startup.install(on_device=backend.name == "npu")
    return backend


@contextmanager
def _frozen() -> Iterator[None]:
    """What these imports make lives as long as the process. Each garbage collection would go through all of it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_torch(wanted: str) -> None:
    """`import torch` loads an installed torch_npu, and fails with it."""
    if wanted in ("cpu", "cuda") and "torch" not in sys.modules:
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    try:
        import torch  # noqa: F401
    except RuntimeError as error:
        if "torch_npu" not in str(error):
            raise
        raise SetupError(_broken_torch_npu(error.__cause__ or error)) from None


def _broken_torch_npu(error: BaseException) -> str:
    return tr(
        "torch_npu is installed but does not load: {error}\n"
        "It needs CANN. On an NPU host, run `source /usr/local/Ascend/ascend-toolkit/set_env.sh` and start "
        "again. Elsewhere, run `pip uninstall torch_npu`, or set NPULAB_BACKEND=cpu."
    ).format(error=str(error))


def _npu_problem() -> str | None:
    import torch

    if importlib.util.find_spec("torch_npu") is None:
        return tr("torch_npu is not installed. docs/npu-hosts.md has the steps for a host with CANN.")
    try:
        import torch_npu  # noqa: F401
    except Exception as error:
        raise SetupError(_broken_torch_npu(error)) from None
    available = torch.npu.is_available()  # type: ignore[attr-defined]
    return (
        None if available else tr("torch_npu sees no device. Check that `npu-smi info` works for this user.")
    )


def _host_has_npu() -> bool:
    return any(_DEVICE_FILES.glob("davinci[0-9]*"))


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available() and torch.version.cuda is not None


def _create(name: str) -> "Backend":
    if name == "npu":
        if problem := _npu_problem():
            why = tr("This host has an NPU") if _host_has_npu() else tr("NPULAB_BACKEND asks for an NPU")
            message = tr("{why}, but {problem} To go on without it, set NPULAB_BACKEND=cpu.")
            raise SetupError(message.format(why=why, problem=problem))
        from npulab.backends.npu import NpuBackend

        return NpuBackend()
    if name == "cuda":
        if not _has_gpu():
            raise SetupError(
                tr("NPULAB_BACKEND asks for cuda, but torch sees no NVIDIA GPU. Unset it, or use cpu.")
            )
        from npulab.backends.cuda import CudaBackend

        return CudaBackend()
    from npulab.backends.cpu import CpuBackend

    return CpuBackend()
