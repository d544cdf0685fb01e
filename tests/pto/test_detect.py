import functools

import pytest
import torch

import pypto_kernels
from pypto_detection import uses_pypto
from pypto_kernels import minimum, minimum_kernel


def imports_it_late(x):
    import pypto

    return pypto.from_torch(x)


def only_torch(x):
    return only_torch(x[1:]) if len(x) else torch.relu(x)


@pytest.mark.parametrize(
    "fn",
    [
        minimum,
        minimum_kernel,
        imports_it_late,
        functools.partial(minimum, tile=(8, 8)),
        lambda x: pypto_kernels.minimum(x, x),
    ],
)
def test_pypto_is_found(fn):
    assert uses_pypto(fn)


@pytest.mark.parametrize("fn", [torch.add, only_torch, torch.nn.ReLU()])
def test_torch_is_not_taken_for_it(fn):
    assert not uses_pypto(fn)
