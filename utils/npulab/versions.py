"""The versions that set-up installs. docs/npu-hosts.md gives the sources.

Set-up reads this file before anything is installed, so it imports only the standard library.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib import metadata

MINIMUM_PYTHON = (3, 11)

TRITON_ASCEND = "3.2.0"
"""The release that `npulab setup` installs on every machine."""
TRITON_ASCEND_PYTHON = (3, 11)
"""The newest Python that this release has a wheel for."""
LATER_SYNTAX = "3.6.0"
"""The upstream Triton whose code generator reads a project's kernel that `TRITON_ASCEND` refuses."""
UPSTREAM_TRITON = "triton>=3.6,<3.9"
"""For the `cuda` back end. Triton 3.9 has no block pointers."""

COMPILERS = ("1.2.0", "1.0.0")
"""The releases of ascendnpu-ir, Huawei's compiler, that `npulab setup` installs."""
DEFAULT_COMPILER = COMPILERS[0]
MEMORY_PLAN_COMPILERS = ("1.2.0",)
"""The releases that can write their memory plan to a file."""

PYPTO = "0.2.0"
"""The release that computes values without an NPU, and runs the cost model."""
PYPTO_PYTHON = (3, 12)
"""The newest Python that this release has a wheel for."""


@dataclass(frozen=True)
class Stack:
    """A CANN release, and the packages that Huawei pairs with it."""

    cann: str
    torch_npu: str
    triton_ascend: str
    compiler: str
    """The release of ascendnpu-ir that we check with, in place of the one inside CANN."""

    @property
    def torch(self) -> str:
        return self.torch_npu.partition(".post")[0]


STACKS = (
    Stack(cann="8.5", torch_npu="2.7.1.post2", triton_ascend="3.2.0", compiler="1.0.0"),
    Stack(cann="9.0", torch_npu="2.10.0", triton_ascend="3.2.1", compiler="1.2.0"),
    Stack(cann="9.1", torch_npu="2.10.0.post4", triton_ascend="3.2.2", compiler="1.2.0"),
    Stack(cann="9.2", torch_npu="2.10.0.post7", triton_ascend="3.6.0", compiler="1.2.0"),
)
"""From old to new. A host's own packages are used whatever their versions; these are for a host that has none."""


def installed(package: str) -> str | None:
    """The version that an import would find, without importing it."""
    found = next(iter(metadata.distributions(name=package)), None)
    return found.version if found else None
