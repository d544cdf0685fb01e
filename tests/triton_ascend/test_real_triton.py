"""The worker, the trial and the watching of launches, on a real Triton other than 3.2.0: `make test-triton`."""

import os

import pytest
import torch
import triton
import triton.language as tl

import npulab as lab
from npulab import backends
from npulab.backends import trial
from npulab.triton_ascend import installation
from npulab.triton_ascend.frontend import FrontEnd
from profiled_kernels import add

VERSION = os.environ.get("STANDIN_TRITON")
pytestmark = [pytest.mark.long, pytest.mark.skipif(not VERSION, reason="needs `python -m real_triton`")]


@pytest.fixture(scope="module", params=["the host's IR", "our IR"])
def version(request):
    """The second is what a host gets whose Triton fails the trial, and what a GPU always gets."""
    backend = backends.active()
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "our IR":
            patch.setattr(backend, "front_end", FrontEnd(installation.ours()))
            patch.setattr(backend, "front_end_decides", False)
        yield "3.2.0" if request.param == "our IR" else VERSION


@pytest.fixture
def x():
    return (torch.arange(300.0) % 11).to(lab.device)


def on_device(name):
    import torch_npu

    return torch_npu._chip.launched[name]


def test_it_passes_the_trial():
    backend = backends.active()
    assert (backend.name, backend.blind, backend.triton.version) == ("npu", "", VERSION)
    assert trial.failure(FrontEnd(backend.triton), backend.compiler) == ""


def test_a_check_inspects_the_launch_and_runs_it_on_the_device(version, x):
    before = on_device("add_kernel")
    with backends.active().launches() as launches:
        add(x, x)
    assert [(each.ir.front_end, each.grid, each.constants) for each in launches] == [
        (version, (2, 1, 1), {"BLOCK": 256})
    ]
    assert on_device("add_kernel") == before + 1
    assert "also run as compiled" in lab.check(add, torch.add, x, x).detail
    lab.check(add, torch.sub, x, x, expect="mismatch")
    assert lab.trace(add, x, x).bytes_read == 2 * x.nbytes
    assert lab.simulate(add, x, x).cycles > 0


@triton.jit
def unmasked_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    past_the_end = tl.load(x_ptr + offsets)
    tl.store(out_ptr, tl.sum(past_the_end))


@triton.jit
def racing_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    tl.store(out_ptr, tl.load(x_ptr + tl.program_id(0)))


@triton.jit
def misspelt_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    tl.store(out_ptr, tl.load(x_ptr) + bias)  # noqa: F821


@triton.jit
def branching_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    if tl.arange(0, BLOCK) < 3:
        tl.store(out_ptr, 1.0)


@pytest.mark.parametrize(
    ("kernel", "programs", "kind", "line"),
    [
        (unmasked_kernel, 1, "out-of-bounds", "past_the_end = tl.load(x_ptr + offsets)"),
        (racing_kernel, 2, "race", "tl.store(out_ptr, tl.load(x_ptr + tl.program_id(0)))"),
        (misspelt_kernel, 1, "compile", "tl.load(x_ptr) + bias"),
        (branching_kernel, 1, "compile", "if tl.arange(0, BLOCK) < 3:"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_broken_kernel_is_quoted_and_never_reaches_the_device(version, x, kernel, programs, kind, line):
    def total(x):
        out = x.new_zeros(())
        kernel[(programs,)](x, out, BLOCK=512)
        return out

    assert line in str(lab.check(total, torch.sum, x, expect=kind).error)
    assert on_device(kernel.__name__) == 0


@triton.jit
def scaled(tile, factor):
    return tile * factor


@triton.jit
def affine_kernel(x_ptr, bias_ptr, out_ptr, stride, factor, n, BLOCK: tl.constexpr = 512):
    offsets = tl.arange(0, BLOCK)
    y = scaled(tl.load(x_ptr + offsets * stride, offsets < n), factor)
    if bias_ptr is not None:
        y += tl.load(bias_ptr + offsets, offsets < n, other=0.0)
    tl.store(out_ptr + offsets, y, offsets < n)


@pytest.mark.parametrize(
    ("step", "has_bias", "folded"), [(1, False, {"bias_ptr", "stride"}), (2, True, set())]
)
def test_arguments_that_triton_folds_into_the_code_are_left_out(version, x, step, has_bias, folded):
    def affine(x):
        out = torch.empty(100, device=x.device)
        affine_kernel[(1,)](x, x if has_bias else None, out, step, 0.5, n=100)
        return out

    lab.check(affine, lambda x: x[::step][:100] / 2 + x[:100] * has_bias, x)
    with backends.active().launches() as launches:
        affine(x)
    assert set(launches[0].arguments) == {"x_ptr", "bias_ptr", "out_ptr", "stride", "factor", "n"} - folded
    assert [place.text.strip()[:10] for place in launches[0].ir.zero_filled] == ["y = scaled"]


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, offsets < n), offsets < n)


def test_an_autotuners_trials_are_told_from_its_launch(version, x):
    def once(call, quantiles=None):
        call()
        return [1.0] * 3

    configurations = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    tuned = triton.autotune(configurations, key=["n"], do_bench=once)(copy_kernel)
    out = torch.zeros_like(x)
    with backends.active().launches() as launches:
        tuned[lambda meta: (triton.cdiv(300, meta["BLOCK"]),)](x, out, 300)
    seen = [(each.constants["BLOCK"], each.grid[0], each.tuning) for each in launches]
    assert seen == [(128, 3, True), (256, 2, True), (128, 3, False)]
    assert out.tolist() == x.tolist()


def test_the_launch_of_a_compiled_kernel_is_inspected_too(version, x):
    compiled = copy_kernel.warmup(x, x, 300, BLOCK=128, grid=(1,))
    constexprs = () if triton.__version__.startswith("3.2") else (128,)

    def copy(x, n):
        out = torch.zeros_like(x)
        compiled[(3, 1, 1)](x, out, n, *constexprs)
        return out

    lab.check(copy, lambda x, n: x, x, 300)
    lab.check(copy, lambda x, n: x, x, 301, expect="out-of-bounds")


@triton.jit
def pairs_kernel(x_ptr, out_ptr, SHIFT: tl.constexpr):
    col = tl.arange(0, 128)
    swapped = tl.load(x_ptr + (col ^ 1))
    shared = tl.load(x_ptr + (col >> 1 if SHIFT else col // 2))
    tl.store(out_ptr + col, swapped * shared)


@pytest.mark.skipif(VERSION != "3.2.2", reason="needs that release's adapter")
def test_a_fault_that_only_3_2_2_brings_about_is_explained(version, x):
    def pairs(x, shift):
        out = x.new_empty(128)
        pairs_kernel[(1,)](x, out, shift)
        return out

    def reference(x, shift):
        return x[:128].view(64, 2).flip(1).flatten() * x[:64].repeat_interleave(2)

    lab.check(pairs, reference, x, True)
    result = lab.check(pairs, reference, x, False, expect="miscompiled" if version == "3.2.2" else None)
    assert ("Divide with a shift" in str(result.error)) == (version == "3.2.2")
