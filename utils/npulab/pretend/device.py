"""What `torch.device("npu")` returns while we pretend.

torch could be told of a real device type called "npu", but then autograd and torch.compile would take it
for the machine's accelerator. A string passes wherever torch takes a device, and is swapped in time.
"""

import re
from types import SimpleNamespace
from typing import Any, Self

import torch

_NAME = re.compile(r"npu(?::(\d+))?")
current = SimpleNamespace(index=0)
"""Programs name the NPU that their author had. Here every index is the same device."""


class NpuDevice(str):
    type = "npu"
    index: Any

    def __new__(cls, name: str) -> Self:
        match = _NAME.fullmatch(name)
        if not match:
            raise RuntimeError(f"Invalid device string: {name!r}")
        device = super().__new__(cls, name)
        device.index = None if match[1] is None else int(match[1])
        return device

    def __repr__(self) -> str:
        return "device(type='npu')" if self.index is None else f"device(type='npu', index={self.index})"

    def __enter__(self) -> Self:
        self._outer = torch.get_default_device()
        torch.set_default_device(self)
        return self

    def __exit__(self, *error: object) -> None:
        torch.set_default_device(None if self._outer == torch.device("cpu") else self._outer)


def names_npu(device: object) -> bool:
    """A bare number names an accelerator too."""
    return type(device) is int or (isinstance(device, str) and device.startswith("npu"))


def index_of(device: Any = None) -> int:
    if type(device) is int:
        return device
    index = None if device is None else NpuDevice(str(device)).index
    return current.index if index is None else int(index)
