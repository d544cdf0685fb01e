# %% [markdown]
# # 08 · Debugging
#
# When a Python function fails, you get a traceback and a debugger. When a kernel is wrong, you usually get a
# tensor of the right shape, with numbers that look reasonable. In this lesson we debug seven kernels. Each
# passed its author's first test, and each needs a different tool to find the bug.
#
# By the end you will have a method for any wrong kernel. You need lessons [01](01_elementwise.ipynb) to
# [04](04_scans.ipynb), and the compiler's report from [06](06_unified_buffer.ipynb) and
# [07](07_vector_or_scalar.ipynb).

# %% tags=["setup"]
import npulab as lab

import os
from functools import partial

import torch
import triton
import triton.language as tl

# %%
lab.draw("where_it_fails")

# %% [markdown]
# A bug can appear at any of four stages. The two stages on the left give an error message. The two on the
# right usually do not. So most debugging is making a bug appear earlier: we record what the run did, or we
# turn an assumption into a test.
#
# ## Case 1: right only for square matrices
#
# This kernel subtracts from each row of a matrix the first element of that row. One program takes one row.
#
# $$
# \mathrm{out}_{r,c} = x_{r,c} - x_{r,0}
# $$


# %%
@triton.jit
def rebase_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + lanes, mask=lanes < cols)
    first = tl.load(x_ptr + row * cols)
    tl.store(out_ptr + row * rows + lanes, x - first, mask=lanes < cols)


def rebase(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    rebase_kernel[(rows,)](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


def torch_rebase(x):
    return x - x[:, :1]


lab.check(rebase, torch_rebase, torch.randn(64, 64, device=lab.device))

# %% [markdown]
# It passes at 64 × 64, and its author reports that it fails at 1,000 × 4,096. Nobody can read four million
# numbers, so the first step is always to **shrink** the failing case. Keep what is special about it: here, it
# has more columns than rows. Then we look at the addresses before we look at any value.
#
# **Predict:** read the kernel again. Which picture will be wrong, the input's or the output's?

# %%
lab.trace(rebase, torch.randn(4, 6, device=lab.device))

# %% [markdown]
# The reads are right, with one row for each program. The writes are wrong. Each program starts four elements
# after the previous one, and it should be six. So neighbouring programs write the same elements (black), and
# the last row is never written. Four is the number of *rows*: the store has `row * rows` where it needs
# `row * cols`.
#
# A square matrix hides this bug. In the same way, a power of two hides a missing mask, and positive data
# hides a wrong `other`. So test with sizes that are small, odd and all different, such as 3 × 5 × 7. Use both
# positive and negative values.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): find it in the picture
#
# `mirror(x)` should reverse the order of the rows, as `x.flip(0)` does. Delete the line with `...` and run
# the cell. Find the bug in the picture before you read the kernel, and then fix it.


# %% tags=["exercise"]
@triton.jit
def mirror_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    # BEGIN SOLUTION
    source = rows - 1 - row
    # STUB: source = cols - 1 - row
    # END SOLUTION
    x = tl.load(x_ptr + source * cols + lanes, mask=lanes < cols)
    tl.store(out_ptr + row * cols + lanes, x, mask=lanes < cols)


def mirror(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    mirror_kernel[(rows,)](x, out, rows, cols, BLOCK=8)
    return out


lab.exercise("08-mirror", mirror)

# %% [markdown] tags=["hint"]
# The square case passes. In the next case, which row does program 0 read, and which should it read?

# %% [markdown] tags=["solution"]
# The last row is `rows - 1`. With 3 rows of 5, the old kernel started at row 4, which is past the end.

# %% [markdown]
# ## Case 2: right addresses, wrong numbers
#
# The next kernel computes the variance of each row.
#
# $$
# \mathrm{mean} = \frac{1}{\mathrm{cols}} \sum_{c} x_c, \qquad \mathrm{out} = \frac{1}{\mathrm{cols}} \sum_{c} (x_c - \mathrm{mean})^2
# $$
#
# It has a mask, and it has `other`. We have already shrunk the case to one row, so that we can calculate the
# answer by hand. The mean of 1, 2 and 6 is 3. So the distances from the mean are −2, −1 and 3, and the
# variance is 14/3.
#
# **Predict:** the block has four lanes. Is the kernel's result too large or too small?


# %%
@triton.jit
def wrong_variance_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr, VERBOSE: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + lanes, mask=lanes < cols, other=0.0)
    mean = tl.sum(x, axis=0) / cols
    distances = x - mean
    if VERBOSE:
        tl.device_print("mean", mean)
        tl.device_print("distances", distances)
    tl.store(out_ptr + row, tl.sum(distances * distances, axis=0) / cols)


def wrong_variance(x, verbose=False):
    out = x.new_empty(len(x))
    wrong_variance_kernel[(len(x),)](x, out, x.shape[1], BLOCK=4, VERBOSE=verbose)
    return out


def torch_variance(x):
    return x.var(dim=1, correction=0)


x = torch.tensor([[1.0, 2.0, 6.0]], device=lab.device)
lab.check(wrong_variance, torch_variance, x, expect="mismatch")

# %% [markdown]
# A trace would show no problem, because every address is right. We need the intermediate values, and the
# message lists those that led to the wrong element. Outside `lab.check`, you print them yourself.
# `tl.device_print` shows a value each time a program reaches that line. We put it under a `tl.constexpr`
# condition, so the normal kernel is compiled without it. On an NPU it also needs an environment variable,
# which must be set before the kernel is compiled.

# %% tags=["nbval-ignore-output"]
os.environ["TRITON_DEVICE_PRINT"] = "1"
result = wrong_variance(x, verbose=True).tolist()  # reading the result waits for the kernel, and its prints
del os.environ["TRITON_DEVICE_PRINT"]

# %% [markdown]
# The mean is 3, which is right, but there are *four* distances. The masked lane was loaded as 0, which did
# not change the first sum. Then we subtracted the mean from that lane too, and the −3 went into the second
# sum.
#
# **A mask applies to one load or one store, and to nothing after it.** After arithmetic, the padding is no
# longer the identity of the sum. Set it to the identity again with `tl.where` before the next reduction.
#
# Print only from a small case. Every program prints, on a device in no fixed order, and an NPU prints only
# the start of a long tile. Put `if tl.program_id(0) == 0:` around the call to keep the output short.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): the closest element
#
# `closest(x, target)` should give, for each row, the smallest distance from an element to `target`. It is
# wrong for some targets. Repair the padding before the reduction.


# %% tags=["exercise"]
@triton.jit
def closest_kernel(x_ptr, out_ptr, cols, target, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + lanes, mask=lanes < cols, other=0.0)
    inside = lanes.to(tl.float32) < cols  # compared in float32, as in lesson 07
    # BEGIN SOLUTION
    distances = tl.where(inside, tl.abs(x - target), float("inf"))
    # STUB: distances = tl.abs(x - target)
    # END SOLUTION
    tl.store(out_ptr + row, tl.min(distances, axis=0))


def closest(x, target):
    out = x.new_empty(len(x))
    closest_kernel[(len(x),)](x, out, x.shape[1], target, BLOCK=8)
    return out


lab.exercise("08-closest", closest)

# %% [markdown] tags=["hint"]
# What is the distance of a masked lane, when `target` is near 0? Which value never changes a minimum?

# %% [markdown] tags=["solution"]
# A masked lane looked like an element with the value 0. The identity of a minimum is infinity, so those lanes
# get that.

# %% [markdown]
# ## Case 3: an assumption that is not checked
#
# The variance kernel has a second bug, which our inputs have not shown yet. It reads a row as one tile, so it
# assumes that a row fits in a block. With five columns and a block of four, it ignores the fifth column and
# gives no error.
#
# The row length and the block size can both be known when the kernel is compiled. So `tl.static_assert` can
# test them then, and it costs nothing at run time. Here is the kernel with both bugs fixed.


# %% tags=["kernel"]
@triton.jit
def variance_kernel(x_ptr, out_ptr, COLS: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(COLS <= BLOCK, "A row must fit in one block.")
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * COLS + lanes, mask=lanes < COLS, other=0.0)
    distances = x - tl.sum(x, axis=0) / COLS
    distances = tl.where(lanes.to(tl.float32) < COLS, distances, 0.0)  # compared in float32, as in lesson 07
    tl.store(out_ptr + row, tl.sum(distances * distances, axis=0) / COLS)


def variance(x):
    out = x.new_empty(len(x))
    variance_kernel[(len(x),)](x, out, COLS=x.shape[1], BLOCK=4)
    return out


# %%
lab.check(variance, torch_variance, torch.randn(7, 3, device=lab.device))
lab.check(variance, torch_variance, torch.randn(7, 5, device=lab.device), expect="compile")

# %% [markdown]
# The bug now appears in the first stage of our sketch, and not in the last. The cost is one compilation for
# each row length, because `COLS` is now a constant. If the sizes vary a lot, put a plain `assert` in the
# launcher instead. (There is also `tl.static_print`. It shows a constant, or a tile's dtype and shape, during
# compilation.)
#
# ## Case 4: the bug is in the data
#
# A classifier's loss needs one score from each row: the score of that row's label.
#
# $$
# \mathrm{out}_r = \mathrm{scores}_{r, \mathrm{labels}_r}
# $$
#
# This kernel is correct, but the five classes in the data are numbered from 1 to 5, and not from 0 to 4. The
# labels are known only at run time, and `tl.device_assert` tests a condition then.
#
# **Predict:** the second of three rows has the label 5. Without the assertion, would its load be out of
# bounds?


# %% tags=["kernel"]
@triton.jit
def pick_kernel(scores_ptr, labels_ptr, out_ptr, classes):
    row = tl.program_id(0)
    label = tl.load(labels_ptr + row)
    tl.device_assert((label >= 0) & (label < classes), "a label must be from 0 to classes - 1")
    tl.store(out_ptr + row, tl.load(scores_ptr + row * classes + label))


def pick(scores, labels, debug=False):
    out = scores.new_empty(len(scores))
    pick_kernel[(len(scores),)](scores, labels, out, scores.shape[1], debug=debug)
    return out


# %%
scores = torch.randn(3, 5, device=lab.device)
labels = torch.tensor([2, 5, 1], dtype=torch.int32, device=lab.device)


def torch_pick(scores, labels):
    return scores.gather(1, (labels.long() - 1)[:, None])[:, 0]  # the labels count from 1


lab.check(partial(pick, debug=True), torch_pick, scores, labels, expect="assertion")
lab.check(lambda scores, labels: pick(scores, labels - 1), torch_pick, scores, labels)

# %% [markdown]
# No. Label 5 selects the first score of the *next* row, so no bounds check could find this bug. The assertion
# does, and its message names the program, which tells us the row. When the labels count from 0, the second
# check passes.
#
# A `device_assert` is compiled only when you ask for debugging, as `debug=True` does in this launch. So it
# can stay in a finished kernel at no cost. On an NPU, Huawei's manual also asks for `TRITON_DEBUG=1` in the
# environment.
#
# ## Case 5: a result that depends on undefined lanes
#
# This is the maximum from lesson 03 without its `other=`. It was tested only on positive numbers.


# %%
@triton.jit
def unsafe_max_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.atomic_max(out_ptr, tl.max(x, axis=0))


def unsafe_max(x):
    out = torch.full((), float("-inf"), device=x.device)
    unsafe_max_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)
    return out


x = torch.rand(100, device=lab.device)
lab.check(unsafe_max, torch.max, x, expect="undefined-lanes")

# %% [markdown]
# Triton does not define what the masked lanes hold. Triton-Ascend 3.2 fills them with zeros, so the kernel
# passes its author's test. Later releases may not. Without that fill, they hold whatever the previous kernel
# left in that part of the UB. The kernel can then fail in a real model, where other kernels run before it.
#
# `lab.check` tests for this directly. It runs the launch again with other values in those lanes, and compares
# the results. A difference is an error, even if the first result was right. (For a kernel that will run only on
# 3.2, you can pass `allow=["zero-fill"]`. But `other=` is the better fix.)
#
# **When a result changes from run to run, look for three causes:** undefined lanes, a race, or an output from
# `torch.empty` that is not completely written. Changes in the last one or two digits are harmless. They come
# from float atomics that add in a different order.
#
# ## Case 6: a mask that the compiler drops
#
# This kernel writes the positive elements of `x` into an output of zeros. The mask of its store is a condition
# on the data. The lanes past the end load as 0, so that mask switches them off too. It is right on a GPU.
#
# **Predict:** `x` has 20 elements, and the block has 32 lanes. Can the store touch anything past the end of
# `out`?


# %%
@triton.jit
def positives_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(out_ptr + offsets, x, mask=x > 0)


def positives(x, kernel=positives_kernel):
    out = torch.zeros_like(x)
    kernel[(1,)](x, out, len(x), BLOCK=32)
    return out


x = torch.randn(20, device=lab.device)
lab.check(positives, torch.relu, x, expect="out-of-bounds")

# %% [markdown]
# By Triton's rules it cannot, but the compiled code does. A transfer moves one continuous range of memory, so
# Huawei's compiler keeps a mask only if it can turn it into a length. Any other masked store becomes three
# steps: load all 32 lanes, select, and store all 32. In the masked lanes, the store writes back the values
# that it has just read. So the result looks right, until another core changes one of those elements between
# the load and the store.
#
# `lab.check` found this by running the compiler's output, and the picture shows that run. It stops before the
# store writes anything. You can get the same picture with `lab.trace(positives, x, compiled=True)`. The fix is
# to make the range the mask, and move the condition into the value. Do not join the two, as in
# `(offsets < n) & (x > 0)`. Triton-Ascend 3.2.0 then drops the range too. Later releases keep the range, but
# they still write back every lane in it.


# %% tags=["kernel"]
@triton.jit
def safe_positives_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    tl.store(out_ptr + offsets, tl.where(x > 0, x, 0.0), mask=offsets < n)


# %%
lab.check(partial(positives, kernel=safe_positives_kernel), torch.relu, x, strict=True)

# %% [markdown]
# The same rule holds for loads and atomics. A load whose mask is dropped reads every lane. That changes no
# result, but it can stop the chip when the tensor is at the edge of the allocated memory. So `lab.check`
# reports it as a note, or as an error with `strict=True` and in the exercises. This course's page
# `docs/compiler-faults.md` lists the masks that are dropped, each with a rewrite.

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): replace only some elements
#
# `cap_(x, limit)` should replace, in place, each element above `limit` by `limit`. It is right on a GPU.
# Rewrite its store for Ascend.


# %% tags=["exercise"]
@triton.jit
def cap_kernel(x_ptr, n, limit, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("-inf"))
    # BEGIN SOLUTION
    tl.store(x_ptr + offsets, tl.where(x > limit, limit, x), mask=offsets < n)
    # STUB: tl.store(x_ptr + offsets, limit, mask=x > limit)
    # END SOLUTION


def cap_(x, limit):
    cap_kernel[(triton.cdiv(len(x), 32),)](x, len(x), limit, BLOCK=32)
    return x


lab.exercise("08-cap", cap_)

# %% [markdown] tags=["hint"]
# The mask must be a plain range. What should the store write where an element is not above the limit?

# %% [markdown] tags=["solution"]
# Every lane in the range is stored, so an element that should stay gets its own old value.
# `tl.minimum(x, limit)` gives the same value.

# %% [markdown]
# ## Case 7: the compiler is wrong
#
# To store a tensor in 8 bits, we need its largest absolute value, or magnitude. `tl.reduce` takes a combine
# function, as `tl.associative_scan` does, and `larger_magnitude` is associative. The kernel gives the right
# result on a GPU.
#
# $$
# \mathrm{out} = \max_i |x_i|
# $$


# %%
@triton.jit
def larger_magnitude(a, b):
    return tl.maximum(tl.abs(a), tl.abs(b))


@triton.jit
def peak_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.store(out_ptr, tl.reduce(x, 0, larger_magnitude))


def peak(x):
    out = x.new_empty(())
    peak_kernel[(1,)](x, out, BLOCK=len(x))
    return out


x = torch.randn(64, device=lab.device)
lab.compile_for_npu(peak, x).pipes

# %% [markdown]
# Huawei's compiler accepts it. But read the operations of the vector unit: there is a reduction, and no
# absolute value. The compiler kept the maximum and dropped the rest of the function, so an NPU would return
# the largest *element*. Versions 1.0.0 and 1.2.0 both do this, so `lab.check` refuses such kernels.

# %%
lab.check(peak, lambda x: x.abs().max(), x, expect="unsupported")

# %% [markdown]
# When the compiled code gives different values from your source, the check says `miscompiled` and names the
# line. For example, the compiler divides int32 tiles in float32, so `//` is wrong above 2²⁴.
# `docs/compiler-faults.md` lists each known compiler bug. But most bugs are in the kernel, so suspect the
# compiler last.
#
# ## After the fix, profile again
#
# A quick fix can make a kernel much slower, and no check of the values shows that. Here are two fixes for
# case 5. The first is the maximum of lesson 03, with `other=` in its load. The second avoids masked lanes: it
# pads the tensor with `-inf` to a multiple of the block, and then calls the same kernel.
#
# **Predict:** both are right. How many bytes does each move?


# %% tags=["kernel"]
@triton.jit
def global_max_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("-inf"))
        best = tl.maximum(best, x)
    tl.atomic_max(out_ptr, tl.max(best, axis=0))


def global_max(x, programs=lab.vector_cores, block=4096, **options):
    x = x.contiguous()
    out = torch.full((), float("-inf"), dtype=torch.float32, device=x.device)
    n = x.numel()
    grid = (min(programs, triton.cdiv(n, block)),)
    global_max_kernel[grid](x, out, n, BLOCK=block, **options)
    return out


# %%
def padded_max(x):
    padding = x.new_full((-len(x) % 4096,), float("-inf"))
    return global_max(torch.cat([x, padding]))


x = -1 - torch.rand(100_003, device=lab.device)
lab.check(global_max, torch.max, x)
lab.check(padded_max, torch.max, x)

large = torch.empty(2**26 + 3, device=lab.device)
lab.profile({"fix with other=": global_max, "fix with padding": padded_max}, large)

# %% tags=["figures"]
masked, padded = _.simulated.itertuples()
quoted("3 times as many bytes", (padded.bytes_read + padded.bytes_written) / masked.bytes_read)
quoted("its longer simulated time", padded.duration_us > 2 * masked.duration_us)

# %% [markdown]
# The fix with `other=` reads the tensor once. The fix with padding first copies the whole tensor. So it moves
# 3 times as many bytes, which explains its longer simulated time. An extra `.contiguous()`, or `torch.zeros`
# to hide unwritten output, adds memory traffic in the same way. If a kernel moves more bytes after a fix than
# before, look for a better fix.
#
# ## On a real NPU
#
# Outside this course, nothing checks your kernel before the chip runs it. The page `docs/reference.md` lists
# the messages that you will see, and what each means. Those that come from the device are hard to use, for
# two reasons.
#
# First, they appear *late*. A launch only puts the kernel in a queue, so the error is raised by a later call,
# often a correct `.cpu()`. Look for `fault kernel_name=` in the message, or set `ASCEND_LAUNCH_BLOCKING=1` to
# make launches wait.
#
# Second, they appear only for large mistakes. torch allocates tensors from large pools of memory. So an
# address a little past the end of a tensor is often a valid address in another tensor, and the chip reports
# no error. For this reason, keep a small check of each kernel that runs on `cpu`, even when you have an NPU.
# To choose that back end, set `NPULAB_BACKEND=cpu` before you start.
#
# ## Exercises
#
# Each exercise is a kernel with bugs. First delete each line with `...`, run the cell, and read the error.
# Then fix one bug at a time. The check stops at the first case that fails.

# %% [markdown] tags=["task"]
# ### Exercise 4 (easy): differences
#
# `differences(x)` should equal `torch.diff(x)`: element `i` of the result is `x[i + 1] - x[i]`, so the result
# is one shorter than `x`. The input is 1-D, contiguous and float32, with two elements or more. There is one
# bug, in the kernel.


# %% tags=["exercise"]
@triton.jit
def differences_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n - 1
    # STUB: offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # STUB: mask = offsets < n
    # END SOLUTION
    this = tl.load(x_ptr + offsets, mask=mask)
    following = tl.load(x_ptr + offsets + 1, mask=mask)
    tl.store(out_ptr + offsets, following - this, mask=mask)


def differences(x):
    n = len(x)
    out = x.new_empty(n - 1)
    differences_kernel[(triton.cdiv(n - 1, 16),)](x, out, n, BLOCK=16)
    return out


lab.exercise("08-differences", differences)

# %% [markdown] tags=["hint"]
# The first case passes, and the second does not. In the picture, how many lanes are out of bounds, and in
# which load?

# %% [markdown] tags=["hint"]
# The mask is about `offsets`, but one load goes to `offsets + 1`. How many differences are there among `n`
# elements?

# %% [markdown] tags=["solution"]
# There are `n - 1` results, and a lane may be active only if it has a result. That single condition keeps all
# three accesses in bounds. The first case had exactly one block of results, so its mask never mattered.

# %% [markdown] tags=["task"]
# ### Exercise 5 (medium): the sum of exponentials
#
# `exp_sums(x)` should equal `x.exp().sum(dim=1)` for a contiguous float32 matrix with rows of any length. One
# program takes a row, and loops over its blocks. There are two bugs, both in the kernel.


# %% tags=["exercise"]
@triton.jit
def exp_sums_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    totals = tl.zeros((BLOCK,), tl.float32)
    # BEGIN SOLUTION
    for start in range(0, cols, BLOCK):
        lanes = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * cols + lanes, mask=lanes < cols, other=float("-inf"))
        totals += tl.exp(x)
    # STUB: for start in range(0, cols, BLOCK):
    # STUB:     lanes = start + tl.arange(0, BLOCK)
    # STUB:     x = tl.load(x_ptr + row * cols + lanes, mask=lanes < cols, other=0.0)
    # STUB:     totals = tl.exp(x)
    # END SOLUTION
    tl.store(out_ptr + row, tl.sum(totals, axis=0))


def exp_sums(x):
    out = x.new_empty(len(x))
    exp_sums_kernel[(len(x),)](x, out, x.shape[1], BLOCK=8)
    return out


lab.exercise("08-exp-sums", exp_sums)

# %% [markdown] tags=["hint"]
# In the first case that fails, every row is wrong by the same whole number. Compare it with the number of
# lanes that the mask switches off, or print `tl.exp(x)`.

# %% [markdown] tags=["hint"]
# Which value has an exponential of 0? After that fix, rows of one block pass and longer rows fail. What does
# `totals` hold after the second iteration?

# %% [markdown] tags=["solution"]
# The value that *reaches* the reduction must be its identity. Here that value is `exp(other)`. `exp(0)` is 1,
# and `exp(-inf)` is 0. The second bug was `=` instead of `+=`, which kept only the last block. The size of an
# error often shows its cause. A whole number suggests padding, and a constant factor suggests that a part was
# lost or counted twice.

# %% [markdown] tags=["task"]
# ### Exercise 6 (hard): column sums
#
# `column_sums(x)` should equal `x.sum(dim=0)` for a float32 matrix with at most 32 columns and **any
# strides**. Each program adds up eight rows. There are four bugs, in the kernel and the launcher. Use one
# launch, and do not copy `x`.


# %% tags=["exercise"]
@triton.jit
def column_sums_kernel(
    x_ptr, out_ptr, rows, cols, row_stride, col_stride, ROWS: tl.constexpr, COLS: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)
    inside = (row < rows) & (col[None, :] < cols)
    # BEGIN SOLUTION
    x = tl.load(x_ptr + row * row_stride + col[None, :] * col_stride, mask=inside, other=0.0)
    tl.atomic_add(out_ptr + col, tl.sum(x, axis=0), mask=col < cols)
    # STUB: x = tl.load(x_ptr + row * row_stride + col[None, :], mask=inside, other=0.0)
    # STUB: so_far = tl.load(out_ptr + col, mask=col < cols)
    # STUB: tl.store(out_ptr + col, so_far + tl.sum(x, axis=0), mask=col < cols)
    # END SOLUTION


def column_sums(x):
    rows, cols = x.shape
    # BEGIN SOLUTION
    out = x.new_zeros(cols)
    grid = (triton.cdiv(rows, 8),)
    # STUB: out = x.new_empty(cols)
    # STUB: grid = (rows // 8,)
    # END SOLUTION
    column_sums_kernel[grid](x, out, rows, cols, *x.stride(), ROWS=8, COLS=32)
    return out


lab.exercise("08-column-sums", column_sums)

# %% [markdown] tags=["hint"]
# Each case adds one difficulty to the one before, and its name says which. What must the output hold before
# anything is added to it?

# %% [markdown] tags=["hint"]
# All programs update the same few elements. Which operation from lesson 03 does that safely? Then count the
# programs for 21 rows, and look for an argument that the kernel never uses.

# %% [markdown] tags=["solution"]
# The output must start as zeros, and programs that share it must use an atomic. The grid must round up. With
# an output of zeros, a grid that is too small leaves no element unwritten, so the only sign is that the sums
# are slightly wrong. Last, neighbouring columns are `col_stride` apart, and that stride is not 1 in a
# transposed matrix.

# %% [markdown]
# ## Recap
#
# Shrink the failing case until you can calculate it by hand. Look at the addresses with `lab.trace`, then at
# the values with `tl.device_print`. Test each assumption, with a `tl.static_assert` if it is about constants
# and a `tl.device_assert` if it is about data. Suspect the compiler last. Keep the case that failed as a
# test, and profile once more.
#
# **Next:** [09 · Inside PyPTO](09_pypto_inside.ipynb). Huawei's
# [debugging guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/debug_guide/debugging.md)
# covers the compiler's dump files.
