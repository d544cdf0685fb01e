# %% [markdown]
# # 09 · Inside PyPTO
#
# In [lesson 05](05_pypto_tiling.ipynb) we changed two numbers in a PyPTO kernel, and it became many times
# faster. The arithmetic was the same. What changed was how long the cores were **idle**, with nothing to do.
#
# In this lesson we follow a loop body down to the tasks that the cores run. By the end you will be able to
# read PyPTO's graphs and its swimlane, recognise the three causes of an idle core, and fix each. You need
# lesson 05, and the pipes from [lesson 06](06_unified_buffer.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import pypto
import torch

# %% [markdown]
# ## From a loop body to the cores
#
# PyPTO compiles the body of each loop in four steps, and each step's result is a graph of operations.

# %%
lab.draw("pypto_levels")

# %% [markdown]
# Two words matter most. In Triton a block was a piece of data, but here a **block** is a short program for
# one core. A **task** is one run of a block on one piece of data. The loops themselves do not run on the
# cores. They run on the **AI CPU**, a group of ordinary processors on the same chip. The AI CPU creates the
# tasks, and gives each to a free core when its inputs are ready.
#
# On a GPU, and in Triton, every program of a launch runs the same code. A PyPTO kernel may have many
# different blocks, for both cube and vector cores. That is flexible, but each task is expensive to start.
# Here is lesson 05's `minimum` again.
#
# $$
# \mathrm{out}_{r,c} = \min(x_{r,c}, y_{r,c})
# $$


# %% tags=["kernel"]
@pypto.frontend.jit
def minimum_kernel(
    x: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    y: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    view,
    tile,
):
    pypto.set_vec_tile_shapes(*tile)
    for row in pypto.loop(0, x.shape[0], view[0]):
        for column in pypto.loop(0, x.shape[1], view[1]):
            left = pypto.view(x, view, [row, column])
            right = pypto.view(y, view, [row, column])
            pypto.assemble(pypto.minimum(left, right), [row, column], out)


def minimum(x, y, view=(128, 128), tile=(128, 128)):
    out = torch.empty_like(x)
    minimum_kernel(x, y, out, list(view), tile)
    return out


# %% [markdown]
# `lab.simulate` keeps the result of each compiler step. We ask for views of two tiles each.
#
# **Predict:** how many blocks does one iteration need, and how many tasks?

# %%
small_x, small_y = torch.randn(2, 256, 256, device=lab.device)
two_tiles = partial(minimum, view=(128, 128), tile=(64, 128))
lab.check(two_tiles, torch.minimum, small_x, small_y)

inside = lab.simulate(two_tiles, small_x, small_y)
inside.graphs()

# %% [markdown]
# The tensor graph is the body as we wrote it. The tile graph repeats every operation for each tile. There,
# the views have become real copies between global memory and the UB: `COPY_IN` and `COPY_OUT`. The two chains
# of operations are the same, so there is one block, and the execute graph calls it twice. No line joins the
# two tasks, so they may run at the same time.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): six tasks
#
# This kernel has no loop, so the whole matrix is one view. Set its tile shape so that a matrix of 96×256
# becomes exactly six tasks.


# %% tags=["exercise"]
@pypto.frontend.jit
def square_kernel(
    x: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
):
    # BEGIN SOLUTION
    pypto.set_vec_tile_shapes(32, 128)
    # END SOLUTION
    out[:] = x * x + 1.0


def square(x):
    out = torch.empty_like(x)
    square_kernel(x, out)
    return out


lab.exercise("09-six-tasks", square)

# %% [markdown] tags=["hint"]
# Call `pypto.set_vec_tile_shapes` with a number of rows and a number of columns. Each tile becomes one task.

# %% [markdown] tags=["solution"]
# Tiles of 32×128 cut the matrix into 3 × 2 pieces. The multiplication and the addition are in the same block,
# so the second operation adds no task.

# %% [markdown]
# Each block then becomes a C++ function, which Huawei's C++ compiler turns into a core's instructions.

# %%
inside.code()

# %% [markdown]
# We see two loads, a minimum and a store. Between them are the flags from lesson 06: the vector unit
# (`PIPE_V`) waits for MTE2, and MTE3 waits for the vector unit. So Triton and PyPTO produce the same kind of
# instructions. If you expand the whole file, its first lines give each tile a fixed address in the UB.
#
# ## Cause 1: tasks that are too short
#
# A **swimlane** has a row for each core and a bar for each task. Time runs to the right. We start with a poor
# choice: 1024×1024 elements, in views and tiles of 32×32. A simulation needs no values, so we make the inputs
# with `torch.empty`.

# %%
x, y = torch.empty(2, 1024, 1024, device=lab.device)
lab.simulate(partial(minimum, view=(32, 32), tile=(32, 32)), x, y)

# %% tags=["figures"]
quoted("more than 20 times as long", _.duration_us > 20 * _.roofline_us)
quoted("Each of the 1,024 tasks", _.kernels[0].tasks, within=0)
quoted("from about 120 µs", _.duration_us)

# %% [markdown]
# The dashed line is the roofline bound, the time to move these bytes at full bandwidth. The kernel takes more
# than 20 times as long. All 48 vector cores of PyPTO's cost model are used (its other 24 are cube cores), but
# much of the picture is white: there, a core is **idle**. The tasks run in groups, which we call **waves**.
# Between two waves, the cores wait while the AI CPU finds which tasks have ended and distributes new ones.
#
# The lower panel shows the pipes of one core. Even inside a task, the vector unit has very little work,
# because a load has a large fixed cost, even for a few bytes. Each of the 1,024 tasks has both costs: the
# wait and the load.
#
# So we want fewer tasks. **Predict:** which helps more, larger views or larger tiles?

# %%
sweep = lab.sweep(
    minimum, x, y, view=[(128, 128), (256, 256)], tile=[(64, 64), (64, 128), (128, 128), (128, 256)]
)
sweep

# %% tags=["figures"]
top, bottom = ([trial.cycles for trial in _.trials[at : at + 4]] for at in (0, 4))
quoted("the times fall from left to right", top[0] > top[1] > top[2] and bottom[0] > bottom[1] > bottom[2])
quoted(
    "here it is never faster", all(small <= large for small, large in zip(top[:3], bottom[:3], strict=True))
)
quoted("the last two times in the top row are equal", top[2] == top[3])

# %% [markdown]
# Larger tiles help more: the times fall from left to right. A larger view does not reduce the number of
# tasks, and here it is never faster. PyPTO shrinks a tile that is larger than the view, so the last two times
# in the top row are equal. In the bottom row, the view is large enough for a real 128×256 tile, and PyPTO
# refuses it:

# %%
print(sweep.trials[-1].error)

# %% [markdown]
# So the best choice is views and tiles of 128×128, which are the defaults of `minimum`. Here is its swimlane.

# %%
lab.simulate(minimum, x, y)

# %% tags=["figures"]
quoted("Now there are 64 tasks", _.kernels[0].tasks, within=0)
quoted("to 13 µs", _.duration_us)

# %% [markdown]
# Now there are 64 tasks in two waves. The simulated time has fallen from about 120 µs to 13 µs, and is much
# nearer to the roofline bound. The second wave has only 16 tasks, so 32 cores are idle in it. The bars of the
# busiest core are now mostly loads and stores. We expect that, because a minimum has too little arithmetic to
# keep a vector unit busy.
#
# ## Cause 2: too few tasks
#
# That second wave shows another cause. A wave takes as long with 16 tasks as with 48. So count the tasks
# before you choose a tile. For a matrix of $R \times C$ and tiles of $r \times c$, the number of waves on 48
# cores is
#
# $$
# \left\lceil \frac{\lceil R / r \rceil \cdot \lceil C / c \rceil}{48} \right\rceil
# $$

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): use all the cores
#
# This kernel computes `x * y + x` on float32 matrices, and is correct for any `view` and `tile`. Choose the
# two so that a matrix of 96×4096 takes at most **12,000** simulated cycles, which is about 6.7 µs. To try
# several, give `gate_with` to `lab.sweep`, as we did with `minimum`.


# %% tags=["exercise"]
@pypto.frontend.jit
def gate_kernel(
    x: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    y: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    view,
    tile,
):
    pypto.set_vec_tile_shapes(*tile)
    for row in pypto.loop(0, x.shape[0], view[0]):
        for column in pypto.loop(0, x.shape[1], view[1]):
            left = pypto.view(x, view, [row, column])
            right = pypto.view(y, view, [row, column])
            pypto.assemble(left * right + left, [row, column], out)


def gate_with(x, y, view, tile):
    out = torch.empty_like(x)
    gate_kernel(x, y, out, list(view), tile)
    return out


def gate(x, y):
    # Set `view` and `tile`, each to a list of two sizes.
    # BEGIN SOLUTION
    view = [32, 256]
    tile = [32, 256]
    # END SOLUTION
    return gate_with(x, y, view, tile)


lab.exercise("09-fill", gate)

# %% [markdown] tags=["hint"]
# The best swimlane is a single wave, with one task on each of the 48 vector cores.

# %% [markdown] tags=["hint"]
# 96 × 4096 / 48 is 8,192 elements for each task. Choose a tile of that size whose sides divide the sides of
# the matrix. Use the same shape for the view.

# %% [markdown] tags=["solution"]
# Tiles of 32×256 cut the matrix into 3 × 16 = 48 tasks, one for each core. Smaller tiles need a second wave.
# With larger tiles, some cores are idle and the others work for longer. So the largest tile that fits is not
# always the best.

# %% [markdown]
# The cube cores follow the same rule. `pypto.matmul` multiplies an *m*×*k* matrix by a *k*×*n* one on them.
#
# $$
# \mathrm{out}_{r,c} = \sum_{j} a_{r,j} \cdot b_{j,c}
# $$
#
# Their tile shape has a size for each of *m*, *k* and *n*. Each size is given twice, because the data passes
# through two buffers: the large L1 and the small L0. [Lesson 12](12_matmul.ipynb) explains them. Each
# iteration of our loops makes one tile of the output, from two bands: *m* whole rows of `a`, and *n* whole
# columns of `b`. PyPTO moves along the two bands in steps of the tile's *k*, and adds the products.


# %% tags=["kernel"]
@pypto.frontend.jit
def matmul_kernel(
    a: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP16),
    b: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP16),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
    tile,
):
    m, k, n = tile
    pypto.set_cube_tile_shapes([m, m], [k, k], [n, n])
    for row in pypto.loop(0, a.shape[0], m):
        for column in pypto.loop(0, b.shape[1], n):
            rows = pypto.view(a, [m, a.shape[1]], [row, 0])
            columns = pypto.view(b, [b.shape[0], n], [0, column])
            pypto.assemble(pypto.matmul(rows, columns, pypto.DT_FP32), [row, column], out)


def matmul(a, b, tile=(128, 128, 128)):
    out = a.new_empty(a.shape[0], b.shape[1], dtype=torch.float32)
    matmul_kernel(a, b, out, tile)
    return out


def matmul_torch(a, b):
    return a.float() @ b.float()


# %%
a, b = torch.randn(2, 512, 512, device=lab.device).half()
lab.check(matmul, matmul_torch, a, b, rtol=1e-3, atol=1e-3)
lab.sweep(matmul, a, b, tile=[(32, 32, 32), (64, 64, 64), (128, 128, 128), (256, 256, 256)])

# %% tags=["figures"]
quoted("more than 25 times", _.trials[0].cycles > 25 * _.best.cycles)
quoted("The last tile does not fit", _.trials[-1].error.kind == "ub-overflow")

# %% [markdown]
# The gain is larger here, more than 25 times, because it has two causes. Doubling the tile's *m* and *n*
# leaves a quarter of the tasks. Doubling its *k* halves the steps inside each task. The last tile does not
# fit: 256×256 float16 elements are 128 KiB, and the L0 buffer of each input holds 64 KiB.
#
# **Predict:** the output is 512×512, and the best tile is 128×128. How many of the 24 cube cores get a task?

# %%
lab.simulate(matmul, a, b)

# %% tags=["figures"]
quoted("the other 8 cube cores are idle", 24 - _.kernels[0].tasks, within=0)

# %% [markdown]
# Sixteen tasks make one wave, and the other 8 cube cores are idle. The lower panel shows the four steps along
# *k*. MTE2 loads a pair of tiles into L1, and another transfer unit, MTE1, copies them to L0. The cube unit
# multiplies them while MTE2 loads the next pair. (PyPTO's model calls the store MTE3. On the chip, FixPipe
# does it.)
#
# ## Cause 3: tasks that wait for each other
#
# So far no task has needed the result of another. The sum of each column is different, and it also lets us
# meet a new kind of axis.
#
# The size of a `STATIC` axis is part of the compiled kernel. But a server may get a new batch size with each
# request, and it has no time to compile. If we mark the axis `pypto.DYNAMIC`, its size becomes a symbolic
# scalar, like a loop index. Tiles need fixed shapes, so we must take such a tensor in views, with a loop. The
# AI CPU computes the end of that loop at run time.
#
# This kernel sums each column. `pypto.tensor(shape, dtype)`, with a small t, makes a tensor inside the
# kernel, with no values yet. `pypto.sum(band, 0, keepdim=True)` adds a band's valid rows, as in torch. The
# running total is **carried** from one iteration to the next, so we must update it with `total[:] = ...`. A
# plain `total = total + part` would be recorded once, and every iteration would start again from the first
# `total`.
#
# $$
# \mathrm{total}_c = \sum_{r} x_{r,c}
# $$


# %% tags=["kernel"]
@pypto.frontend.jit
def column_sums_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
    out: pypto.Tensor([1, 64], pypto.DT_FP32),
):
    rows = x.shape[0]
    pypto.set_vec_tile_shapes(32, 64)
    total = pypto.tensor([1, 64], pypto.DT_FP32)
    for row in pypto.loop(0, rows, 32):
        band = pypto.view(x, [32, 64], [row, 0], valid_shape=[(rows - row).min(32), 64])
        part = pypto.sum(band, 0, keepdim=True)
        if pypto.is_loop_begin(row):
            total[:] = part
        else:
            total[:] = total + part
        if pypto.is_loop_end(row):
            out[:] = total


def column_sums(x):
    out = x.new_empty(1, 64)
    column_sums_kernel(x, out)
    return out


# %%
for rows in (1, 64, 250):
    batch = torch.randn(rows, 64, device=lab.device)
    lab.check(column_sums, lambda x: x.sum(0, keepdim=True), batch, rtol=1e-4, atol=1e-4)

# %% [markdown]
# `is_loop_begin` is true in the first iteration, and `is_loop_end` in the last. An `if` on such a symbolic
# value is not decided while recording. PyPTO records the body once for each path through it, and the AI CPU
# chooses a path in each iteration.
#
# **Predict:** with 250 rows there are eight iterations. What will their swimlane look like?

# %%
lab.simulate(column_sums, batch)

# %% [markdown]
# The tasks run one after another, because each iteration needs the total of the previous one. At most one
# core works at any moment, and no tile shape can change that. Only a different loop helps: fewer iterations
# wait less often, and independent iterations can run at the same time.
#
# ## Break it on purpose
#
# With a dynamic axis, your users will send sizes that you did not test. This kernel counts its bands with
# `//`. **Predict:** which of the two checks fails?


# %%
@pypto.frontend.jit
def double_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
):
    pypto.set_vec_tile_shapes(32, 64)
    for band in pypto.loop(x.shape[0] // 32):
        pypto.assemble(pypto.view(x, [32, 64], [band * 32, 0]) * 2.0, [band * 32, 0], out)


def double(x):
    out = torch.empty_like(x)
    double_kernel(x, out)
    return out


lab.check(double, lambda x: 2 * x, batch[:224])
lab.check(double, lambda x: 2 * x, batch, expect="unwritten-output")

# %% [markdown]
# 224 rows are exactly seven bands. With 250, the division still gives seven, and the last 26 rows are never
# written.

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): any number of rows
#
# Repair that kernel: set `bands` so that it is right for every number of rows. `rows` is a symbolic scalar,
# which supports `+`, `-`, `*` and `//`.


# %% tags=["exercise"]
@pypto.frontend.jit
def twice_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
    out: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
):
    rows = x.shape[0]
    pypto.set_vec_tile_shapes(32, 64)
    # BEGIN SOLUTION
    bands = (rows + 31) // 32
    # STUB: bands = rows // 32
    # END SOLUTION
    for band in pypto.loop(bands):
        pypto.assemble(pypto.view(x, [32, 64], [band * 32, 0]) * 2.0, [band * 32, 0], out)


def twice(x):
    out = torch.empty_like(x)
    twice_kernel(x, out)
    return out


lab.exercise("09-any-rows", twice)

# %% [markdown] tags=["hint"]
# Round the division up, as `triton.cdiv` does. 32 rows need one band, and 33 need two.

# %% [markdown] tags=["solution"]
# `pypto.ceildiv(rows, 32)` computes the same, and `pypto.loop(0, rows, 32)` avoids the division. PyPTO works
# out the valid shape of the last view itself.

# %% [markdown]
# ## Is it fast?
#
# Finally we compare two tile shapes of `minimum` with torch, on 2²¹ elements.

# %%
x, y = torch.empty(2, 2048, 1024, device=lab.device)
small_tiles = partial(minimum, view=(64, 64), tile=(64, 64))
lab.profile({"pypto, 64×64": small_tiles, "pypto, 128×128": minimum, "torch": torch.minimum}, x, y)

# %% tags=["figures"]
small, large, builtin = _.simulated.duration_us
quoted("the larger tile is much faster", small > 2 * large)
quoted("take a similar time", 0.5 < large / builtin < 2)

# %% [markdown]
# All three move the same bytes. The two PyPTO times come from PyPTO's cost model, so we can compare them
# directly: the larger tile is much faster. **The simulated time of torch comes from a different model**, this
# course's timing model, for a chip with fewer cores. So we can say only that the tuned kernel and torch take a
# similar time. On an NPU the plot also shows measured times, and those decide.
#
# PyPTO's model is also simpler than the chip. It gives a tile the same cost whether its rows are contiguous
# in memory or not, and it counts a whole view even if little of it is valid. Use it to reject bad choices,
# and measure close ones on a device.
#
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): the maximum of each column
#
# `x` has 64 columns and any number of rows from 1 up. Finish the kernel so that `out[0, c]` is the largest
# value in column `c`. `pypto.amax(tensor, axis, keepdim=True)` takes the maximum along an axis.


# %% tags=["exercise"]
@pypto.frontend.jit
def column_max_kernel(
    x: pypto.Tensor([pypto.DYNAMIC, 64], pypto.DT_FP32),
    out: pypto.Tensor([1, 64], pypto.DT_FP32),
):
    rows = x.shape[0]
    pypto.set_vec_tile_shapes(32, 64)
    # BEGIN SOLUTION
    best = pypto.tensor([1, 64], pypto.DT_FP32)
    for row in pypto.loop(0, rows, 32):
        band = pypto.view(x, [32, 64], [row, 0], valid_shape=[(rows - row).min(32), 64])
        part = pypto.amax(band, 0, keepdim=True)
        if pypto.is_loop_begin(row):
            best[:] = part
        else:
            best[:] = pypto.maximum(best, part)
        if pypto.is_loop_end(row):
            out[:] = best
    # END SOLUTION


def column_max(x):
    out = x.new_empty(1, 64)
    column_max_kernel(x, out)
    return out


lab.exercise("09-column-max", column_max)

# %% [markdown] tags=["hint"]
# Follow `column_sums_kernel`: reduce each band to one row, and carry one row from each iteration to the next.

# %% [markdown] tags=["hint"]
# Do not start from zeros, since a column may be all negative. Start from the first band's result, and update
# with `best[:] = pypto.maximum(...)`.

# %% [markdown] tags=["solution"]
# The valid shape excludes the rows past the end from `amax`. The first iteration gives the starting value, so
# we compare only values from the data. `best[:] =` carries the result to the next iteration, and only the
# last iteration moves it to `out`.

# %% [markdown] tags=["task"]
# ### Exercise 5 (hard): a flat matrix product
#
# When a language model writes one word for each of 32 users, it multiplies a 32×1024 matrix by a large one, here
# 1024×1536. Write the kernel, for float16 matrices of any size and a float32 result, so that this product takes at
# most **17,000** simulated cycles, which is about 9.4 µs. The lesson's 128×128×128 tiles take about twice that.


# %% tags=["exercise"]
@pypto.frontend.jit
def flat_kernel(
    a: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP16),
    b: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP16),
    out: pypto.Tensor([pypto.STATIC, pypto.STATIC], pypto.DT_FP32),
):
    # BEGIN SOLUTION
    m, k, n = 32, 512, 64
    pypto.set_cube_tile_shapes([m, m], [k, k], [n, n])
    for row in pypto.loop(0, a.shape[0], m):
        for column in pypto.loop(0, b.shape[1], n):
            rows = pypto.view(a, [m, a.shape[1]], [row, 0])
            columns = pypto.view(b, [b.shape[0], n], [0, column])
            pypto.assemble(pypto.matmul(rows, columns, pypto.DT_FP32), [row, column], out)
    # END SOLUTION


def flat(a, b):
    out = a.new_empty(a.shape[0], b.shape[1], dtype=torch.float32)
    flat_kernel(a, b, out)
    return out


lab.exercise("09-flat-matmul", flat)

# %% [markdown] tags=["hint"]
# Start from `matmul_kernel`, and simulate it on these shapes. How many of the 24 cube cores have a task, and how
# many loads does each task make?

# %% [markdown] tags=["hint"]
# The number of tasks is (32 / *m*) × (1536 / *n*). Choose *m* and *n* to make it 24.

# %% [markdown] tags=["hint"]
# Now choose the largest *k* that fits. A *k*×*n* tile of `b`, at 2 bytes an element, must fit 64 KiB.

# %% [markdown] tags=["solution"]
# There are only 32 rows, so we can distribute the work only by columns. *n* = 64 gives one task to each of
# the 24 cores. A small *n* leaves space in L0 for a large *k*: 512 × 64 × 2 bytes is exactly 64 KiB. Each
# task then makes two steps along *k* instead of eight, so it has a quarter of the loads, and of their fixed
# cost.

# %% [markdown]
# ## Recap
#
# PyPTO turns a loop body into tiles, tiles into blocks, and blocks into tasks, which the AI CPU distributes
# to the cores. We want few waves of large tasks on all the cores. Each cause of idle cores looks different in
# a swimlane.
#
# | You see | The cause | The fix |
# | --- | --- | --- |
# | Many waves, with white gaps between them | The tasks are short, and the cores wait for the AI CPU | Larger tiles |
# | Empty rows, or a last wave on only a few cores | There are fewer tasks than cores in that wave | A number of tasks that is a multiple of the number of cores |
# | One task at a time | Each task needs the result of the previous one | Fewer iterations, or independent ones |
#
# This course's page `docs/pypto.md` has two more ways to get fewer tasks: `loop_unroll`, and merging tasks in
# the compiler.
#
# **Next:** [10 · Profiling](10_profiling.ipynb). Huawei's PyPTO manual, in Chinese, describes the graphs and the
# scheduling in
# [its programming model](https://github.com/hicann/pypto/blob/53360a9f5f718c3086275f458db10a71eb346bab/docs/tutorials/introduction/program_paradigms.md).
# It also has a
# [guide to tuning](https://github.com/hicann/pypto/blob/08cec41e4487d545badce84c9e8aa1b142dae2eb/docs/tutorials/debug/performance.md).
