# %% [markdown]
# # 07 · Vector or scalar
#
# Two kernels can differ by one word, give the same result and move the same bytes, and one can still be ten
# times slower on an Ascend NPU. When the vector unit has no instruction for something that you wrote, the
# compiler gives no error. It generates a loop that handles one element at a time, and your kernel passes
# every test.
#
# In this lesson you will learn to find such a loop in the compiler's report. You will remove it in the four
# places where it is most common: 64-bit integers, loads from computed addresses, integer comparisons and
# scans. You need the scans of [lesson 04](04_scans.ipynb) and the report of [lesson
# 06](06_unified_buffer.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import cache, partial

import torch
import triton
import triton.language as tl
from IPython.display import display

# %% [markdown]
# ## Two units that do arithmetic
#
# A vector core has two units that can do arithmetic. The vector unit takes 256 bytes of the UB in each step,
# which is 64 float32 numbers. One instruction makes it repeat that step along a tile. The **scalar unit** is
# a small ordinary processor that takes one number at a time. Its normal work is to count loop iterations,
# compute addresses and send instructions to the pipes.

# %%
lab.draw("vector_or_scalar")

# %% [markdown]
# When the compiler gives a whole tile to the scalar unit, we call it a **scalar loop**. It is slow for two
# reasons. The work takes many more steps, and the scalar unit cannot send instructions to the pipes during
# that time. A GPU does not have this problem, because each of its threads handles single numbers anyway. So a
# kernel that is fast on a GPU can contain a scalar loop on Ascend.
#
# ## 64-bit integers
#
# torch makes integers int64 by default, so token ids, positions and indices are nearly always int64. This
# kernel adds an offset to token ids, which is needed when two vocabularies are joined.


# %% tags=["kernel"]
@triton.jit
def shift_wide_kernel(ids_ptr, out_ptr, n, offset, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + i, mask=i < n)
        shifted = ids + offset
        tl.store(out_ptr + i, shifted, mask=i < n)


def shift_ids_wide(ids, offset, programs=lab.vector_cores, **options):
    out = torch.empty_like(ids)
    shift_wide_kernel[(programs,)](ids, out, ids.numel(), offset, BLOCK=2048, **options)
    return out


def torch_shift_ids(ids, offset):
    return ids + offset


# %% tags=["scalar"]
ids = torch.randint(0, 150_000, (20_000,), device=lab.device)
lab.check(shift_ids_wide, torch_shift_ids, ids, 1000)
report = lab.compile_for_npu(shift_ids_wide, ids, 1000)
report.source

# %% [markdown]
# The result is right, and the addition is marked **scalar**. The mark beside a line names the unit that does
# its work. A line with no mark only computes an address or a length, once for the whole tile. The chart of
# the pipes shows what the compiler generated.

# %%
report.pipes

# %% [markdown]
# Lesson 06 had one `vadd` here. Now there is a loop of 2,048 iterations in the scalar unit's column, and the
# store must wait for all of them. This chip's vector unit cannot add 64-bit integers.
#
# It can add 32-bit integers, and it can convert between the two types. Every vocabulary has far fewer than
# 2³¹ tokens. So we cast the ids to int32 after the load, and back to int64 before the store. The caller still
# gets int64.


# %% tags=["kernel"]
@triton.jit
def shift_narrow_kernel(ids_ptr, out_ptr, n, offset, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + i, mask=i < n)
        shifted = (ids.to(tl.int32) + offset).to(tl.int64)
        tl.store(out_ptr + i, shifted, mask=i < n)


def shift_ids_narrow(ids, offset, programs=lab.vector_cores, **options):
    out = torch.empty_like(ids)
    shift_narrow_kernel[(programs,)](ids, out, ids.numel(), offset, BLOCK=2048, **options)
    return out


# %%
lab.check(shift_ids_narrow, torch_shift_ids, ids, 1000)
lab.compile_for_npu(shift_ids_narrow, ids, 1000).source

# %% [markdown]
# Three vector operations have replaced the loop. To see the gain, we profile both kernels on 2²⁵ ids. The
# timing model needs no values, so the input can come from `torch.empty`.

# %%
many_ids = torch.empty(2**25, dtype=torch.int64, device=lab.device)
lab.profile({"int64": shift_ids_wide, "cast to int32": shift_ids_narrow}, many_ids, 1000)

# %% [markdown]
# The simulated time is about 12 times shorter with the casts, and it reaches the roofline bound. Both kernels
# move the same bytes, so the scalar loop causes the whole difference. (On a GPU, the measured times are about
# equal.)
#
# But the compiler has a good reason not to add these casts itself.
#
# **Predict:** what does the new kernel return for timestamps in milliseconds, which are about 1.7 × 10¹²?

# %%
timestamps = 1_700_000_000_000 + torch.arange(8, device=lab.device)
lab.check(shift_ids_narrow, torch_shift_ids, timestamps, 1000, expect="mismatch")

# %% [markdown]
# They do not fit in 32 bits, and the cast drops the upper bits with no warning. Every rewrite in this lesson
# has a **condition** of this kind: you know something about your data that the compiler cannot assume. Write
# the condition beside the kernel, and test at its limit. If you can choose, keep the tensor in int32 from the
# start. That also halves the bytes to move.
#
# ## Loads from computed addresses
#
# A quantised model stores its weights in fewer bits. Each weight may be a small code, which is an index into
# a table of 256 values. In torch the lookup is `table[codes]`. In Triton we can add the codes to the table's
# pointer. A load whose addresses come from data is called an **indirect load**.


# %% tags=["kernel"]
@triton.jit
def lookup_indirect_kernel(table_ptr, codes_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        codes = tl.load(codes_ptr + i, mask=i < n, other=0)
        values = tl.load(table_ptr + codes)
        tl.store(out_ptr + i, values, mask=i < n)


def lookup_indirect(table, codes, programs=lab.vector_cores, **options):
    out = torch.empty(codes.shape, dtype=table.dtype, device=table.device)
    lookup_indirect_kernel[(programs,)](table, codes, out, codes.numel(), BLOCK=2048, **options)
    return out


def torch_lookup(table, codes):
    return table[codes]


# %% tags=["scalar"]
table = torch.randn(256, device=lab.device)
codes = torch.randint(0, 256, (20_000,), dtype=torch.int32, device=lab.device)
lab.check(lookup_indirect, torch_lookup, table, codes)
lab.compile_for_npu(lookup_indirect, table, codes).source

# %% [markdown]
# The two loads look similar, but only the first is a transfer. MTE2 copies ranges of memory at regular
# strides, and these 2,048 addresses have no pattern. So the scalar unit loads each value from global memory
# separately.
#
# But *inside* the UB, the vector unit can select elements by index. `tl.gather(tile, indices, axis)` does
# that, as `torch.gather` does for tensors. So we load the whole table once, before the loop, and gather from
# it in the UB.


# %% tags=["kernel"]
@triton.jit
def lookup_gather_kernel(table_ptr, codes_ptr, out_ptr, n, size, BLOCK: tl.constexpr, TABLE: tl.constexpr):
    entry = tl.arange(0, TABLE)
    table = tl.load(table_ptr + entry, mask=entry < size, other=0.0)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        codes = tl.load(codes_ptr + i, mask=i < n, other=0)
        values = tl.gather(table, codes, axis=0)
        tl.store(out_ptr + i, values, mask=i < n)


def lookup_gather(table, codes, programs=lab.vector_cores, **options):
    out = torch.empty(codes.shape, dtype=table.dtype, device=table.device)
    n, size = codes.numel(), table.numel()
    lookup_gather_kernel[(programs,)](
        table, codes, out, n, size, BLOCK=2048, TABLE=triton.next_power_of_2(size), **options
    )
    return out


# %%
lab.check(lookup_gather, torch_lookup, table, codes)
lab.compile_for_npu(lookup_gather, table, codes).source

# %% [markdown]
# The scalar loop is gone. We profile both kernels on 2²⁶ codes. If you have a device, the profile really runs
# them, so the codes must be valid indices. We repeat a short random tensor, which is faster than making 2²⁶
# random numbers.

# %%
many_codes = codes[: 2**14].repeat(2**12)
lab.profile({"indirect load": lookup_indirect, "tl.gather": lookup_gather}, table, many_codes)

# %% [markdown]
# With `tl.gather`, the simulated time is tens of times shorter, and it reaches the roofline bound. The exact
# ratio is uncertain, because we have no measurement of gathers or of scalar loads to check the timing model
# against.
#
# The condition this time is that the table fits in the UB. Its type matters too: in Triton-Ascend 3.2,
# `tl.gather` accepts a tile of floats, and refuses a tile of int32. A model's embedding table is much too large
# for the UB, but it does not need this rewrite. There each index selects a whole row, and a row is a continuous
# range that MTE2 can copy.
#
# ## Integer comparisons
#
# The vector unit cannot compare int64 values either. This kernel keeps each score whose age is below a limit,
# and sets the others to zero. With `IN_FLOAT`, it casts the ages to float32 before it compares them. We call
# that an **fp32 compare**.


# %% tags=["kernel"]
@triton.jit
def keep_recent_kernel(scores_ptr, ages_ptr, out_ptr, n, limit, BLOCK: tl.constexpr, IN_FLOAT: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        scores = tl.load(scores_ptr + i, mask=i < n)
        ages = tl.load(ages_ptr + i, mask=i < n)
        recent = ages.to(tl.float32) < limit if IN_FLOAT else ages < limit
        tl.store(out_ptr + i, tl.where(recent, scores, 0.0), mask=i < n)


def keep_recent(scores, ages, limit, in_float=True):
    out = torch.empty_like(scores)
    keep_recent_kernel[(lab.vector_cores,)](scores, ages, out, len(out), limit, BLOCK=2048, IN_FLOAT=in_float)
    return out


def torch_keep_recent(scores, ages, limit):
    return torch.where(ages < limit, scores, 0.0)


# %%
scores = torch.randn(20_000, device=lab.device)
ages = torch.randint(0, 200, (20_000,), device=lab.device)
lab.check(keep_recent, torch_keep_recent, scores, ages, 100)

many_scores = torch.empty(2**25, device=lab.device)
many_ages = torch.empty(2**25, dtype=torch.int64, device=lab.device)
versions = {"int64 compare": partial(keep_recent, in_float=False), "fp32 compare": keep_recent}
lab.profile(versions, many_scores, many_ages, 100)

# %% [markdown]
# The fp32 compare reaches the roofline bound, and the simulated time of the int64 compare is about 20 times
# longer. The condition is that the values stay below 2²⁴, about 16 million. Up to there, float32 holds every
# whole number exactly.
#
# ### The compiler's version matters
#
# Why did we cast to float32, and not to int32? The next kernel shows the reason. It computes the variance of
# each row. Lanes past the end of the row load as zero. After we subtract the mean they are no longer zero, so
# `tl.where` must clear them again. (We keep this kernel short to show the comparison. It is not tuned for
# speed.)


# %% tags=["kernel"]
@triton.jit
def variance_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr, IN_FLOAT: tl.constexpr):
    col = tl.arange(0, BLOCK)
    mask = col < cols
    inside = col.to(tl.float32) < cols if IN_FLOAT else mask
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        centred = tl.where(inside, x - tl.sum(x, axis=0) / cols, 0.0)
        tl.store(out_ptr + row, tl.sum(centred * centred, axis=0) / cols)


def variance(x, in_float):
    rows, cols = x.shape
    out = torch.empty(rows, device=x.device)
    block = triton.next_power_of_2(cols)
    variance_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=block, IN_FLOAT=in_float)
    return out


# %% [markdown]
# With `in_float=False`, the kernel gives `tl.where` the same int32 mask as the load. We compile that with two
# versions of Huawei's compiler.

# %%
samples = torch.randn(50, 1000, device=lab.device)
display(lab.compile_for_npu(variance, samples, False).summary)
lab.compile_for_npu(variance, samples, False, compiler="1.0.0").source

# %% [markdown]
# Version 1.2.0 has no scalar loop. Version 1.0.0 has one, on a line that caused no problem in any earlier
# kernel. As the mask of a load or a store, `col < cols` is never computed: it becomes the length of the copy.
# But `tl.where` needs a true or false value in every lane, so now the comparison really runs. The older
# compiler has no vector form of `<` for integers. It has one for floats, and `in_float=True` uses that.

# %%
lab.check(variance, lambda x, _: x.var(dim=1, correction=0), samples, True)
lab.compile_for_npu(variance, samples, True, compiler="1.0.0").source

# %% [markdown]
# So the fp32 compare works with both versions, and it is exact for any position in a tile. Keep the integer
# mask for loads and stores, where it costs nothing.
#
# On a real machine the compiler comes with Huawei's CANN toolkit or with Triton-Ascend, and it is often not the
# newest version. So whether a line is scalar depends on the chip *and the version*, and every report names
# both. The kernels that this course recommends are tested with both versions.
#
# ## Scans
#
# In lesson 04 the scans were scalar loops. Here is a running sum along rows of up to 128 elements. A tile
# holds 64 rows of that length. `TRANSPOSE` chooses between two ways to write the scan, and we start with the
# plain one.


# %% tags=["kernel"]
@triton.jit
def cumsum_kernel(
    x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr, TRANSPOSE: tl.constexpr
):
    col = tl.arange(0, COLS)[None, :]
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        if TRANSPOSE:
            column_sums = tl.cumsum(tl.trans(x), axis=0)
            sums = tl.trans(column_sums)
        else:
            sums = tl.cumsum(x, axis=1)
        tl.store(out_ptr + row * cols + col, sums, mask=mask)


def cumsum_native(x, programs=lab.vector_cores, transpose=False, **options):
    rows, cols = x.shape
    out = torch.empty_like(x)
    width = triton.next_power_of_2(cols)
    height = max(8, 8192 // max(width, 64))  # as many rows as fit with double buffering, up to 128
    cumsum_kernel[(programs,)](x, out, rows, cols, ROWS=height, COLS=width, TRANSPOSE=transpose, **options)
    return out


def torch_row_cumsum(x):
    return torch.cumsum(x, dim=1)


# %% tags=["scalar"]
x = torch.randn(70, 120, device=lab.device)
lab.check(cumsum_native, torch_row_cumsum, x)
lab.compile_for_npu(cumsum_native, x).source

# %% [markdown]
# Each sum needs the sum just before it. The vector unit adds 64 neighbouring lanes in a single step, so no
# lane can use the result of another. To move a scan to the vector unit, we must rearrange it so that the
# lanes of one step are independent. There are three ways to do that.

# %%
lab.draw("scan_rewrites")

# %% [markdown]
# ### Transpose the tile
#
# A scan *down* a tile is easy: add all of row 0 to row 1, then all of row 1 to row 2. Each step is an
# ordinary vector addition, and the compiler generates it that way. So we transpose the tile, scan on axis 0,
# and transpose the result back.


# %% tags=["kernel"]
def cumsum_transposed(x, programs=lab.vector_cores, **options):
    return cumsum_native(x, programs, transpose=True, **options)


# %%
lab.check(cumsum_transposed, torch_row_cumsum, x)
lab.compile_for_npu(cumsum_transposed, x).source

# %% [markdown]
# Each row of the original tile becomes one lane of the additions. So a tile needs many rows, and this rewrite
# suits short rows. With 64 rows, each addition fills all 64 lanes of the vector unit. It works for the
# built-in `tl.cumsum` and `tl.cumprod`, but `tl.associative_scan` is a scalar loop on any axis.
#
# ### Double the distance
#
# Add to every element its left neighbour, in all lanes at once. Each element now holds the sum of 2 elements.
# Do it again at a distance of 2, and each holds the sum of 4. A row of 128 needs only 7 such steps, so this
# is called a **log-step scan**. It uses two of the rewrites above. `tl.gather` shifts the row, and an fp32
# compare excludes the lanes that have no neighbour at that distance. `tl.static_range` is a loop that the
# compiler **unrolls**: it makes a copy of the body for each iteration, so `distance` is a constant in each
# copy.


# %% tags=["kernel"]
@triton.jit
def log_step_kernel(x_ptr, out_ptr, rows, cols, COLS: tl.constexpr, STEPS: tl.constexpr):
    col = tl.arange(0, COLS)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        sums = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
        for step in tl.static_range(STEPS):
            distance = 1 << step
            left = tl.gather(sums, tl.maximum(col - distance, 0), axis=0)
            sums += tl.where(col.to(tl.float32) >= distance, left, 0.0)
        tl.store(out_ptr + row * cols + col, sums, mask=col < cols)


def cumsum_log_step(x, programs=lab.vector_cores, **options):
    rows, cols = x.shape
    out = torch.empty_like(x)
    steps = (cols - 1).bit_length()
    log_step_kernel[(programs,)](x, out, rows, cols, COLS=2**steps, STEPS=steps, **options)
    return out


# %%
lab.check(cumsum_log_step, torch_row_cumsum, x)
lab.compile_for_npu(cumsum_log_step, x).source

# %% [markdown]
# It does about seven times as many additions, but it does 64 of them at a time. It works on a single row of
# floats, for any associative operation. It needs much space in the UB, because every step keeps a tile of
# indices: rows of 1,024 fit, and rows of 2,048 do not.
#
# ### Use the cube unit
#
# Element `j` of a running sum is the row times a column that has ones down to position `j`, and zeros below.
# These columns together form a triangular matrix of ones. So the whole scan is one matrix product, and the
# chip has cores for exactly that. `tl.dot` multiplies two tiles on a cube core, and `input_precision="ieee"`
# asks for full float32 precision. [Lesson 12](12_matmul.ipynb) has the details. The launcher starts one
# program for each *cube* core. With `@cache`, torch makes the triangle only once.


# %% tags=["kernel"]
@triton.jit
def by_dot_kernel(x_ptr, ones_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    col = tl.arange(0, COLS)[None, :]
    ones = tl.load(ones_ptr + tl.arange(0, COLS)[:, None] * COLS + col)
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=0.0)
        sums = tl.dot(x, ones, input_precision="ieee")
        tl.store(out_ptr + row * cols + col, sums, mask=mask)


@cache
def triangle(width, device):
    return torch.ones(width, width, device=device).triu()


def cumsum_by_dot(x, programs=lab.cube_cores, **options):
    rows, cols = x.shape
    out = torch.empty_like(x)
    width = max(16, triton.next_power_of_2(cols))
    by_dot_kernel[(programs,)](x, triangle(width, x.device), out, rows, cols, ROWS=32, COLS=width, **options)
    return out


# %%
lab.check(cumsum_by_dot, torch_row_cumsum, x)
lab.compile_for_npu(cumsum_by_dot, x).source

# %% [markdown]
# The report no longer shows the UB. A cube core keeps its operands in a buffer called L1, and its result in a
# buffer called L0C. The vector cores are not used. This rewrite has three limits. It computes only sums. Its
# work grows with the square of the row's length. And one infinity makes other results in its row NaN, because
# infinity times zero is NaN.
#
# For long rows, use any of the three rewrites on one tile at a time, and carry the total to the next tile as
# in lesson 04.
#
# ## Which scan is fastest?
#
# The compiler's report tells us which unit does the work. The profile tells us how long the work takes. We
# use 2¹⁹ rows of 128 elements.

# %%
versions = {
    "plain (scalar loop)": cumsum_native,
    "log-step": cumsum_log_step,
    "cube unit": cumsum_by_dot,
    "transposed": cumsum_transposed,
}
lab.profile(versions, torch.empty(2**19, 128, device=lab.device))

# %% [markdown]
# In simulated time, all three rewrites are much faster than the scalar loop. The log-step scan is about 5
# times faster, but its seven gathers keep the vector unit busy, so it stays far from the roofline bound. The
# transposed scan and the cube unit are about 45 times faster, and both are close to the bound. The difference
# between these two is smaller than the error of the timing model. (MTE1 and FixPipe, in the table, are
# transfer units of a cube core.)
#
# **For a sum along short rows, the transposed scan is the best choice.** It is as fast as a copy in the
# model, it also works for products, and it has no problem with infinities. Use the log-step scan for other
# operations, or when there is only one row. The model's costs for transposes and for `tl.dot` are not checked
# against measurements of Triton kernels, so measure on an NPU if you can ([lesson 10](10_profiling.ipynb)).
#
# A GPU has a fast scan of its own and no scalar loop, so no rewrite gains anything there. This is the
# recording of the log-step scan, on the device in its title.

# %%
lab.recorded("cumsum_log_step", cumsum_log_step)

# %% [markdown]
# The dashed line is a plain copy of the same number of bytes. On the H100 the log-step scan is faster than
# eager torch, which is slow on such short rows. But it takes about three times as long as the copy. The plain
# scan is close to the copy there: see `lab.recorded("cumsum_native", cumsum_native)`. So a rewrite that helps
# on one chip can be slower on another, and a time measured on a GPU never shows a scalar loop.
#
# ## Exercises
#
# Each answer is first checked for its values, and then compiled. An answer with right values and a scalar
# loop fails.

# %% [markdown] tags=["task"]
# ### Exercise 1 (easy): a mask for the loss
#
# In training, labels below some `first` id are special tokens that must not count towards the loss. Given a
# contiguous 1-D int64 tensor `labels`, return a float32 tensor with 1.0 where `labels >= first` and 0.0
# elsewhere. All the numbers lie between −100 and 200,000. The comparison below is right, but it is a scalar
# loop. Rewrite it so that neither version of the compiler makes one.


# %% tags=["exercise"]
@triton.jit
def loss_mask_kernel(labels_ptr, out_ptr, n, first, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        labels = tl.load(labels_ptr + i, mask=i < n)
        # BEGIN SOLUTION
        counts = labels.to(tl.float32) >= first
        # STUB: counts = labels >= first
        # END SOLUTION
        tl.store(out_ptr + i, tl.where(counts, 1.0, 0.0), mask=i < n)


def loss_mask(labels, first):
    out = torch.empty(labels.shape, device=labels.device)
    loss_mask_kernel[(lab.vector_cores,)](labels, out, labels.numel(), first, BLOCK=2048)
    return out


lab.exercise("07-loss-mask", loss_mask)

# %% [markdown] tags=["hint"]
# A cast to int32 is enough for only one of the two compilers. Which type can both compare on the vector unit?

# %% [markdown] tags=["hint"]
# The type must hold every whole number up to 200,000 exactly. float16 stops doing that at 2,048.

# %% [markdown] tags=["solution"]
# The labels are far below 2²⁴, so float32 holds them exactly, and both compilers compare floats on the vector
# unit. Triton converts `first` to match.

# %% [markdown] tags=["task"]
# ### Exercise 2 (medium): reorder the columns
#
# `x` is a contiguous float32 matrix with at most 2,048 columns. `order` is an int64 tensor with one valid
# column number for each column, and numbers may repeat. Compute `x[:, order]` with no scalar loop.


# %% tags=["exercise"]
@triton.jit
def reorder_kernel(x_ptr, order_ptr, out_ptr, rows, cols, COLS: tl.constexpr):
    col = tl.arange(0, COLS)
    # BEGIN SOLUTION
    order = tl.load(order_ptr + col, mask=col < cols, other=0)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
        picked = tl.gather(x, order, axis=0)
        tl.store(out_ptr + row * cols + col, picked, mask=col < cols)
    # END SOLUTION


def reorder(x, order):
    rows, cols = x.shape
    out = torch.empty_like(x)
    reorder_kernel[(lab.vector_cores,)](x, order, out, rows, cols, COLS=triton.next_power_of_2(cols))
    return out


lab.exercise("07-reorder", reorder)

# %% [markdown] tags=["hint"]
# `tl.load(x_ptr + row * cols + order)` would be an indirect load. Load each row in its original order, and
# reorder it in the UB.

# %% [markdown] tags=["hint"]
# `order` is the same for every row, so load it before the loop. `tl.gather` uses every lane, so the
# masked ones must hold a valid index too.

# %% [markdown] tags=["solution"]
# This is the table lookup with the roles exchanged: the indices stay in the UB, and the "table" is a new row
# in every iteration. All loads and stores are continuous ranges. The int64 indices cause no scalar loop here,
# because the compiler casts them to int32 for `tl.gather`.

# %% [markdown] tags=["task"]
# ### Exercise 3 (hard): a running maximum
#
# `x` is a contiguous float32 matrix with at most 1,024 columns, whose values may all be negative. Compute
# each row's running maximum, `torch.cummax(x, dim=1).values`, with no scalar loop. Of the three rewrites for
# a scan, only one can do this.


# %% tags=["exercise"]
@triton.jit
def running_max_kernel(x_ptr, out_ptr, rows, cols, COLS: tl.constexpr, STEPS: tl.constexpr):
    # BEGIN SOLUTION
    col = tl.arange(0, COLS)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        best = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
        for step in tl.static_range(STEPS):
            left = tl.gather(best, tl.maximum(col - (1 << step), 0), axis=0)
            best = tl.maximum(best, left)
        tl.store(out_ptr + row * cols + col, best, mask=col < cols)
    # END SOLUTION


def running_max(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    steps = (cols - 1).bit_length()
    running_max_kernel[(lab.vector_cores,)](x, out, rows, cols, COLS=2**steps, STEPS=steps)
    # END SOLUTION
    return out


lab.exercise("07-running-max", running_max)

# %% [markdown] tags=["hint"]
# The cube unit can only add, and transposing the tile does not help `tl.associative_scan`. So use the
# log-step scan.

# %% [markdown] tags=["hint"]
# The sum used 0.0 for lanes with no neighbour to the left. That would be wrong for a maximum of negative
# numbers. Which element do those lanes gather when a negative index is replaced by 0? Does that element
# change the result?

# %% [markdown] tags=["solution"]
# A lane with no neighbour gathers element 0, which is part of its maximum anyway. Using an element twice
# changes a sum but not a maximum, so we do not need the `tl.where`. The padding is to the right of the data,
# and values move only to the right. So it does not matter what the padding holds.

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): a running product, and a time to beat
#
# Each row of `x` holds the probabilities that the tokens of a short text are accepted. The running product,
# `torch.cumprod(x, dim=1)`, is the probability that all tokens up to each position are accepted. `x` is a
# contiguous float32 matrix with at most 64 columns. Choose a rewrite, and write the kernel and its launch. On
# 2²⁰ rows of 64, the simulated time must be at most **650 µs**. Removing the scalar loop is not enough for
# that. (On `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
@triton.jit
def running_product_kernel(x_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    # BEGIN SOLUTION
    col = tl.arange(0, COLS)[None, :]
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask, other=1.0)
        products = tl.trans(tl.cumprod(tl.trans(x), axis=0))
        tl.store(out_ptr + row * cols + col, products, mask=mask)
    # END SOLUTION


def running_product(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    running_product_kernel[(lab.vector_cores,)](x, out, rows, cols, ROWS=64, COLS=64)
    # END SOLUTION
    return out


lab.exercise("07-running-product", running_product)

# %% [markdown] tags=["hint"]
# Look at the last profile. Two rewrites were close to the roofline bound. Which of them can multiply?

# %% [markdown] tags=["hint"]
# Start from `cumsum_kernel`, and use `tl.cumprod`. After the transpose, each step works on one element from
# every row of the tile. How many rows fill the vector unit?

# %% [markdown] tags=["solution"]
# The cube unit can only add, and the log-step scan is too slow, so we transpose. The scan has one step for
# each column, however many rows the tile has. With 8 rows, each step uses only 8 of the 64 lanes, and the
# vector unit limits the speed. With 64 rows, the kernel reaches the roofline bound, at about 500 µs on a
# 910B3.

# %% [markdown]
# ## Recap
#
# An operation that the vector unit cannot do becomes a scalar loop. It gives the right result, but in our
# simulations it was 10 to 50 times slower. So look for it in the compiler's report. Each rewrite depends on a
# condition that your data must meet.
#
# | Scalar loop | Rewrite | Condition |
# | --- | --- | --- |
# | int64 arithmetic | cast to int32 and back | the values stay below 2³¹ |
# | an indirect load | load the table, then `tl.gather` | the table holds floats, and fits in the UB |
# | an integer `<` or `>=`, except as the mask of a load or store | compare in float32 | the values stay below 2²⁴ |
# | a scan along the last axis | transpose (best), `tl.dot`, or log-step | the rows are short, or split into tiles |
#
# **Next:** [08 · Debugging](08_debugging.ipynb). Huawei lists the types that run on the scalar unit in its
# [performance
# guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/migration_guide/performance_guidelines.md).
