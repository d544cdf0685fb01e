"""Values that can be worked out by hand from the documented formulas."""

import math

import pytest
import torch
import torch_npu


def npu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="npu")


def test_rms_norm_covers_the_axes_of_its_weight():
    x = npu([[[1, 1], [1, 1]], [[4, 0], [0, 0]]], torch.float16)
    y, rstd = torch_npu.npu_rms_norm(x, npu([[1, 2], [3, 4]]), 0)
    assert (y.dtype, y.tolist()) == (torch.float16, [[[1, 2], [3, 4]], [[2, 0], [0, 0]]])
    assert (rstd.dtype, rstd.tolist()) == (torch.float32, [[[1]], [[0.5]]])
    results = torch.ops.npu.npu_add_rms_norm(npu([[1, -3]]), npu([[1, 1]]), npu([1, 3]), 0)
    assert [each.tolist() for each in results] == [[[1, -3]], [[0.5]], [[2, -2]]]


def test_swiglu_gates_with_the_first_half():
    x = npu([[1, 0, 2, 3], [2, 2, 2, 2]])
    assert torch_npu.npu_swiglu(x)[0].tolist() == pytest.approx([2 / (1 + math.exp(-1)), 0])
    assert torch.equal(torch_npu.npu_swiglu(x.t(), 0), torch_npu.npu_swiglu(x).t())


@pytest.mark.parametrize(("mode", "turned"), [("half", [-3, -4, 1, 2]), ("interleave", [-2, 1, -4, 3])])
def test_a_quarter_turn(mode, turned):
    x = npu([[[1, 2, 3, 4]]])
    assert torch_npu.npu_rotary_mul(x, 0 * x, torch.ones_like(x), mode).flatten().tolist() == turned


def test_quantisation():
    y, scale = torch_npu.npu_dynamic_quant(npu([[254, -3, 5], [0, 0, 0]], torch.float16))
    assert (y.dtype, y.tolist(), scale.tolist()) == (torch.int8, [[127, -2, 2], [0, 0, 0]], [2, 0])
    x, scales = npu([[4, 100], [8, -100]]), npu([2, 4])
    assert torch_npu.npu_quantize(x, scales, npu([1, 0]), torch.qint8, -1, False).tolist() == [
        [9, 127],
        [17, -128],
    ]
    assert torch_npu.npu_quantize(x, scales, None, torch.quint8, 0).tolist() == [[2, 50], [2, 0]]


@pytest.mark.parametrize(
    ("dtype", "expected"), [(torch.int32, 2 * 3 * (11 + 1)), (torch.float32, 2 * 3 * 11 + 1)]
)
def test_an_integer_bias_is_added_before_the_scale(dtype, expected):
    x, w = npu([[1, 2]], torch.int8), npu([[3], [4]], torch.int8)
    settings = {"pertoken_scale": npu([3]), "bias": npu([1], dtype), "output_dtype": torch.bfloat16}
    assert torch_npu.npu_quant_matmul(x, w, npu([2]), **settings).item() == expected


@pytest.mark.parametrize(("layout", "shape"), [("BNSD", (1, 1, 2, 1)), ("BSND", (1, 2, 1, 1))])
def test_attention_leaves_out_what_the_mask_marks(layout, shape):
    q, v = npu([1, 1]).view(shape), npu([2, 4]).view(shape)
    mask = npu([[0, 1], [0, 0]], torch.bool)
    assert torch_npu.npu_fusion_attention(q, q, v, 1, layout, atten_mask=mask)[0].flatten().tolist() == [2, 3]
    with pytest.raises(NotImplementedError, match="no dropout"):
        torch_npu.npu_fusion_attention(q, q, v, 1, layout, keep_prob=0.5)


def test_nz_keeps_the_values():
    x = torch.randn(16, 16).npu()
    nz = torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ)
    assert (torch_npu.get_npu_format(x), torch_npu.get_npu_format(nz.t())) == (2, 29)
    assert torch.equal(nz, x)


def test_a_tensor_of_the_host_is_refused():
    with pytest.raises(RuntimeError, match="on the NPU"):
        torch_npu.npu_swiglu(torch.ones(2))
