# %% [markdown]
# # 19 · Tuning
#
# A kernel has settings that change its speed and not its result: the shape of its tile, and the size of its
# grid. The best values depend on the input's shape, on its dtype and on the chip. A rule such as "the largest
# block that keeps double buffering" gives a good start for one setting. With two or three, it is quicker to
# let a program try them. That is called **tuning**.
#
# By the end of this lesson you will be able to search with the timing model, and with Triton's autotuner. You
# will also know two ways in which a search can give you a wrong result. Read it after
# [lesson 10](10_profiling.ipynb). You also need the atomics of [lesson 03](03_atomics.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Try every combination
#
# Our kernel adds a bias to each row of a matrix.
#
# $$
# \mathrm{out}_{r,c} = x_{r,c} + \mathrm{bias}_c
# $$
#
# It cuts the matrix into tiles of `HEIGHT` × `WIDTH`, and its programs take the tiles in turn. To make a
# kernel tunable, give its launcher a keyword for each setting.


# %% tags=["setup"]
@triton.jit
def bias_kernel(x_ptr, bias_ptr, out_ptr, rows, cols, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    across = tl.cdiv(cols, WIDTH)
    for tile in range(tl.program_id(0), tl.cdiv(rows, HEIGHT) * across, tl.num_programs(0)):
        row = tile // across * HEIGHT + tl.arange(0, HEIGHT)[:, None]
        col = tile % across * WIDTH + tl.arange(0, WIDTH)[None, :]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask)
        bias = tl.load(bias_ptr + col, mask=col < cols)
        tl.store(out_ptr + row * cols + col, x + bias, mask=mask)


def add_bias(x, bias, height=8, width=512, programs=lab.vector_cores):
    out = torch.empty_like(x)
    bias_kernel[(programs,)](x, bias, out, *x.shape, HEIGHT=height, WIDTH=width)
    return out


# %%
def inputs(rows, cols):
    return torch.randn(rows, cols, device=lab.device), torch.randn(cols, device=lab.device)


lab.check(add_bias, torch.add, *inputs(37, 700))

# %% [markdown]
# `lab.sweep` simulates every combination of two lists. We ask for 40 programs, because the simulated chip has
# 40 vector cores.
#
# **Predict:** the matrix has 1,024 columns. Which corner of the table will be slow, and which will not fit in
# the UB?

# %%
x, bias = inputs(2048, 1024)
on_40_cores = partial(add_bias, programs=40)
lab.sweep(on_40_cores, x, bias, height=[1, 8, 64], width=[64, 256, 1024])

# %% tags=["figures"]
quoted("many times slower than the best", _.trials[0].duration_us > 5 * _.best.duration_us)
quoted("The largest does not fit", _.trials[-1].error.kind == "ub-overflow")

# %% [markdown]
# The smallest tile is many times slower than the best, because its transfers are almost all latency. The
# largest does not fit. Between them lies a band of good tiles, of 4,096 to 16,384 elements. We want any tile
# in that band. The differences among the best are smaller than the error of the timing model.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): another shape
#
# The default tile is slow for a matrix of 65,536 rows and only 32 columns. In a new cell, sweep `add_bias` on
# `inputs(65536, 32)`, with lists that suit this shape. Then write your choice here. The simulated time must
# be at most **20 µs**. (On `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
def add_short_bias(x, bias):
    # BEGIN SOLUTION
    height, width = 128, 32
    # STUB: height, width = 8, 512
    # END SOLUTION
    return add_bias(x, bias, height, width)


lab.exercise("19-short-rows", add_short_bias)

# %% [markdown] tags=["hint"]
# Lanes past column 32 are masked, but they take space in the UB. Give that space to more rows.

# %% [markdown] tags=["solution"]
# Both tiles have 4,096 lanes. But the default tile holds only 256 elements of this matrix, and the new one is
# full. A tuned setting belongs to the shape that it was tuned for.

# %% [markdown]
# ## Let a search choose the trials
#
# Each simulated setting is a **trial**, and each new tile must be compiled. With three settings of five
# values each, a sweep would need 125 trials. `lab.tune` needs far fewer. It starts from the values that you
# give, and tries one program for each core. Then it doubles and halves the values, for as long as the
# simulated time improves. We give it a poor start.

# %%
search = lab.tune(add_bias, x, bias, programs=8, height=2, width=256)
search

# %% tags=["figures"]
quoted("several times faster than its start", _.trials[0].duration_us > 5 * _.best.duration_us)

# %% [markdown]
# The search ends several times faster than its start, and `search.best.settings` holds the values. It stops
# where no neighbouring setting is faster, so a better one may exist further away. To see whether that
# matters, run `lab.simulate` with those settings, and compare the time with the roofline bound. `lab.sweep`
# and `lab.tune` work in the same way on the views and tiles of a PyPTO kernel.
#
# ## The fastest setting may be wrong
#
# A search assumes that its settings do not change the result. This kernel breaks that assumption. It sums
# each row as one tile, so it is right only if `BLOCK` is at least the length of a row.
#
# $$
# \mathrm{out}_r = \sum_{c} x_{r,c}
# $$
#
# **Predict:** the rows have 1,024 elements. Which block has the shortest time?


# %%
@triton.jit
def row_sums_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
        tl.store(out_ptr + row, tl.sum(x, axis=0))


def row_sums(x, block=1024):
    out = x.new_empty(len(x))
    row_sums_kernel[(lab.vector_cores,)](x, out, *x.shape, BLOCK=block)
    return out


lab.sweep(row_sums, x[:512], block=[64, 1024, 4096])

# %% tags=["figures"]
quoted("the sweep has rejected it", _.trials[0].error.kind == "mismatch")

# %% [markdown]
# The block of 64, because it leaves out most of the work. Its time is not shown, since the sweep has rejected
# it. Both of our searches run their fastest setting, and compare its result with that of the default or the
# start. But they have no reference, and they see only one input. On a large input they may skip this
# comparison, as the notes under the first two plots say. So run `lab.check` on the settings that you choose.
#
# ## Triton's autotuner
#
# `lab.tune` is a tool of this course, and you run it while you write a kernel. Triton has its own search,
# called **autotuning**, which runs on the machine where the kernel is used. You give `triton.autotune` a list
# of **configurations**. Each is a set of values for the kernel's constants. On the first launch it compiles
# and times every configuration, and stores the fastest. It tunes again when the dtypes change, or when an
# argument that is named in `key` changes.
#
# It is usually written as a decorator above `@triton.jit`. Here we wrap the kernel that we already have. The
# launcher no longer passes the constants.

# %% tags=["kernel"]
TILES = [triton.Config({"HEIGHT": height, "WIDTH": 4096 // height}) for height in (4, 128)]
tuned_bias_kernel = triton.autotune(configs=TILES, key=["cols"])(bias_kernel)


def tuned_add_bias(x, bias):
    out = torch.empty_like(x)
    tuned_bias_kernel[(lab.vector_cores,)](x, bias, out, *x.shape)
    return out


# %%
lab.check(tuned_add_bias, torch.add, *inputs(37, 700))

versions = {
    "wide tile": partial(add_bias, height=4, width=1024),
    "tall tile": partial(add_bias, height=128, width=32),
    "autotuned": tuned_add_bias,
}
lab.profile(versions, cases={"4 × 131072": inputs(4, 131072), "16384 × 32": inputs(16384, 32)})

# %% tags=["figures"]
times = _.simulated.pivot(index="case", columns="name", values="duration_us")
quoted(
    "each fixed tile is much slower for one of the two shapes",
    bool((times.max(axis=1) > 2 * times.min(axis=1)).all()) and times.idxmax(axis=1).nunique() == 2,
)
quoted("equals the faster one in both", bool((times["autotuned"] <= 1.001 * times.min(axis=1)).all()))

# %% [markdown]
# In simulated time, each fixed tile is much slower for one of the two shapes. The autotuned version equals
# the faster one in both, because `cols` is in its key. The search itself is not in the plot, because it
# happens only in the first call. (A tile of the wrong shape has a higher roofline bound too, because the
# vector unit also computes its masked lanes.)
#
# Choose the key with care. We left out `rows`, which in a server changes with every batch. With `rows` in the
# key, each new batch size would wait for a new search.
#
# On a device, the autotuner runs each configuration many times and measures it. Other work on the same device
# can disturb that choice. On `cpu`, it runs each configuration once, and ranks them by their simulated time
# on a 910B3. That choice is a good start for an NPU, but it has the error of the model. A choice that was
# made on a GPU says nothing about Ascend.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): a grid that depends on the block
#
# This kernel has no loop, so it needs one program for each block. But the block is not chosen yet when we
# launch. So the grid may be a function: Triton calls it with a dictionary of each configuration's constants.
# Make `grid` return the right tuple.


# %% tags=["exercise"]
@triton.autotune(configs=[triton.Config({"BLOCK": block}) for block in (1024, 4096)], key=["n"])
@triton.jit
def negate_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, -tl.load(x_ptr + offsets, mask=offsets < n), mask=offsets < n)


def negate(x):
    out = torch.empty_like(x)
    n = len(x)

    def grid(constants):
        # BEGIN SOLUTION
        return (triton.cdiv(n, constants["BLOCK"]),)
        # END SOLUTION

    negate_kernel[grid](x, out, n)
    return out


lab.exercise("19-grid", negate)

# %% [markdown] tags=["hint"]
# The block is `constants["BLOCK"]`. A tuple of one number needs a comma.

# %% [markdown] tags=["solution"]
# Each configuration now gets its own grid. A fixed grid that is too small for one of them would make that one
# look fast, and Triton's autotuner never compares results.

# %% [markdown]
# ### What is different on Ascend
#
# GPU examples tune `num_warps` and `num_stages`. They set how a GPU's threads share a tile, and how early
# they start their loads. Triton-Ascend's autotuner does not support these two. (From 3.2.2, `num_stages=1`
# switches double buffering off, so remove it from a kernel that you port.) Tune the block sizes and double
# buffering instead, as in `triton.Config({"BLOCK": 16384, "multibuffer": False})`. The autotuner skips a
# configuration that overflows the UB, so the list may include blocks that are too large for some dtypes.
#
# ## Break it on purpose
#
# This kernel sums a vector as in [lesson 03](03_atomics.ipynb), with one atomic addition for each block. It
# was right before we added the autotuner.
#
# $$
# \mathrm{total} = \sum_{i} x_i
# $$
#
# **Predict:** what does it return for 64 ones?

# %%
BLOCKS = [triton.Config({"BLOCK": block}) for block in (128, 1024, 4096)]


@triton.autotune(configs=BLOCKS, key=["n"])
@triton.jit
def total_kernel(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
        tl.atomic_add(total_ptr, tl.sum(x, axis=0))


def total(x):
    out = torch.zeros((), device=x.device)
    total_kernel[(lab.vector_cores,)](x, out, x.numel())
    return out


ones = torch.ones(64, device=lab.device)
lab.check(total, torch.sum, ones, expect="mismatch")

# %% [markdown]
# It returns a multiple of 64. The autotuner's trials are real launches on your real tensors, and each trial
# added the sum to `out` again. On `cpu` there is one trial for each of the three configurations and then the
# final launch, so the result is 4 × 64. A device runs many more trials. The *second* call is right, because
# it needs no trials. So the bug appears only once for each new size, which makes it hard to find.
#
# A kernel that only overwrites its output is safe. If a kernel accumulates into its output, name that output
# in `reset_to_zero`, and the autotuner clears it after its trials. If a kernel updates a tensor in place,
# name that tensor in `restore_value`, and the autotuner restores it after every trial. Both options take the
# names of the kernel's parameters. Here we wrap `total_kernel.fn`, the kernel inside the old autotuner, in a
# new autotuner.

# %%
total_kernel = triton.autotune(configs=BLOCKS, key=["n"], reset_to_zero=["total_ptr"])(total_kernel.fn)
lab.check(total, torch.sum, ones)

# %% [markdown]
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 3 (medium): tune an update in place
#
# `decay_` must replace `average` by `0.9 * average + 0.1 * x`, in place, and return it. Both are contiguous
# 1-D float32 tensors of one length. Put `decay_kernel` under `triton.autotune`, with at least two block sizes
# and with `n` as the key, and launch it. The result must be right on the first call for each length.


# %% tags=["exercise"]
# BEGIN SOLUTION
@triton.autotune(
    configs=[triton.Config({"BLOCK": block}) for block in (1024, 4096)],
    key=["n"],
    restore_value=["average_ptr"],
)
# END SOLUTION
@triton.jit
def decay_kernel(average_ptr, x_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        average = tl.load(average_ptr + offsets, mask=mask)
        x = tl.load(x_ptr + offsets, mask=mask)
        tl.store(average_ptr + offsets, 0.9 * average + 0.1 * x, mask=mask)


def decay_(average, x):
    # BEGIN SOLUTION
    decay_kernel[(lab.vector_cores,)](average, x, average.numel())
    # END SOLUTION
    return average


lab.exercise("10-decay", decay_)

# %% [markdown] tags=["hint"]
# The kernel loops over its blocks, so a grid of `(lab.vector_cores,)` suits every block size. Do not pass
# `BLOCK` yourself.

# %% [markdown] tags=["hint"]
# Every trial updates `average` again. Clearing it would lose its values, so `reset_to_zero` is the wrong
# option. Which is the other option? It takes the names of the *kernel's* parameters.

# %% [markdown] tags=["solution"]
# With `restore_value`, the autotuner copies `average` before each trial and writes the copy back afterwards.
# So only the final launch changes it. The copies are made only during tuning, and later calls cost nothing
# extra.

# %% [markdown] tags=["task"]
# ### Exercise 4 (hard): a rule in place of a search
#
# A server cannot wait for a search, so many real launchers compute their tile from the shape. Write such a
# kernel and launcher. `x` is a contiguous float32 matrix with `2 * cols` columns. The result is its left half
# times its right half, `x[:, :cols] * x[:, cols:]`.
#
# It is simulated for three shapes of the result: 16,384 × 128, 1,024 × 2,048 and 4 × 524,288. Each must take
# at most **20 µs**. (On `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
@triton.jit
def halves_kernel(x_ptr, out_ptr, rows, cols, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    # BEGIN SOLUTION
    across = tl.cdiv(cols, WIDTH)
    for tile in range(tl.program_id(0), tl.cdiv(rows, HEIGHT) * across, tl.num_programs(0)):
        row = tile // across * HEIGHT + tl.arange(0, HEIGHT)[:, None]
        col = tile % across * WIDTH + tl.arange(0, WIDTH)[None, :]
        mask = (row < rows) & (col < cols)
        left = tl.load(x_ptr + row * (2 * cols) + col, mask=mask)
        right = tl.load(x_ptr + cols + row * (2 * cols) + col, mask=mask)
        tl.store(out_ptr + row * cols + col, left * right, mask=mask)
    # END SOLUTION


def multiply_halves(x):
    rows, cols = len(x), x.shape[1] // 2
    out = x.new_empty(rows, cols)
    # BEGIN SOLUTION
    width = min(max(triton.next_power_of_2(cols), 8), 4096)
    height = 4096 // width
    # END SOLUTION
    halves_kernel[(lab.vector_cores,)](x, out, rows, cols, HEIGHT=height, WIDTH=width)
    return out


lab.exercise("19-halves", multiply_halves)

# %% [markdown] tags=["hint"]
# Start from `bias_kernel`. A row of `x` is twice as long as a row of the result, and its right half starts
# `cols` elements later.

# %% [markdown] tags=["hint"]
# Give the launcher keywords for a moment, and sweep the three shapes. What do the good tiles have in common?
# How does their width compare with `cols`?

# %% [markdown] tags=["hint"]
# Keep the number of elements in a tile constant. Make the tile as wide as a row, if that is possible, and
# give the rest to the height. A row of a tile takes at least 32 bytes of the UB, however narrow it is.

# %% [markdown] tags=["solution"]
# A good tile has a few thousand elements, no masked columns, and rows that are as long as possible. The lower
# limit of 8 on the width keeps a very narrow matrix from overflowing the UB with padding. This is the usual
# result of tuning: the search shows the pattern, and the launcher keeps only the rule.

# %% [markdown]
# ## Recap
#
# Give the launcher a keyword for each setting. `lab.sweep` shows the whole pattern for one or two settings,
# and `lab.tune` searches over more. Both use the timing model, so they find a good region, and a device
# decides inside it. Triton's autotuner searches where the kernel is used, once for each value of its key. A
# setting that skips work looks fast, so check the result. And the autotuner's trials are real launches, so
# name each tensor that they must not change.
#
# **Next:** [11 · Softmax and RMSNorm](11_softmax_and_norm.ipynb). Huawei's
# [autotuning example](https://github.com/triton-lang/triton-ascend/blob/018b528c172ad88b5c610e289fa77477c6e26ee8/docs/en/examples/06_autotune_example.md)
# shows how to generate the configurations automatically. This course's page `docs/profiles.md` says how to
# make the autotuner's timing more precise.
