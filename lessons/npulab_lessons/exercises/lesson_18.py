"""A whole model."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab.course.exercises.budgets import BytesMoved, Launches
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_ONE_TILE = tr("one tile of the result, and a long K")


def _half(*shape: int) -> Tensor:
    return torch.randn(shape).half()


def _lookups() -> Iterator[Case]:
    yield Case(tr("five tokens"), _half(20, 576), torch.tensor([7, 0, 19, 7, 2]))
    yield Case(tr("more tokens than cores"), _half(20, 576), torch.randint(20, (101,)))


def _hide_later(scores: Tensor) -> Tensor:
    tokens, seen = scores.shape
    return scores.masked_fill(torch.ones_like(scores).triu(seen - tokens + 1) > 0, float("-inf"))


def _steps() -> Iterator[Case]:
    yield Case(tr("a prefill"), torch.randn(5, 5))
    yield Case(tr("three tokens after a prefill"), torch.randn(3, 9))
    yield Case(tr("one token"), torch.randn(1, 9))


def _stacked_swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.float().chunk(2, dim=1)
    return (torch.nn.functional.silu(gate) * up).half()


def _stacked_cases() -> Iterator[Case]:
    yield Case(tr("one token"), _half(1, 2 * 1536))
    yield Case(tr("five tokens"), _half(5, 2 * 1536))
    yield Case(tr("more tokens than cores, and a ragged width"), _half(101, 2 * 77))
    yield Case(tr("a width of 1"), _half(3, 2))


def _greedy(logits: Tensor) -> Tensor:
    return logits.float().argmax(dim=1).int()


def _greedy_cases() -> Iterator[Case]:
    yield Case(tr("a short row"), _half(3, 1000))
    yield Case(tr("the model's vocabulary"), _half(3, 49152))
    yield Case(tr("logits that are all negative"), _half(2, 5001) - 20)
    equal = _half(2, 10000)
    equal[0, [17, 30, 9000]] = equal[1, [5000, 9999]] = 9
    yield Case(tr("equal logits in different blocks"), equal)
    last = _half(1, 150_000)
    last[0, -1] = 9
    yield Case(tr("the largest logit is the last"), last)
    yield Case(tr("more rows than cores"), _half(101, 50))
    yield Case(tr("one column"), _half(2, 1))


def _each_logit_once(logits: Tensor) -> int:
    return logits.nbytes + 4 * len(logits)


def _norm_linear(x: Tensor, norm: Tensor, weight: Tensor, eps: float) -> Tensor:
    normed = x.float() * torch.rsqrt(x.float().square().mean(dim=1, keepdim=True) + eps) * norm.float()
    return (normed @ weight.float().T).half()


def _product(m: int, k: int, n: int, size: float = 1) -> tuple[Tensor, Tensor, Tensor, float]:
    x = size * torch.randn(m, k) * (0.5 + torch.rand(m, 1))
    return x.half(), (4 * torch.rand(k) - 2).half(), _half(n, k) / k**0.5, 1e-5


def _norm_linear_cases() -> Iterator[Case]:
    yield Case(_ONE_TILE, *_product(16, 1024, 32))
    yield Case(tr("ragged sizes"), *_product(21, 300, 150))
    yield Case(tr("one token"), *_product(1, 576, 48))
    x, *others = _product(3, 300, 40)
    x[0, 7], x[2, 290] = 20_000, -20_000
    yield Case(tr("a few very large values"), x, *others)
    yield Case(tr("rows of zeros"), *_product(3, 300, 40, size=0))


def _each_input_once(x: Tensor, norm: Tensor, weight: Tensor, eps: float) -> int:
    return x.nbytes + norm.nbytes + weight.nbytes + 2 * len(x) * len(weight)


EXERCISES = [
    Exercise("18-embed", tr("the model's first step"), lambda table, ids: table[ids], _lookups),
    Exercise("18-visible", tr("the keys that a query may see"), _hide_later, _steps),
    Exercise("18-stacked-swiglu", tr("SwiGLU on a stacked result"), _stacked_swiglu, _stacked_cases),
    Exercise(
        "18-greedy",
        tr("choose the next token"),
        _greedy,
        _greedy_cases,
        budgets=[
            BytesMoved(_each_logit_once, advice=tr("Find the largest logit and its column in the same loop."))
        ],
    ),
    Exercise(
        "18-norm-linear",
        tr("fuse the norm into the product"),
        _norm_linear,
        _norm_linear_cases,
        # The cube's operand is rounded to fp16, and a result near 0 keeps the errors of larger terms.
        atol=4e-3,
        budgets=[
            Launches(1, advice=tr("Compute the norm and the product in one kernel.")),
            BytesMoved(
                _each_input_once, case=_ONE_TILE, advice=tr("Add up the squares in the product's loop.")
            ),
        ],
    ),
]
