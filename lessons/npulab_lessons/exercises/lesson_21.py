"""The exercises of 21_gradients."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab.course.exercises.budgets import BytesMoved, Launches
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _pairs() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(3000), torch.randn(3000))


def _factors() -> Iterator[Case]:
    a, b = (torch.randn(5, 7, requires_grad=True) for _ in range(2))
    yield Case(tr("two matrices"), a, b, 3.0)


def _softmax_backward(grad: Tensor, out: Tensor) -> Tensor:
    return out * (grad - (grad * out).sum(dim=1, keepdim=True))


def _softmaxes() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(21, 50), torch.randn(21, 50).softmax(dim=1))


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return (torch.nn.functional.silu(gate.float()) * up.float()).to(gate.dtype)


def _gates() -> Iterator[Case]:
    for name, shape in {tr("ragged"): (5, 77), tr("several blocks"): (3, 7, 333)}.items():
        yield Case(name, *((3 * torch.randn(shape)).half().requires_grad_() for _ in range(2)))


_ONE_KERNEL = tr("Compute both gradients in one kernel, from one load of each tensor.")

EXERCISES = [
    Exercise(
        "21-squared-relu",
        tr("the backward pass of a squared ReLU"),
        lambda grad, x: 2 * grad * x.relu(),
        _pairs,
    ),
    Exercise(
        "21-scaled",
        tr("one gradient for each argument"),
        lambda a, b, factor: factor * a * b,
        _factors,
        backward=True,
        torch_allowed=["contiguous"],
    ),
    Exercise("21-softmax", tr("the backward pass of softmax"), _softmax_backward, _softmaxes),
    Exercise(
        "21-swiglu",
        tr("SwiGLU, backward"),
        _swiglu,
        _gates,
        backward=True,
        torch_allowed=["contiguous"],
        # The forward pass moves three tensors, and the backward pass five.
        budgets=[
            Launches(2, advice=_ONE_KERNEL),
            BytesMoved(lambda gate, up: 8 * gate.nbytes, advice=_ONE_KERNEL),
        ],
    ),
]
