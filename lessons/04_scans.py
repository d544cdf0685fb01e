# %% [markdown]
# # 04 · Scans
#
# Sentences of 3, 1, 4 and 2 tokens are packed one after another. Where does each one stop? At 3, 4, 8 and 10:
# every answer is the previous answer plus a length. That is a **running sum**. The same kind of problem appears
# in sampling from a language model, in the moving averages of an optimizer, and in recurrent models such as
# Mamba. It looks impossible to do in parallel, because each step needs the result of the previous step.
#
# In this lesson you will compute such running results along any axis of a tile, in either direction, with your
# own operation. You will learn which operations are allowed, how to rewrite one that is not, and what to do
# when a row is longer than a tile. You need the reductions and accumulators of [lesson 03](03_atomics.ipynb).

# %% tags=["setup"]
import npulab as lab

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## A reduction that keeps its partial results
#
# A reduction combines all the elements and keeps the final result. A **scan** keeps every partial result:
# element `i` of its output combines elements 0 to `i` of its input.

# %%
lab.draw("scan")

# %% [markdown]
# The running sum is `tl.cumsum`. Like `tl.sum`, it works on one tile, inside one program. So to scan the rows
# of a matrix, we make each row a tile. We distribute the rows among the programs, as we distributed blocks in
# lesson 01.
#
# $$
# \mathrm{out}_{\mathrm{row}, \mathrm{col}} = \sum_{j=0}^{\mathrm{col}} x_{\mathrm{row}, j}
# $$


# %% tags=["kernel"]
@triton.jit
def row_cumsum_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0)
        tl.store(out_ptr + row * cols + col, tl.cumsum(x, axis=0), mask=mask)


def row_cumsum(x, programs=lab.vector_cores, **options):
    """The running sum of each row of a matrix. A row must fit in the UB."""
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    grid = (min(programs, rows),)
    row_cumsum_kernel[grid](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols), **options)
    return out


def torch_cumsum(x):
    return torch.cumsum(x, dim=1, dtype=x.dtype)  # without dtype=, torch widens integers to int64


# %% [markdown]
# The kernel has `axis=0` where torch has `dim=1`. That is an axis of the *tile*, and a tile that holds a single
# row has only one axis. Here are the sentences from the start of the lesson.

# %%
lengths = torch.tensor([[3, 1, 4, 2]], dtype=torch.int32, device=lab.device)
row_cumsum(lengths).tolist()

# %% tags=["scalar"]
lab.check(row_cumsum, torch_cumsum, torch.randint(-9, 10, (50, 1000), dtype=torch.int32, device=lab.device))
lab.check(row_cumsum, torch_cumsum, torch.randn(50, 1000, device=lab.device))
lab.trace(row_cumsum, torch.randn(6, 13, device=lab.device), 4)  # 4 programs

# %% [markdown]
# The trace shows four programs on six rows of 13. No row has two colours, so no program needs another
# program's result, and we need no atomics. A block of 16 has three extra lanes, which point into the next row
# (the dots) and are masked. This padding comes *after* the data, and a scan passes values only to the right.
# So the padding never affects an element that we store.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): cumulative probabilities
#
# To sample a token, a language model divides the range from 0 to 1 among all the tokens. It needs the running
# sum of their `weights`, divided by the total of the weights. So `[1, 3, 4]` gives `[0.125, 0.5, 1]`. Write
# the line that computes `shares`.


# %% tags=["exercise", "scalar"]
@triton.jit
def cumulative_kernel(weights_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    weights = tl.load(weights_ptr + offsets, mask=offsets < n, other=0.0)
    # BEGIN SOLUTION
    shares = tl.cumsum(weights, axis=0) / tl.sum(weights, axis=0)
    # END SOLUTION
    tl.store(out_ptr + offsets, shares, mask=offsets < n)


def cumulative(weights):
    out = torch.empty_like(weights)
    cumulative_kernel[(1,)](weights, out, weights.numel(), BLOCK=16)
    return out


lab.exercise("04-cumulative", cumulative)

# %% [markdown] tags=["hint"]
# You need a scan and a reduction of the same tile. A tile cannot be indexed with `[-1]`, so compute the total
# with `tl.sum`.

# %% [markdown] tags=["solution"]
# The scan gives a tile, and the reduction gives one number, which is broadcast. The padding must be 0 here,
# because the reduction uses every lane.

# %% [markdown]
# ## A scan of your own
#
# Triton has no running maximum, but it has a general scan. `tl.associative_scan` takes a tile, an axis, and a
# **combine function**: a small `@triton.jit` function that makes one value from two. Its first argument
# represents the earlier elements, and its second the later ones.
#
# $$
# \mathrm{out}_0 = x_0, \qquad \mathrm{out}_i = \mathrm{larger}(\mathrm{out}_{i-1}, x_i)
# $$


# %% tags=["kernel"]
@triton.jit
def larger(a, b):
    return tl.maximum(a, b)


@triton.jit
def row_cummax_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0)
        tl.store(out_ptr + row * cols + col, tl.associative_scan(x, 0, larger), mask=mask)


def row_cummax(x, programs=lab.vector_cores, **options):
    """The running maximum of each row of a float32 or int32 matrix. A row must fit in the UB."""
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    grid = (min(programs, rows),)
    row_cummax_kernel[grid](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols), **options)
    return out


def torch_cummax(x):
    return torch.cummax(x, dim=1).values


# %% tags=["scalar"]
negative = -1 - torch.rand(50, 1000, device=lab.device)
lab.check(row_cummax, torch_cummax, negative)

# %% [markdown]
# In lesson 03, a padding of 0 gave a wrong maximum for negative numbers. Here it is safe. The padding does
# become the maximum, but only in the last lanes, which we do not store.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): fill the gaps
#
# A sensor writes 0 when it has no new reading. Replace each 0 with the latest reading before it, so that
# `[0, 5, 0, 0, -2, 0]` gives `[0, 5, 5, 5, -2, -2]`. The kernel is ready. Write the body of its combine
# function. Use one `return`, with `tl.where`: Huawei's compiler refuses a `return` inside an `if` here.


# %% tags=["exercise", "scalar"]
@triton.jit
def latest(earlier, later):
    # BEGIN SOLUTION
    return tl.where(later != 0, later, earlier)
    # END SOLUTION


@triton.jit
def fill_gaps_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.associative_scan(tl.load(x_ptr + offsets), 0, latest))


def fill_gaps(x):
    out = torch.empty_like(x)
    fill_gaps_kernel[(1,)](x, out, BLOCK=x.numel())
    return out


lab.exercise("04-fill-gaps", fill_gaps)

# %% [markdown] tags=["hint"]
# Return `later`, unless it is a gap. A reading may be negative.

# %% [markdown] tags=["solution"]
# The order of the two arguments matters here, and that is allowed: a scan never swaps them.

# %% [markdown]
# ## Is it fast?
#
# **Predict:** a scan reads each element once and writes it once, like a copy. Will it be as fast as a copy?
# We use 2²⁶ elements, in rows of 4,096.

# %%
x = torch.empty(16384, 4096, device=lab.device)
lab.profile({"row_cumsum": row_cumsum, "row_cummax": row_cummax, "plain copy": torch.clone}, x)

# %% tags=["figures"]
sums, maxima, copy = _.simulated["duration_us"]
quoted("about 50 times as long", sums / copy, within=0.2)
quoted("about 50 times as long", maxima / copy, within=0.2)

# %% [markdown]
# Not on Ascend. The simulated times of our two scans are about 50 times as long as the copy's. (The axis is
# logarithmic.) The lower panel shows that the scalar unit is busy almost all the time. These kernels are not
# memory-bound, so counting bytes does not predict their time. The compiler's report shows which line is
# responsible.

# %%
lab.compile_for_npu(row_cummax, negative).source

# %% [markdown]
# The scan is marked **scalar**. A GPU distributes a scan over its threads. Ascend's vector unit works on many
# neighbouring elements in one step, and in that step no element can use the result of another. So Huawei's
# compiler uses the scalar unit, which processes the tile one element at a time. That happens for
# `tl.associative_scan` on any axis, and for `tl.cumsum` on the last axis.
#
# A short scan inside a larger kernel may still cost little. When the scan is the main work, rewrite it:
# [lesson 07](07_vector_or_scalar.ipynb) shows how.
#
# On a GPU the result is very different. `npulab bench` recorded the next two plots with the same kernels and
# the same shape.

# %%
lab.recorded("row_cumsum", row_cumsum)

# %%
lab.recorded("row_cummax", row_cummax)

# %% [markdown]
# The dashed line is the time of a plain copy. On a GPU, a scan can do all its arithmetic while it waits for
# memory, so it is close to that line. (Our kernel is faster than `torch.cummax` partly because it writes no
# indices.) So a kernel that is memory-bound on a GPU can be very slow on Ascend. Always read the compiler's
# report when you port one.
#
# ## Any axis, either direction
#
# A tile may have several axes. A scan runs along the axis that you name, separately for each position on the
# other axes. With `reverse=True` it starts from the last element. The combine function's first argument then
# represents the elements nearer to the end.

# %%
lab.draw("scan_axes")

# %% [markdown]
# To try them all, we load a whole tensor of one to three axes as a single tile. `RANK` is the number of axes.
# An `if` on a `tl.constexpr` is evaluated when the kernel is compiled, so each compiled kernel has only the
# lines that it needs.
#
# This kernel has no mask, on purpose. Huawei's manual allows `reverse=True` only on data that is aligned and
# was loaded with no mask. (Lesson 06 explains alignment.) So the tile must fit the tensor exactly.
# `tl.static_assert` checks that. It tests a condition on constants while the kernel compiles, and costs nothing
# when the kernel runs.


# %% tags=["kernel"]
@triton.jit
def tile_cummax_kernel(
    x_ptr, out_ptr, SIZE: tl.constexpr, RANK: tl.constexpr, AXIS: tl.constexpr, REVERSE: tl.constexpr,
    A: tl.constexpr, B: tl.constexpr = 1, C: tl.constexpr = 1,
):  # fmt: skip
    tl.static_assert(A * B * C == SIZE, "There is no mask, so the tile must fit the tensor exactly.")
    offsets = tl.arange(0, A)
    if RANK >= 2:
        offsets = offsets[:, None] * B + tl.arange(0, B)[None, :]
    if RANK == 3:
        offsets = offsets[:, :, None] * C + tl.arange(0, C)[None, None, :]
    x = tl.load(x_ptr + offsets)
    tl.store(out_ptr + offsets, tl.associative_scan(x, AXIS, larger, reverse=REVERSE))


def tile_cummax(x, axis, reverse):
    x = x.contiguous()
    out = torch.empty_like(x)
    sides = [triton.next_power_of_2(side) for side in x.shape]
    tile_cummax_kernel[(1,)](x, out, x.numel(), x.dim(), axis, reverse, *sides)
    return out


def torch_tile_cummax(x, axis, reverse):
    if reverse:
        return torch_tile_cummax(x.flip(axis), axis, False).flip(axis)
    return x.cpu().cummax(axis).values


# %% [markdown]
# `every_way` runs a scan along each axis of a tensor, forwards and in reverse, so that one check compares two,
# four or six results. The shapes and dtypes follow Huawei's own tests. There are 24 kernels to compile, so the
# cell takes some time.


# %% tags=["scalar"]
def every_way(scan):
    def all_scans(x):
        return [scan(x, axis, reverse) for axis in range(x.dim()) for reverse in (False, True)]

    return all_scans


for shape in [(128,), (8, 4), (128, 4, 16)]:
    for dtype in (torch.int32, torch.float32):
        x = (1000 * torch.randn(shape)).to(dtype).to(lab.device)
        lab.check(every_way(tile_cummax), every_way(torch_tile_cummax), x)

# %% [markdown]
# A tensor of 100 elements gets a tile of 128. Without the assertion, the kernel would read and write past its end.
# With it, the kernel never starts.

# %%
x = torch.randn(100, device=lab.device)
lab.check(tile_cummax, torch_tile_cummax, x, 0, True, expect="compile")

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): the rewards still to come
#
# In reinforcement learning, each step of a game gets the sum of its own reward and all the later rewards.
# `rewards` has one row for each step, and one column for each game. So a column `[1, 0, 2, 5]` gives
# `[8, 7, 7, 5]`. The tile is the whole matrix. Write the line that computes `to_come` with `tl.cumsum`.


# %% tags=["exercise"]
@triton.jit
def rewards_kernel(rewards_ptr, out_ptr, STEPS: tl.constexpr, GAMES: tl.constexpr):
    offsets = tl.arange(0, STEPS)[:, None] * GAMES + tl.arange(0, GAMES)[None, :]
    rewards = tl.load(rewards_ptr + offsets)
    # BEGIN SOLUTION
    to_come = tl.cumsum(rewards, axis=0, reverse=True)
    # END SOLUTION
    tl.store(out_ptr + offsets, to_come)


def rewards_to_come(rewards):
    out = torch.empty_like(rewards)
    rewards_kernel[(1,)](rewards, out, *rewards.shape)
    return out


lab.exercise("04-rewards", rewards_to_come)

# %% [markdown] tags=["hint"]
# Along which axis does the step change? At which end of that axis is the result a single reward?

# %% [markdown] tags=["solution"]
# The scan runs up each column, from the last step. It is not on the last axis, so the vector unit can add a
# whole row of games in each step.

# %% [markdown]
# ## Break it on purpose
#
# A **recurrence** computes each value from the previous one. In this one, older inputs have less and less
# effect, as in the momentum of an optimizer. It starts from zero, and the factor 0.9 is called the **decay**.
#
# $$
# h_i = 0.9 \cdot h_{i-1} + x_i
# $$
#
# It looks easy to write as a combine function.
#
# **Predict:** take the three values 1, 1 and 1. Combine the first two, and then the result with the third.
# Now combine the last two, and then the first with that result. Do you get the same number?


# %% tags=["kernel"]
@triton.jit
def fade(a, b):
    return 0.9 * a + b


@triton.jit
def naive_fading_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.associative_scan(tl.load(x_ptr + offsets), 0, fade))


def naive_fading(x):
    out = torch.empty_like(x)
    naive_fading_kernel[(1,)](x, out, BLOCK=x.numel())
    return out


def torch_recurrence(x, decay):
    """h = decay * h + x along the last axis, one step at a time."""
    x, decay = x.cpu(), decay.cpu()
    h, out = 0.0, torch.empty_like(x)
    for i in range(x.shape[-1]):
        h = decay[..., i] * h + x[..., i]
        out[..., i] = h
    return out


# %%
ones = torch.ones(8, device=lab.device)
lab.check(naive_fading, lambda x: torch_recurrence(x, 0.9 * ones), ones, expect="non-associative")

# %% [markdown]
# One way gives 2.71 and the other 2.8. That matters, because Triton does not guarantee to work from left to
# right. It keeps the elements in order, but may *group* them in any way. That is what allows a scan to run in
# parallel. The picture shows the same problem with four values.

# %%
lab.draw("scan_grouping")

# %% [markdown]
# An operation that gives the same result in any grouping is **associative**. Sums, products and maxima are
# associative, apart from rounding. `fade` is not: it multiplies its first argument by 0.9 only once, whether
# the second represents one element or a hundred. A machine that works from left to right would give the
# correct answer and hide the mistake. So `lab.check` tests the combine function itself.
#
# ## A pair as the state
#
# The fix is to keep the total decay together with each value. Think of an element as a *step* that turns `h`
# into `decay * h + x`, and describe it by the pair `(decay, x)`. Two steps, one after the other, give
#
# $$
# \mathrm{decay}_2 \cdot (\mathrm{decay}_1 \cdot h + x_1) + x_2 = (\mathrm{decay}_1 \cdot \mathrm{decay}_2) \cdot h + (\mathrm{decay}_2 \cdot x_1 + x_2)
# $$
#
# This is again a step, with the pair `(decay1 * decay2, decay2 * x1 + x2)`. Joining steps is associative,
# because any grouping describes the same steps in the same order.
#
# If you give `tl.associative_scan` a tuple of tiles, it scans them together. Their values at one position are
# the scan's **state**. The combine function receives all parts of the earlier state, then all parts of the
# later state, and returns a tuple. Every element can now also have its own decay. A model such as Mamba uses
# that to control how much earlier input it keeps.


# %% tags=["kernel"]
@triton.jit
def join_steps(decay1, x1, decay2, x2):
    return decay1 * decay2, decay2 * x1 + x2


@triton.jit
def recurrence_kernel(x_ptr, decay_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        decay = tl.load(decay_ptr + row * cols + col, mask=mask, other=1.0)
        _, h = tl.associative_scan((decay, x), 0, join_steps)
        tl.store(out_ptr + row * cols + col, h, mask=mask)


def recurrence(x, decay):
    x, decay = x.contiguous(), decay.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    grid = (min(lab.vector_cores, rows),)
    recurrence_kernel[grid](x, decay, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


# %% tags=["scalar"]
x = torch.randn(5, 200, device=lab.device)
lab.check(recurrence, torch_recurrence, x, torch.full_like(x, 0.9))
lab.check(recurrence, torch_recurrence, x, torch.rand_like(x))

# %% [markdown]
# At each position the scan gives the pair `(D, X)` of all the steps so far. For a starting value `h`, the
# result there is `D * h + X`. Our `h` starts from zero, so we keep only `X`.

# %% [markdown] tags=["task"]
# ### Exercise 4 (quick): the best step so far
#
# For each step of a training run, find the number of the step with the highest score so far. If two scores
# are equal, keep the earlier step. So the scores `[2, 5, 5, 7]` give `[0, 1, 1, 3]`. The state is a pair of a
# score and its step. Write the body of the combine function.


# %% tags=["exercise", "scalar"]
@triton.jit
def better(score1, step1, score2, step2):
    # BEGIN SOLUTION
    return tl.maximum(score1, score2), tl.where(score2 > score1, step2, step1)
    # END SOLUTION


@triton.jit
def best_step_kernel(scores_ptr, out_ptr, BLOCK: tl.constexpr):
    steps = tl.arange(0, BLOCK)
    _, best = tl.associative_scan((tl.load(scores_ptr + steps), steps), 0, better)
    tl.store(out_ptr + steps, best)


def best_step(scores):
    out = torch.empty_like(scores, dtype=torch.int32)
    best_step_kernel[(1,)](scores, out, BLOCK=scores.numel())
    return out


lab.exercise("04-best-step", best_step)

# %% [markdown] tags=["hint"]
# Return two values: the higher score, and the step that belongs to it. The later step wins only if its score
# is higher.

# %% [markdown] tags=["solution"]
# We store only the steps, but the state needs the score too. Without it, the function could not compare two
# groups.

# %% [markdown]
# ## A row longer than a tile
#
# So far, every scan has held a whole row in the UB. A row of 100,000 floats is twice as large as the UB, so
# we must split it into blocks. But we cannot simply give the blocks to different programs, because each block
# needs the total of all the blocks before it. So one program processes the blocks in order, and keeps that
# total in an accumulator. This accumulator is called the **carry**.
#
# $$
# \mathrm{out}_{\mathrm{col}} = \mathrm{carry} + \sum_{j=\mathrm{start}}^{\mathrm{col}} x_j, \qquad \mathrm{carry} = \sum_{j=0}^{\mathrm{start}-1} x_j
# $$

# %%
lab.draw("scan_carry")


# %% tags=["kernel"]
@triton.jit
def long_cumsum_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        carry = 0.0  # reset for each row
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
            tl.store(out_ptr + row * cols + col, carry + tl.cumsum(x, axis=0), mask=col < cols)
            carry += tl.sum(x, axis=0)


def long_cumsum(x, block=2048):
    """The running sum of each row of a float32 matrix, for rows of any length."""
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    long_cumsum_kernel[(min(lab.vector_cores, rows),)](x, out, rows, cols, BLOCK=block)
    return out


# %% tags=["scalar"]
for shape in [(2, 100_000), (50, 2049), (1, 1)]:
    x = torch.randint(-9, 10, shape, device=lab.device).float()  # whole numbers add with no rounding
    lab.check(long_cumsum, torch_cumsum, x, rtol=0, atol=0)
lab.trace(long_cumsum, torch.rand(3, 21, device=lab.device), 8)  # blocks of 8

# %% [markdown]
# `rtol=0, atol=0` allows no rounding error, so the check fails if even one element in 100,000 is lost.
#
# In the trace, each row of 21 took three blocks of 8, and still has one colour. The new carry equals the last
# value that we stored. But a tile cannot be indexed with `[-1]`, so we compute the carry with a reduction. It
# starts as `0.0` and not `0`, because a variable in a kernel's loop must keep its type.
#
# **Predict:** here are 4 million elements, first in 40 rows and then in 2 rows. How do the times compare?

# %%
cases = {f"{rows} rows": torch.empty(rows, 4_000_000 // rows, device=lab.device) for rows in (40, 2)}
lab.profile({"long_cumsum": long_cumsum}, cases=cases)

# %% tags=["figures"]
many, few = _.simulated["duration_us"]
quoted("20 times longer", few / many)

# %% [markdown]
# With two rows, only two of the 40 cores work, so the simulated time is 20 times longer. For a few very long
# rows, use two launches. In the first, every program stores the sum of its own part of the row. In the second,
# it adds the sums of all the earlier parts, and starts with that total as its carry. The row is read twice, but
# all the cores work.
#
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 5 (easy): where each sentence starts
#
# The running sum of the lengths says where each packed sentence stops. Compute where each one *starts*: for the
# lengths `[3, 1, 4, 2]`, that is `[0, 3, 4, 8]`. This is called an **exclusive** scan, because element `i`
# excludes input `i`. `lengths` is a contiguous 1-D int32 tensor of 1 to 1,024 elements, and one program does
# all the work.


# %% tags=["exercise", "scalar"]
@triton.jit
def starts_kernel(lengths_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    offsets = tl.arange(0, BLOCK)
    lengths = tl.load(lengths_ptr + offsets, mask=offsets < n, other=0)
    tl.store(out_ptr + offsets, tl.cumsum(lengths, axis=0) - lengths, mask=offsets < n)
    # END SOLUTION


def starts(lengths):
    out = torch.empty_like(lengths)
    starts_kernel[(1,)](lengths, out, lengths.numel(), BLOCK=1024)
    return out


lab.exercise("04-starts", starts)

# %% [markdown] tags=["hint"]
# You could shift the store by one position. (Do not shift the load: Huawei's compiler rejects a load at a
# constant offset of −1, even with a mask.) But there is an easier way. If you know where a sentence stops and
# how long it is, where does it start?

# %% [markdown] tags=["hint"]
# Load the lengths with a mask, take `tl.cumsum` along axis 0, and subtract the tile that you loaded.

# %% [markdown] tags=["solution"]
# Subtracting each element removes it from its own sum. This is also how a kernel assigns positions in a list
# without an atomic: each item starts where the earlier items stop. The method needs an operation that can be
# undone, so it would not work for a maximum.

# %% [markdown] tags=["task"]
# ### Exercise 6 (medium): the lowest loss so far
#
# Each row of `x` holds the losses of one training run. Compute each row's running minimum,
# `torch.cummin(x, dim=1).values`. `x` is a contiguous float32 matrix with values of either sign, and its rows
# may be far longer than `BLOCK`. Write the combine function and the kernel, and load each element only once.


# %% tags=["exercise", "scalar"]
@triton.jit
def smaller(a, b):
    # BEGIN SOLUTION
    return tl.minimum(a, b)
    # END SOLUTION


@triton.jit
def lowest_so_far_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        carry = float("inf")
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=float("inf"))
            lowest = tl.minimum(carry, tl.associative_scan(x, 0, smaller))
            tl.store(out_ptr + row * cols + col, lowest, mask=col < cols)
            carry = tl.minimum(carry, tl.min(x, axis=0))
    # END SOLUTION


def lowest_so_far(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    lowest_so_far_kernel[(min(lab.vector_cores, rows),)](x, out, rows, cols, BLOCK=256)
    return out


lab.exercise("04-lowest-so-far", lowest_so_far)

# %% [markdown] tags=["hint"]
# Start from `long_cumsum_kernel`, and find everything in it that is specific to addition: two `+` on data, a
# scan, a reduction, and two zeros.

# %% [markdown] tags=["hint"]
# The carry starts at the identity of a minimum, `float("inf")`, for every row. After a block it must hold the
# lowest value of *all* the blocks so far, and not only of the last.

# %% [markdown] tags=["solution"]
# The pattern is the same for any associative operation. Scan the block, combine the carry with every result,
# and combine the block's reduction into the carry. It works because any grouping of the elements is allowed,
# and "all the earlier blocks" is one group.

# %% [markdown] tags=["task"]
# ### Exercise 7 (hard): a sum that starts again
#
# When sentences are packed one after another, a running sum must not continue from one sentence into the
# next. `first[i]` is 1 where a sentence begins, and 0 elsewhere. Element 0 always begins a sentence, even if
# `first[0]` is 0. Compute the running sum of `x` that starts again with each sentence:
#
# ```
# x       3  1  4  1  5  9
# first   0  0  1  0  1  0
# result  3  4  4  5  5 14
# ```
#
# `x` is float32 and `first` is int32. Both are contiguous, 1-D and of the same length, which may be much more
# than `BLOCK`. One sentence may cover many blocks. Write the kernel, which runs as one program, and a combine
# function for a state of two parts. Use a scan, and load each element only once.


# %% tags=["exercise", "scalar"]
@triton.jit
def join(keep1, x1, keep2, x2):
    # BEGIN SOLUTION
    return keep1 * keep2, keep2 * x1 + x2
    # END SOLUTION


@triton.jit
def restarting_sum_kernel(x_ptr, first_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    lane = tl.arange(0, BLOCK)
    carry = 0.0
    for start in range(0, n, BLOCK):
        offsets = start + lane
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
        first = tl.load(first_ptr + offsets, mask=offsets < n, other=0)
        kept, sums = tl.associative_scan((1.0 - first.to(tl.float32), x), 0, join)
        sums += kept * carry
        tl.store(out_ptr + offsets, sums, mask=offsets < n)
        carry = tl.sum(tl.where(lane.to(tl.float32) == BLOCK - 1, sums, 0.0), axis=0)
    # END SOLUTION


def restarting_sum(x, first):
    out = torch.empty_like(x)
    restarting_sum_kernel[(1,)](x, first, out, x.numel(), BLOCK=256)
    return out


lab.exercise("04-restarting-sum", restarting_sum)

# %% [markdown] tags=["hint"]
# This is a special case of the recurrence `h = decay * h + x`. Which decay removes all of the previous `h`, and
# which keeps all of it?

# %% [markdown] tags=["hint"]
# The carry is the `h` that a block starts from. The scan gives a pair `(D, X)` at each position, and the result
# there is `D * h + X`. This time you need both `D` and `X`.

# %% [markdown] tags=["hint"]
# The next carry is the block's last result. To get it, set all the other lanes to zero with
# `tl.where(condition, results, 0.0)`, and take `tl.sum`.

# %% [markdown] tags=["solution"]
# A decay of 0 at a sentence's first token removes the earlier sum, and a decay of 1 elsewhere gives a plain
# sum. The running product of the decays, `kept`, is 1 before the block's first restart, and 0 from there on. So
# the carry is added only to the elements whose sentence began in an earlier block. This is called a **segmented
# scan**. With other decays, the same kernel computes any recurrence of this form, at any length.

# %% [markdown]
# ## Recap
#
# A scan keeps every partial result of a reduction. `tl.cumsum` and `tl.associative_scan` run along one axis
# of one tile, and `reverse=True` needs a load with no mask. The combine function must be associative. For a
# recurrence like ours, a pair as the state makes it associative. A row longer than a tile needs a loop and a
# carry. On Ascend, a scan along a row runs on the scalar unit, and is much slower than a copy.
# [Lesson 07](07_vector_or_scalar.ipynb) makes it faster.
#
# **Next:** [05 · Tiling with PyPTO](05_pypto_tiling.ipynb), Huawei's other kernel language. The dtypes of
# each scan are in Triton-Ascend's
# [operator table](https://github.com/triton-lang/triton-ascend/blob/018b528c172ad88b5c610e289fa77477c6e26ee8/docs/sources/python-api/outline.md)
# (in Chinese), and the rule on `reverse=True` is in its
# [list of constraints](https://github.com/triton-lang/triton-ascend/blob/00c9694bb90e39ae40be08432a86702adf5dbcc7/docs/zh/python-api/_ascend_constraints.py).
