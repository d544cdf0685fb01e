"""torch_npu's memory formats. A tensor in NZ has that name here, and keeps its elements in the usual order.

torch's operators and PyPTO's verifier use only the values. A Triton kernel would see the order, and is refused.
"""

from enum import IntEnum
from typing import Any

import torch

from npulab.capture.kernels import Proceed
from npulab.errors import KernelError
from npulab.pytorch.tensors import storages_of
from npulab.triton_ascend import patches
from npulab.usercode.location import quote_caller

OFFERED = "Format get_npu_format npu_format_cast"


class Format(IntEnum):
    NCHW = 0
    ND = 2
    FRACTAL_NZ = 29


def get_npu_format(tensor: torch.Tensor) -> Format:
    if tensor.device.type != "npu":
        raise RuntimeError(f"Only a tensor on the NPU has a format, and this one is on {tensor.device}.")
    return getattr(tensor.untyped_storage(), "npu_format", Format.ND)


def npu_format_cast(input: torch.Tensor, acl_format: int) -> torch.Tensor:
    if acl_format not in list(Format):
        raise NotImplementedError(
            f"Without an NPU, npulab has only the formats {', '.join(Format.__members__)}."
        )
    if get_npu_format(input) == acl_format:
        return input
    result = input.clone(memory_format=torch.contiguous_format)
    result.untyped_storage().npu_format = Format(acl_format)  # type: ignore[attr-defined]
    return result


def refuse_nz(call: patches.Call, proceed: Proceed) -> Any:
    storages = storages_of([call.args, call.kwargs])
    if any(getattr(each, "npu_format", None) == Format.FRACTAL_NZ for each in storages):
        problem = (
            f"{call.name} gets a tensor in FRACTAL_NZ, and npulab does not lay out memory in that order."
        )
        raise KernelError("unsupported", f"{problem}\n{quote_caller()}")
    return proceed()
