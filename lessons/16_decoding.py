# %% [markdown]
# # 16 · Decoding
#
# A language model writes its answer one token at a time. This is called **decoding**. In each step, every
# sequence has one new query, which must attend to all the earlier tokens of that sequence. The attention kernel of
# [lesson 13](13_attention.ipynb) does not suit this. It expects many queries, sequences of one length, and keys
# that are contiguous in memory.
#
# In this lesson you will write attention for decoding, in three steps. We read the keys and values from pages,
# share each page between several heads, and split a long sequence across the cores. You need the online softmax
# of lesson 13 and the gathers of [lesson 15](15_gathers_and_rope.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## A paged KV cache
#
# The keys and values of earlier tokens do not change, so a model keeps them in a **KV cache**. In Llama 3.1 8B,
# they take 4 KiB for each token in each of 32 layers. Every step reads the whole cache and does little arithmetic
# with it. So decoding should be memory-bound, and our goal is to read the cache once, at full bandwidth.
#
# We do not know in advance how long a sequence will become. Reserving the maximum length for each one would waste
# most of the memory. So a server cuts the cache into **pages**, each with a fixed number of **slots** for tokens,
# and gives a sequence a free page when it needs one (Kwon and others, 2023). A **page table** lists the pages of
# each sequence, in order. Other texts call a page a "block", and the page table a "block table".

# %%
lab.draw("decode_pages")

# %% [markdown]
# These are our tensors. `kv_heads` counts the **KV heads**, the heads of the keys and values. For now, think of
# it as equal to `heads`. `width` is the most pages that a sequence can have.
#
# | Tensor | Shape | Holds |
# | :-- | :-- | :-- |
# | `q` | (sequences, heads, dim) | one query for each sequence and head |
# | `k_cache`, `v_cache` | (pages, kv_heads, slots, dim) | the keys and the values |
# | `table` | (sequences, width) | page numbers, as int32 |
# | `lengths` | (sequences,) | the number of tokens in each sequence, at least 1 |

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): add a token to the cache
#
# Before attention runs, each sequence's new key must be written to the cache. `new` has the shape
# (sequences, kv_heads, dim). Here `length` counts the tokens *before* the new one, and may be 0. The page table
# already has a page for the new token. Set `page` and `slot` to its place in the cache.


# %% tags=["exercise"]
@triton.jit
def append_kernel(
    cache_ptr, new_ptr, table_ptr, lengths_ptr, sequences, kv_heads, width,
    SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    col = tl.arange(0, DIM)
    for task in range(tl.program_id(0), sequences * kv_heads, tl.num_programs(0)):
        sequence, kv_head = task // kv_heads, task % kv_heads
        key = tl.load(new_ptr + task * DIM + col)
        length = tl.load(lengths_ptr + sequence)
        # BEGIN SOLUTION
        page = tl.load(table_ptr + sequence * width + length // SLOTS).to(tl.int64)
        slot = length % SLOTS
        # END SOLUTION
        row = (page * kv_heads + kv_head) * SLOTS + slot
        tl.store(cache_ptr + row * DIM + col, key)


def append(cache, new, table, lengths):
    _, kv_heads, slots, dim = cache.shape
    append_kernel[(lab.vector_cores,)](
        cache, new, table, lengths, len(new), kv_heads, table.shape[1], slots, dim
    )
    return cache


lab.exercise("16-append", append)

# %% [markdown] tags=["hint"]
# Tokens are counted from 0, so the new token's position is `length`. With 128 slots, position 300 is in slot 44 of
# the sequence's third page.

# %% [markdown] tags=["hint"]
# `length // SLOTS` is a column of the page table, and not yet a page of the cache. This sequence's row of the
# table starts at `table_ptr + sequence * width`.

# %% [markdown] tags=["solution"]
# A store to addresses that come from data is called a **scatter**. It follows the same rule as a gather: the
# start is one number and the last axis is a plain range, so each row is one transfer. There is no race, as long
# as no two sequences write to the same page.

# %% [markdown]
# ## A first kernel
#
# The new token's key and value are now in the cache, so there is no causal mask. The query $q$ sees every token of
# its sequence:
#
# $$
# \mathrm{scores}_j = \frac{q \cdot k_j}{\sqrt{\mathrm{dim}}}, \qquad
# \mathrm{out} = \sum_{j < \mathrm{length}} \mathrm{softmax}(\mathrm{scores})_j \cdot v_j
# $$
#
# The reference collects each sequence's pages, and computes this in float32. `make_batch` makes test data, with
# the pages in random order. It fills the unused slots with the value `unused`.


# %%
def torch_decode(q, k_cache, v_cache, table, lengths):
    _, kv_heads, slots, dim = k_cache.shape
    results = []
    for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
        pages = pages[: triton.cdiv(length, slots)].long()
        k, v = (cache[pages].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (k_cache, v_cache))
        scores = query.view(kv_heads, -1, dim).float() @ k.float().mT * dim**-0.5
        results.append((scores.softmax(dim=-1) @ v.float()).flatten(0, 1))
    return torch.stack(results).to(q.dtype)


def make_batch(lengths, heads, kv_heads, unused=0.0, slots=128, dim=128):
    width = triton.cdiv(max(lengths), slots)
    table = torch.randperm(len(lengths) * width).view(-1, width)
    caches = torch.randn(2, table.numel(), kv_heads, slots, dim).half()
    for pages, length in zip(table, lengths, strict=True):
        for number, page in enumerate(pages):
            caches[:, page, :, max(length - number * slots, 0) :] = unused
    q = torch.randn(len(lengths), heads, dim).half()
    tensors = q, caches[0].clone(), caches[1].clone(), table.int(), torch.tensor(lengths).int()
    return [each.to(lab.device) for each in tensors]


# %% [markdown]
# One task is one head of one sequence. It loops over that sequence's pages, and each page is one tile of keys. We
# load the page number as a single number, as we loaded a token id in lesson 15. So each tile is one transfer. The
# length is also a single number, and it sets the end of the loop.
#
# `absorb` is the online softmax step of lesson 13. It keeps the largest score so far (`peak`), the sum of the
# weights (`total`), and the weighted sum of the values (`mix`). `peak` starts at −10³⁰ and not at −∞, so that
# subtracting it from itself never gives NaN. This version uses `tl.exp`. And `load_rows` and `store_rows` now take
# the number of rows to move, and not the length of the text.


# %% tags=["setup"]
@triton.jit
def start_softmax(ROWS: tl.constexpr, DIM: tl.constexpr):
    peak = tl.full((ROWS,), -1e30, tl.float32)
    return peak, tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, DIM), tl.float32)


@triton.jit
def absorb(scores, v, peak, total, mix):
    new_peak = tl.maximum(peak, tl.max(scores, axis=1))
    shrink = tl.exp(peak - new_peak)
    weights = tl.exp(scores - new_peak[:, None])
    total = total * shrink + tl.sum(weights, axis=1)
    mix = tl.dot(weights.to(v.dtype), v, mix * shrink[:, None])
    return new_peak, total, mix


@triton.jit
def load_rows(ptr, first, count, ROWS: tl.constexpr, DIM: tl.constexpr):
    """`count` rows from row `first` on, in a tile of ROWS rows. The other rows are zero."""
    row, col = tl.arange(0, ROWS)[:, None], tl.arange(0, DIM)[None, :]
    return tl.load(ptr + first * DIM + row * DIM + col, mask=row < count, other=0.0)


@triton.jit
def store_rows(ptr, first, count, tile):
    row, col = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    tl.store(ptr + (first + row) * tile.shape[1] + col, tile, mask=row < count)


# %% [markdown]
# The cube unit multiplies blocks of 16 rows, and `tl.dot` on a GPU works with such blocks too. So our one query
# needs a tile that is mostly padding. We give it 32 rows. With 16, compiler 1.2.0 cuts `peak` into parts of 16
# bytes, which the vector unit cannot address, and the softmax becomes a scalar loop. The last page of a sequence
# is usually not full, and we hide its unused slots with a score of −∞.


# %% tags=["kernel"]
@triton.jit
def decode_head_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, out_ptr, sequences, heads, kv_heads, width, scale,
    SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    slot = tl.arange(0, SLOTS).to(tl.float32)[None, :]
    for task in range(tl.program_id(0), sequences * heads, tl.num_programs(0)):
        sequence, kv_head = task // heads, task % heads // (heads // kv_heads)
        length = tl.load(lengths_ptr + sequence)
        q = load_rows(q_ptr, task, 1, 32, DIM)
        peak, total, mix = start_softmax(32, DIM)
        for number in tl.range(0, tl.cdiv(length, SLOTS), num_stages=2):
            page = tl.load(table_ptr + sequence * width + number).to(tl.int64)
            k = load_rows(k_ptr, (page * kv_heads + kv_head) * SLOTS, SLOTS, SLOTS, DIM)
            v = load_rows(v_ptr, (page * kv_heads + kv_head) * SLOTS, SLOTS, SLOTS, DIM)
            scores = tl.dot(q, tl.trans(k)) * scale
            scores = tl.where(slot < length - number * SLOTS, scores, float("-inf"))
            peak, total, mix = absorb(scores, v, peak, total, mix)
        store_rows(out_ptr, task, 1, mix / total[:, None])


def decode_by_head(q, k_cache, v_cache, table, lengths):
    (sequences, heads, dim), (_, kv_heads, slots, _) = q.shape, k_cache.shape
    out = torch.empty_like(q)
    sizes = sequences, heads, kv_heads, table.shape[1]
    decode_head_kernel[(lab.cube_cores,)](
        q, k_cache, v_cache, table, lengths, out, *sizes, dim**-0.5, slots, dim
    )
    return out


# %% [markdown]
# The page number is widened to int64, because a real cache can have more than 2³¹ elements. `tl.range` is `range`
# with options. Its `num_stages=2` is for a GPU: it limits how many pages Triton loads in advance, so that large
# pages fit in the GPU's shared memory. As in lesson 13, `atol` allows for rounding the weights to float16.

# %%
lab.check(decode_by_head, torch_decode, *make_batch([300, 1, 128], 2, 2), atol=2e-3, strict=True)

# %% [markdown]
# In that test the unused slots held zeros. A real cache comes from `torch.empty`, and its pages are used again,
# so an unused slot can hold any bits. **Predict:** we fill the unused slots with NaN. Their scores are replaced
# by −∞, so their weights are exactly 0. Is the result still right?

# %%
dirty = make_batch([300, 1, 128], 2, 2, unused=torch.nan)
lab.check(decode_by_head, torch_decode, *dirty, atol=2e-3, expect="mismatch")

# %% [markdown]
# The weights are right, but they are then multiplied by the values, and 0 × NaN is NaN. Only the sequence of 128
# tokens is correct, because its page is full. No access was out of bounds, since the unused slots are inside the
# cache. In a server, this mistake would appear rarely, and would depend on earlier requests.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): read only the used slots
#
# This small kernel has the same fault. It should return the mean of each sequence's values, for a cache with one
# KV head and NaN in its unused slots. `load_rows` fills a tile with zeros after `used` rows. Set `used`.


# %% tags=["exercise"]
@triton.jit
def mean_value_kernel(v_ptr, table_ptr, lengths_ptr, out_ptr, width, SLOTS: tl.constexpr, DIM: tl.constexpr):
    sequence = tl.program_id(0)
    length = tl.load(lengths_ptr + sequence)
    total = tl.zeros((DIM,), tl.float32)
    for number in range(0, tl.cdiv(length, SLOTS)):
        page = tl.load(table_ptr + sequence * width + number).to(tl.int64)
        # BEGIN SOLUTION
        used = length - number * SLOTS
        # STUB: used = SLOTS
        # END SOLUTION
        total += tl.sum(load_rows(v_ptr, page * SLOTS, used, SLOTS, DIM).to(tl.float32), axis=0)
    tl.store(out_ptr + sequence * DIM + tl.arange(0, DIM), total / length)


def mean_value(v_cache, table, lengths):
    slots, dim = v_cache.shape[2:]
    out = v_cache.new_empty((len(lengths), dim), dtype=torch.float32)
    mean_value_kernel[(len(lengths),)](v_cache, table, lengths, out, table.shape[1], slots, dim)
    return out


lab.exercise("16-used", mean_value)

# %% [markdown] tags=["hint"]
# How many of the sequence's tokens are left when page `number` starts? A count above `SLOTS` does no harm.

# %% [markdown] tags=["solution"]
# The count is `SLOTS` or more for a full page, so one expression serves every page. `length % SLOTS` would be
# wrong for all the full pages.

# %% [markdown]
# ## Grouped-query attention
#
# To make the cache smaller, most recent models let a **group** of query heads share one KV head. This is
# **grouped-query attention** (GQA). Llama 3.1 8B has 32 query heads and 8 KV heads, so a group has 4. Our first
# kernel finds the right KV head, but each of the four tasks loads the same pages again.

# %%
lab.draw("decode_groups")

# %% [markdown]
# Most of our tile's 32 rows are unused (the picture shows only 16), so we can put the whole group in it at no
# extra cost. One task is now one KV head of one sequence. The heads of a group are neighbouring rows of `q`, so
# they are one transfer.
#
# We move the loop over pages into a function, `attend`, because we will use it again. It handles the pages from
# `first` up to, but not including, `last`. `pages_ptr` points to the sequence's row of the page table.


# %% tags=["setup"]
@triton.jit
def attend(q, k_ptr, v_ptr, pages_ptr, first, last, length, kv_head, kv_heads, scale, SLOTS: tl.constexpr):
    DIM: tl.constexpr = q.shape[1]
    slot = tl.arange(0, SLOTS).to(tl.float32)[None, :]
    peak, total, mix = start_softmax(q.shape[0], DIM)
    for number in tl.range(first, last, num_stages=2):
        page = tl.load(pages_ptr + number).to(tl.int64)
        used = length - number * SLOTS  # SLOTS or more for a full page
        k = load_rows(k_ptr, (page * kv_heads + kv_head) * SLOTS, used, SLOTS, DIM)
        v = load_rows(v_ptr, (page * kv_heads + kv_head) * SLOTS, used, SLOTS, DIM)
        scores = tl.dot(q, tl.trans(k)) * scale
        scores = tl.where(slot < used, scores, float("-inf"))
        peak, total, mix = absorb(scores, v, peak, total, mix)
    return peak, total, mix


# %% tags=["kernel"]
@triton.jit
def decode_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, out_ptr, sequences, kv_heads, group, width, scale,
    SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    for task in range(tl.program_id(0), sequences * kv_heads, tl.num_programs(0)):
        sequence, kv_head = task // kv_heads, task % kv_heads
        length = tl.load(lengths_ptr + sequence)
        pages_ptr, pages = table_ptr + sequence * width, tl.cdiv(length, SLOTS)
        q = load_rows(q_ptr, task * group, group, 32, DIM)
        _, total, mix = attend(q, k_ptr, v_ptr, pages_ptr, 0, pages, length, kv_head, kv_heads, scale, SLOTS)
        store_rows(out_ptr, task * group, group, mix / total[:, None])


def decode(q, k_cache, v_cache, table, lengths, programs=lab.cube_cores):
    """All tensors must be contiguous. `slots` and `dim` are powers of two, from 16 up."""
    (sequences, heads, dim), (_, kv_heads, slots, _) = q.shape, k_cache.shape
    assert heads % kv_heads == 0 and heads // kv_heads <= 32, "a group must fit in one tile"
    out = torch.empty_like(q)
    sizes = sequences, kv_heads, heads // kv_heads, table.shape[1]
    decode_kernel[(min(programs, sequences * kv_heads),)](
        q, k_cache, v_cache, table, lengths, out, *sizes, dim**-0.5, slots, dim
    )
    return out


# %%
batch = make_batch([600, 1, 256], heads=8, kv_heads=2, unused=torch.nan, slots=256)
lab.check(decode, torch_decode, *batch, atol=2e-3, strict=True)

# %% [markdown]
# Now NaN in the unused slots does no harm. We profile one layer of Llama 3.1 8B, with five sequences of 32,768
# tokens. That is 640 MiB of keys and values. The timing model does not need their values, so they come from
# `torch.empty`. The lengths and the page table must be real, because they decide the loops and the addresses.


# %%
def llama_batch(sequences, length, slots=256):
    pages = sequences * length // slots
    empty = partial(torch.empty, dtype=torch.float16, device=lab.device)
    table = torch.randperm(pages, dtype=torch.int32).view(sequences, -1).to(lab.device)
    lengths = torch.full((sequences,), length, dtype=torch.int32).to(lab.device)
    return empty(sequences, 32, 128), empty(pages, 8, slots, 128), empty(pages, 8, slots, 128), table, lengths


lab.profile(
    {"a task for each head": decode_by_head, "a task for each group": decode}, *llama_batch(5, 32_768)
)

# %% tags=["figures"]
by_head, grouped = _.simulated.itertuples()
quoted("moves a quarter of the bytes", 3.5 < by_head.bytes_read / grouped.bytes_read < 4.1)
quoted("its simulated time is at the roofline bound", grouped.roofline_us > 0.85 * grouped.duration_us)

# %% [markdown]
# The grouped kernel moves a quarter of the bytes, and its simulated time is at the roofline bound. Most of the
# rows in its products are still padding. That does not matter, because the cube unit is not the bottleneck. The
# kernel moves more than the cache's 640 MiB, because the tiles that pass between the cube core and the vector
# cores count too.
#
# Notice that `attend` compares `slot < used` *after* the first `tl.dot`. As in lesson 13, that lets the compiler
# pipeline the loop.
#
# ## How large should a page be?
#
# Small pages waste less memory, since on average half of a sequence's last page is unused. Servers for GPUs often
# use 16 slots. **Predict:** the cache has the same size for every page size. Is the time the same too?

# %%
lab.profile(
    {"grouped": decode}, cases={f"{slots} slots": llama_batch(5, 32_768, slots) for slots in (16, 128, 256)}
)

# %% tags=["figures"]
small, usual, large = _.simulated.duration_us
quoted("With 16 slots, the simulated time is several times longer", small > 3 * usual)
quoted(
    "no longer fit with the older compiler",
    not lab.compile_for_npu(decode, *llama_batch(1, 1024, 512), compiler="1.0.0").ok,
)

# %% [markdown]
# With 16 slots, the simulated time is several times longer than with 128. A page is one iteration of our loop. As
# lesson 13 showed, each iteration passes tiles between the cube core and the vector cores, and each core must wait
# for the other. That cost hardly depends on the size of the tile, and small pages pay it more often. With 512
# slots, the tiles no longer fit with the older compiler.
#
# **On a GPU**, the scores stay in the core that computed them. A GPU kernel can also build one large tile from
# several small pages, by giving each row of the tile its own address. On Ascend, such a tile needs a transfer
# for each row, as in lesson 15. So use large pages on Ascend. The Ascend plugin of the vLLM server uses 128
# slots by default.
#
# ## One long sequence
#
# Five sequences with 8 KV heads gave us 40 tasks for 20 cube cores. A single sequence gives only 8 tasks,
# however long it is. Then 12 cores do nothing, and the other 8 cannot use the whole bandwidth of the memory.
#
# To get more tasks, we split each sequence into **parts**. Each task computes attention over its own pages only,
# and a second kernel **merges** the results. This method is known as **flash decoding**, or split-KV.

# %%
lab.draw("decode_split")

# %% [markdown]
# The merge cannot take a plain mean, because one part may have much higher scores than another. Each part's
# weight must be in proportion to its sum of `exp(score)`. That sum could overflow, so we store its logarithm,
# the **log-sum-exp**, or `lse`:
#
# $$
# \mathrm{lse}_p = \mathrm{peak}_p + \log \mathrm{total}_p, \qquad
# \mathrm{out} = \frac{\sum_p e^{\mathrm{lse}_p} \cdot \mathrm{result}_p}{\sum_p e^{\mathrm{lse}_p}}
# $$

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): merge two parts
#
# Two parts have the results `a` and `b`, and the log-sum-exps `lse_a` and `lse_b`. Set `share` to the weight of
# `a`, between 0 and 1. A log-sum-exp can be as large as 500, or as small as −500.


# %% tags=["exercise"]
@triton.jit
def merge_two_kernel(a_ptr, lse_a_ptr, b_ptr, lse_b_ptr, out_ptr, ROWS: tl.constexpr, DIM: tl.constexpr):
    a, b = load_rows(a_ptr, 0, ROWS, ROWS, DIM), load_rows(b_ptr, 0, ROWS, ROWS, DIM)
    row = tl.arange(0, ROWS)[:, None]
    lse_a, lse_b = tl.load(lse_a_ptr + row), tl.load(lse_b_ptr + row)
    # BEGIN SOLUTION
    share = 1 / (1 + tl.exp(lse_b - lse_a))
    # END SOLUTION
    store_rows(out_ptr, 0, ROWS, share * a + (1 - share) * b)


def merge_two(a, lse_a, b, lse_b):
    out = torch.empty_like(a)
    merge_two_kernel[(1,)](a, lse_a, b, lse_b, out, *a.shape)
    return out


lab.exercise("16-merge-two", merge_two)

# %% [markdown] tags=["hint"]
# `tl.exp(500.0)` overflows. Divide the top and the bottom of the fraction by `exp(lse_a)`.

# %% [markdown] tags=["solution"]
# Only the difference of the two log-sum-exps matters. If its exponential overflows, `share` becomes 0, which is
# right. This is `tl.sigmoid(lse_a - lse_b)`.

# %% [markdown]
# ## Any number of parts
#
# A short sequence may have fewer pages than parts, so a part can be empty. Its `total` is 0, and we must not
# divide by that. In any other part, `total` is at least 1, because the largest score has the weight `exp(0)`. So
# `tl.maximum(total, 1.0)` changes only the empty parts. They get a result of 0 and an `lse` of −10³⁰.
#
# The results of the parts have the shape (parts, rows, dim), where a row is one head of one sequence. The merge
# is one more online softmax, this time over the parts.


# %% tags=["setup"]
@triton.jit
def store_part(results_ptr, lse_ptr, first, count, peak, total, mix):
    total = tl.maximum(total, 1.0)
    store_rows(results_ptr, first, count, mix / total[:, None])
    row = tl.arange(0, mix.shape[0])
    tl.store(lse_ptr + first + row, peak + tl.log(total), mask=row < count)


@triton.jit
def merge_kernel(results_ptr, lse_ptr, out_ptr, parts, rows, ROWS: tl.constexpr, DIM: tl.constexpr):
    row = tl.arange(0, ROWS)
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        first = block * ROWS
        peak, total, mix = start_softmax(ROWS, DIM)
        for part in range(parts):
            lse = tl.load(lse_ptr + part * rows + first + row, mask=row < rows - first, other=0.0)
            result = load_rows(results_ptr, part * rows + first, rows - first, ROWS, DIM)
            new_peak = tl.maximum(peak, lse)
            shrink, weight = tl.exp(peak - new_peak), tl.exp(lse - new_peak)
            total = total * shrink + weight
            mix = mix * shrink[:, None] + result * weight[:, None]
            peak = new_peak
        store_rows(out_ptr, first, rows - first, mix / total[:, None])


def empty_parts(q, parts):
    """Space for each part's results and log-sum-exps."""
    results = q.new_empty((parts, *q.shape), dtype=torch.float32)
    return results, results.new_empty(results.shape[:-1])


def merge(results, lse):
    parts, sequences, heads, dim = results.shape
    out = results.new_empty((sequences, heads, dim), dtype=torch.float16)
    grid = (min(lab.vector_cores, triton.cdiv(sequences * heads, 8)),)
    merge_kernel[grid](results, lse, out, parts, sequences * heads, ROWS=8, DIM=dim)
    return out


# %% [markdown]
# The merge is a separate launch, because it must start after all the parts have finished. It has no `tl.dot`, so
# it runs on the vector cores. The kernel for the parts is `decode_kernel` with a range of pages for each task.


# %% tags=["kernel"]
@triton.jit
def decode_part_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, results_ptr, lse_ptr,
    sequences, kv_heads, group, width, parts, scale, SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    groups = sequences * kv_heads
    for task in range(tl.program_id(0), groups * parts, tl.num_programs(0)):
        which, part = task // parts, task % parts
        sequence, kv_head = which // kv_heads, which % kv_heads
        length = tl.load(lengths_ptr + sequence)
        pages_ptr, pages = table_ptr + sequence * width, tl.cdiv(length, SLOTS)
        first, last = part * pages // parts, (part + 1) * pages // parts
        q = load_rows(q_ptr, which * group, group, 32, DIM)
        peak, total, mix = attend(
            q, k_ptr, v_ptr, pages_ptr, first, last, length, kv_head, kv_heads, scale, SLOTS
        )
        store_part(results_ptr, lse_ptr, (part * groups + which) * group, group, peak, total, mix)


def decode_split(q, k_cache, v_cache, table, lengths, parts=5, programs=lab.cube_cores):
    (sequences, heads, dim), (_, kv_heads, slots, _) = q.shape, k_cache.shape
    assert heads % kv_heads == 0 and heads // kv_heads <= 32, "a group must fit in one tile"
    results, lse = empty_parts(q, parts)
    sizes = sequences, kv_heads, heads // kv_heads, table.shape[1], parts
    decode_part_kernel[(min(programs, sequences * kv_heads * parts),)](
        q, k_cache, v_cache, table, lengths, results, lse, *sizes, dim**-0.5, slots, dim
    )
    return merge(results, lse)


# %% [markdown]
# Our test batch has sequences of one and three pages, so many of its parts are empty. We scale the queries to get
# scores above 100, where `exp(lse)` would overflow. Then we profile one sequence of 131,072 tokens.

# %%
lab.check(decode_split, torch_decode, 50 * batch[0], *batch[1:], atol=2e-3, strict=True)
lab.profile({"not split": decode, "5 parts, and the merge": decode_split}, *llama_batch(1, 131_072))

# %% tags=["figures"]
whole, split = _.simulated.itertuples()
quoted("The simulated time falls by more than half", whole.duration_us > 2 * split.duration_us)
quoted("is now near the roofline bound", split.roofline_us > 0.85 * split.duration_us)

# %% [markdown]
# Five parts of 8 KV heads make 40 tasks, which is two for each core. The simulated time falls by more than half,
# and is now near the roofline bound. The merge adds little, because it reads only 80 KiB.
#
# Choose the number of parts so that every core gets about the same work, and each part still has many pages. A
# large batch of similar lengths already has enough tasks, and needs no split. This chip has 20 cube cores, but
# an H100 has 132 cores, called multiprocessors. So a GPU needs more parts, and needs them for larger batches
# too.
#
# ## Exercises
#
# The tensors have the lesson's shapes, and are contiguous. Queries and caches are float16, `dim` is 128, and a
# page has 128 slots. Unused slots may hold NaN, and unused entries of the page table are −1. You may use
# `load_rows`, `store_rows`, `start_softmax`, `absorb`, `attend`, `store_part`, `empty_parts` and `merge`.

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): several new tokens
#
# In **speculative decoding**, a small model guesses the next few tokens, and the large model checks all these
# **drafts** in one step. `q` now has the shape (sequences, heads, drafts, dim), with `group * drafts <= 16`. The
# drafts are already in the cache: they are the last `drafts` tokens that `lengths` counts. Each draft sees the
# earlier tokens and itself, but not the later drafts.
#
# Write the loop over the pages, and read each page only once. The code below gives you `draft`, which holds the
# number of the draft in each row of the tile, from 0 to `drafts - 1`.


# %% tags=["exercise"]
@triton.jit
def drafts_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, out_ptr, sequences, kv_heads, group, drafts, width, scale,
    SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    slot = tl.arange(0, SLOTS).to(tl.float32)[None, :]
    row = tl.arange(0, 32).to(tl.float32)
    draft = (row - tl.floor((row + 0.5) / drafts) * drafts)[:, None]  # row % drafts, on the vector unit
    for task in range(tl.program_id(0), sequences * kv_heads, tl.num_programs(0)):
        sequence, kv_head = task // kv_heads, task % kv_heads
        length = tl.load(lengths_ptr + sequence)
        q = load_rows(q_ptr, task * group * drafts, group * drafts, 32, DIM)
        peak, total, mix = start_softmax(32, DIM)
        # BEGIN SOLUTION
        for number in range(0, tl.cdiv(length, SLOTS)):
            page = tl.load(table_ptr + sequence * width + number).to(tl.int64)
            used = length - number * SLOTS
            k = load_rows(k_ptr, (page * kv_heads + kv_head) * SLOTS, used, SLOTS, DIM)
            v = load_rows(v_ptr, (page * kv_heads + kv_head) * SLOTS, used, SLOTS, DIM)
            scores = tl.dot(q, tl.trans(k)) * scale
            own_slot = draft + (used - drafts)
            scores = tl.where(slot <= own_slot, scores, float("-inf"))
            peak, total, mix = absorb(scores, v, peak, total, mix)
        # END SOLUTION
        store_rows(out_ptr, task * group * drafts, group * drafts, mix / total[:, None])


def decode_drafts(q, k_cache, v_cache, table, lengths):
    (sequences, heads, drafts, dim), (_, kv_heads, slots, _) = q.shape, k_cache.shape
    out = torch.empty_like(q)
    sizes = sequences, kv_heads, heads // kv_heads, drafts, table.shape[1]
    drafts_kernel[(lab.cube_cores,)](q, k_cache, v_cache, table, lengths, out, *sizes, dim**-0.5, slots, dim)
    return out


lab.exercise("16-drafts", decode_drafts)

# %% [markdown] tags=["hint"]
# Copy the loop of `attend`. Only the condition in `tl.where` changes: it is now different for each row.

# %% [markdown] tags=["hint"]
# A draft's position is `length - drafts + draft`, and a key's position is `number * SLOTS + slot`. Compare them on
# every page, because the drafts can lie in two pages.

# %% [markdown] tags=["solution"]
# `own_slot` is the draft's position, counted from the start of this page. It can be negative, and then the draft
# sees nothing in this page. The condition also hides the unused slots, since they come after every draft. The
# drafts fill rows that were padding, and the kernel reads the same pages as before. So attention for four drafts
# costs about as much as attention for one token.

# %% [markdown] tags=["task"]
# ### Exercise 5 (hard): a shared prefix
#
# When many requests start with the same long text, their page tables start with the same pages. `decode_split`
# reads those pages again for each sequence. Write a version that reads them less often.
#
# The first `shared` entries are the same in every row of the table, and those pages are full. `shared` is a
# whole number from 0 up. After these pages, each sequence has at least one token of its own. There is **one KV
# head**, and at most 16 query heads. (This is what one device holds when Llama 3.1 8B is divided between eight
# devices.)
#
# Write the kernels and the launcher. A budget checks that three sequences with 4 heads each read their shared
# pages only once. The simulated time must be at most 1,050 µs for 16 sequences with 4 heads, 65,536 shared tokens,
# and 256 more tokens in each sequence. An answer that uses all the cores well takes less than 250 µs.


# %% tags=["exercise"]
# BEGIN SOLUTION
@triton.jit
def prefix_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, results_ptr, lse_ptr, rows, shared, parts, scale,
    SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    for task in range(tl.program_id(0), tl.cdiv(rows, 32) * parts, tl.num_programs(0)):
        row, part = task // parts * 32, task % parts
        first, last = part * shared // parts, (part + 1) * shared // parts
        q = load_rows(q_ptr, row, rows - row, 32, DIM)
        peak, total, mix = attend(q, k_ptr, v_ptr, table_ptr, first, last, shared * SLOTS, 0, 1, scale, SLOTS)
        store_part(results_ptr, lse_ptr, part * rows + row, rows - row, peak, total, mix)


@triton.jit
def suffix_kernel(
    q_ptr, k_ptr, v_ptr, table_ptr, lengths_ptr, results_ptr, lse_ptr,
    sequences, heads, width, shared, part, scale, SLOTS: tl.constexpr, DIM: tl.constexpr,
):  # fmt: skip
    for sequence in range(tl.program_id(0), sequences, tl.num_programs(0)):
        length = tl.load(lengths_ptr + sequence)
        pages_ptr, pages = table_ptr + sequence * width, tl.cdiv(length, SLOTS)
        q = load_rows(q_ptr, sequence * heads, heads, 32, DIM)
        peak, total, mix = attend(q, k_ptr, v_ptr, pages_ptr, shared, pages, length, 0, 1, scale, SLOTS)
        store_part(results_ptr, lse_ptr, (part * sequences + sequence) * heads, heads, peak, total, mix)


# END SOLUTION


def decode_shared(q, k_cache, v_cache, table, lengths, shared):
    (sequences, heads, dim), slots = q.shape, k_cache.shape[2]
    # BEGIN SOLUTION
    parts, grid = 10, (lab.cube_cores,)
    results, lse = empty_parts(q, parts + 1)
    inputs, last = (q, k_cache, v_cache, table), (dim**-0.5, slots, dim)
    prefix_kernel[grid](*inputs, results, lse, sequences * heads, shared, parts, *last)
    suffix_kernel[grid](
        *inputs, lengths, results, lse, sequences, heads, table.shape[1], shared, parts, *last
    )
    return merge(results, lse)
    # END SOLUTION


lab.exercise("16-shared-prefix", decode_shared)

# %% [markdown] tags=["hint"]
# For the shared pages, all `sequences * heads` rows of `q` use the same keys. So they are one large group, and a
# tile can hold 32 of them, from several sequences.

# %% [markdown] tags=["hint"]
# `merge` does not need parts of equal length, or parts from one kernel. Use one kernel for the shared pages. Use
# another for each sequence's own pages, and store its result as one more part. Both can call `attend`.

# %% [markdown] tags=["hint"]
# 64 rows are only two tiles, and there are 20 cube cores. Split the shared pages into parts too.

# %% [markdown] tags=["solution"]
# This combines two ideas of the lesson. Queries that use the same keys share a tile, so the shared pages are read
# twice and not 16 times. And results over separate sets of keys can be merged, wherever they were computed. The
# method is known as cascade attention. When `shared` is 0, the shared parts are empty, and the merge gives them no
# weight.

# %% [markdown]
# ## Recap
#
# Decoding reads the whole KV cache for each new token, so the goal is to read it once, on all the cores. Load
# each page number as a single number, and use large pages on Ascend. Mask the loads as well as the scores,
# because an unused slot can hold NaN. Put all the queries that share keys in one tile. When there are too few
# tasks, split the sequences, and merge the parts with their log-sum-exps.
#
# **Next:** [17 · Quantisation](17_quantisation_and_experts.ipynb). Huawei's guide to
# [kernels that use both kinds of core](https://github.com/triton-lang/triton-ascend/blob/2e6042c9df84b3a722472fb31d6669fe8f51e8c6/docs/en/programming_guide/cv_fusion_operator.md)
# points to a decoding kernel that collects scattered keys on the vector cores.
