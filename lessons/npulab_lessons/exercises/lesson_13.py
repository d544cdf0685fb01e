"""Attention."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab.course.exercises.budgets import BytesMoved, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

DIM = 64
_LONG = tr("1,024 tokens and a window of 64")


def _heads(heads: int, tokens: int) -> Tensor:
    return torch.randn(heads, tokens, DIM).half()


def _qkv(heads: int, tokens: int, kv_heads: int = 0, k_tokens: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    shape = (kv_heads or heads, k_tokens or tokens)
    return _heads(heads, tokens), _heads(*shape), _heads(*shape)


def _far_below_zero(heads: int, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """Every score is near -500, so a peak that starts from 0, or a padded key's score, gives them no weight."""
    q, k, v = _qkv(heads, tokens)
    return q / 8 + 8, k / 8 - 8, v


def _attend(q: Tensor, k: Tensor, v: Tensor, window: int | None = None) -> Tensor:
    scores = q.float() @ k.float().transpose(1, 2) / DIM**0.5
    if window is not None:
        position = torch.arange(q.shape[1], device=q.device)
        age = position[:, None] - position
        scores = scores.masked_fill((age < 0) | (age >= window), -torch.inf)
    return (torch.softmax(scores, dim=-1) @ v.float()).half()


def _weighted_mean(x: Tensor, v: Tensor) -> Tensor:
    return (x.softmax(dim=0) * v).sum(dim=0, keepdim=True)


def _weighted_mean_cases() -> Iterator[Case]:
    yield Case(tr("one tile"), torch.randn(64), 1 + torch.rand(64))
    yield Case(tr("a peak that rises in every tile"), torch.linspace(200, 204, 150), 1 + torch.rand(150))


def _causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v, window=q.shape[1])


def _causal_cases() -> Iterator[Case]:
    yield Case(tr("a ragged number of keys"), *_qkv(2, 100))


def _grouped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    group = q.shape[0] // k.shape[0]
    return _causal(q, k.repeat_interleave(group, 0), v.repeat_interleave(group, 0))


def _grouped_cases() -> Iterator[Case]:
    yield Case(tr("four heads that share two"), *_qkv(4, 128, kv_heads=2))
    yield Case(tr("six heads that share two, and a ragged length"), *_qkv(6, 100, kv_heads=2))
    yield Case(tr("no sharing"), *_qkv(3, 70))
    yield Case(tr("one token, and one head of keys"), *_qkv(3, 1, kv_heads=1))


def _cross_cases() -> Iterator[Case]:
    yield Case(tr("whole tiles, and more keys than queries"), *_qkv(2, 64, k_tokens=128))
    yield Case(tr("a ragged number of keys"), *_qkv(2, 150, k_tokens=100))
    yield Case(tr("one query"), *_qkv(3, 1, k_tokens=200))
    yield Case(tr("one key"), *_qkv(2, 70, k_tokens=1))
    yield Case(tr("scores far below zero"), *_far_below_zero(1, 100))


def _window_cases() -> Iterator[Case]:
    yield Case(tr("a window longer than the text"), *_qkv(2, 128), 500)
    yield Case(tr("a short window within one tile"), *_qkv(2, 64), 5)
    yield Case(tr("a ragged length and a ragged window"), *_qkv(2, 300), 70)
    yield Case(tr("a window of 1"), *_qkv(1, 130), 1)
    yield Case(tr("one token"), *_qkv(2, 1), 3)
    yield Case(tr("scores far below zero"), *_far_below_zero(1, 150), 40)
    yield Case(_LONG, *_qkv(1, 1024), 64)


# The weights are rounded to fp16, and a result near 0 keeps the errors of terms that are near 1.
_ATOL = 3e-3

EXERCISES = [
    Exercise("13-weighted-mean", tr("a weighted mean in one pass"), _weighted_mean, _weighted_mean_cases),
    Exercise(
        "13-overlap",
        tr("let the cores overlap"),
        _causal,
        _causal_cases,
        atol=_ATOL,
        timed=TimeToBeat(
            100, lambda: _qkv(5, 1024), tr("Put all the loop's vector work after the first tl.dot.")
        ),
    ),
    Exercise("13-grouped", tr("heads that share keys"), _grouped, _grouped_cases, atol=_ATOL),
    Exercise("13-cross", tr("attend to another text"), _attend, _cross_cases, atol=_ATOL),
    Exercise(
        "13-window",
        tr("a sliding window"),
        _attend,
        _window_cases,
        atol=_ATOL,
        budgets=[
            BytesMoved(
                2**20, case=_LONG, advice=tr("Do not load tiles of keys that the window hides entirely.")
            )
        ],
    ),
]
