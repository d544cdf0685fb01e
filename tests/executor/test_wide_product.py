import npulab  # noqa: F401  # isort: skip

import itertools

import numpy as np
import pytest
import torch  # noqa: F401  This starts the back end, which imports the rules.

from npulab.executor.arithmetic import wide_product


@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_both_halves_are_exact_for_scalars_and_tiles(dtype, is_signed):
    bits = 8 * np.dtype(dtype).itemsize
    for a, b in itertools.product([-3, 7, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))], repeat=2):
        exact = a * b if is_signed else (a % 2**bits) * (b % 2**bits)
        for shape in ((), (1,)):
            with np.errstate(over="ignore"):
                halves = wide_product(*(np.full(shape, x, dtype)[()] for x in (a, b)), is_signed=is_signed)
            assert [half.item() % 2**bits for half in halves] == [exact % 2**bits, (exact >> bits) % 2**bits]
