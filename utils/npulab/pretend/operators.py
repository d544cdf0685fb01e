"""torch_npu's operators that projects use as references, from the formulas in its documentation.

Each computes in float32 and rounds once. A form that is not written here is refused.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

OFFERED = """
    npu_add_rms_norm npu_dynamic_quant npu_fusion_attention npu_quant_matmul npu_quantize npu_rms_norm
    npu_rotary_mul npu_swiglu
"""
_UNLIMITED = 2**31 - 1


def _require(condition: object, form: str) -> None:
    if not condition:
        raise NotImplementedError(f"Without an NPU, npulab has only {form}.")


def _wide(tensor: Tensor) -> Tensor:
    if tensor.device.type != "npu":
        raise RuntimeError(f"torch_npu's operators take tensors on the NPU, and one is on {tensor.device}.")
    return tensor.float()


def _rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return values.to(dtype)
    return values.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def npu_rms_norm(self: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    x = _wide(self)
    rstd = (x.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * _wide(gamma)).to(self.dtype), rstd


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    y, rstd = npu_rms_norm(total := _wide(x1) + _wide(x2), gamma, epsilon)
    return y.to(x1.dtype), rstd, total.to(x1.dtype)


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, value = _wide(input).unflatten(dim, (2, -1)).unbind(dim % input.dim())
    return (functional.silu(gate) * value).to(input.dtype)


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half") -> Tensor:
    _require(rotary_mode in ("half", "interleave"), "the modes half and interleave of npu_rotary_mul")
    x, (pairs, axis) = _wide(input), ((2, -1), -2) if rotary_mode == "half" else ((-1, 2), -1)
    first, second = x.unflatten(-1, pairs).unbind(axis)
    return (x * _wide(r1) + torch.stack([-second, first], axis).flatten(-2) * _wide(r2)).to(input.dtype)


def npu_dynamic_quant(
    x: Tensor, *, smooth_scales: Tensor | None = None, group_index: None = None, dst_type: Any = None
) -> tuple[Tensor, Tensor]:
    _require(
        group_index is None and dst_type in (None, torch.int8), "npu_dynamic_quant to int8, with no groups"
    )
    values = _wide(x) if smooth_scales is None else _wide(x) * _wide(smooth_scales)
    scale = values.abs().amax(-1) / 127
    return _rounded((values / scale[..., None]).nan_to_num(0), torch.int8), scale


def npu_quantize(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: Any,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    plain = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.int32: torch.int32}
    _require(dtype in plain, "npu_quantize to qint8, quint8 and int32")
    axis = axis if div_mode or axis == -2 else -1
    along = (-1,) + (1,) * (input.dim() - 1 - axis % input.dim())
    factor = _wide(scales).reshape(along)
    values = _wide(input) / factor if div_mode else _wide(input) * factor
    return _rounded(
        values if zero_points is None else values + _wide(zero_points).reshape(along), plain[dtype]
    )


def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    is_plain = (
        x1.dtype == x2.dtype == torch.int8 and scale.is_floating_point() and output_dtype != torch.int32
    )
    _require(is_plain, "npu_quant_matmul of int8, with a floating scale and a scaled result")
    # float64 holds these sums exactly.
    total = x1.to(x1.device, torch.float64) @ x2.to(x2.device, torch.float64)
    if bias is not None and not bias.is_floating_point():
        total, bias = total + bias, None
    values = _wide(total) * _wide(scale) * (1 if pertoken_scale is None else _wide(pertoken_scale)[:, None])
    return _rounded(
        sum((_wide(each) for each in (offset, bias) if each is not None), values), output_dtype or torch.int8
    )


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: None = None,
    padding_mask: None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _UNLIMITED,
    next_tockens: int = _UNLIMITED,
    inner_precise: int = 0,
    *,
    sparse_mode: int = 0,
) -> Sequence[Any]:
    """The results after the first are for torch_npu's own backward pass. Here they are None."""
    is_dense = pse is None and keep_prob == 1 and sparse_mode in (0, 1) and input_layout in ("BNSD", "BSND")
    _require(is_dense, "npu_fusion_attention in BNSD or BSND, with sparse_mode 0 or 1, no pse and no dropout")
    q, k, v = (_wide(each).transpose(1, input_layout.index("N")) for each in (query, key, value))
    # A mask that is true leaves a position out. The two counts of tokens only describe that mask.
    takes_part = None if atten_mask is None else ~atten_mask.bool()
    out = functional.scaled_dot_product_attention(q, k, v, takes_part, scale=scale, enable_gqa=True)
    return out.transpose(1, input_layout.index("N")).to(query.dtype).contiguous(), *[None] * 6
