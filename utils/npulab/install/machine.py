"""Whether this machine can run the course. Only the standard library is imported, for `bootstrap`."""

from __future__ import annotations

import platform
from collections.abc import Iterator

from npulab import versions
from npulab.errors import SetupError
from npulab.system import cann

# torch_npu on x86-64 asks for torch's `+cpu` build, which only PyTorch's own index has.
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def description() -> str:
    return f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"


def require_supported_system() -> None:
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise SetupError(
            f"This is {description()}, and Huawei's packages exist only for Linux on x86_64 and aarch64. "
            "Use WSL 2 on Windows, or a Linux container on a Mac."
        )


def stack() -> versions.Stack | None:
    """The row of the version table that is nearest to this host, or None without CANN."""
    return cann.stack() if cann.is_wanted() else None


def torch_npu_requirements(stack: versions.Stack) -> tuple[str, ...]:
    index = ("--extra-index-url", TORCH_CPU_INDEX) if platform.machine() == "x86_64" else ()
    return f"torch=={stack.torch}", f"torch_npu=={stack.torch_npu}", *index


def mismatches(stack: versions.Stack) -> Iterator[str]:
    """Where this host differs from its row of the table. We never replace its packages."""
    if novelty := cann.novelty():
        yield f"{novelty}."
    if not versions.installed("torch_npu"):
        command = " ".join(("pip install", *torch_npu_requirements(stack)))
        yield f"CANN is installed, but torch_npu is not. Run `{command}`. {cann.WITHOUT_NPU}"
    for package, paired in (("torch_npu", stack.torch_npu), ("triton-ascend", stack.triton_ascend)):
        if not novelty and (found := versions.installed(package)) and found.partition("+")[0] != paired:
            yield f"This host's {package} {found} is kept. Our table pairs CANN {stack.cann} with {paired}."
