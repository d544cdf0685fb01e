"""Decoding."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from npulab.course.exercises.budgets import BytesMoved, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

DIM = SLOTS = 128
_THREE = tr("three sequences, and seven shared pages")


def _pages(length: int) -> int:
    return -(-length // SLOTS)


def _table(lengths: Sequence[int], shared: int = 0) -> Tensor:
    """Pages in random order, and -1 after them. The first `shared` are the same in every row."""
    own = [_pages(length) - shared for length in lengths]
    prefix, *suffixes = torch.randperm(shared + sum(own), dtype=torch.int32).split([shared, *own])
    table = torch.full((len(lengths), shared + max(own) + 1), -1, dtype=torch.int32)
    for row, suffix in zip(table, suffixes, strict=True):
        row[: shared + len(suffix)] = torch.cat([prefix, suffix])
    return table


def _paged(lengths: Sequence[int], kv_heads: int, shared: int = 0) -> tuple[Tensor, ...]:
    """The keys, the values, the page table and the lengths. Unused slots hold NaN."""
    table = _table(lengths, shared)
    caches = [torch.randn(int(table.max()) + 1, kv_heads, SLOTS, DIM).half() for _ in range(2)]
    for cache in caches:
        for row, length in zip(table, lengths, strict=True):
            cache[row[_pages(length) - 1], :, (length - 1) % SLOTS + 1 :] = torch.nan
    return *caches, table, torch.tensor(lengths, dtype=torch.int32)


def _queries(*shape: int) -> Tensor:
    return torch.randn(*shape, DIM).half()


def _append(cache: Tensor, new: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    for key, row, length in zip(new, table, lengths.tolist(), strict=True):
        cache[row[length // SLOTS], :, length % SLOTS] = key
    return cache


def _append_cases() -> Iterator[Case]:
    for name, lengths, kv_heads in [
        (tr("within the first page"), [5, 100, 64, 1], 2),
        (tr("later pages"), [300, 130, 7], 3),
        (tr("the last slot of a page, and the first"), [127, 128, 256], 2),
        (tr("an empty sequence"), [0], 1),
    ]:
        table = _table([length + 1 for length in lengths])
        cache = _queries(int(table.max()) + 1, kv_heads, SLOTS)
        yield Case(name, cache, _queries(len(lengths), kv_heads), table, torch.tensor(lengths).int())


def _mean_value(v_cache: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    pages = (
        v_cache[row[: _pages(length)].long()] for row, length in zip(table, lengths.tolist(), strict=True)
    )
    return torch.stack([each.float().flatten(0, 2).nanmean(dim=0) for each in pages])


def _mean_value_cases() -> Iterator[Case]:
    yield Case(tr("within the first page"), *_paged([5, 100], 1)[1:])
    yield Case(tr("later pages"), *_paged([300, 128], 1)[1:])


def _merge_two(a: Tensor, lse_a: Tensor, b: Tensor, lse_b: Tensor) -> Tensor:
    return torch.lerp(b, a, (lse_a - lse_b).sigmoid()[:, None])


def _merge_two_cases() -> Iterator[Case]:
    for name, centre in {
        tr("small scores"): 0,
        tr("scores in the hundreds"): 500,
        tr("scores far below zero"): -500,
    }.items():
        (a, b), (lse_a, lse_b) = torch.randn(2, 8, DIM), centre + 2 * torch.randn(2, 8)
        yield Case(name, a, lse_a, b, lse_b)


def _drafts(q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor) -> Tensor:
    _, heads, drafts, _ = q.shape
    results = []
    for query, row, length in zip(q, table, lengths.tolist(), strict=True):
        k, v = (
            cache[row[: _pages(length)].long()].transpose(0, 1).flatten(1, 2)[:, :length].float()
            for cache in (k_cache, v_cache)
        )
        k, v = (each.repeat_interleave(heads // len(each), 0) for each in (k, v))
        later = torch.arange(length) > torch.arange(length - drafts, length)[:, None]
        scores = (query.float() @ k.mT / DIM**0.5).masked_fill(later, -torch.inf)
        results.append(scores.softmax(dim=-1) @ v)
    return torch.stack(results).half()


def _drafts_cases() -> Iterator[Case]:
    yield Case(tr("four drafts, and full pages"), _queries(2, 8, 4), *_paged([128, 256], 2))
    yield Case(tr("three drafts, and pages that are not full"), _queries(2, 4, 3), *_paged([20, 300], 2))
    yield Case(tr("drafts in two pages"), _queries(2, 4, 4), *_paged([130, 129], 2))
    yield Case(tr("only the drafts"), _queries(2, 4, 5), *_paged([5, 5], 2))


def _drafts_bytes(q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor) -> int:
    return 2 * q.nbytes + k_cache.nbytes + v_cache.nbytes + 4096  # The last is for page numbers and lengths.


def _shared_prefix(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, shared: int
) -> Tensor:
    return _drafts(q[:, :, None], k_cache, v_cache, table, lengths)[:, :, 0]


def _prefix_case(name: str, heads: int, shared: int, own: Sequence[int], scale: int = 1) -> Case:
    lengths = [shared * SLOTS + each for each in own]
    return Case(name, scale * _queries(len(own), heads), *_paged(lengths, 1, shared), shared)


def _prefix_cases() -> Iterator[Case]:
    yield _prefix_case(_THREE, 4, 7, [128, 200, 1])
    yield _prefix_case(tr("more than 16 queries"), 3, 2, [5, 130, 64, 1, 128, 90, 33])
    yield _prefix_case(tr("nothing is shared"), 4, 0, [1, 150])
    yield _prefix_case(tr("scores in the hundreds"), 4, 2, [100, 130, 9], scale=50)
    yield _prefix_case(tr("one sequence, and one shared page"), 4, 1, [3])


def _long_prefix() -> tuple[Tensor | int, ...]:
    shared, lengths = 65_536 // SLOTS, [65_536 + 256] * 16
    table = _table(lengths, shared)
    k, v = (_queries(int(table.max()) + 1, 1, SLOTS) for _ in range(2))
    return 4 * _queries(16, 4), k, v, table, torch.tensor(lengths, dtype=torch.int32), shared


# The weights are rounded to fp16, and a result near 0 keeps the errors of terms that are near 1.
_ATOL = 3e-3

EXERCISES = [
    Exercise("16-used", tr("read only the used slots"), _mean_value, _mean_value_cases),
    Exercise("16-merge-two", tr("merge two parts"), _merge_two, _merge_two_cases, atol=1e-4),
    Exercise("16-append", tr("add a token to the cache"), _append, _append_cases, in_place=True),
    Exercise(
        "16-drafts",
        tr("several new tokens"),
        _drafts,
        _drafts_cases,
        atol=_ATOL,
        budgets=[BytesMoved(_drafts_bytes, advice=tr("Use each page for all the drafts at once."))],
    ),
    Exercise(
        "16-shared-prefix",
        tr("a shared prefix"),
        _shared_prefix,
        _prefix_cases,
        atol=_ATOL,
        budgets=[
            BytesMoved(1280 * 1024, case=_THREE, advice=tr("Put queries of several sequences in one tile."))
        ],
        timed=TimeToBeat(
            1050,  # The released solution has tiles of 16 queries, and so a scalar loop.
            _long_prefix,
            tr("Put queries of several sequences in one tile, and give every cube core a task."),
        ),
    ),
]
