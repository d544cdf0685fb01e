"""The exercises of 22_training."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab.course.exercises.budgets import Atomics, Launches, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr


def _half(*shape: int) -> Tensor:
    return torch.randn(shape).half()


def _factors() -> Iterator[Case]:
    # Square matrices come first, so that a wrong order gets its wrong values and not an error about shapes.
    for name, (m, k, n) in {tr("square matrices"): (32, 32, 32), tr("three sizes"): (48, 32, 16)}.items():
        yield Case(name, _half(m, k).requires_grad_(), _half(k, n).requires_grad_())


def _rows() -> Iterator[Case]:
    yield Case(tr("ragged"), _half(70, 64), _half(70, 64))
    yield Case(tr("values in the hundreds"), 300 * _half(70, 64), 300 * _half(70, 64))


def _descend(master: Tensor, grad: Tensor, rate: float, loss_scale: float) -> tuple[Tensor, Tensor]:
    updated = master - rate * grad.float() / loss_scale
    return updated, updated.half()


def _updates() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.randn(3000), 100 * _half(3000), 0.1, 1024.0)
    yield Case(
        tr("gradients that are too small for fp16"), torch.zeros(3000), _half(3000) / 100, 0.1, 2.0**20
    )


def _tokens() -> Iterator[Case]:
    for name, tokens in {tr("one tile"): 128, tr("ragged"): 300, tr("more tiles than cores"): 7000}.items():
        yield Case(name, _half(tokens, 128), _half(tokens, 128))


def _scores(q: Tensor, k: Tensor) -> Tensor:
    heads, tokens, dim = q.shape
    keys = k.float().repeat_interleave(heads // len(k), dim=0)
    ahead = torch.ones(tokens, tokens, dtype=torch.bool).triu(1)
    return (q.float() @ keys.mT * dim**-0.5).masked_fill(ahead, float("-inf"))


def _shared_grad_v(q: Tensor, k: Tensor, grad: Tensor, lse: Tensor) -> Tensor:
    of_each_head = _scores(q, k).softmax(dim=2).mT @ grad.float()
    return of_each_head.unflatten(0, (len(k), -1)).sum(dim=1).half()


def _groups() -> Iterator[Case]:
    for name, (kv_heads, group, tokens) in {
        tr("one head in each group"): (2, 1, 64),
        tr("three heads in each group"): (2, 3, 128),
        tr("ragged"): (2, 3, 80),
    }.items():
        q, k = _half(kv_heads * group, tokens, 32), _half(kv_heads, tokens, 32)
        yield Case(name, q, k, _half(*q.shape), _scores(q, k).logsumexp(dim=2))


_ONE_OWNER = tr("Let one task loop over all the heads of its group.")

EXERCISES = [
    Exercise(
        "22-product",
        tr("the gradients of a product"),
        lambda a, b: (a.float() @ b.float()).half(),
        _factors,
        backward=True,
        torch_allowed=["contiguous"],
    ),
    Exercise(
        "22-along",
        tr("one number for each query"),
        lambda grad, out: (grad.float() * out.float()).sum(dim=1),
        _rows,
    ),
    Exercise("22-descend", tr("update the master weights"), _descend, _updates),
    Exercise(
        "22-weight-grad",
        tr("a small weight matrix and many tokens"),
        lambda grad, x: grad.float().T @ x.float(),
        _tokens,
        # Sums of many terms in another order differ by this much, also near 0.
        rtol=1e-4,
        atol=2e-2,
        torch_allowed=["sum"],
        timed=TimeToBeat(
            200, lambda: [_half(2**17, 128), _half(2**17, 128)], tr("Start one program for each cube core.")
        ),
    ),
    Exercise(
        "22-shared-values",
        tr("values that several heads share"),
        _shared_grad_v,
        _groups,
        # The weights are rounded to fp16, and a result near 0 keeps the errors of larger terms.
        atol=4e-3,
        budgets=[Launches(1, advice=_ONE_OWNER), Atomics(0, advice=_ONE_OWNER)],
    ),
]
