# %% [markdown]
# # 17 · Quantisation
#
# In [lesson 16](16_decoding.ipynb), a decoding step was limited by reading keys and values. Each step must
# also read all the weights that it uses, and in a large model those are many gigabytes. **Quantisation** stores
# each number in 8 bits instead of 16, which halves these bytes.
#
# In this lesson you will write a quantiser and an int8 matmul. You will also see that the choice of a rounding
# function can decide whether a kernel fits the chip. You need the compiler's report from
# [lesson 06](06_unified_buffer.ipynb), the row kernels of [lesson 11](11_softmax_and_norm.ipynb), and the matmul
# of [lesson 12](12_matmul.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## One scale for each token
#
# An int8 holds a whole number from −128 to 127. To store a row of floats, we choose a **scale**, divide by
# it, and round. The whole numbers are called **codes**, and `code * scale` is close to the original value. We
# choose the scale so that the largest magnitude in the row, its peak, becomes 127.

# %%
lab.draw("quantise_rows")

# %% [markdown]
# A restored value is wrong by at most half of its scale. So one scale for the whole matrix is a poor choice:
# one token with large values turns the small values of the other tokens into zeros. We give each row its own
# scale, which is called **per-token** quantisation.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): restore the values
#
# We start with the easy direction. `codes` is an int8 matrix, and `scales` has one float32 number for each of its
# rows. Set `values` to the restored row, in float32.


# %% tags=["exercise"]
@triton.jit
def restore_kernel(codes_ptr, scales_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        codes = tl.load(codes_ptr + row * cols + col, mask=col < cols)
        # BEGIN SOLUTION
        values = codes.to(tl.float32) * tl.load(scales_ptr + row)
        # END SOLUTION
        tl.store(out_ptr + row * cols + col, values, mask=col < cols)


def restore(codes, scales):
    rows, cols = codes.shape
    out = scales.new_empty(rows, cols)
    restore_kernel[(lab.vector_cores,)](codes, scales, out, rows, cols, triton.next_power_of_2(cols))
    return out


lab.exercise("17-restore", restore)

# %% [markdown] tags=["hint"]
# The row's scale is a single number, at `scales_ptr + row`.

# %% [markdown] tags=["solution"]
# Restoring is one multiplication. It is so cheap that a real kernel does it while it uses the codes, and never
# stores the restored values.

# %% [markdown]
# ## A quantiser
#
# The other direction needs a reduction, and it must round:
#
# $$
# \mathrm{peak} = \max_j |x_j|, \qquad
# \mathrm{scale} = \frac{\mathrm{peak}}{127}, \qquad
# \mathrm{codes}_j = \mathrm{round}\left(\frac{x_j}{\mathrm{scale}}\right)
# $$
#
# The last step turns a float into an int8. The simple way is to add 0.5 and round down, and then cast.


# %% tags=["setup"]
@triton.jit
def floor_and_cast(x):
    return tl.floor(x + 0.5).to(tl.int8)  # the nearest whole number


# %% [markdown]
# There are other ways, and we will compare them below. So the kernel calls this function, which selects one
# by name. `WAY` is a `tl.constexpr`, so only the selected branch is compiled. The last three ways need
# modules that only Triton-Ascend has.

# %% tags=["kernel"]
has_ascend_triton = lab.backend != "cuda"
if has_ascend_triton:
    from triton.language.extra.cann import extension, libdevice


@triton.jit
def to_int8(x, WAY: tl.constexpr):
    if WAY == "floor":
        codes = floor_and_cast(x)
    elif WAY == "only_cast":
        codes = x.to(tl.int8)
    elif WAY == "rint":
        codes = libdevice.rint(x).to(tl.int8)
    elif WAY == "round":
        codes = libdevice.round(x).to(tl.int8)
    else:
        tl.static_assert(WAY == "round_and_saturate")
        codes = extension.cast(libdevice.round(x), tl.int8, overflow_mode="saturate")
    return codes


# %% [markdown]
# The kernel has the same form as softmax: load a row, reduce, broadcast and store. Adding 10⁻²⁰ to the peak
# prevents a division by zero in a row of zeros.


# %% tags=["kernel"]
@triton.jit
def quantise_row_kernel(x_ptr, codes_ptr, scales_ptr, rows, cols, BLOCK: tl.constexpr, WAY: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0).to(tl.float32)
        peak = tl.max(tl.abs(x), axis=0) + 1e-20
        tl.store(codes_ptr + row * cols + col, to_int8(x * (127 / peak), WAY), mask=mask)
        tl.store(scales_ptr + row, peak / 127)


def quantise_by_row(x, way="floor"):
    x = x.contiguous()
    rows, cols = x.shape
    codes, scales = torch.empty_like(x, dtype=torch.int8), torch.empty(rows, device=x.device)
    block = triton.next_power_of_2(cols)
    quantise_row_kernel[(lab.vector_cores,)](x, codes, scales, rows, cols, block, way)
    return codes, scales


def torch_quantise(x):
    x = x.float()
    scales = (x.abs().amax(dim=1) + 1e-20) / 127
    return (x / scales[:, None]).round().to(torch.int8), scales


# %% [markdown]
# `lab.check` normally requires equal integers, and here that is too strict. A value such as 62.5 is a **tie**:
# torch rounds it to the even number, 62, and we round it up, to 63. Near a tie, the last bit of the division
# also changes the code. Both codes are equally good, so a largest error of 1 is normal here. `off_by_one` gives
# the share of the codes that may differ by 1. It has one entry for each result, and `None` keeps the usual
# tolerance for the scales.
#
# We also pass `strict=True` in this lesson, which turns the check's notes about unsafe code into errors.

# %%
x = torch.randn(70, 1000).to(lab.device, torch.bfloat16)
x[3] = 0
lab.check(quantise_by_row, torch_quantise, x, off_by_one=[0.02, None], strict=True)

# %% [markdown]
# The cast `.to(tl.int8)` already gives a whole number, so `tl.floor` may look unnecessary.
#
# **Predict:** if we only cast, what share of the codes will differ from torch's, and by how much?

# %%
truncating = partial(quantise_by_row, way="only_cast")
sample = torch.randn(50, 1024).to(lab.device, torch.bfloat16)
lab.check(truncating, torch_quantise, sample, off_by_one=[0.02, None], expect="mismatch")

# %% [markdown]
# About half of the codes differ, each by 1. A cast **truncates**: it drops the fraction, so 2.9 becomes 2 and
# −2.9 becomes −2. The average error doubles. Also, every error is towards zero, so the errors of a long sum
# no longer cancel. A check with `atol=1` would accept this kernel. That is why we limit the *share* of such
# codes.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): a fixed scale
#
# In **static** quantisation, the scale is chosen in advance from sample data, so the kernel needs no
# reduction. But a new value may now be too large. `x` is a float32 vector, and `scale` is a positive number.
# Return the int8 codes: `x / scale`, rounded to the nearest whole number and limited to the range from −127
# to 127.


# %% tags=["exercise"]
@triton.jit
def static_kernel(x_ptr, codes_ptr, scale, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0)
        # BEGIN SOLUTION
        limited = tl.minimum(tl.maximum(x / scale, -127.0), 127.0)
        tl.store(codes_ptr + offsets, floor_and_cast(limited), mask=offsets < n)
        # END SOLUTION


def quantise_static(x, scale):
    codes = torch.empty_like(x, dtype=torch.int8)
    static_kernel[(lab.vector_cores,)](x, codes, scale, len(x), BLOCK=4096)
    return codes


lab.exercise("17-static", quantise_static)

# %% [markdown] tags=["hint"]
# You may call `floor_and_cast`. What does it give for 130.0?

# %% [markdown] tags=["hint"]
# Limit the value with `tl.maximum` and `tl.minimum` while it is still a float. After the cast it is too late.

# %% [markdown] tags=["solution"]
# Without the limit, a large positive value can become negative: the cast turns 130 into −126.

# %% [markdown]
# ## What rounding and casts cost
#
# Triton-Ascend has two rounding functions of its own. `libdevice.rint` rounds ties to the even number, as torch
# does. (Version 3.2.0 calls it `tl.math.rint`, and npulab supplies the later name.) `libdevice.round` rounds ties
# away from zero.
#
# It also has a second kind of cast. A number that is too large for int8 normally **wraps** around, so that
# 130 becomes −126. A **saturating** cast gives the nearest limit, 127. Our values are never too large, so
# both casts give the same codes. On `cuda`, `ascend_only=` makes these checks say that they did not run.

# %% tags=["scalar"]
ascend_ways = ["rint", "round", "round_and_saturate"]
for way in ascend_ways:
    quantiser = partial(quantise_by_row, way=way)
    only = "Triton-Ascend's libdevice"
    lab.check(quantiser, torch_quantise, x, off_by_one=[0.02, None], strict=True, ascend_only=only)

# %% [markdown]
# All of them are correct on rows of 1,000, but the check reports a scalar loop for `rint`. A real kernel has
# wider rows, and does more. In a model, the quantiser usually follows a residual addition and an RMSNorm. We
# fuse the three, so that the normalised row is never written to global memory.
#
# $$
# \mathrm{summed} = x + \mathrm{residual}, \qquad
# \mathrm{normed}_j = \frac{\mathrm{summed}_j \cdot \mathrm{weight}_j}{\sqrt{\mathrm{mean}(\mathrm{summed}^2) + \mathrm{eps}}}
# $$


# %% tags=["kernel"]
@triton.jit
def add_norm_quantise_kernel(
    x_ptr, residual_ptr, weight_ptr, summed_ptr, codes_ptr, scales_ptr, rows, cols, eps,
    BLOCK: tl.constexpr, WAY: tl.constexpr,
):  # fmt: skip
    col = tl.arange(0, BLOCK)
    mask = col < cols
    weight = tl.load(weight_ptr + col, mask=mask, other=0).to(tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        offsets = row * cols + col
        summed = tl.load(x_ptr + offsets, mask=mask, other=0).to(tl.float32)
        summed += tl.load(residual_ptr + offsets, mask=mask, other=0).to(tl.float32)
        tl.store(summed_ptr + offsets, summed, mask=mask)
        normed = summed * tl.rsqrt(tl.sum(summed * summed, axis=0) / cols + eps) * weight
        peak = tl.max(tl.abs(normed), axis=0) + 1e-20
        tl.store(codes_ptr + offsets, to_int8(normed * (127 / peak), WAY), mask=mask)
        tl.store(scales_ptr + row, peak / 127)


def add_norm_quantise(x, residual, weight, eps=1e-6, way="floor"):
    x, residual, weight = x.contiguous(), residual.contiguous(), weight.contiguous()
    rows, cols = x.shape
    summed, codes = torch.empty_like(x), torch.empty_like(x, dtype=torch.int8)
    scales, block = torch.empty(rows, device=x.device), triton.next_power_of_2(cols)
    add_norm_quantise_kernel[(lab.vector_cores,)](
        x, residual, weight, summed, codes, scales, rows, cols, eps, block, way
    )
    return summed, codes, scales


def torch_add_norm_quantise(x, residual, weight, eps=1e-6):
    summed = x.float() + residual.float()
    normed = torch.nn.functional.rms_norm(summed, weight.shape, weight.float(), eps)
    return summed.to(x.dtype), *torch_quantise(normed)


# %% [markdown]
# DeepSeek-V3 has 7,168 numbers for each token, which needs a tile of 8,192 lanes. We compile both kernels at
# that width, with each of the four correct ways.
#
# **Predict:** they differ in one line only. Will they need about the same amount of UB?

# %%
wide, residual = torch.randn(2, 4, 7168).to(lab.device, torch.bfloat16)
weight = torch.randn(7168).to(lab.device, torch.bfloat16)
inputs = wide, residual, weight
lab.check(add_norm_quantise, torch_add_norm_quantise, *inputs, off_by_one=[None, 0.02, None], strict=True)

ub_bytes = {}
for way in ["floor", *ascend_ways] if has_ascend_triton else ["floor"]:
    alone = lab.compile_for_npu(partial(quantise_by_row, way=way), wide)
    fused = lab.compile_for_npu(partial(add_norm_quantise, way=way), *inputs)
    ub_bytes[way] = alone.ub_bytes, fused.ub_bytes
lab.draw("quantise_ub", ub_bytes)

# %% tags=["figures"]
kib = {way: [each / 1024 for each in both] for way, both in ub_bytes.items()}
quoted("neither kernel fits", min(kib["rint"]) > 192)
quoted("about 370 KiB with `rint`, and about 180 KiB", kib["rint"][1], kib["floor"][1])
quoted("about 130 KiB instead of about 180 KiB", kib["round_and_saturate"][0], kib["round"][0])

# %% [markdown]
# (On `cuda`, the plot has only the first way. The figures below are for Triton-Ascend 3.2.0.)
#
# **With `rint`, neither kernel fits.** The fused kernel needs about 370 KiB with `rint`, and about 180 KiB
# with `round` or `floor`. The vector unit has an instruction for those two. But `rint` is written in Triton
# itself, from floors, comparisons, a remainder and three `tl.where`. Their intermediate results are whole
# tiles, and each float32 tile takes 32 KiB.
#
# **The ordinary cast needs a temporary buffer.** Look at the memory map of the quantiser.

# %%
lab.compile_for_npu(quantise_by_row, wide).memory

# %% [markdown]
# The widest box takes 64 KiB, and is thin because its lifetime is very short. It is not a tile of our source.
# To wrap, the compiler first converts to int32, and then calls a routine that needs this temporary buffer. The
# saturating cast goes through float16 and needs no such buffer, so the quantiser takes about 130 KiB instead of
# about 180 KiB. The fused kernel takes about the same with both casts. A total also depends on which buffers
# the compiler lets share memory, so always compile to find it.
#
# The routine that wraps is also slow. So on Ascend, use `round` and the saturating cast. The exercises use
# `floor_and_cast`, which also runs on a GPU.
#
# ## A faster quantiser
#
# `quantise_by_row` has a second cost. Its `peak` is a single number, so it goes from the vector unit to the
# scalar unit and back, and the vector unit waits in every row. With several rows in a tile, the peaks are a
# small tile too, and they stay on the vector unit.
#
# But several whole rows do not fit in the UB. And for a two-dimensional tile, the temporary buffer of the
# cast grows with the width: a tile of 2 × 4,096 needs more than 1 MiB. So we use a narrow tile, 16 × 256, and
# make two passes over the rows. The first pass finds the peaks. The second reads the same rows again, while
# they are still in the L2 cache, and writes the codes.


# %% tags=["kernel"]
@triton.jit
def quantise_kernel(
    x_ptr, codes_ptr, scales_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr, WAY: tl.constexpr
):
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        peaks = tl.zeros((ROWS, COLS), tl.float32)
        for start in range(0, cols, COLS):
            col = start + tl.arange(0, COLS)[None, :]
            x = tl.load(x_ptr + row * cols + col, mask=(row < rows) & (col < cols), other=0)
            # By default tl.maximum ignores a NaN, and on Ascend that takes extra instructions.
            peaks = tl.maximum(peaks, tl.abs(x.to(tl.float32)), propagate_nan=tl.PropagateNan.ALL)
        peak = tl.max(peaks, axis=1, keep_dims=True) + 1e-20
        tl.store(scales_ptr + row, peak / 127, mask=row < rows)

        for start in range(0, cols, COLS):
            col = start + tl.arange(0, COLS)[None, :]
            mask = (row < rows) & (col < cols)
            x = tl.load(x_ptr + row * cols + col, mask=mask, other=0).to(tl.float32)
            tl.store(codes_ptr + row * cols + col, to_int8(x * (127 / peak), WAY), mask=mask)


def quantise(x, programs=lab.vector_cores, tile=(16, 256)):
    x = x.contiguous()
    rows, cols = x.shape
    codes, scales = torch.empty_like(x, dtype=torch.int8), torch.empty(rows, device=x.device)
    way = "round_and_saturate" if has_ascend_triton else "floor"
    quantise_kernel[(programs,)](x, codes, scales, rows, cols, *tile, way)
    return codes, scales


# %% [markdown]
# We profile 16,384 tokens of DeepSeek-V3's width. **Predict:** a copy reads 2 bytes and writes 2 bytes for each
# element. What share of its time should a quantiser need?


# %%
def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device=lab.device)


lab.check(quantise, torch_quantise, x, off_by_one=[0.02, None], strict=True)
versions = {"two passes": quantise, "one row a tile": quantise_by_row, "torch": torch_quantise}
lab.profile({**versions, "plain copy": torch.clone}, empty(16384, 7168))

# %% tags=["figures"]
two, one, eager, copy = _.simulated.duration_us
quoted("`quantise` reaches that", two <= 0.75 * copy)
quoted("with the ordinary cast, is slower", one > 1.3 * two)
quoted("many times slower", eager > 4 * two)

# %% [markdown]
# A quantiser must read 2 bytes and write 1. So its goal is three quarters of the time of the copy, and in the
# simulation with Ascend's grid, `quantise` reaches that. Its byte count includes the second pass, which reads from
# the L2 cache. One row in a tile, with the ordinary cast, is slower. torch writes a float32 matrix in each of its
# steps, and is many times slower. `add_norm_quantise` has the same waits as `quantise_by_row`, and you will remove
# them in the last exercise.
#
# ## An int8 matmul
#
# Weights are quantised once, before the model runs. `torch.nn.Linear` stores them as (N, K), with one row for
# each **channel**, which is one column of the result. So our `quantise` gives each channel a scale. This is
# called **per-channel** quantisation.
#
# An element of the result is the sum of the products of one token and one channel. All its terms have the
# same two scales. So we can multiply the codes, and apply the scales once, after the sum.
#
# $$
# \mathrm{out}_{ij} = \sum_k (s_i \cdot x_{ik}) (t_j \cdot w_{jk}) = s_i \cdot t_j \sum_k x_{ik} \cdot w_{jk}
# $$
#
# Here $x$ and $w$ are the codes, $s$ is `x_scales` and $t$ is `w_scales`.

# %%
lab.draw("quantise_matmul")

# %% [markdown]
# `tl.dot` multiplies int8 tiles into an int32 accumulator. That sum is exact: a product is at most 127 × 127,
# so K can be 133,000 before the sum overflows. The cube unit multiplies 16 × 32 by 32 × 16 int8 numbers in
# one step, which is twice the work of a step in fp16.
#
# The loop over K is the one from exercise 4 of lesson 12, with the accumulator's dtype as a parameter.


# %% tags=["setup"]
@triton.jit
def linear_tile(
    x_ptr, w_ptr, row, col, M, N, K,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, DTYPE: tl.constexpr,
):  # fmt: skip
    x_tile = tl.make_block_ptr(x_ptr, (M, K), (K, 1), (row, 0), (TILE_M, TILE_K), (1, 0))
    w_tile = tl.make_block_ptr(w_ptr, (N, K), (K, 1), (col, 0), (TILE_N, TILE_K), (1, 0))
    total = tl.zeros((TILE_M, TILE_N), DTYPE)
    for _ in range(0, K, TILE_K):
        x = tl.load(x_tile, boundary_check=(0, 1), padding_option="zero")
        w = tl.load(w_tile, boundary_check=(0, 1), padding_option="zero")
        total = tl.dot(x, tl.trans(w), total, out_dtype=DTYPE)
        x_tile = tl.advance(x_tile, (0, TILE_K))
        w_tile = tl.advance(w_tile, (0, TILE_K))
    return total


# %% tags=["kernel"]
@triton.jit
def int8_linear_kernel(
    x_ptr, x_scales_ptr, w_ptr, w_scales_ptr, out_ptr, M, N, K,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
):  # fmt: skip
    tiles_across = tl.cdiv(N, TILE_N)
    for tile in range(tl.program_id(0), tl.cdiv(M, TILE_M) * tiles_across, tl.num_programs(0)):
        row, col = tile // tiles_across * TILE_M, tile % tiles_across * TILE_N
        total = linear_tile(x_ptr, w_ptr, row, col, M, N, K, TILE_M, TILE_N, TILE_K, tl.int32)

        rows, cols = row + tl.arange(0, TILE_M), col + tl.arange(0, TILE_N)
        x_scales = tl.load(x_scales_ptr + rows, mask=rows < M, other=0)
        w_scales = tl.load(w_scales_ptr + cols, mask=cols < N, other=0)
        result = total.to(tl.float32) * x_scales[:, None] * w_scales[None, :]

        out_tile = tl.make_block_ptr(out_ptr, (M, N), (N, 1), (row, col), (TILE_M, TILE_N), (1, 0))
        tl.store(out_tile, result.to(tl.bfloat16), boundary_check=(0, 1))


def int8_linear(x, x_scales, w, w_scales, programs=lab.cube_cores):
    x, x_scales, w, w_scales = (each.contiguous() for each in (x, x_scales, w, w_scales))
    (M, K), N = x.shape, len(w)
    out = torch.empty((M, N), dtype=torch.bfloat16, device=x.device)
    tile_m = 16 if M <= 16 else 128  # a decoding step has few tokens
    tile_k = 128 if lab.backend == "cuda" else 512  # rows of 512 bytes suit L1, and are too large for a GPU
    int8_linear_kernel[(programs,)](x, x_scales, w, w_scales, out, M, N, K, tile_m, 256, tile_k)
    return out


def torch_int8_linear(x, x_scales, w, w_scales):
    return (x.float() @ w.float().T * x_scales[:, None] * w_scales).bfloat16()


# %% [markdown]
# There are two questions, and we check them separately. Is the kernel correct? For that, the reference gets
# the same codes and scales. And how much does quantisation change the result? For that, the reference
# multiplies the original matrices, and we must give a tolerance. The results here have a typical size of 1.


# %%
def quantised_linear(x, w):
    return int8_linear(*quantise(x), *quantise(w))


w = (torch.randn(300, 1000) / 1000**0.5).to(lab.device, torch.bfloat16)
for tokens in (x, x[:5]):
    lab.check(int8_linear, torch_int8_linear, *torch_quantise(tokens), *torch_quantise(w), strict=True)
lab.check(quantised_linear, lambda x, w: (x.float() @ w.float().T).bfloat16(), x, w, atol=0.08, strict=True)

# %% [markdown]
# On this random data, the typical error from quantisation is about 1%. A real model has a few very large
# values, which increase the scales and the error. So test its answers too, and not only its kernels.
#
# Now we profile a feed-forward matrix of DeepSeek-V3, 18,432 × 7,168, against the bf16 product in torch. The
# first case is a decoding step for 16 sequences. The second is a long **prompt**: the text that the model is
# given, whose tokens it processes all at once.
#
# **Predict:** in which of the two cases is int8 faster?


# %%
def both_forms(M, N=18432, K=7168):
    x = empty(M, K, dtype=torch.int8), empty(M, dtype=torch.float32)
    w = empty(N, K, dtype=torch.int8), empty(N, dtype=torch.float32)
    return *x, *w, empty(M, K), empty(N, K)


versions = {"int8": lambda *args: int8_linear(*args[:4]), "torch, bf16": lambda *args: args[4] @ args[5].T}
lab.profile(versions, cases={"16 tokens": both_forms(16), "4,096 tokens": both_forms(4096)})

# %% tags=["figures"]
few, few_bf16, many, many_bf16 = _.simulated.itertuples()
pairs = [(few, few_bf16), (many, many_bf16)]
quoted(
    "about half that of bf16 in both cases", all(0.4 < a.roofline_us / b.roofline_us < 0.6 for a, b in pairs)
)
quoted("the simulated time halves too", all(0.35 < a.duration_us / b.duration_us < 0.65 for a, b in pairs))

# %% [markdown]
# The roofline bound of int8 is about half that of bf16 in both cases, for two different reasons. With 16
# tokens, the time is spent reading the weights, and they have half the bytes. With 4,096 tokens, arithmetic
# sets the roofline bound, and the cube unit does twice as much in a step. With the launcher's tiles for Ascend,
# the simulated time halves too. (This leaves out the time to quantise `x`, which is one reason to fuse that
# step into the RMSNorm.)
#
# Applying the scales is an epilogue. As in lesson 12, each tile of int32 sums goes through a workspace to the
# vector cores.
#
# ## What differs from a GPU
#
# | | On a GPU | On an Ascend 910B |
# | :-- | :-- | :-- |
# | 8-bit formats | int8, and fp8 on an H100 | int8 only |
# | Rounding and casts | Work on values in registers | Can need more UB than the data itself |
# | One number for each row | Each thread has a copy | Goes through the scalar unit, so put several rows in a tile |
# | The scales of a matmul | Are applied in the same core | Are applied by the vector cores, after a workspace |
# | `x.to(tl.int8).to(tl.float32)` | Drops the fraction | The compiler removes both casts, so use `tl.floor` or go through int32 |
#
# ## Exercises
#
# All tensors are contiguous. Your answers may round a tie in either direction.

# %% [markdown] tags=["task"]
# ### Exercise 3 (medium): codes with a zero point
#
# After a ReLU, no value is negative, and half of the codes would be unused. So **asymmetric** quantisation gives
# each token a **zero point** too: a value is `(code - zero) * scale`. The weights stay as they were.
#
# `code - zero` may not fit in int8, so multiply the codes as they are, and correct the sum in the epilogue.
# `zeros` has a number for each token. `w_sums` has the sum of each channel's codes. Both are float32. Write the
# epilogue, which must set `result`.


# %% tags=["exercise"]
@triton.jit
def zero_point_kernel(
    x_ptr, x_scales_ptr, zeros_ptr, w_ptr, w_scales_ptr, w_sums_ptr, out_ptr, M, N, K, TILE: tl.constexpr
):
    tiles_across = tl.cdiv(N, TILE)
    for tile in range(tl.program_id(0), tl.cdiv(M, TILE) * tiles_across, tl.num_programs(0)):
        row, col = tile // tiles_across * TILE, tile % tiles_across * TILE
        total = linear_tile(x_ptr, w_ptr, row, col, M, N, K, TILE, TILE, TILE, tl.int32)
        rows, cols = row + tl.arange(0, TILE), col + tl.arange(0, TILE)
        # BEGIN SOLUTION
        x_scales = tl.load(x_scales_ptr + rows, mask=rows < M, other=0)
        zeros = tl.load(zeros_ptr + rows, mask=rows < M, other=0)
        w_scales = tl.load(w_scales_ptr + cols, mask=cols < N, other=0)
        w_sums = tl.load(w_sums_ptr + cols, mask=cols < N, other=0)
        corrected = total.to(tl.float32) - zeros[:, None] * w_sums[None, :]
        result = corrected * x_scales[:, None] * w_scales[None, :]
        # END SOLUTION
        out_tile = tl.make_block_ptr(out_ptr, (M, N), (N, 1), (row, col), (TILE, TILE), (1, 0))
        tl.store(out_tile, result.to(tl.bfloat16), boundary_check=(0, 1))


def zero_point_linear(x, x_scales, zeros, w, w_scales, w_sums):
    (M, K), N = x.shape, len(w)
    out = torch.empty((M, N), dtype=torch.bfloat16, device=x.device)
    zero_point_kernel[(lab.cube_cores,)](x, x_scales, zeros, w, w_scales, w_sums, out, M, N, K, TILE=64)
    return out


lab.exercise("17-zero-point", zero_point_linear)

# %% [markdown] tags=["hint"]
# Multiply out $\sum_k (x_{ik} - z_i) \cdot w_{jk}$, where $z$ is `zeros`. One of the two sums is `total`.

# %% [markdown] tags=["hint"]
# Start from the epilogue of `int8_linear_kernel`. `zeros` is indexed like `x_scales`, and `w_sums` like
# `w_scales`. Subtract before you apply the scales.

# %% [markdown] tags=["solution"]
# The zero point is the same for every term of the sum, so it only multiplies the sum of the channel's codes. That
# sum is computed once, with the weights. The loop on the cube unit does not change at all.

# %% [markdown] tags=["task"]
# ### Exercise 4 (hard): add, normalise and quantise, at any width
#
# `add_norm_quantise` holds a whole row in the UB, so it cannot take rows wider than 8,192. Write a version for
# any width, with the same three results. `x`, `residual` and `weight` are bfloat16. As before, normalise the
# float32 sum, and give a row of zeros the scale `1e-20 / 127`. In the launcher, set `tile` to your choice of
# `(ROWS, COLS)`.
#
# The row needs two reductions now: the sum of the squares, and the peak after the norm. But you may read `x`
# and `residual` only **twice**. On 16,384 tokens of width 7,168, the simulated time must be at most 1,100 µs.


# %% tags=["exercise"]
@triton.jit
def any_width_kernel(
    x_ptr, residual_ptr, weight_ptr, summed_ptr, codes_ptr, scales_ptr, rows, cols, eps,
    ROWS: tl.constexpr, COLS: tl.constexpr,
):  # fmt: skip
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        # BEGIN SOLUTION
        squares, peaks = tl.zeros((ROWS, COLS), tl.float32), tl.zeros((ROWS, COLS), tl.float32)
        for start in range(0, cols, COLS):
            col = start + tl.arange(0, COLS)[None, :]
            offsets, mask = row * cols + col, (row < rows) & (col < cols)
            weight = tl.load(weight_ptr + col, mask=col < cols, other=0).to(tl.float32)
            summed = tl.load(x_ptr + offsets, mask=mask, other=0).to(tl.float32)
            summed += tl.load(residual_ptr + offsets, mask=mask, other=0).to(tl.float32)
            tl.store(summed_ptr + offsets, summed, mask=mask)
            squares += summed * summed
            peaks = tl.maximum(peaks, tl.abs(summed * weight), propagate_nan=tl.PropagateNan.ALL)
        norm = tl.rsqrt(tl.sum(squares, axis=1, keep_dims=True) / cols + eps)
        peak = tl.max(peaks, axis=1, keep_dims=True) * norm + 1e-20
        tl.store(scales_ptr + row, peak / 127, mask=row < rows)

        factor = norm * (127 / peak)
        for start in range(0, cols, COLS):
            col = start + tl.arange(0, COLS)[None, :]
            offsets, mask = row * cols + col, (row < rows) & (col < cols)
            weight = tl.load(weight_ptr + col, mask=col < cols, other=0).to(tl.float32)
            summed = tl.load(x_ptr + offsets, mask=mask, other=0).to(tl.float32)
            summed += tl.load(residual_ptr + offsets, mask=mask, other=0).to(tl.float32)
            tl.store(codes_ptr + offsets, floor_and_cast(summed * weight * factor), mask=mask)
        # END SOLUTION


def any_width(x, residual, weight, eps):
    rows, cols = x.shape
    summed, codes = torch.empty_like(x), torch.empty_like(x, dtype=torch.int8)
    scales = torch.empty(rows, device=x.device)
    # BEGIN SOLUTION
    tile = (32, 128)
    # END SOLUTION
    any_width_kernel[(lab.vector_cores,)](x, residual, weight, summed, codes, scales, rows, cols, eps, *tile)
    return summed, codes, scales


lab.exercise("17-any-width", any_width)

# %% [markdown] tags=["hint"]
# Start from `quantise_kernel`. The norm multiplies a whole row by one positive number. What does that do to
# the peak of `summed * weight`?

# %% [markdown] tags=["hint"]
# The first pass can keep two tiles: the sums of the squares, and the peaks of `summed * weight`. Apply the
# norm to the peak after that loop.

# %% [markdown] tags=["hint"]
# In the second pass, add `x` and `residual` again. The stored sum was rounded to bfloat16, which changes too
# many codes. If the kernel does not fit, make the tile narrower: the cast's temporary buffer grows with the
# width.

# %% [markdown] tags=["solution"]
# A positive factor does not change which element is the largest. So both reductions can be in the same pass,
# and the norm only changes the scale. This kernel keeps more tiles than `quantise_kernel`, so its tile is
# narrower.

# %% [markdown]
# ## Recap
#
# A quantiser divides each row by its own scale and rounds, because a cast alone truncates. On Ascend, compile
# before you choose how to round: `rint` and the ordinary cast both need extra UB. Put several rows in a tile, so
# that their peaks stay on the vector unit. An int8 matmul adds exactly in int32, and applies the scales in its
# epilogue.
#
# **Next:** [20 · Mixture of experts](20_experts.ipynb), which comes before lesson 18. Triton-Ascend describes the
# two kinds of cast on its page about
# [`cast`](https://gitcode.com/Ascend/triton-ascend/blob/main/docs/zh/triton_api/Creation_Ops/cast.md) (in
# Chinese).
