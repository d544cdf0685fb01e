# %% [markdown]
# # 06 · The Unified Buffer
#
# When you move a Triton kernel from a GPU to an Ascend NPU, the first error is often `ub overflow, requires
# 2097152 bits while 1572864 bits available`. You can halve the block until the error disappears. But a block
# that is too small makes the kernel slow, and no message tells you that.
#
# Both problems come from one small memory, and Huawei's compiler can show us exactly what is in it. By the
# end of this lesson you will be able to read the compiler's memory map, calculate a block size, and write
# loops that copy and compute at the same time. You need programs, masks and tiles from
# [lesson 01](01_elementwise.ipynb), two-dimensional offsets from [lesson 02](02_block_pointers.ipynb), and
# for the exercises the reductions of [lesson 03](03_atomics.ipynb).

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
#
# $$
# \mathrm{total}_i = x_i + y_i
# $$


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
# `lab.compile_for_npu` passes each kernel that a function launches to Huawei's compiler, and reports the
# result. It needs no NPU. We start with the report's memory map.
#
# **Predict:** the kernel names five tiles, `offsets`, `mask`, `x`, `y` and `total`, of 8,192 elements each.
# How many of them need a buffer?

# %%
lab.compile_for_npu(add_once, x, y).memory

# %% tags=["figures"]
quoted("8 bytes for each element", _.ub_bytes / 8192)

# %% [markdown]
# Only two. Each box is one buffer, and the program runs from top to bottom. A box's width is its size. Its
# height is its **lifetime**, from the operation that fills it to the last operation that needs it.
#
# `offsets` and `mask` describe one continuous range of memory, so the compiler turns them into a start and a
# length. Nothing needs `x` after the addition, so `total` overwrites it, **in place**. Only the tiles that
# are in use *at the same moment* need space: here, 8 bytes for each element of the block. The UB holds
# 196,608 bytes, so a block of 32,768 must overflow it.

# %%
lab.compile_for_npu(partial(add_once, block=32768), x, y).memory

# %% tags=["figures"]
quoted("2,097,152 bits are the 256 KiB", 8 * _.ub_bytes, _.ub_bytes / 1024, within=0)

# %% [markdown]
# The second buffer goes past the end of the UB. On an NPU this launch fails with the message at the top of
# the lesson. That message counts in bits: 2,097,152 bits are the 256 KiB in the picture. `lab.check` reports
# it as a `ub-overflow`. Notice that the size of the *tensor* does not matter. Only the size of the block
# does.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): the largest block
#
# This kernel computes `x * y + z` on float32 vectors. Calculate the largest `block` that fits in the UB,
# before you run the cell.


# %% tags=["exercise"]
@triton.jit
def multiply_add_kernel(x_ptr, y_ptr, z_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    z = tl.load(z_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, x * y + z, mask=mask)


def multiply_add(x, y, z):
    # BEGIN SOLUTION
    block = 16384
    # STUB: block = 65536
    # END SOLUTION
    out = torch.empty_like(x)
    multiply_add_kernel[(triton.cdiv(len(x), block),)](x, y, z, out, len(x), BLOCK=block)
    return out


lab.exercise("06-largest-block", multiply_add)

# %% [markdown] tags=["hint"]
# How many tiles are in use just after the third load? The results can overwrite one of them.

# %% [markdown] tags=["solution"]
# Three tiles need 12 bytes an element, and 196,608 ÷ 12 = 16,384. The product and the sum are computed in
# place.

# %% [markdown]
# ## The grid for the cores, the block for the UB
#
# A tiny block always fits. But in this kernel each block needs a program, and a launch may have at most
# 65,535 programs. With blocks of 16, a tensor of 2²⁰ elements needs 65,536. (Triton-Ascend 3.2.2 and later
# would add a loop over the programs for us. We want to write that loop ourselves, so we switch this off with
# an environment variable.)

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
# Each column is a pipe, and each box is one of the compiler's operations. Follow the solid arrows: `vadd`,
# the vector addition, waits for the loads, and `store` waits for `vadd`. (The white `vbrc` boxes fill a
# buffer with zeros, for a block that is not full. Rely on such zeros only if you wrote `other=0.0`.)
#
# The dashed arrows point upwards, because they lead to a later iteration of the loop. A load must not refill
# a buffer until `vadd` has finished reading it. And `vadd` must not overwrite a sum that is still being
# stored. If each tile had only one buffer, the pipes would often wait for each other. So the compiler gives
# each tile *two* buffers, and uses them in alternate iterations. This is **double buffering**.

# %%
lab.draw("ub_overlap")

# %% [markdown]
# That picture is a sketch. `lab.simulate` draws one for our real kernel. It takes the compiler's operations
# and flags, and predicts their times with a **timing model** of the chip. The result is a *simulated* time
# and not a measurement. The model needs no values, so `torch.empty` is enough for the inputs.
#
# We use tensors of 2²² elements. They fit in the chip's **L2 cache**, which holds recently used data and is
# faster than global memory. So the cores wait less for memory, and the effect of the pipes is easier to see.
# We ask for 40 programs, because the simulated chip has 40 vector cores. First we switch double buffering
# off, with the launch option `multibuffer=False`.

# %%
cached = torch.empty(2**22, device=lab.device), torch.empty(2**22, device=lab.device)
add_on_40_cores = partial(add, programs=40)
one_copy = lab.simulate(partial(add_on_40_cores, block=1024, multibuffer=False), *cached)
one_copy

# %% [markdown]
# This kind of chart is a **swimlane**: time runs to the right, and each row shows when one part of the chip
# works. The upper panel has a row for each core. Its dashed line is the **roofline bound**: here, the time
# that the bytes need at full bandwidth. The lower panel shows the first iterations of one program, with a row
# for each pipe. (The long bar of the scalar unit is the time to start the program.)
#
# Look at the gaps in the lower panel. The loads, the addition and the store run one after the other. That is
# even less overlap than in the sketch: here the next load also waits for the store. The advice under the
# chart suggests two changes. We try double buffering now, and larger tiles later.
#
# **Predict:** with double buffering, which gaps will disappear?

# %%
lab.simulate(partial(add_on_40_cores, block=1024), *cached)

# %% tags=["figures"]
quoted("about half as long", 0.4 < _.duration_us / one_copy.duration_us < 0.62)
quoted("The vector unit is still mostly idle", _.pipes_us["aiv_vec"] < _.duration_us / 2)

# %% [markdown]
# Now a dark iteration and a light iteration are in progress at the same time. The loads of one overlap the
# store of the other, and the simulated time is about half as long. The vector unit is still mostly idle,
# because an addition is very little work.
#
# ## What double buffering costs
#
# The cost of double buffering is space in the UB. The memory map shows how much, for our default block of
# 4,096.

# %%
report.memory

# %% tags=["figures"]
quoted("24 bytes an element. The kernel without", _.ub_bytes / 4096)

# %% [markdown]
# Every buffer now has a second copy, drawn with a dashed outline. There is enough space, so the compiler has
# also given the sum its own buffer. Then the store of one block does not delay the load of another. That
# makes 3 tiles × 2 copies × 4 bytes, or 24 bytes an element. The kernel without a loop needed 8.
#
# **Predict:** at 24 bytes an element, which of the blocks 2,048, 8,192, 16,384 and 32,768 will fit?

# %%
reports = [lab.compile_for_npu(partial(add, block=block), x, y) for block in (2048, 8192, 16384, 32768)]
display(*(each.summary for each in reports))

# %% tags=["figures"]
quoted("8,192 fills the UB exactly", reports[1].ub_bytes == 196_608 and reports[1].double_buffered)
quoted("dropped double buffering", reports[2].ok and not reports[2].double_buffered)

# %% [markdown]
# 8,192 fills the UB exactly. 16,384 should be much too large, but it compiles. Read its line: two copies did
# not fit, so the compiler **dropped double buffering** and tried again with one copy. It also wrote the sum
# in place, so the kernel needs 8 bytes an element again. The result is still right, so no test of the values
# shows that the pipes now wait for each other.
#
# Version 1.0.0 of the compiler is stricter. It refuses that kernel, unless you pass `multibuffer=False`
# yourself. To see that, add `compiler="1.0.0"` to the call of `lab.compile_for_npu`.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): keep both copies
#
# This kernel multiplies two **float16** vectors. It compiles and its result is right, but it is not double
# buffered. Set `block` to the largest power of two that is.


# %% tags=["exercise"]
@triton.jit
def multiply_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n)
        y = tl.load(y_ptr + offsets, mask=offsets < n)
        tl.store(out_ptr + offsets, x * y, mask=offsets < n)


def multiply(x, y):
    # BEGIN SOLUTION
    block = 16384
    # STUB: block = 32768
    # END SOLUTION
    out = torch.empty_like(x)
    multiply_kernel[(lab.vector_cores,)](x, y, out, len(x), BLOCK=block)
    return out


lab.exercise("06-both-copies", multiply)

# %% [markdown] tags=["hint"]
# Count as we did for `add`: tiles × copies × bytes. A float16 element has 2 bytes.

# %% [markdown] tags=["solution"]
# 3 tiles × 2 copies × 2 bytes are 12 bytes an element, so 16,384 fills the UB. The best block depends on the
# dtype.

# %% [markdown]
# ## The cost of small tiles
#
# We now know the upper limit of the block. To find the lower limit, `lab.sweep` simulates each combination of
# two settings.

# %%
lab.sweep(add_on_40_cores, *cached, block=[256, 1024, 4096], multibuffer=[False, True])

# %% tags=["figures"]
single, double = ([trial.duration_us for trial in _.trials[side::2]] for side in (0, 1))
quoted("more than twice as slow as", single[0] > 2 * single[2] and double[0] > 2 * double[2])
quoted(
    "gains most for the two smaller blocks",
    min(single[i] / double[i] for i in (0, 1)) > single[2] / double[2],
)

# %% [markdown]
# Read each column from the top. A block of 256 is more than twice as slow as a block of 4,096, although the
# kernel moves the same bytes. Each transfer has a **latency**: a fixed delay before its data arrives,
# whatever its size. Small tiles need many transfers, so the latency is most of their time.
#
# Now compare the two columns. Double buffering gains most for the two smaller blocks. With blocks of 4,096,
# the kernel already uses most of the memory's bandwidth: while one core waits, the other cores copy. (The
# note under the plot means that the sweep compared only the times, and not the outputs.)
#
# So a good choice is **the largest block that keeps double buffering**. For a first estimate, count the tiles
# that one iteration loads or stores:
#
# $$
# \mathrm{BLOCK} \le \frac{196608}{2 \cdot t \cdot b}
# $$
#
# Here $t$ is that number of tiles, and $b$ is the number of bytes in an element. A larger block may still
# keep both copies, if the compiler can write the result in place. So check with the compiler, also because
# reductions, casts and comparisons need temporary buffers that your source does not show.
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
#
# $$
# \mathrm{out}_{r,c} = \mathrm{factor} \cdot \mathrm{points}_{r,c}
# $$
#
# **Predict:** that is 4,096 lanes of float32, or 16 KiB. How large is each buffer?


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


# %%
points = torch.randn(50_000, 3, device=lab.device)
lab.check(scale_rows, torch.mul, points, 2.5)
lab.compile_for_npu(scale_rows, points, 2.5).memory

# %% tags=["figures"]
quoted("Each takes 32 KiB", _.ub_bytes / 4 / 1024)

# %% [markdown]
# Each takes 32 KiB. Of every 32 bytes, only 12 are data. So keep a tile's last axis a multiple of 32 bytes,
# which is 8 float32 or 16 float16 elements. For kernels that also use the cube unit, Huawei advises a
# multiple of 512 bytes. (Unlike Triton on a GPU, Triton-Ascend also accepts a tile that is exactly three
# wide. It then flattens this kernel automatically.)

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): one long row
#
# Scaling does the same to every number, so the end of a row does not matter. `points` is contiguous, with `n`
# rows of three. Treat its memory as one long row: define `offsets` and `mask` for a tile with one axis. The
# kernel may use 64 KiB of the UB, half of what `scale_rows` uses.


# %% tags=["exercise"]
@triton.jit
def scale_flat_kernel(points_ptr, out_ptr, n, factor, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(3 * n, BLOCK), tl.num_programs(0)):
        # BEGIN SOLUTION
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < 3 * n
        # END SOLUTION
        tl.store(out_ptr + offsets, tl.load(points_ptr + offsets, mask=mask) * factor, mask=mask)


def scale_flat(points, factor):
    out = torch.empty_like(points)
    scale_flat_kernel[(lab.vector_cores,)](points, out, len(points), factor, BLOCK=4096)
    return out


lab.exercise("06-one-row", scale_flat)

# %% [markdown] tags=["hint"]
# Follow `add_kernel`. How many numbers are there in `n` points?

# %% [markdown] tags=["solution"]
# The tile still has 4,096 lanes, but now all of them hold data and none is padded. Flatten a short last axis
# whenever the computation allows it.

# %% [markdown]
# ## Profile: the grid and the block together
#
# Finally we profile three versions of the addition, and torch. This time the tensors have 60 million
# elements, so together they are much larger than the L2 cache.

# %%
a, b = torch.empty(60_000_000, device=lab.device), torch.empty(60_000_000, device=lab.device)
versions = {
    "no loop, block 1024": partial(add_once, block=1024),
    "loop, block 128": partial(add, block=128),
    "loop, block 4096": add,
    "torch": torch.add,
}
lab.profile(versions, a, b)

# %% tags=["figures"]
no_loop, small, large, builtin = _.simulated.duration_us / _.simulated.roofline_us
quoted("is close to that bound, as torch is", max(large, builtin) < 1.2)
quoted("The other two take more than twice as long", min(no_loop, small) > 2 * large)

# %% [markdown]
# All four move the same bytes, so they have the same roofline bound. In simulated time, the loop with large
# blocks is close to that bound, as torch is. The other two take more than twice as long, for different
# reasons. The version with no loop starts almost 60,000 programs, and spends most of its time on starting
# them. The loop with blocks of 128 starts few programs, but it waits for the latency of many small transfers.
#
# A GPU is different. It hides latency by switching between many programs, so the version with no loop is a
# good choice there. On both chips the goal is the speed of a copy, but the grid and the block that reach it
# differ.
#
# ## The whole report
#
# So far we have looked at one part of the report at a time. The whole report also marks each line with the
# unit that runs it, which is the subject of the next lesson. At the bottom it shows the kernel at three
# stages of compilation. Each is an **intermediate representation**, or IR. Open *HIVM*, the last of them, and
# find `vadd` with a `wait_flag` before it and a `set_flag` after it.

# %%
reports[1]

# %% [markdown]
# ## Exercises
#
# Each exercise has a budget as well as a right answer. When you miss a budget, `lab.compile_for_npu` or
# `lab.simulate` shows why.

# %% [markdown] tags=["task"]
# ### Exercise 4 (easy): make it fit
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
# ### Exercise 5 (medium): a row longer than the UB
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
# ### Exercise 6 (medium): short rows, and a time to beat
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
# A tile of 64 × 64 has 4,096 elements, so the kernel needs 64 times fewer transfers. It is now close to the
# roofline bound. The shape of the data does not have to be the shape of the tile: when rows are short, put
# many of them in one tile.

# %% [markdown] tags=["task"]
# ### Exercise 7 (hard): two passes on a budget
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
