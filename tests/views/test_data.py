"""A script gets every result as plain data, and each part of a report as text."""

import json

import npulab as lab  # isort: skip

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def square_kernel(x, out, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(out + tl.arange(0, BLOCK), values * values)


def square(x, block=64):
    square_kernel[(1,)](x, out := torch.empty_like(x), block)
    return out


X = torch.arange(64, device=lab.device)


def data(result):
    found = json.loads(json.dumps(lab.as_dict(result), allow_nan=False))
    assert found["format"] == 1
    return found


def test_a_check_and_a_report_agree():
    checked, report = data(lab.check(square, torch.square, X)), data(lab.compile_for_npu(square, X))
    assert (checked["status"], checked["error"], report["ok"]) == ("passed", None, True)
    assert checked["ub_bytes"] == report["ub_bytes"] >= X.nbytes
    assert checked["scalar_lines"] == report["scalar_lines"]
    assert "values * values" in report["scalar_lines"][0]["text"]


def test_the_other_results():
    time = lab.simulate(square, X).duration_us
    assert data(lab.simulate(square, X))["duration_us"] == time
    assert data(lab.trace(square, X))["bytes_read"] == X.nbytes
    assert data(lab.profile(square, X))["simulated"][0]["duration_us"] == pytest.approx(time)
    assert data(lab.sweep(square, X, block=[64]))["best"]["settings"] == {"block": 64}


def test_an_error_is_data_too_and_anything_else_is_refused():
    with pytest.raises(lab.KernelError) as caught:
        lab.check(square, torch.square, X[:60].clone())
    assert data(caught.value)["kind"] == "out-of-bounds"
    with pytest.raises(TypeError, match="not Tensor"):
        lab.as_dict(X)


@pytest.mark.parametrize(
    ("part", "words"),
    [("source", "values = tl.load"), ("memory", "UB at 0: 512 bytes"), ("pipes", "MTE2"), ("ir", "tt.func")],
)
def test_printing_a_part_of_a_report_shows_that_part(part, words):
    report = lab.compile_for_npu(square, X)
    assert words in str(getattr(report, part)) and words not in str(report.summary)
