"""The best setting of a sweep or a search gives the same result as the start."""

from functools import partial

import npulab as lab  # isort: skip

import pytest
import torch
import triton
import triton.language as tl

SIZE = 1 << 16


@triton.jit
def power_kernel(x, out, n, POWER: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    base = tl.load(x + i, i < n, 0)
    value = base
    for _ in tl.static_range(POWER - 1):
        value *= base
    tl.store(out + i, value, i < n)


def power(x, exponent=16, block=512, programs=None):
    out = torch.empty_like(x)
    power_kernel[(programs or triton.cdiv(len(x), block),)](x, out, len(x), exponent, block)
    return out


@triton.jit
def sum_kernel(x, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


def kinds(trials):
    return [trial.error and trial.error.kind for trial in trials.trials]


def test_a_search_tunes_the_block_and_keeps_the_exponent_although_the_input_is_all_ones():
    found = lab.tune(power, torch.ones(SIZE))
    assert found.best.settings["exponent"] == 16 and found.best.settings["block"] > 512
    assert "mismatch" in kinds(found)


def test_a_partial_stays_fixed_and_a_list_is_a_shape():
    def shaped(x, exponent=2, tile=[32, 32]):  # noqa: B006
        return power(x, exponent, tile[0] * tile[1])

    found = lab.tune(partial(shaped, exponent=3), torch.rand(SIZE))
    assert {(*trial.settings, type(trial.settings["tile"])) for trial in found.trials} == {("tile", list)}


def test_a_sweep_compares_with_the_defaults():
    swept = lab.sweep(power, torch.rand(SIZE), exponent=[2, 16])
    assert (swept.best.settings, kinds(swept)) == ({"exponent": 16}, ["mismatch", None])
    with pytest.raises(lab.KernelError, match="not the same as with"):
        lab.sweep(power, torch.rand(SIZE), exponent=[2, 3])


def test_with_no_default_a_setting_that_skips_work_is_not_the_start():
    swept = lab.sweep(lambda x, programs: power(x, programs=programs), torch.zeros(SIZE), programs=[32, 128])
    assert swept.best.settings == {"programs": 128}


def test_a_result_that_is_stored_in_place_counts():
    def in_place(x, exponent=16):
        x.copy_(power(x, exponent))

    assert lab.sweep(in_place, torch.rand(SIZE), exponent=[2, 16]).best.settings == {"exponent": 16}


def test_another_order_of_adding_and_random_numbers_are_the_same_result():
    def noisy_sum(x, block=64):
        sum_kernel[(len(x) // block,)](x + torch.rand_like(x), total := torch.zeros(()), block)
        return total

    swept = lab.sweep(noisy_sum, torch.linspace(0, 1, SIZE), block=[64, 2048])
    assert (swept.best.settings, kinds(swept), swept.unchecked) == ({"block": 2048}, [None, None], "")


@triton.jit
def gather_rows_kernel(x, total, rows):
    lanes, partial_sum = tl.arange(0, 64), tl.zeros((64,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        partial_sum += tl.load(x + row * 64 + lanes)
    tl.store(total + lanes, tl.load(total + lanes) + partial_sum)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_race_is_not_the_best_and_a_large_launch_says_what_is_left(is_large, monkeypatch):
    def column_sums(x, programs=1):
        gather_rows_kernel[(programs,)](x, total := torch.zeros(64), len(x))
        return total

    if is_large:
        monkeypatch.setattr("npulab.profiling.same_result.MAX_COMPILED_ELEMENTS", 64)
    swept = lab.sweep(column_sums, torch.rand(256, 64), programs=[1, 8])
    assert (kinds(swept), bool(swept.unchecked)) == ([None, "race"], is_large)
    if not is_large:
        with pytest.raises(lab.KernelError, match="same element"):
            lab.sweep(partial(column_sums, programs=8), torch.rand(256, 64), programs=[8])


@triton.jit
def products_kernel(a, out, count, PARTS: tl.constexpr):
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for at in range(tl.program_id(0), count, PARTS):
        total = tl.dot(tl.load(a + at * 512 + square), tl.load(a + at * 512 + 256 + square), total)
    if PARTS > 1:
        tl.atomic_add(out + square, total)
    else:
        tl.store(out + square, total)


def test_a_setting_that_the_compiler_gets_wrong_is_not_the_best():
    def products(a, parts=1):
        products_kernel[(parts,)](a, out := torch.zeros(16, 16), len(a), parts)
        return out

    swept = lab.sweep(products, torch.randn(64, 2, 16, 16).half(), parts=[1, 4])
    assert swept.best.settings == {"parts": 1} and swept.trials[1].error


@pytest.mark.parametrize("finish", [torch.Tensor.bfloat16, torch.Tensor.item, torch.Tensor.numpy])
def test_a_sum_that_drops_its_last_elements_is_another_result(finish):
    def total(x, block=64):
        sum_kernel[(len(x) // block,)](x, out := torch.zeros(()), block)
        return finish(out)

    assert kinds(lab.sweep(total, torch.rand(SIZE + 1984), block=[64, 2048])) == [None, "mismatch"]


def test_a_result_that_cannot_be_compared_is_named():
    swept = lab.sweep(lambda x, block=512: iter(power(x, 2, block)), torch.rand(SIZE), block=[512, 4096])
    assert "not compared" in swept.unchecked
