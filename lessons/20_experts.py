# %% [markdown]
# # 20 · Mixture of experts
#
# A larger model knows more, but each token then needs more arithmetic. A **mixture of experts** avoids this. It
# has many small feed-forward layers, and uses only a few of them for each token. Qwen3-30B-A3B has 30 billion
# weights, and a token uses about 3 billion of them.
#
# This is hard for a kernel, because the data decides which weights each token needs. In this lesson you will
# write a router that chooses the experts, and a matmul that computes all of them in one launch. You need the
# matmul of [lesson 12](12_matmul.ipynb) and the gathers of [lesson 15](15_gathers_and_rope.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Choosing the experts
#
# A mixture-of-experts layer has many **experts**, each with its own weights. A small matmul gives each token
# a score for each expert. The **router** selects the k highest scores, which is called **top-k**. Their
# softmax gives the **gates**: the factors by which the results of the k experts are multiplied before they
# are added.
#
# $$
# \mathrm{gates}_j = \frac{e^{\mathrm{top}_j}}{\sum_i e^{\mathrm{top}_i}}, \qquad
# \mathrm{out} = \sum_{j < k} \mathrm{gates}_j \cdot w_{\mathrm{ids}_j} x
# $$
#
# Here $x$ is one token, `top` holds its k highest scores, and `ids` holds the numbers of those experts. To keep the
# lesson short, each expert is a single matrix $w_e$.

# %%
lab.draw("experts_routing")

# %% [markdown]
# We start with k = 1. The kernel keeps the experts' numbers in float32, so that the comparisons stay on the vector
# unit, as in [lesson 07](07_vector_or_scalar.ipynb).

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): the best expert
#
# Each row of `scores` is one token, and `best` is its highest score. Set `chosen`, of shape (ROWS,), to the number
# of the expert that has this score. If several have it, take the lowest number. Use `tl.where` and one reduction
# along axis 1.


# %% tags=["exercise"]
@triton.jit
def best_kernel(scores_ptr, ids_ptr, ROWS: tl.constexpr, COLS: tl.constexpr):
    row, col = tl.arange(0, ROWS), tl.arange(0, COLS)[None, :]
    scores = tl.load(scores_ptr + row[:, None] * COLS + col)
    expert = col.to(tl.float32)
    best = tl.max(scores, axis=1, keep_dims=True)
    # BEGIN SOLUTION
    chosen = tl.min(tl.where(scores == best, expert, COLS), axis=1)
    # END SOLUTION
    tl.store(ids_ptr + row, chosen.to(tl.int32))


def best_expert(scores):
    ids = scores.new_empty(len(scores), dtype=torch.int32)
    best_kernel[(1,)](scores, ids, *scores.shape)
    return ids


lab.exercise("20-best", best_expert)

# %% [markdown] tags=["hint"]
# Keep `expert` where the score is the best. Everywhere else, put a number that cannot be the minimum.

# %% [markdown] tags=["solution"]
# `COLS` is larger than every expert's number, so the minimum is the first expert with the best score. Equal scores
# are common, because a model often computes them in bfloat16.

# %% [markdown]
# ## A router
#
# k is small, so we do not sort. We find the best expert, record it, replace its score with −∞, and repeat k times.
# We remove the score by its column and not by its value, because an equal score must stay for the next round. In
# the kernel, k is `TOP`, and `top` holds the scores. The launchers call k `top`.
#
# A tile cannot be assigned by index. To write column `rank` of a tile, we use `tl.where`.


# %% tags=["kernel"]
@triton.jit
def route_kernel(
    scores_ptr, gates_ptr, ids_ptr, tokens, experts, TOP: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    col, slot = tl.arange(0, COLS)[None, :], tl.arange(0, TOP)[None, :]
    expert = col.to(tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < tokens) & (col < experts)
        scores = tl.load(scores_ptr + row * experts + col, mask=mask, other=float("-inf"))
        top, ids = tl.zeros((ROWS, TOP), tl.float32), tl.zeros((ROWS, TOP), tl.float32)
        for rank in range(TOP):
            best = tl.max(scores, axis=1, keep_dims=True)
            chosen = tl.min(tl.where(scores == best, expert, COLS), axis=1, keep_dims=True)
            scores = tl.where(expert == chosen, float("-inf"), scores)
            here = slot.to(tl.float32) == rank
            top, ids = tl.where(here, best, top), tl.where(here, chosen, ids)

        gates = tl.exp(top - tl.max(top, axis=1, keep_dims=True))
        gates /= tl.sum(gates, axis=1, keep_dims=True)
        tl.store(gates_ptr + row * TOP + slot, gates, mask=row < tokens)
        tl.store(ids_ptr + row * TOP + slot, ids.to(tl.int32), mask=row < tokens)


def route(scores, top=8, rows=16):
    """For finite float32 scores, with up to 256 experts. `top` must be a power of two."""
    scores = scores.contiguous()
    tokens, experts = scores.shape
    assert top <= experts, "there are fewer experts than a token needs"
    gates = torch.empty((tokens, top), device=scores.device)
    ids = torch.empty_like(gates, dtype=torch.int32)
    cols = triton.next_power_of_2(experts)
    route_kernel[(lab.vector_cores,)](scores, gates, ids, tokens, experts, top, rows, cols)
    return gates, ids


def torch_route(scores, top=8):
    # torch.topk may return equal scores in any order. A stable sort keeps the lowest column first.
    best, ids = scores.sort(dim=1, descending=True, stable=True)
    return best[:, :top].softmax(dim=1), ids[:, :top].int()


# %% [markdown]
# The second check rounds the scores, so that many are equal, and makes them all negative.

# %%
scores = torch.randn(70, 100, device=lab.device)
lab.check(route, torch_route, scores, strict=True)
lab.check(route, torch_route, scores.round() - 200, strict=True)

# %% [markdown]
# Qwen3-30B-A3B selects 8 of 128 experts. **Predict:** the router reads each score once, with any number of tokens
# in a tile. Does that number change its time?

# %%
versions = {"16 tokens a tile": route, "1 token a tile": partial(route, rows=1)}
lab.profile(versions, torch.zeros(16384, 128, device=lab.device))

# %% tags=["figures"]
many, one = _.simulated.duration_us
quoted("16 tokens in a tile are several times faster", one > 2.5 * many)

# %% [markdown]
# In the simulation, 16 tokens in a tile are several times faster. The router moves few bytes. Its time goes to the
# reductions in the loop: two for each selected expert. With one token in a tile, each of them works on very
# little data and gives a single number, which goes through the scalar unit.
#
# ## Sorting the tokens into groups
#
# The cube unit needs many rows that use the same weights. So we make one row for each pair of a token and an
# expert, and sort those rows by expert, as in the lesson's first picture. Expert `e` then has the rows from
# `starts[e]` up to `starts[e + 1]`. These **groups** have different sizes, and some may be empty.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): where each group starts
#
# `ids` holds the expert of each row, before the sort. Program `expert` computes `starts[expert]`, and one more
# program computes the end of the last group. Add this block's part of the answer to `start`.


# %% tags=["exercise"]
@triton.jit
def starts_kernel(ids_ptr, starts_ptr, n, BLOCK: tl.constexpr):
    expert = tl.program_id(0)
    start = 0.0
    for first in range(0, n, BLOCK):
        offsets = first + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + offsets, mask=offsets < n, other=2**20).to(tl.float32)
        # BEGIN SOLUTION
        start += tl.sum(tl.where(ids < expert, 1.0, 0.0), axis=0)
        # END SOLUTION
    tl.store(starts_ptr + expert, start.to(tl.int32))


def group_starts(ids, experts):
    starts = ids.new_empty(experts + 1)
    starts_kernel[(experts + 1,)](ids, starts, len(ids), BLOCK=1024)
    return starts


lab.exercise("20-starts", group_starts)

# %% [markdown] tags=["hint"]
# After the sort, which rows come before the group of `expert`? Count them.

# %% [markdown] tags=["solution"]
# A group starts after the rows of all the lower experts, so its start is a count, and needs no sort. The unused
# lanes hold a very large id, and are never counted.

# %% [markdown]
# ## A grouped matmul
#
# In torch, we would copy `starts` to the host and launch one matmul for each expert. A **grouped matmul**
# does all of them in one launch, and reads `starts` on the device. The host then does not know the group
# sizes, but our grid never depended on them. We distribute the pairs of an expert and a tile of columns among
# the programs, and an inner loop goes over the rows of that expert.
#
# $$
# \mathrm{out}_{ij} = \sum_k x_{ik} \cdot w_{ejk}, \qquad \mathrm{starts}_e \le i < \mathrm{starts}_{e+1}
# $$
#
# Each expert's weights have the layout of `torch.nn.Linear`, so the loop along K is the one from exercise 4 of
# lesson 12.


# %% tags=["setup"]
@triton.jit
def linear_tile(
    x_ptr, w_ptr, row, col, M, N, K, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr
):
    x_tile = tl.make_block_ptr(x_ptr, (M, K), (K, 1), (row, 0), (TILE_M, TILE_K), (1, 0))
    w_tile = tl.make_block_ptr(w_ptr, (N, K), (K, 1), (col, 0), (TILE_N, TILE_K), (1, 0))
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(0, K, TILE_K):
        x = tl.load(x_tile, boundary_check=(0, 1), padding_option="zero")
        w = tl.load(w_tile, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(x, tl.trans(w), total)
        x_tile = tl.advance(x_tile, (0, TILE_K))
        w_tile = tl.advance(w_tile, (0, TILE_K))
    return total


@triton.jit
def store_tile(out_ptr, row, col, M, N, total):
    out_tile = tl.make_block_ptr(out_ptr, (M, N), (N, 1), (row, col), total.shape, (1, 0))
    tl.store(out_tile, total.to(out_ptr.dtype.element_ty), boundary_check=(0, 1))


TILE = (128, 256, 64 if lab.backend == "cuda" else 256)


# %% tags=["kernel"]
@triton.jit
def grouped_kernel(
    x_ptr, w_ptr, starts_ptr, out_ptr, experts, N, K,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    tiles_across = tl.cdiv(N, TILE_N)
    for task in range(tl.program_id(0), experts * tiles_across, tl.num_programs(0)):
        expert, col = task // tiles_across, task % tiles_across * TILE_N
        expert_ptr = w_ptr + expert.to(tl.int64) * N * K  # all experts together may exceed 2³¹ elements
        start, end = tl.load(starts_ptr + expert), tl.load(starts_ptr + expert + 1)
        for row in range(start, end, TILE_M):
            total = linear_tile(x_ptr, expert_ptr, row, col, end, N, K, TILE_M, TILE_N, TILE_K)
            store_tile(out_ptr, row, col, end, N, total)


def grouped_linear(x, w, starts, programs=lab.cube_cores, tile=TILE):
    """`w` is (experts, N, K). `starts` is int32, and goes from 0 to len(x)."""
    x, w = x.contiguous(), w.contiguous()
    out = torch.empty((len(x), w.shape[1]), dtype=x.dtype, device=x.device)
    grouped_kernel[(programs,)](x, w, starts.contiguous(), out, *w.shape, *tile)
    return out


def torch_grouped_linear(x, w, starts):
    out = torch.empty((len(x), w.shape[1]), dtype=x.dtype, device=x.device)
    starts = starts.tolist()
    for expert in range(len(w)):
        group = slice(starts[expert], starts[expert + 1])
        torch.mm(x[group], w[expert].T, out=out[group])
    return out


# %% [markdown]
# For an empty group the inner loop has no iteration, and the weights of that expert are never read. We check
# groups of 3, 0, 140 and 1 rows.

# %%
rows = torch.randn(144, 100).to(lab.device, torch.bfloat16)
w = (torch.randn(4, 300, 100) / 10).to(lab.device, torch.bfloat16)
starts = torch.tensor([0, 3, 3, 143, 144], dtype=torch.int32, device=lab.device)
lab.check(grouped_linear, torch_grouped_linear, rows, w, starts, strict=True)

# %% [markdown]
# Notice that the kernel gives `end` as the number of rows. **Predict:** the matrix really has `len(x)` rows, and
# lesson 12 used that number. With it, every access is still inside the tensors. Is the result right?


# %%
@triton.jit
def careless_kernel(x_ptr, w_ptr, starts_ptr, out_ptr, M, N, K, TILE: tl.constexpr):
    expert, col = tl.program_id(0), tl.program_id(1) * TILE
    for row in range(tl.load(starts_ptr + expert), tl.load(starts_ptr + expert + 1), TILE):
        total = linear_tile(x_ptr, w_ptr + expert * N * K, row, col, M, N, K, TILE, TILE, TILE)
        store_tile(out_ptr, row, col, M, N, total)


def careless_linear(x, w, starts):
    experts, N, K = w.shape
    out = x.new_empty(len(x), N)
    careless_kernel[(experts, triton.cdiv(N, 64))](x, w, starts, out, len(x), N, K, TILE=64)
    return out


lab.check(careless_linear, torch_grouped_linear, rows, w, starts, expect="race")

# %% [markdown]
# The first group has 3 rows, but its tile has 64. So its program also writes rows of a later expert, with the
# wrong weights. They are the solid black band of `out_ptr`, and whichever program stores last wins. With `end`,
# the boundary check stops each tile at the end of its group.
#
# ## The whole layer
#
# Now we can put the layer together. torch sorts the rows and combines the results. `order` lists the pairs of a
# token and an expert, sorted by expert, so `order // top` is the token of each row. The reference computes every
# expert for every token, and then selects.


# %%
def experts_layer(x, scores, w, top=2):
    gates, ids = route(scores, top)
    ids = ids.flatten().float()
    order = ids.argsort(stable=True)
    boundaries = torch.arange(len(w) + 1, device=x.device)
    starts = (ids[None, :] < boundaries[:, None]).sum(dim=1).int()
    results = grouped_linear(x[order // top], w, starts)
    places = order.float().argsort().view(-1, top)  # the rows of `results` that belong to each token
    return (results[places] * gates[:, :, None]).sum(dim=1)


def torch_experts_layer(x, scores, w, top=2):
    gates, ids = torch_route(scores, top)
    everything = (x.float() @ w.float().mT).transpose(0, 1)
    return (everything.take_along_dim(ids.long()[:, :, None], dim=1) * gates[:, :, None]).sum(dim=1)


scores = torch.randn(len(rows), len(w), device=lab.device)
lab.check(experts_layer, torch_experts_layer, rows, scores, w, atol=0.03, strict=True)

# %% [markdown]
# The profile has the first matmul of Qwen3-30B-A3B's experts: 128 matrices of 1,536 × 2,048. Here `starts`
# needs real values, because the loops depend on them. We make all groups the same size.
#
# **Predict:** 4,096 tokens are 32 times as many as 128. How much longer do they take?


# %%
def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device=lab.device)


def equal_groups(tokens, w):
    starts = torch.arange(len(w) + 1, dtype=torch.int32) * (8 * tokens // len(w))
    return empty(8 * tokens, w.shape[2]), w, starts.to(lab.device)


w = empty(128, 1536, 2048)
versions = {"grouped": grouped_linear, "torch, in a loop": torch_grouped_linear}
lab.profile(versions, cases={"128 tokens": equal_groups(128, w), "4,096 tokens": equal_groups(4096, w)})

# %% tags=["figures"]
few, few_loop, many, many_loop = _.simulated.itertuples()
quoted("close to the time to read 768 MiB of weights", few.roofline_us > 0.85 * few.duration_us)
quoted("it takes less than twice as long", many.duration_us < 2 * few.duration_us)
quoted(
    "that makes it slower",
    few_loop.duration_us > few.duration_us and many_loop.duration_us > many.duration_us,
)

# %% [markdown]
# With 128 tokens, each expert has only 8 rows. The kernel's pipes wait for each other, but shorter waits would gain
# almost nothing. Its simulated time is already close to the time to read 768 MiB of weights, which is its roofline
# bound. With 32 times as many tokens, it takes less than twice as long. So a server collects many tokens into one
# batch.
#
# The loop in torch starts 128 small operators, and that makes it slower. The simulation does not count the
# time that the host needs for them. It also assumes that each small matrix is already in the L2 cache, which
# is why the loop has the lower roofline bound. The weights of a real model would not be there.
#
# **On a GPU**, a grouped matmul often starts one program for each tile. The host does not know the group sizes, so
# it starts enough programs for the worst case, and many of them stop at once. On Ascend every program is
# expensive to start, so we keep one for each core, and let the data set its loops.
#
# ## Exercises
#
# All tensors are contiguous.

# %% [markdown] tags=["task"]
# ### Exercise 3 (medium): combine the experts' results
#
# Write the last line of `experts_layer` as a kernel. `results` is a bfloat16 matrix with at most 4,096
# columns. `places` (int32) and `gates` (float32) have the shape `(tokens, top)`, where `top` is any number
# from 1 up. Row `t` of the output is the sum over `j` of `gates[t, j] * results[places[t, j]]`. Add in
# float32, and return bfloat16. Read each row of `results` once, and write each row of the output once. There
# must be no scalar loop.


# %% tags=["exercise"]
@triton.jit
def combine_kernel(results_ptr, places_ptr, gates_ptr, out_ptr, tokens, top, cols, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        total = tl.zeros((BLOCK,), tl.float32)
        for j in range(top):
            place = tl.load(places_ptr + token * top + j)
            gate = tl.load(gates_ptr + token * top + j)
            total += gate * tl.load(results_ptr + place * cols + col, mask=mask, other=0).to(tl.float32)
        tl.store(out_ptr + token * cols + col, total, mask=mask)
    # END SOLUTION


def combine(results, places, gates):
    (tokens, top), cols = places.shape, results.shape[1]
    out = results.new_empty((tokens, cols))
    block = triton.next_power_of_2(cols)
    combine_kernel[(lab.vector_cores,)](results, places, gates, out, tokens, top, cols, BLOCK=block)
    return out


lab.exercise("17-combine", combine)

# %% [markdown] tags=["hint"]
# Distribute the tokens among the programs, and not the rows of `results`. Then only one program writes each
# row of the output, and you need no atomics.

# %% [markdown] tags=["hint"]
# In an inner loop over `range(top)`, load one place and one gate as single numbers. The row at that place is a
# contiguous range of memory, so it is one transfer.

# %% [markdown] tags=["solution"]
# Each token gathers its own rows. The opposite plan, in which each row is added to its token, needs atomics
# and an output that starts at zero. Its order of addition would also change from run to run.

# %% [markdown] tags=["task"]
# ### Exercise 4 (hard): one popular expert
#
# Real groups are not equal. When one expert gets most of the tokens, `grouped_linear` gives all its rows to a few
# cores, and the others wait. Write a grouped matmul that shares the tiles evenly, for any group sizes. The
# arguments are those of `grouped_linear`, and you may use `linear_tile` and `store_tile`.
#
# The simulated time must be at most **120 µs** for 32 experts of 512 × 1,024. One has 4,096 rows, and each of the
# others has 16.


# %% tags=["exercise"]
@triton.jit
def balanced_kernel(
    x_ptr, w_ptr, starts_ptr, out_ptr, experts, N, K,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    tiles_across = tl.cdiv(N, TILE_N)
    # BEGIN SOLUTION
    programs, done = tl.num_programs(0), 0
    for expert in range(experts):
        start, end = tl.load(starts_ptr + expert), tl.load(starts_ptr + expert + 1)
        expert_ptr = w_ptr + tl.cast(expert, tl.int64) * N * K
        tiles = tl.cdiv(end - start, TILE_M) * tiles_across
        mine = (tl.program_id(0) + programs - done % programs) % programs
        for tile in range(mine, tiles, programs):
            row, col = start + tile // tiles_across * TILE_M, tile % tiles_across * TILE_N
            total = linear_tile(x_ptr, expert_ptr, row, col, end, N, K, TILE_M, TILE_N, TILE_K)
            store_tile(out_ptr, row, col, end, N, total)
        done += tiles
    # END SOLUTION


def balanced_linear(x, w, starts):
    out = x.new_empty(len(x), w.shape[1])
    balanced_kernel[(lab.cube_cores,)](x, w, starts, out, *w.shape, *TILE)
    return out


lab.exercise("20-balanced", balanced_linear)

# %% [markdown] tags=["hint"]
# Let every program loop over all the experts. From `starts` it can compute how many tiles each expert has, and
# take its share of them with our usual loop. To widen the loop's variable, write `tl.cast(expert, tl.int64)`.

# %% [markdown] tags=["hint"]
# If that loop always starts at `tl.program_id(0)`, the first programs get the tiles of all the small experts.
# Number the tiles of all the experts in one sequence, and count how many came before this expert.

# %% [markdown] tags=["hint"]
# After `done` tiles, this expert's first tile belongs to program `done % programs`. Keep the left side of each `%`
# from becoming negative: in Triton, `-1 % 20` is −1, and not 19.

# %% [markdown] tags=["solution"]
# Tile number `done + tile` goes to program `(done + tile) % programs`, so two programs differ by at most one tile.
# Every program reads all of `starts`, which is cheap, and so they agree on the numbers without any atomics.

# %% [markdown]
# ## Recap
#
# A router repeats a maximum k times, with several tokens in a tile. The rows are sorted by expert, so that the cube
# unit gets many rows with the same weights. A grouped matmul reads the group boundaries on the device, so one
# launch computes all the experts. Each tile must stop at the end of its group. With few tokens, the time is that
# of reading the weights.
#
# **Next:** [18 · A whole model](18_a_whole_model.ipynb). Triton-Ascend's guide has a page on
# [cube operators](https://github.com/triton-lang/triton-ascend/blob/00c9694bb90e39ae40be08432a86702adf5dbcc7/docs/en/programming_guide/cube_operator.md).
