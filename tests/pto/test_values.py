"""The values that PyPTO's verifier gives us are the right ones, and land in the right place."""

import random

import pypto
import pytest
import torch

import npulab as lab
from npulab import backends
from npulab.executor.observer import Observer
from pypto_kernels import band, minimum, run


@pytest.mark.parametrize("seed", range(5))
def test_any_views_and_tiles_give_torchs_values(seed):
    draw = random.Random(seed).randint
    x, y = torch.randn(2, draw(1, 40), draw(1, 40), generator=torch.Generator().manual_seed(seed))
    result = minimum(x, y, view=(draw(4, 24), draw(4, 24)), tile=(draw(2, 16), 8 * draw(1, 3)))
    assert torch.equal(result, torch.minimum(x, y))


def test_only_written_elements_change(x, out):
    def first_band(x, out):
        for _ in pypto.loop(1):
            pypto.assemble(band(x, 0) * 2.0, [0, 0], out)

    before = x.clone()
    run(first_band, x, out)
    assert torch.equal(out, torch.cat([x[:8] * 2, torch.full((16, 16), 7.0)]))
    assert torch.equal(x, before)


def test_a_slice_is_written_without_its_neighbours(x):
    def double(x, out):
        for _ in pypto.loop(1):
            out[:] = x * 2.0

    storage = torch.zeros(3, 24, 16)
    run(double, x, storage[1])
    assert torch.equal(storage, torch.stack([0 * x, 2 * x, 0 * x]))


def test_an_argument_is_carried_across_iterations(x, out):
    def accumulate(x, out):
        for _ in pypto.loop(3):
            out[:] = x + out

    torch.testing.assert_close(run(accumulate, x, out), 3 * x + 7)


def test_two_tensors_are_carried_at_once(x, out):
    def fibonacci(a, b):
        for _ in pypto.loop(4):
            total = a + b
            a[:] = pypto.clone(b)
            b[:] = total

    expected = 3 * x + 5 * out
    torch.testing.assert_close(run(fibonacci, x, out), expected)


def test_a_running_sum_is_carried_through_an_unrolled_loop(x, out):
    def scan(x, out):
        for _ in pypto.loop(1):
            total = pypto.full([8, 16], 0.0, pypto.DT_FP32)
            for index in pypto.loop(3, unroll_list=[2, 1]):
                total[:] = total + band(x, index)
                pypto.assemble(total, [index * 8, 0], out)

    torch.testing.assert_close(run(scan, x, out), x.view(3, 8, 16).cumsum(0).view(24, 16))


def test_a_name_may_be_reused_within_an_iteration(x, out):
    def reuse(x, out):
        for index in pypto.loop(3):
            piece = band(x, index)
            piece = piece + 1.0
            for _ in pypto.loop(1):
                piece = piece * 2.0
                pypto.assemble(piece, [index * 8, 0], out)

    assert torch.equal(run(reuse, x, out), (x + 1) * 2)


def test_an_offset_may_come_from_data(x, out):
    def shuffle(x, order, out):
        for index in pypto.loop(3):
            pypto.assemble(band(x, order[index]) * 1.0, [index * 8, 0], out)

    order = torch.tensor([2, 0, 1], dtype=torch.int32)
    assert torch.equal(run(shuffle, x, order, out), x.view(3, 8, 16)[order].view(24, 16))


def test_infinity_stays_infinite(out):
    def fill(out):
        for _ in pypto.loop(1):
            out[:] = pypto.full([24, 16], float("-inf"), pypto.DT_FP32)

    assert run(fill, out).isneginf().all()


def test_tensors_declared_once_serve_many_functions(x, out):
    # PyPTO's Reset frees the function that such tensors point at.
    source, target = pypto.from_torch(x), pypto.from_torch(out)
    scratch = pypto.tensor([24, 16], pypto.DT_FP32)
    for factor in (2.0, 3.0, 4.0):
        with pypto.function("scale", source, target):
            pypto.set_vec_tile_shapes(8, 16)
            for index in pypto.loop(3):
                pypto.assemble(band(source, index) * factor, [index * 8, 0], scratch)
            for _ in pypto.loop(1):
                target[:] = scratch + 1.0
        pypto.runtime._device_run_once_data_from_host(source, target)
        assert torch.equal(out, x * factor + 1)


def test_launches_name_what_was_written(x):
    observer, seen = Observer(), []
    observer.ended = seen.append
    with backends.active().observe(observer):
        result = minimum(x, x)
    (call,) = seen
    assert (call.name, call.language.name, call.error) == ("minimum_kernel", "PyPTO", None)
    assert [list(map(id, each)) for each in (call.tensors, call.written)] == [
        [id(x), id(x), id(result)],
        [id(result)],
    ]


def test_check_finds_the_rows_that_a_short_loop_misses(x):
    def short(x):
        def two_bands(x, out):
            for index in pypto.loop(2):
                pypto.assemble(band(x, index) * 2.0, [index * 8, 0], out)

        return run(two_bands, x, torch.empty_like(x))

    assert "128 of 384" in str(lab.check(short, lambda x: x * 2, x, expect="unwritten-output").error)


def test_bfloat16_is_not_rounded_between_two_operations(x, out):
    """256 + x has no bfloat16 near enough to keep x. PyPTO's AutoCast pass keeps the sum in float32."""

    def there_and_back(x, out):
        for _ in pypto.loop(1):
            out[:] = (x + 256.0) - 256.0

    x = x.bfloat16()
    expected = ((x.float() + 256) - 256).bfloat16()
    assert not torch.equal(expected, (x + 256) - 256)
    assert torch.equal(run(there_and_back, x, out.bfloat16()), expected)


def test_bfloat16_is_rounded_between_two_iterations(x):
    def accumulate(x, total):
        for _ in pypto.loop(8):
            total[:] = total + x

    start = torch.full_like(x, 256, dtype=torch.bfloat16)
    assert torch.equal(run(accumulate, torch.full_like(start, 0.5), start.clone()), start)
