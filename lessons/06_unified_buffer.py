# %% [markdown]
# # 06 · The Unified Buffer
#
# When you move a Triton kernel from a GPU to an Ascend NPU, the first error is often `ub overflow, requires
# 2097152 bits while 1572864 bits available`. You can halve the block until the error disappears. But a block
# that is too small makes the kernel slow, and no message tells you that.
#
# Both problems come from one small memory, and Huawei's compiler can show us exactly what is in it. By the
# end of this lesson you will be able to read the compiler's memory plan, calculate a block size, and write
# loops that copy and compute at the same time. You need programs, masks and tiles from [lesson
# 01](01_elementwise.ipynb), two-dimensional offsets from [lesson 02](02_block_pointers.ipynb), and for the
# exercises the reductions of [lesson 03](03_atomics.ipynb).

# %% tags=["setup"]
import npulab as lab

import os
from functools import partial

import torch
import triton
import triton.language as tl
from IPython.display import display

# %% [markdown]
# ## A budget of 192 KiB
#
# The vector unit computes only on data in its own core's Unified Buffer, the UB. The UB is not a cache.
# Nothing fills it or empties it automatically, and when it is full, no data moves to slower memory. The
# compiler gives every tile of your kernel a **buffer**, which is a fixed range of addresses in the UB. If the
# buffers do not fit, the kernel does not compile.

# %%
lab.draw("ub_trip")

# %% [markdown]
# Here is an addition in the style that GPU tutorials use: each program handles one block, and stops.


# %% tags=["kernel"]
@triton.jit
def add_once_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    total = x + y
    tl.store(out_ptr + offsets, total, mask=mask)


def add_once(x, y, block=8192):
    out = torch.empty_like(x)
    n = x.numel()
    add_once_kernel[(triton.cdiv(n, block),)](x, y, out, n, BLOCK=block)
    return out


# %%
x = torch.randn(100_000, device=lab.device)
y = torch.randn(100_000, device=lab.device)
lab.check(add_once, torch.add, x, y)

# %% [markdown]
# `lab.compile_for_npu` runs a function, passes each kernel that it launches to Huawei's compiler, and reports
# the result. It needs no NPU. The report names the chip that it compiled for, the Ascend 910B3, and the
# compiler, `ascendnpu-ir`, with its version. We start with its memory map.
#
# **Predict:** the kernel names five tiles, `offsets`, `mask`, `x`, `y` and `total`, of 8,192 elements each.
# How many of them need a buffer?

# %%
lab.compile_for_npu(add_once, x, y).memory

# %% [markdown]
# Only two. Addresses increase from left to right, and the program runs from top to bottom. Each box is one
# buffer. Its width is its size. Its height is its **lifetime**, from the operation that fills it to the last
# operation that needs it. The boxes for `x` and `y` are 8,192 × 4 bytes, or 32 KiB, each.
#
# `offsets` and `mask` take no space. They describe one continuous range of memory, so the compiler turns them
# into a start and a length. `total` needs no buffer of its own either. Nothing needs `x` after the addition,
# so the sum overwrites it, **in place**. That is why the first box is taller. Only the tiles that are in use
# *at the same moment* need space, and here that is 8 bytes for each element of the block.
#
# ## Overflow
#
# The UB holds 196,608 bytes, so the largest block for this kernel is 196,608 ÷ 8 = 24,576 elements. We now
# use a larger block on purpose.

# %%
lab.compile_for_npu(partial(add_once, block=32768), x, y).memory

# %% [markdown]
# The second buffer goes past the end of the UB. On an NPU this launch fails with the message at the top of
# the lesson. That message counts in bits: 2,097,152 bits are the 256 KiB in the picture. `lab.check` reports
# it as a `ub-overflow`. Notice that the size of the *tensor* does not matter. Only the size of the block
# does.
#
# ## Tiny blocks are not the fix
#
# A tiny block always fits in the UB. But in this kernel, each block needs a program. As lesson 01 said, only 40
# programs run at once, one on each vector core, and a launch may have at most 65,535 programs. With blocks of
# 16, a tensor of 2²⁰ elements needs 65,536. Triton-Ascend 3.2.2 and later would accept that grid, and add a
# loop over the programs, unless the kernel has an atomic. In this lesson we want to write the loop ourselves,
# so we switch that off with an environment variable.

# %%
os.environ["TRITON_ALL_BLOCKS_PARALLEL"] = "0"
million = torch.randn(2**20, device=lab.device)
lab.check(partial(add_once, block=16), torch.add, million, million, expect="grid-limit")

# %% [markdown]
# The fix is to choose the two sizes separately. We choose the *grid* for the chip: one program for each
# vector core, which is `lab.vector_cores`. We choose the *block* for the UB. A loop inside the kernel
# connects the two: with 40 programs, program 3 takes blocks 3, 43, 83 and so on. Huawei's guide recommends
# this form. It is the `add` of lesson 01, which we repeat here.


# %% tags=["kernel"]
@triton.jit
def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        x = tl.load(x_ptr + offsets, mask=mask)
        y = tl.load(y_ptr + offsets, mask=mask)
        tl.store(out_ptr + offsets, x + y, mask=mask)


def add(x, y, programs=lab.vector_cores, block=4096, **options):
    """x + y, for two tensors of the same shape and dtype."""
    x, y = x.contiguous(), y.contiguous()  # the kernel needs the elements side by side, in order
    out = torch.empty_like(x)
    n = x.numel()
    grid = (min(programs, triton.cdiv(n, block)),)  # no more programs than blocks
    add_kernel[grid](x, y, out, n, BLOCK=block, **options)
    return out


# %%
lab.check(add, torch.add, million, million.flip(0))

# %% [markdown]
# ## Three pipes in one core
#
# The loop has a second benefit. Inside a core, MTE2 copies tiles in, the vector unit computes, and MTE3
# copies tiles out. Each has its own queue of instructions, called a **pipe**, and the pipes run at the same
# time. So something must stop the vector unit from adding a tile that is not yet loaded. A **flag** does
# that: one pipe sets it when its work is done, and another pipe waits for it. The compiler places the flags
# for you, and the report draws them as arrows.

# %%
report = lab.compile_for_npu(add, x, y)
report.pipes

# %% [markdown]
# Each column is a pipe. Each box is one of the compiler's operations, beside the line that it came from. Follow
# the solid arrows: `vadd`, the vector addition, waits for the loads, and `store` waits for `vadd`. (The white
# `vbrc` boxes fill a buffer with zeros before a masked load. They run only for a block that is not full. Do not
# rely on those zeros unless you asked for them with `other=0.0`, because Triton does not guarantee them, and
# releases after 3.2 may leave them out.)
#
# The dashed arrows point upwards, because they lead to a later iteration of the loop. A load must not refill
# a buffer until `vadd` has finished reading it. And `vadd` must not overwrite a sum that is still being
# stored. If each tile had only one buffer, the pipes would often wait for each other. So the compiler gives
# each tile *two* buffers, and uses them in alternate iterations. This is **double buffering**.

# %%
lab.draw("ub_overlap")

# %% [markdown]
# With two sets of buffers, MTE2 loads block 2 while the vector unit works on block 1. The loop then runs at
# the speed of its slowest pipe.
#
# ## Double buffering in a simulation
#
# That picture was only a sketch. `lab.simulate` draws the same kind of picture for our real kernel. It takes
# the compiler's operations and flags, and predicts their times with a **timing model** of the chip. The
# result is a *simulated* time and not a measurement. The model needs no values, so `torch.empty` is enough
# for the inputs.
#
# We use tensors of 2²² elements. They fit in the chip's **L2 cache**, which holds recently used data and is
# faster than global memory. So the cores wait less for memory, and the effect of the pipes is easier to see.
# We ask for 40 programs, because the simulated chip has 40 vector cores. First we switch double buffering
# off, with the launch option `multibuffer=False`.

# %%
cached = torch.empty(2**22, device=lab.device), torch.empty(2**22, device=lab.device)
add_on_40_cores = partial(add, programs=40)
lab.simulate(partial(add_on_40_cores, block=1024, multibuffer=False), *cached)

# %% [markdown]
# This kind of chart is a **swimlane**: time runs to the right, and each row shows when one part of the chip
# works. The upper panel has a row for each core. Its dashed line is the **roofline bound**: here, the time
# that the bytes need at full bandwidth. The lower panel shows the first iterations of one program, with a row
# for each pipe. (The long bar of the scalar unit is the time to start the program.)
#
# Look at the gaps in the lower panel. The loads, the addition and the store run one after the other. MTE2
# works only about half of the time.
#
# **Predict:** with double buffering, which gaps will disappear?

# %%
lab.simulate(partial(add_on_40_cores, block=1024), *cached)

# %% [markdown]
# Now a dark iteration and a light iteration are in progress at the same time. MTE2 and MTE3 work almost
# without a gap, and the simulated time is about half as long. The vector unit is still mostly idle, because
# an addition is very little work.
#
# The cost of double buffering is space in the UB. The memory map shows how much, for our default block of
# 4,096.

# %%
report.memory

# %% [markdown]
# Every buffer now has a second copy, drawn with a dashed outline. There is enough space, so the compiler has
# also given the sum its own buffer. Then the store of one block does not delay the load of another. That
# makes 3 tiles × 2 copies × 4 bytes, or 24 bytes an element. The kernel without a loop needed 8.
#
# ## An overflow with no error
#
# **Predict:** at 24 bytes an element, which of the blocks 2,048, 8,192, 16,384 and 32,768 will fit?

# %%
for block in (2048, 8192, 16384, 32768):
    display(lab.compile_for_npu(partial(add, block=block), x, y).summary)

# %% [markdown]
# 8,192 fills the UB exactly. 16,384 should be much too large, but it compiles. Read its line: two copies did
# not fit, so the compiler **dropped double buffering** and tried again with one copy. It also wrote the sum
# in place, so the kernel needs 8 bytes an element again. The result is still right, so no test of the values
# shows that the pipes now wait for each other.
#
# An older compiler refuses the same kernel, unless you ask for single buffers yourself with
# `multibuffer=False`.

# %%
large = partial(add, block=16384)
display(lab.compile_for_npu(large, x, y, compiler="1.0.0").summary)
display(lab.compile_for_npu(partial(large, multibuffer=False), x, y, compiler="1.0.0").summary)

# %% [markdown]
# ## The cost of small tiles
#
# We now know the upper limit of the block. To find the lower limit, `lab.sweep` simulates each combination of
# two settings.

# %%
lab.sweep(add_on_40_cores, *cached, block=[256, 1024, 4096], multibuffer=[False, True])

# %% [markdown]
# Read each column from the top. A block of 256 is more than twice as slow as a block of 4,096, although the
# kernel moves the same bytes. Each transfer has a **latency**: a fixed delay before its data arrives,
# whatever its size. In the timing model, a transfer of 256 float32 elements spends about 20 clock cycles on
# its data and 240 cycles on the latency. Small tiles need many transfers, so the latency is most of their
# time.
#
# Now compare the two columns. Double buffering halves the time for the two smaller blocks. With blocks of
# 4,096 it gains little, because the kernel already uses most of the memory's bandwidth: while one core waits,
# the other cores copy.
#
# So a good choice is **the largest block that keeps double buffering**. For a first estimate, count the tiles
# that one iteration loads or stores. Multiply by the bytes in an element, and by two. Divide 196,608 by the
# result. Then check with the compiler, because reductions, casts and comparisons need temporary buffers that
# your source does not show.
#
# ## Rows are aligned to 32 bytes
#
# One more thing takes space without appearing in your source. The vector unit reads the UB in pieces of 32
# bytes, so the compiler starts each row of a two-dimensional tile at a multiple of 32 bytes. This is called
# **alignment**. For a wide tile it costs almost nothing. But consider a list of points, with three float32
# coordinates in each row.

# %%
lab.draw("ub_padding")

# %% [markdown]
# The obvious kernel for scaling such points takes a tile of 1,024 rows. The tile is four columns wide, which
# is the next power of two, and the fourth column is masked.


# %% tags=["kernel"]
@triton.jit
def scale_rows_kernel(points_ptr, out_ptr, n, factor, ROWS: tl.constexpr):
    col = tl.arange(0, 4)[None, :]
    for block in range(tl.program_id(0), tl.cdiv(n, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < n) & (col < 3)
        points = tl.load(points_ptr + row * 3 + col, mask=mask)
        tl.store(out_ptr + row * 3 + col, points * factor, mask=mask)


def scale_rows(points, factor):
    out = torch.empty_like(points)
    scale_rows_kernel[(lab.vector_cores,)](points, out, len(points), factor, ROWS=1024)
    return out


# %% [markdown]
# But scaling does the same to every number, so the end of a row does not matter. The kernel can treat the
# same memory as one long row.


# %% tags=["kernel"]
@triton.jit
def scale_flat_kernel(points_ptr, out_ptr, n, factor, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        points = tl.load(points_ptr + offsets, mask=offsets < n)
        tl.store(out_ptr + offsets, points * factor, mask=offsets < n)


def scale_flat(points, factor):
    out = torch.empty_like(points)
    scale_flat_kernel[(lab.vector_cores,)](points, out, points.numel(), factor, BLOCK=4096)
    return out


# %%
points = torch.randn(50_000, 3, device=lab.device)
for scale in (scale_rows, scale_flat):
    lab.check(scale, torch.mul, points, 2.5)
    display(lab.compile_for_npu(scale, points, 2.5).summary)

# %% [markdown]
# Both tiles have 4,096 lanes, but the narrow tile takes twice as much of the UB, and a quarter of its lanes
# are masked. Of every 32 bytes, only 12 are data. So keep a tile's last axis a multiple of 32 bytes, which is
# 8 float32 or 16 float16 elements. Flatten a short last axis when the computation allows it. For kernels that
# also use the cube unit, Huawei advises a multiple of 512 bytes. (Unlike Triton on a GPU, Triton-Ascend also
# accepts a tile that is exactly three wide. It then flattens this kernel automatically.)
#
# ## Profile: the grid and the block together
#
# Finally we profile three versions of the addition, and torch. This time the tensors have 60 million
# elements, so they are much larger than the L2 cache.

# %%
a, b = torch.empty(60_000_000, device=lab.device), torch.empty(60_000_000, device=lab.device)
versions = {
    "no loop, block 1024": partial(add_once, block=1024),
    "loop, block 128": partial(add, block=128),
    "loop, block 4096": add,
    "torch": torch.add,
}
lab.profile(versions, a, b)

# %% [markdown]
# All four move the same bytes, so they have the same roofline bound. In simulated time, the loop with large
# blocks reaches that bound, as torch does. The other two take more than twice as long, for different reasons.
# The version with no loop starts almost 60,000 programs, and spends most of its time on starting them. The
# loop with blocks of 128 starts few programs, but it waits for the latency of many small transfers.
#
# A GPU is different. It hides latency by switching between many programs, so the version with no loop is a
# good choice there. This is the recording of `add` again, with a grid and a block that suit the device in its
# title.

# %%
lab.recorded("add", add)

# %% [markdown]
# The dashed line is a plain copy of the same number of bytes. A kernel that reaches it has no overhead left
# to remove. On both chips the goal is the same, but the grid and the block that reach it are different.
#
# ## The whole report
#
# So far we have looked at one part of the report at a time. The whole report also marks each line with the
# unit that runs it, which is the subject of the next lesson. At the bottom it shows the kernel at three
# stages of compilation. Each is an **intermediate representation**, or IR. Open *HIVM*, the last of them, and
# find `vadd` with a `wait_flag` before it and a `set_flag` after it.

# %%
lab.compile_for_npu(partial(add, block=8192), x, y)

# %% [markdown]
# ## Exercises
#
# Each exercise has a budget as well as a right answer. When you miss a budget, `lab.compile_for_npu` or
# `lab.simulate` shows why.

# %% [markdown] tags=["task"]
# ### Exercise 1 (easy): make it fit
#
# This kernel computes `x + weight * (y - x)` for three contiguous 1-D float32 tensors of the same length. It
# was written for a GPU: it starts a program for every block, and its block overflows the UB. Change it so
# that it starts at most one program for each core and loops over the blocks. Then choose a new block size.
# The kernel must be double buffered and use at least half of the UB, so a tiny block does not pass.


# %% tags=["exercise"]
@triton.jit
def blend_kernel(x_ptr, y_ptr, weight_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        x = tl.load(x_ptr + offsets, mask=mask)
        y = tl.load(y_ptr + offsets, mask=mask)
        weight = tl.load(weight_ptr + offsets, mask=mask)
        tl.store(out_ptr + offsets, x + weight * (y - x), mask=mask)
    # STUB: offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # STUB: mask = offsets < n
    # STUB: x = tl.load(x_ptr + offsets, mask=mask)
    # STUB: y = tl.load(y_ptr + offsets, mask=mask)
    # STUB: weight = tl.load(weight_ptr + offsets, mask=mask)
    # STUB: tl.store(out_ptr + offsets, x + weight * (y - x), mask=mask)
    # END SOLUTION


def blend(x, y, weight):
    out = torch.empty_like(x)
    n = x.numel()
    # BEGIN SOLUTION
    blend_kernel[(lab.vector_cores,)](x, y, weight, out, n, BLOCK=4096)
    # STUB: blend_kernel[(triton.cdiv(n, 32768),)](x, y, weight, out, n, BLOCK=32768)
    # END SOLUTION
    return out


lab.exercise("06-blend", blend)

# %% [markdown] tags=["hint"]
# Two things change together. The grid becomes `(lab.vector_cores,)`, and the body moves inside the same
# `for` line as in `add_kernel`, with `block` in place of `tl.program_id(0)`.

# %% [markdown] tags=["hint"]
# Three inputs and a result make four tiles, each with two copies of 4 bytes an element. Divide 196,608 by
# that, and round down to a power of two.

# %% [markdown] tags=["solution"]
# Four tiles in two copies need 32 bytes an element. That allows 6,144 elements, and the power of two below
# that is 4,096. (8,192 also passes. When space is short, the compiler first writes the result in place, and
# only then drops the second copy.) If a program's first block is past the end of the data, its loop has no
# iterations. So a grid of one program for each core is also right for short tensors.

# %% [markdown] tags=["task"]
# ### Exercise 2 (medium): a row longer than the UB
#
# `x` is a contiguous float32 matrix whose rows may have 100,000 elements, which is twice the whole UB. Return
# each row's Euclidean norm, `tl.sqrt` of the sum of its squares, in a tensor of shape `(rows,)`. The loop
# over rows is written for you. The kernel must be double buffered, use at most 96 KiB of the UB, and read `x`
# once.


# %% tags=["exercise"]
@triton.jit
def row_norm_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        # BEGIN SOLUTION
        squares = tl.zeros((BLOCK,), tl.float32)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
            squares += x * x
        tl.store(out_ptr + row, tl.sqrt(tl.sum(squares, axis=0)))
        # END SOLUTION


def row_norm(x):
    rows, cols = x.shape
    out = torch.empty(rows, device=x.device)
    row_norm_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=4096)
    return out


lab.exercise("06-row-norm", row_norm)

# %% [markdown] tags=["hint"]
# You need a second loop inside the first, `for start in range(0, cols, BLOCK)`, and a variable that keeps the
# total from one iteration to the next.

# %% [markdown] tags=["hint"]
# Start each row with `tl.zeros((BLOCK,), tl.float32)` and add each block's squares to it. Call `tl.sum` and
# `tl.sqrt` once, after the inner loop. What must the masked lanes of the last block hold?

# %% [markdown] tags=["solution"]
# The UB holds only one block of the row and the running totals, so the space does not depend on `cols`. We
# keep a whole tile of totals, so each iteration is a plain elementwise addition. The slower sum across lanes
# happens once for each row. Masked lanes load zero, which adds nothing.

# %% [markdown] tags=["task"]
# ### Exercise 3 (hard): two passes on a budget
#
# Subtract from each row of a contiguous float32 matrix that row's largest element. (It is the first step of
# the softmax in lesson 11.) Rows may again have 100,000 elements, and may be all negative. Write the kernel
# and choose its block. It must be double buffered, use at most 96 KiB of the UB, start no more programs than
# there are vector cores, and read `x` at most twice.


# %% tags=["exercise"]
@triton.jit
def below_peak_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        peaks = tl.full((BLOCK,), float("-inf"), tl.float32)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=float("-inf"))
            peaks = tl.maximum(peaks, x)
        peak = tl.max(peaks, axis=0)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + row * cols + col, mask=col < cols)
            tl.store(out_ptr + row * cols + col, x - peak, mask=col < cols)
    # END SOLUTION


def below_peak(x):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    below_peak_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=2048)
    # END SOLUTION
    return out


lab.exercise("06-below-peak", below_peak)

# %% [markdown] tags=["hint"]
# You cannot store the first element of a row until you have read the last, and the row does not fit in the
# UB. So read the row twice, with two inner loops, one after the other.

# %% [markdown] tags=["hint"]
# In the first loop, both the running maximum and the masked lanes must start at `float("-inf")`. Zero would
# be larger than every element of a negative row.

# %% [markdown] tags=["hint"]
# If you are over the budget, look at `lab.compile_for_npu(below_peak, some_matrix).memory`. Each of the two
# loops has buffers of its own.

# %% [markdown] tags=["solution"]
# The first loop finds the maximum, and the second reads the row again to subtract it. A row that does not fit
# must be read twice. With a block of 4,096, the buffers of the two loops need about 160 KiB, so the solution
# uses 2,048.

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): short rows, and a time to beat
#
# `add_bias` computes `x + bias`. `x` is a contiguous float32 matrix with at most 64 columns, and `bias` has
# one element for each column. The kernel below is right, it fits, and it is double buffered. But it takes one
# row in each iteration, so its tiles are tiny. On 2²⁰ rows of 64, its simulated time is several milliseconds.
# Make it take at most **650 µs**. (On `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
@triton.jit
def add_bias_kernel(x_ptr, bias_ptr, out_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    # BEGIN SOLUTION
    col = tl.arange(0, COLS)[None, :]
    bias = tl.load(bias_ptr + col, mask=col < cols)
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        mask = (row < rows) & (col < cols)
        x = tl.load(x_ptr + row * cols + col, mask=mask)
        tl.store(out_ptr + row * cols + col, x + bias, mask=mask)
    # STUB: col = tl.arange(0, COLS)
    # STUB: bias = tl.load(bias_ptr + col, mask=col < cols)
    # STUB: for row in range(tl.program_id(0), rows, tl.num_programs(0)):
    # STUB:     x = tl.load(x_ptr + row * cols + col, mask=col < cols)
    # STUB:     tl.store(out_ptr + row * cols + col, x + bias, mask=col < cols)
    # END SOLUTION


def add_bias(x, bias):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    add_bias_kernel[(lab.vector_cores,)](x, bias, out, rows, cols, ROWS=64, COLS=64)
    # STUB: add_bias_kernel[(lab.vector_cores,)](x, bias, out, rows, cols, ROWS=1, COLS=64)
    # END SOLUTION
    return out


lab.exercise("06-add-bias", add_bias)

# %% [markdown] tags=["hint"]
# One row is only 256 bytes, so each transfer is almost all latency. Make a two-dimensional tile of `ROWS`
# rows, as in `scale_rows_kernel`. The mask then needs a range for each axis.

# %% [markdown] tags=["hint"]
# Give `col` the shape `(1, COLS)`, so that `bias` is broadcast over the rows of the tile. Then choose `ROWS`
# so that a tile has a few thousand elements.

# %% [markdown] tags=["solution"]
# A tile of 64 × 64 has 4,096 elements, so the kernel needs 64 times fewer transfers. It now reaches the
# roofline bound, at about 500 µs on a 910B3. The shape of the data does not have to be the shape of the tile:
# when rows are short, put many of them in one tile.

# %% [markdown]
# ## Recap
#
# All tiles that are in use at the same moment must fit in the 192 KiB of the UB, or the compiler refuses the
# kernel. Choose the grid for the cores and the block for the UB, and connect them with a loop. Double
# buffering lets the pipes overlap, and needs a second copy of each tile. Small tiles spend their time on
# latency, so take the largest block that keeps double buffering. Keep the last axis of a tile a multiple of
# 32 bytes.
#
# **Next:** [07 · Vector or scalar](07_vector_or_scalar.ipynb). Huawei's [programming
# guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/programming_guide.md)
# covers the same topics under "Multi-Core Task Parallelism" and "Single-Core Data Transfer".
