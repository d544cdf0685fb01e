# %% [markdown]
# # 11 · Softmax and RMSNorm
#
# Every layer of a language model runs two small operators between its matrix products. Softmax turns scores
# into weights, and RMSNorm scales each token's vector so that its values have a standard magnitude. Both must
# read a whole row before they can write any of it. Written as separate torch operations, they read and write
# the matrix several times. In a kernel the row stays in the Unified Buffer (UB), so one read and one write are
# enough.
#
# In this lesson you write both, prevent them from overflowing, and tune them until their simulated time is close to
# that of a copy. You need the reductions of [lesson 03](03_atomics.ipynb) and the looping kernels of
# [lesson 06](06_unified_buffer.ipynb). The last section uses the PyPTO of [lesson 09](09_pypto_inside.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Reduce, then broadcast
#
# The **softmax** of a row gives positive weights that add up to 1, with the most weight on the largest score. It
# needs the row's sum. A sum is a reduction, which turns a tile into one number. Dividing by it is a broadcast, which
# applies that one number to every lane. Every kernel in this lesson is made of these two steps.
#
# We give each row to one program, as one tile. So no two programs ever share a result, and we need no atomics.
# We round the tile's width up to a power of two, so some lanes are padding. The reduction includes those
# lanes too. We fill them with −∞, whose exponential is 0.

# %%
lab.draw("softmax_row")

# %% [markdown]
# We start with the plain formula, on the left of the picture. Its `weights` are the weights before the division:
#
# $$
# \mathrm{weights}_i = e^{x_i} \qquad \mathrm{out}_i = \frac{\mathrm{weights}_i}{\sum_j \mathrm{weights}_j}
# $$


# %%
@triton.jit
def plain_softmax_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=float("-inf"))
        weights = tl.exp(x)
        tl.store(out_ptr + row * cols + col, weights / tl.sum(weights, axis=0), mask=mask)


def plain_softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    plain_softmax_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


# %% tags=["kernel"]
def torch_softmax(x):
    return torch.softmax(x, dim=1)


# %%
scores = torch.randn(50, 1000, device=lab.device)
lab.check(plain_softmax, torch_softmax, scores)

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): shares of a row
#
# `x` holds positive numbers. Compute `shares`: each number divided by the sum of its row. Load the row first, and
# choose its padding.


# %% tags=["exercise"]
@triton.jit
def shares_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        # BEGIN SOLUTION
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0)
        shares = x / tl.sum(x, axis=0)
        # END SOLUTION
        tl.store(out_ptr + row * cols + col, shares, mask=mask)


def row_shares(x):
    out = torch.empty_like(x)
    shares_kernel[(lab.vector_cores,)](x, out, *x.shape, BLOCK=64)
    return out


lab.exercise("11-shares", row_shares)

# %% [markdown] tags=["hint"]
# There is no exponential here, so the padding goes into the sum as it is. Which value adds nothing?

# %% [markdown] tags=["solution"]
# Choose the padding for the value that reaches the reduction. Here that is 0, and softmax needs −∞ to get 0.

# %% [markdown]
# Adding the same number to every score multiplies the numerator and the denominator by the same factor. So in
# exact arithmetic it changes nothing. **Predict:** what does our kernel give if we add 100?

# %%
lab.check(plain_softmax, torch_softmax, scores + 100, expect="mismatch")

# %% [markdown]
# The largest float32 is about `exp(88.7)`. Above that the exponential is infinite, and ∞ / ∞ is NaN. Scores far
# below zero also give NaN, as 0 / 0. A test on `torch.randn` alone finds neither problem.
#
# ## A stable softmax
#
# Since a shift does not change the exact result, we may choose any shift. We subtract the row's maximum,
# as on the right of the picture. The largest exponential is then exactly 1, so nothing overflows and the sum
# is never 0. A formula that stays accurate within the limits of floating point is called **numerically
# stable**.
#
# $$
# \mathrm{weights}_i = e^{x_i - \max_j x_j} \qquad \mathrm{out}_i = \frac{\mathrm{weights}_i}{\sum_j \mathrm{weights}_j}
# $$
#
# We also convert the row to float32 after the load, since the three decimal digits of a float16 are too few for
# a long sum. The store rounds the result back to the output's dtype.


# %%
@triton.jit
def row_softmax_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=float("-inf")).to(tl.float32)
        weights = tl.exp(x - tl.max(x, axis=0))
        tl.store(out_ptr + row * cols + col, weights / tl.sum(weights, axis=0), mask=mask)


def row_softmax(x, programs=lab.vector_cores):
    rows, cols = x.shape
    out = torch.empty_like(x)
    row_softmax_kernel[(programs,)](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


# %%
lab.check(row_softmax, torch_softmax, scores + 100)
lab.check(row_softmax, torch_softmax, scores - 200)

# %% [markdown]
# The padding is correct for both reductions: −∞ is never larger than a real score, and it adds nothing to the
# sum.

# %% [markdown] tags=["task"]
# ### Exercise 2 (easy): log-softmax
#
# A loss function needs the logarithm of the softmax. For a float32 matrix with at most 4,096 columns, compute
# `torch.log_softmax(x, dim=1)`. The scores in one row may differ by hundreds, and the result must still be
# finite. `tl.log` is the natural logarithm.


# %% tags=["exercise"]
@triton.jit
def log_softmax_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        # BEGIN SOLUTION
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=float("-inf"))
        shifted = x - tl.max(x, axis=0)
        total = tl.sum(tl.exp(shifted), axis=0)
        tl.store(out_ptr + row * cols + col, shifted - tl.log(total), mask=mask)
        # END SOLUTION


def log_softmax(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    log_softmax_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


lab.exercise("11-log-softmax", log_softmax)

# %% [markdown] tags=["hint"]
# Taking `tl.log` of the softmax is not enough. What is `exp(-200)` in float32, and what is its logarithm?

# %% [markdown] tags=["hint"]
# Simplify the formula first: `log(exp(a) / b)` is `a - log(b)`.

# %% [markdown] tags=["solution"]
# A very small weight rounds to 0, and the logarithm of 0 is −∞. So we compute the result from `shifted`, the
# value before the exponential. The only logarithm is of `total`, which is between 1 and `cols`.

# %% [markdown]
# ## Is it fast?
#
# This kernel reads the matrix once and writes it once, as a copy does. So the time of a copy is our target. We
# simulate 65,536 rows of 1,024 numbers. The timing model needs no values, so `torch.empty` is enough. We start 40
# programs, one for each vector core of the simulated chip.

# %%
large = torch.empty(16384, 4096, device=lab.device)
lab.simulate(partial(row_softmax, programs=40), large.view(-1, 1024))

# %% tags=["figures"]
quoted("well above the roofline bound", _.duration_us > 1.2 * _.roofline_us)
quoted("No pipe is busy all the time", max(_.pipes_us.values()) < 0.8 * _.duration_us)

# %% [markdown]
# The simulated time is well above the roofline bound, which here is the time of a copy. No pipe is busy all the
# time, because the pipes wait for each other. The scalar unit works in every iteration too, although the kernel has
# no scalar loop.
#
# The vector unit computes the maximum, but `tl.max` of a one-dimensional tile returns a **scalar**: a single
# number, not a tile. So the scalar unit waits for the maximum, reads it from the UB, and passes it back to the
# vector unit for the subtraction. The same happens for the sum. Each row pays for both waits, and for starting its
# own two transfers. The advice under the chart names only the small transfers, but its change helps with both costs.
#
# ## Several rows in a tile
#
# To avoid the waits, we keep the result of each reduction as a tile. We load `ROWS` rows at once, and reduce
# along axis 1. With `keep_dims=True` the result has the shape `(ROWS, 1)`, as with `keepdim` in torch. It stays
# in the UB, and the vector unit broadcasts it along each row. This helps only when a tile has two rows or more.
#
# The last tile may now have too few rows, so the mask has a range for each axis. The extra rows hold only −∞ and
# give NaN, but they are never stored. `tile_shape` chooses as many rows as fit in `tile` elements. It allows at
# most 64, because very short rows are padded in the UB.


# %% tags=["kernel"]
@triton.jit
def softmax_kernel(x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)[None, :]
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=float("-inf")).to(tl.float32)
        weights = tl.exp(x - tl.max(x, axis=1, keep_dims=True))
        tl.store(out_ptr + row * cols + col, weights / tl.sum(weights, axis=1, keep_dims=True), mask=mask)


def tile_shape(cols, tile):
    """The height and width of a tile of whole rows. `tile` is a power of two."""
    width = triton.next_power_of_2(cols)
    return min(max(tile // width, 1), 64), width


def softmax(x, programs=lab.vector_cores, tile=8192, **options):
    x = x.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    height, width = tile_shape(cols, tile)
    grid = (min(programs, triton.cdiv(rows, height)),)
    softmax_kernel[grid](x, out, rows, cols, ROWS=height, BLOCK=width, **options)
    return out


# %%
lab.check(softmax, torch_softmax, scores + 100)
lab.check(softmax, torch_softmax, scores.half())

# %% tags=["figures"]
fits = [lab.compile_for_npu(softmax, torch.zeros(41, cols)).ok for cols in (16384, 32768)]
quoted("Rows of 16,384 float32 numbers fit, and rows of 32,768 do not", fits == [True, False])

# %% [markdown]
# On a GPU a row is distributed over hundreds of threads, which must exchange their partial results. Here one core
# holds the row, so no exchange is needed. But the row must fit in the UB, and double buffering needs two copies of
# it. Rows of 16,384 float32 numbers fit, and rows of 32,768 do not. The last exercise handles longer rows.
#
# **Predict:** we compare both kernels with the same steps written in torch, with torch's own softmax, and with a
# copy. One case has the same number of elements in longer rows. Which time changes most?


# %%
def softmax_in_steps(x):
    weights = torch.exp(x - x.amax(dim=1, keepdim=True))
    return weights / weights.sum(dim=1, keepdim=True)


lab.profile(
    {
        "one row": row_softmax,
        "several rows": softmax,
        "torch, in steps": softmax_in_steps,
        "torch.softmax": torch_softmax,
        "copy": torch.clone,
    },
    cases={"rows of 4,096": (large,), "rows of 1,024": (large.view(-1, 1024),)},
)

# %% tags=["figures"]
us = _.simulated.set_index(["case", "name"])["duration_us"].unstack()
quoted("is close to the copy's", (us["copy"] > 0.85 * us["several rows"]).all())
quoted("so it is much slower", us["one row"]["rows of 1,024"] > 1.5 * us["one row"]["rows of 4,096"])

# %% [markdown]
# With several rows in a tile, the simulated time is close to the copy's. The arithmetic runs while the transfers
# run, so more tuning can gain little. With one row, each row has the same fixed costs, whatever its length. Long
# rows hide them. The second case has four times as many rows, so it is much slower.
#
# The five torch steps read the matrix five times and write it three times, which is four times as many bytes.
# `torch.softmax` is already one fused kernel. The timing model has no measurement of it and assumes an ideal
# kernel, which is what `*` means. To compare with it, we need a measurement on a real device.

# %%
lab.recorded("softmax", softmax)

# %% [markdown]
# Here "eager torch" is `torch.softmax`, and the dashed line is the time of a copy. On the H100 our kernel
# reaches that line, and so does the kernel that `torch.compile` generates.

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): centre each row
#
# The tile `x` holds several rows, padded with zeros. Compute `centred`: each number minus the mean of its row.


# %% tags=["exercise"]
@triton.jit
def centre_kernel(x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)[None, :]
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0)
        # BEGIN SOLUTION
        centred = x - tl.sum(x, axis=1, keep_dims=True) / cols
        # END SOLUTION
        tl.store(out_ptr + row * cols + col, centred, mask=mask)


def centre(x):
    out = torch.empty_like(x)
    centre_kernel[(lab.vector_cores,)](x, out, *x.shape, ROWS=16, BLOCK=64)
    return out


lab.exercise("11-centre", centre)

# %% [markdown] tags=["hint"]
# Sum along axis 1, and keep that axis. How many of the row's lanes hold real numbers?

# %% [markdown] tags=["solution"]
# The zeros add nothing to the sum, but they must not count in the mean. So we divide by `cols`, not by `BLOCK`.

# %% [markdown]
# ## RMSNorm
#
# **RMSNorm** (Zhang and Sennrich, 2019) divides a row by its root mean square, and then multiplies each column
# by a weight that the model learns:
#
# $$
# \mathrm{scale} = \frac{1}{\sqrt{\frac{1}{\mathrm{cols}} \sum_j x_j^2 + \mathrm{eps}}} \qquad
# \mathrm{out}_i = x_i \cdot \mathrm{scale} \cdot \mathrm{weight}_i
# $$
#
# The small `eps` prevents a division by zero in a row of zeros. The weight is the same for every row, so we load it
# before the loop, and it stays in the UB. `tl.rsqrt` is one divided by the square root.


# %% tags=["kernel"]
@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, rows, cols, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)[None, :]
    weight = tl.load(weight_ptr + col, mask=col < cols, other=0).to(tl.float32)
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / cols + eps)
        tl.store(out_ptr + row * cols + col, x * scale * weight, mask=mask)


def rms_norm(x, weight, eps=1e-6, programs=lab.vector_cores, tile=8192, **options):
    x, weight = x.contiguous(), weight.contiguous()
    rows, cols = x.shape
    out = torch.empty_like(x)
    height, width = tile_shape(cols, tile)
    grid = (min(programs, triton.cdiv(rows, height)),)
    rms_norm_kernel[grid](x, weight, out, rows, cols, eps, ROWS=height, BLOCK=width, **options)
    return out


def torch_rms_norm(x, weight, eps=1e-6):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


# %% [markdown]
# Again we test the limits of floating point. The largest float16 is 65,504, so the square of 256 is already too
# large. The second check passes only because we convert to float32 first. The third check has rows of zeros.

# %%
weight = torch.randn(1000, device=lab.device)
lab.check(rms_norm, torch_rms_norm, scores, weight)
lab.check(rms_norm, torch_rms_norm, (300 * scores).half(), weight.half())
lab.check(rms_norm, torch_rms_norm, torch.zeros_like(scores), weight)

# %% [markdown]
# **Predict:** many models write RMSNorm as separate torch operations, as below. How many times do those read or
# write a whole matrix?


# %%
def rms_norm_in_steps(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(dim=1, keepdim=True) + eps) * weight


lab.profile(
    {
        "triton": rms_norm,
        "torch, in steps": rms_norm_in_steps,
        "torch's rms_norm": torch_rms_norm,
        "copy": lambda x, weight: x.clone(),
    },
    large,
    torch.empty(4096, device=lab.device),
)

# %% tags=["figures"]
us = _.simulated.set_index("name")["duration_us"]
quoted("is again close to the copy's", us["copy"] > 0.85 * us["triton"])

# %% [markdown]
# The steps move the matrix seven times, and the kernel moves it twice. Each program also loads the weight, but
# only once for hundreds of rows. So the simulated time is again close to the copy's. Here is the recorded run.

# %%
lab.recorded("rms_norm", rms_norm)

# %% [markdown]
# On the H100, too, our kernel reaches the dashed line of the copy. Here "eager torch" is torch's own `rms_norm`.

# %% [markdown] tags=["task"]
# ### Exercise 4 (quick): the variance of a row
#
# LayerNorm, an older and similar operator, needs each row's variance: the mean of the squares of `centred`. Compute
# `variance`, with the shape `(ROWS, 1)`. The padding must not count.


# %% tags=["exercise"]
@triton.jit
def variance_kernel(x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)[None, :]
    real = col.to(tl.float32) < cols  # compared as floats, as in lesson 07
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        x = tl.load(x_ptr + row * cols + col, mask=(row < rows) & (col < cols), other=0)
        centred = x - tl.sum(x, axis=1, keep_dims=True) / cols
        # BEGIN SOLUTION
        squares = tl.where(real, centred * centred, 0)
        variance = tl.sum(squares, axis=1, keep_dims=True) / cols
        # END SOLUTION
        tl.store(out_ptr + row, variance, mask=row < rows)


def row_variance(x):
    out = x.new_empty(len(x))
    variance_kernel[(lab.vector_cores,)](x, out, *x.shape, ROWS=16, BLOCK=64)
    return out


lab.exercise("11-variance", row_variance)

# %% [markdown] tags=["hint"]
# What do the padded lanes hold after the subtraction? `real` is true in the other lanes.

# %% [markdown] tags=["solution"]
# The subtraction changes the padding from 0 to minus the mean. So `tl.where` must make it 0 again before the sum.

# %% [markdown]
# ## The same operators in PyPTO
#
# PyPTO works on whole tensors, so its kernels are almost the same as `softmax_in_steps` and `rms_norm_in_steps`.
# We add a loop that takes the matrix in views of 8 rows, and we set the shape of the tiles. The number of rows is
# dynamic, since it changes with every batch. No other part of the lesson depends on this section.

# %%
import pypto


@pypto.frontend.jit
def pypto_softmax_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
):
    rows, cols = x.shape
    pypto.set_vec_tile_shapes(2, 4096)
    for first in pypto.loop(0, rows, 8):
        band = pypto.view(x, [8, cols], [first, 0], valid_shape=[(rows - first).min(8), cols])
        weights = pypto.exp(band - pypto.amax(band, -1, keepdim=True))
        pypto.assemble(weights / pypto.sum(weights, -1, keepdim=True), [first, 0], out)


def pypto_softmax(x):
    out = torch.empty_like(x)
    pypto_softmax_kernel(x, out)
    return out


lab.check(pypto_softmax, torch_softmax, scores + 100)

# %% [markdown]
# RMSNorm has the same loop. The launcher gives the weight the shape `(1, cols)`, so that PyPTO broadcasts it over
# the rows.


# %%
@pypto.frontend.jit
def pypto_rms_norm_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
    weight: pypto.Tensor([1, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC], pypto.DT_FP32),
    eps,
):
    rows, cols = x.shape
    pypto.set_vec_tile_shapes(2, 4096)
    for first in pypto.loop(0, rows, 8):
        band = pypto.view(x, [8, cols], [first, 0], valid_shape=[(rows - first).min(8), cols])
        scale = pypto.rsqrt(pypto.sum(band * band, -1, keepdim=True) / cols + eps)
        pypto.assemble(band * scale * weight, [first, 0], out)


def pypto_rms_norm(x, weight, eps=1e-6):
    out = torch.empty_like(x)
    pypto_rms_norm_kernel(x, weight.view(1, -1), out, eps)
    return out


lab.check(pypto_rms_norm, torch_rms_norm, scores, weight)

# %% [markdown]
# The arithmetic is the same as in Triton. The difference is which decisions we make, and which the compiler makes.
#
# | | Triton | PyPTO |
# | :-- | :-- | :-- |
# | The maximum | `tl.max(x, axis=1, keep_dims=True)` | `pypto.amax(band, -1, keepdim=True)` |
# | A ragged edge | a mask, and padding that we choose | `valid_shape`, and no padding to choose |
# | Work for each core | our grid, and our loop over rows | PyPTO distributes its tasks |
# | Fusion | everything in the kernel | PyPTO's compiler groups the operations |
# | A row longer than a tile | we write more loops | PyPTO splits the reduction |
#
# **Predict:** a PyPTO tile now holds two whole rows. Would tiles of 8 × 1,024, which are as large, be as fast? We
# simulate 192 rows of 4,096, because PyPTO's cost model simulates every task.

# %%
lab.simulate(pypto_softmax, torch.empty(192, 4096, device=lab.device))

# %% [markdown]
# Each bar is a task on one core. With whole rows in a tile, no task needs the result of another. The matrix is
# small, so most of the time passes before and between the tasks. Now try `set_vec_tile_shapes(8, 1024)` in the
# kernel. Each row is then cut into four parts. Each reduction must combine the parts, so tasks wait for each other,
# and the time grows.
#
# These times come from PyPTO's own cost model, so do not compare them closely with those of the Triton kernels.
#
# ## Exercises
#
# All matrices are contiguous, with any number of rows and columns from 1 up, unless the task sets a limit.

# %% [markdown] tags=["task"]
# ### Exercise 5 (medium): add, then normalise
#
# In a transformer, nearly every RMSNorm comes directly after an addition, and the sum is needed again later.
# `x` and `residual` are float16 matrices of one shape, with at most 4,096 columns, and `weight` is a float16
# vector. Return two float16 matrices: `summed = x + residual`, and the RMSNorm of `summed` with that weight
# and `eps`. Values may be in the thousands. Read each matrix once and write each result once, and load the
# weight only once in each program.


# %% tags=["exercise"]
@triton.jit
def add_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, summed_ptr, out_ptr, rows, cols, eps, BLOCK: tl.constexpr
):
    # BEGIN SOLUTION
    col = tl.arange(0, BLOCK)
    mask = col < cols
    weight = tl.load(weight_ptr + col, mask=mask, other=0).to(tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        offsets = row * cols + col
        x = tl.load(x_ptr + offsets, mask=mask, other=0)
        summed = x + tl.load(residual_ptr + offsets, mask=mask, other=0)
        tl.store(summed_ptr + offsets, summed, mask=mask)
        widened = summed.to(tl.float32)
        scale = tl.rsqrt(tl.sum(widened * widened, axis=0) / cols + eps)
        tl.store(out_ptr + offsets, widened * scale * weight, mask=mask)
    # END SOLUTION


def add_norm(x, residual, weight, eps):
    rows, cols = x.shape
    summed, out = torch.empty_like(x), torch.empty_like(x)
    grid, block = (min(lab.vector_cores, rows),), triton.next_power_of_2(cols)
    add_norm_kernel[grid](x, residual, weight, summed, out, rows, cols, eps, BLOCK=block)
    return summed, out


lab.exercise("11-add-norm", add_norm)

# %% [markdown] tags=["hint"]
# Use the loop of `row_softmax_kernel` and the formula of `rms_norm_kernel`. You need one more load and one more
# store. A tile that you have stored is still in the UB, so do not load it again.

# %% [markdown] tags=["hint"]
# If large values give zeros, their squares overflowed. In which dtype did you square them?

# %% [markdown] tags=["solution"]
# As two kernels, the addition and the norm move five matrices: one writes the sum, and the other reads it. Fused,
# they move four. The sum may stay in float16, as torch's does, but its squares need float32.

# %% [markdown] tags=["task"]
# ### Exercise 6 (medium): many short rows
#
# Some models scale every query and key to a length of 1 before attention. These rows are short. For a float32
# matrix with 128 columns, compute `x / sqrt(sum(x * x) + 1e-6)` for each row.
#
# Write the kernel's body, and choose `ROWS` in the launcher. 524,288 rows must take at most **700 µs** of
# simulated time. A copy takes about 500 µs.


# %% tags=["exercise"]
@triton.jit
def unit_rows_kernel(x_ptr, out_ptr, rows, ROWS: tl.constexpr):
    # BEGIN SOLUTION
    col = tl.arange(0, 128)[None, :]
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        x = tl.load(x_ptr + row * 128 + col, mask=row < rows, other=0)
        scale = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) + 1e-6)
        tl.store(out_ptr + row * 128 + col, x * scale, mask=row < rows)
    # END SOLUTION


def unit_rows(x):
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    unit_rows_kernel[(lab.vector_cores,)](x, out, len(x), ROWS=64)
    # STUB: unit_rows_kernel[(lab.vector_cores,)](x, out, len(x), ROWS=1)
    # END SOLUTION
    return out


lab.exercise("11-unit-rows", unit_rows)

# %% [markdown] tags=["hint"]
# Start from `rms_norm_kernel`. There is no weight and no mean, and only the rows need a mask.

# %% [markdown] tags=["hint"]
# One row is only 512 bytes. How many rows make a tile as large as the tiles of `rms_norm`? To try several values,
# make `ROWS` a keyword of the launcher, and give it to `lab.sweep`.

# %% [markdown] tags=["solution"]
# Each iteration has fixed costs: it starts two transfers and several vector instructions. With one row in a tile,
# it also waits for the scalar unit. A tile of 64 rows has 8,192 elements, so these costs become small, and the
# memory bandwidth limits the kernel.

# %% [markdown] tags=["task"]
# ### Exercise 7 (hard): rows that do not fit
#
# A softmax over a whole vocabulary may have rows of 50,000 float32 numbers, which is more than the UB holds. Compute
# it in blocks of `BLOCK` columns. Scores may be large, or all far below zero. You may read `x` three times, and write
# the result once.


# %% tags=["exercise"]
@triton.jit
def long_softmax_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        # BEGIN SOLUTION
        peak = float("-inf")
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=float("-inf"))
            peak = tl.maximum(peak, tl.max(x, axis=0))

        total = 0.0
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=float("-inf"))
            total += tl.sum(tl.exp(x - peak), axis=0)

        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=float("-inf"))
            tl.store(out_ptr + row * cols + col, tl.exp(x - peak) / total, mask=col < cols)
        # END SOLUTION


def long_softmax(x):
    out = torch.empty_like(x)
    long_softmax_kernel[(lab.vector_cores,)](x, out, *x.shape, BLOCK=4096)
    return out


lab.exercise("11-long-softmax", long_softmax)

# %% [markdown] tags=["hint"]
# Loop over the row three times, with `for start in range(0, cols, BLOCK)`: once for the maximum, once for the
# sum of the weights, and once to store.

# %% [markdown] tags=["hint"]
# Each of the first two loops carries one number from block to block. Start each from a value that changes nothing:
# `float("-inf")` for a maximum, and `0.0` for a sum.

# %% [markdown] tags=["solution"]
# Each reduction has its own loop, so the UB holds a block and never a row. The price is two more reads of the
# matrix. [Lesson 13](13_attention.ipynb) shows how to merge the first two loops into one.

# %% [markdown]
# ## Recap
#
# A row operator loads a row, reduces it, broadcasts the result and stores, so it reads and writes each element
# once. Pad with a value that does not change the reduction, subtract the maximum before an exponential, and sum in
# float32. On Ascend, put several rows in a tile, so that the result of a reduction is a tile and not a scalar.
# [Lesson 21](21_gradients.ipynb) makes RMSNorm an operator that a model can train with.
#
# **Next:** [12 · Matrix multiplication](12_matmul.ipynb). Triton-Ascend's examples have a
# [layer normalisation](https://github.com/triton-lang/triton-ascend/blob/018b528c172ad88b5c610e289fa77477c6e26ee8/docs/en/examples/03_layer_norm_example.md)
# that loops over each row in blocks.
