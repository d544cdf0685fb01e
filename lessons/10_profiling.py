# %% [markdown]
# # 10 · Profiling
#
# Your kernel is right, it fits, and you want to know whether it is fast. So you put a timer around it, and
# you read 60 µs. Is that good? Perhaps the kernel ran for only 2 of those microseconds. Perhaps it ran for
# all 60, and no kernel could be faster. Until you know which is true, you cannot tell whether more tuning
# will help.
#
# By the end of this lesson you will be able to time a kernel correctly, find its bottleneck in Ascend's
# profiler or in a simulation, and calculate how fast it could be. You need the pipes of
# [lesson 06](06_unified_buffer.ipynb), and the scalar unit of [lesson 07](07_vector_or_scalar.ipynb).

# %% tags=["setup"]
import npulab as lab

import tempfile
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl

# %% [markdown]
# Our example is the addition that you already know. We check it first, as always, because the speed of a
# wrong kernel does not matter.
#
# $$
# \mathrm{out}_i = x_i + y_i
# $$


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
    x, y = x.contiguous(), y.contiguous()
    out = torch.empty_like(x)
    n = x.numel()
    grid = (min(programs, triton.cdiv(n, block)),)
    add_kernel[grid](x, y, out, n, BLOCK=block, **options)
    return out


# %%
def vector(n):
    return torch.randn(n, device=lab.device)


x, y = vector(100_000), vector(100_000)
lab.check(add, torch.add, x, y)

# %% [markdown]
# ## Two clocks
#
# Most people write this timer first. It has two mistakes.
#
# ```python
# start = time.perf_counter()
# add(x, y)
# seconds = time.perf_counter() - start
# ```
#
# First, the first call of a kernel compiles it, which can take seconds. So a timer needs some untimed calls
# before it: a **warm-up**. Second, a launch is **asynchronous**. The **host**, the CPU that runs your Python,
# only puts the kernel in a queue, called a **stream**. It continues with the next line while the device runs
# the kernels in the queue. So our timer may stop before the kernel has started. To wait until the device is
# done, call `torch.npu.synchronize()` before you read the clock.
#
# With both mistakes fixed, the timer is correct. But look at what it now measures.

# %%
lab.draw("two_clocks")

# %% [markdown]
# **Host time** lasts from your call until the result is ready. It includes running the launcher's Python,
# allocating the output, finding the compiled kernel and sending it to the device. This **launch overhead** is
# about the same for every launch, even when the kernel has little work. **Device time** is the time of the
# kernel alone. A **profiler** gets it from timestamps that the device records when each kernel starts and
# ends.
#
# With `clock="host"`, `lab.profile` shows the measured host time. It warms up, synchronises, and reports the
# **median** of up to 30 calls: the middle one, which a single interrupted call does not change.
#
# **Predict:** the second case below has 64 times as many elements as the first. Will it take 64 times as
# long?

# %%
large = 2**20 if lab.backend == "cpu" else 2**26  # enough to keep this machine busy
cases = {f"{n:,} elements": (vector(n), vector(n)) for n in (64, 4096, large)}
lab.profile({"triton": add, "torch": torch.add}, cases=cases, clock="host")

# %% [markdown]
# No. The second case takes about as long as the first, because both are mostly fixed cost. Only the large case
# spends most of its time on the addition itself.
#
# On a device, the plot also shows the device time, which is far shorter for the small cases. On `cpu`, the
# times are those of our executor, the program that runs a kernel step by step. They say nothing about an NPU,
# but they also have a fixed cost for each call.
#
# The effect is large on a real NPU. Huawei published a profile of a training step. In it, a multiplication of
# 4,096 elements ran for **1.7 µs**, after its stream had been idle for **90 µs**. A kernel twice as fast
# would shorten the total by less than 1%. Such code is **launch-bound**, and the fix is fewer launches: fuse
# kernels, or move a Python loop into the kernel.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): one launch for two
#
# `add(add(x, y), z)` pays the launch overhead twice. Finish this kernel, which computes the same in one
# launch.


# %% tags=["exercise"]
@triton.jit
def add_three_kernel(x_ptr, y_ptr, z_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        total = tl.load(x_ptr + offsets, mask=mask) + tl.load(y_ptr + offsets, mask=mask)
        # BEGIN SOLUTION
        total += tl.load(z_ptr + offsets, mask=mask)
        # END SOLUTION
        tl.store(out_ptr + offsets, total, mask=mask)


def add_three(x, y, z):
    out = torch.empty_like(x)
    add_three_kernel[(lab.vector_cores,)](x, y, z, out, len(x), BLOCK=4096)
    return out


lab.exercise("10-add-three", add_three)

# %% [markdown] tags=["hint"]
# Add `z` while the sum is still in the UB.

# %% [markdown] tags=["solution"]
# For small tensors this halves the host time. For large ones it gains too: the kernel moves four tensors,
# where two launches move six.

# %% [markdown]
# ## Reading pipe ratios
#
# Once the device time matters, we ask where it goes. On an NPU, `lab.profile` runs Ascend's profiler,
# `torch_npu.profiler`. Its recording is called a **capture**, and has a row for every kernel that ran. The
# most useful columns are the pipe ratios. A **pipe ratio** is the share of a core's time in which one pipe
# was working. For example, `aiv_mte2_ratio` is the ratio of MTE2, the pipe that loads, in the vector cores
# (`aiv`).
#
# Below are the durations and ratios of four built-in operators, measured on real NPUs. We quote them, with
# shortened names, from test data that Huawei publishes under the Mulan PSL v2 licence, in its tools
# `Ascend/msprof-analyze` (the addition) and `Ascend/msinsight` (the others). We write them to a file, as the
# profiler would, and open that file with `lab.read_profile`.
#
# **Predict:** read the numbers in the cell first. Which pipe limits each operator?

# %%
rows = """\
Name,Duration(us),aiv_mte2_ratio,aiv_vec_ratio,aiv_mte3_ratio,aiv_scalar_ratio
Add (4.2M bf16),26.780,0.842,0.247,0.132,0.056
Mul (16.8M fp32),27.461,0.648,0.157,0.736,0.171
Mul (4096 fp32),1.720,0.231,0.037,0.215,0.316
MaxPoolGrad,109.942,0.170,0.114,0.020,0.788
"""
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "huawei_samples.csv")
    file.write_text(rows)
    samples = lab.read_profile(file)
samples

# %% [markdown]
# The bars are the durations, and the table beside them holds the ratios. The ratios in a row can add up to
# more than 1, because the pipes work at the same time. So **never add ratios**. Look for the largest one. A
# kernel cannot finish before its busiest pipe does, so that pipe is the **bottleneck**. Making any other pipe
# faster gains almost nothing.
#
# In the addition, MTE2 works 84% of the time and the vector unit 25%. So the vector unit mostly waits for
# data. The large multiplication (`Mul`) reads one tensor and writes one, and both transfer pipes are busy. The
# gradient of max-pooling (`MaxPoolGrad`) is different: the scalar unit works 79% of the time, and no other pipe
# reaches 20%. The scalar loops of lesson 07 look like this. In the small multiplication no pipe works even a
# third of the time, because starting the kernel takes most of it.
#
# | The busiest pipe | The likely cause | What to try |
# | --- | --- | --- |
# | MTE2 or MTE3 | the kernel is memory-bound, or its transfers are small | use larger blocks; move fewer bytes: fuse, reuse what is in the UB, use a narrower dtype |
# | vector or cube | the kernel is compute-bound: arithmetic limits its speed | do less arithmetic, if that is possible |
# | scalar | a scalar loop, or many tiny blocks | the rewrites of lesson 07, or larger blocks |
# | none, in a short kernel | the fixed cost of starting | fewer, larger launches |
# | none, in a long kernel | the pipes wait for each other | double buffering (lesson 06) |
#
# `lab.read_profile` also opens a real capture's folder, perhaps one from a colleague who has an NPU. This
# course's page `docs/profiles.md` has the code that makes one, for a kernel or for a whole network.
#
# ## Reading a simulation
#
# A profiler needs a device. Without one, `lab.simulate` predicts the device time and the pipe ratios from the
# compiler's output. It needs no values, so the inputs can come from `torch.empty`. We give it an addition
# with two bad settings.
#
# **Predict:** the launch has 8 programs and blocks of 256. Which pipe will be the busiest?

# %%
a, b = torch.empty(2**26, device=lab.device), torch.empty(2**26, device=lab.device)
lab.simulate(partial(add, programs=8, block=256), a, b)

# %% tags=["figures"]
quoted("Several times the bound", 3 < _.duration_us / _.roofline_us < 15)
quoted("Only 8 of the 40 cores work", _.longest.cores, lab.vector_cores, within=0)

# %% [markdown]
# Read a simulation in four steps.
#
# | Step | Look at | Here |
# | --- | --- | --- |
# | 1. How much can we gain? | The title gives the simulated time and the **roofline bound**, the shortest time that the chip allows for this work. | Several times the bound. |
# | 2. Are all the cores used? | The upper panel has a row for each core. | Only 8 of the 40 cores work. |
# | 3. What does one core do? | The lower panel shows the pipes at the start of one program, with their ratios for the whole run. | The transfer pipes are the busiest. |
# | 4. What should we change? | Each piece of **advice** names a cause, a change to try, and the most that it can save. These shares overlap, so do not add them. | More programs, and larger transfers. |
#
# The ratios alone would suggest that this kernel is memory-bound and cannot be faster. The roofline bound
# shows that it can. A pipe also counts as busy while it waits for the latency of a small transfer. Now we
# follow the advice.

# %%
simulation = lab.simulate(partial(add, programs=40, block=4096), a, b)
simulation

# %% tags=["figures"]
quoted("they finish close to the dashed line", _.duration_us < 1.15 * _.roofline_us)

# %% [markdown]
# All the cores work, and they finish close to the dashed line. The limit is now the memory bandwidth, which
# all cores share. A program can read the same facts from `simulation.duration_us`, `.roofline_us`,
# `.bottleneck` and `.advice`.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): follow the advice
#
# Run this cell once, to define `gate`. Then run `lab.simulate(gate, torch.empty(2**22, device=lab.device))`
# in a new cell, and follow its advice. At that size, the simulated time must be at most **16 µs**. (On
# `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
@triton.jit
def gate_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n)
        tl.store(out_ptr + offsets, x * tl.sigmoid(x), mask=offsets < n)


def gate(x):
    # BEGIN SOLUTION
    programs, block = lab.vector_cores, 4096
    # STUB: programs, block = 44, 256
    # END SOLUTION
    out = torch.empty_like(x)
    gate_kernel[(programs,)](x, out, len(x), BLOCK=block)
    return out


lab.exercise("10-advice", gate)

# %% [markdown] tags=["hint"]
# Change one thing, and simulate again. In the upper panel, what do most cores do in the second half of the
# time?

# %% [markdown] tags=["solution"]
# With 44 programs on 40 cores, four cores run a second program while the others are idle. That nearly doubles
# the time, although every core is used. The small block was the second cause.

# %% [markdown]
# ### The error of the model
#
# A simulated time is not a measurement. We compare the timing model with times that other people measured on
# Ascend chips. On kernels that were left out of its fit, its typical error is a factor of 1.2, and its
# largest is 1.9. That is for times from a device's own clock, on a named chip. Against other published times,
# the error is larger. The page `docs/timing-model.md` has the method, and lists what is not checked.
#
# So **treat a difference of less than 1.3 times as no difference**, unless the byte counts explain it. The
# model also leaves out the host time, so it cannot show that code is launch-bound. Use it to find large
# problems, and use a device to decide between close candidates.
#
# ## The roofline: how fast could it be?
#
# You can calculate a roofline bound yourself, from two numbers about the chip. Its **bandwidth** is the
# number of bytes a second that can move between global memory and the cores. Its **peak** is the number of
# operations a second that the vector units can do. In the best case, moving and computing overlap completely,
# and the kernel takes as long as the slower of them.
#
# $$
# t \ge \max\left( \frac{\mathrm{bytes}}{\mathrm{BANDWIDTH}}, \frac{\mathrm{operations}}{\mathrm{PEAK}} \right)
# $$
#
# We take 1.8 TB/s and 11.06 trillion float32 operations a second from the examples in Huawei's profiling
# guide. Your chip's figures may be lower, and those of our timing model are.

# %%
BANDWIDTH, PEAK = 1.8e12, 11.06e12


def shortest_time(bytes_moved, operations):
    moving, computing = 1e6 * bytes_moved / BANDWIDTH, 1e6 * operations / PEAK
    return f"at least {max(moving, computing):.1f} µs: {moving:.1f} to move, {computing:.1f} to compute"


n = 4_194_304  # Huawei's addition: two loads and a store of 2 bytes, and one operation, for each element
shortest_time(bytes_moved=3 * 2 * n, operations=n)

# %% [markdown]
# That addition took 26.8 µs. So by these figures, no rewrite could make it twice as fast, and faster
# arithmetic would gain almost nothing. Both figures are limits and not predictions: the vector unit was busy
# for a quarter of the time, which is much longer than 0.4 µs.
#
# One property of the kernel decides which limit applies. Its **arithmetic intensity** is the number of
# operations for each byte that it moves. A float32 addition does 1 operation for 12 bytes. To see high
# intensities, we need a kernel with an adjustable amount of arithmetic. This one sums a series up to a chosen
# **degree**, its highest power.
#
# $$
# \mathrm{total} = 1 + x + x^2 + \cdots + x^{\mathrm{DEGREE}}
# $$
#
# Each degree costs one multiplication and one addition. The kernel moves 8 bytes an element for any degree,
# so its intensity is 2 × degree ÷ 8.


# %% tags=["kernel"]
@triton.jit
def series_kernel(x_ptr, out_ptr, n, DEGREE: tl.constexpr, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        x = tl.load(x_ptr + offsets, mask=mask)
        total = tl.full((BLOCK,), 1.0, tl.float32)
        for _ in range(DEGREE):
            total = total * x + 1.0
        tl.store(out_ptr + offsets, total, mask=mask)


def series(x, degree, block=4096):
    out = torch.empty_like(x)
    n = x.numel()
    grid = (min(lab.vector_cores, triton.cdiv(n, block)),)
    series_kernel[grid](x, out, n, DEGREE=degree, BLOCK=block)
    return out


# %%
fractions = torch.rand(10_000, device=lab.device) - 0.5
lab.check(partial(series, degree=4), lambda x: 1 + x + x**2 + x**3 + x**4, fractions)

# %% [markdown]
# If we plot the best possible speed against the intensity, we get the **roofline**.

# %%
degrees = (1, 4, 128, 512)
intensities = {"add": 1 / 12} | {f"degree {degree}": 2 * degree / 8 for degree in degrees}
lab.draw("roofline", BANDWIDTH, PEAK, intensities)

# %% [markdown]
# Under the slope a kernel is **memory-bound**. The bandwidth sets its speed, and extra arithmetic overlaps
# with the transfers. Under the flat part it is **compute-bound**. The two parts meet at the **ridge**, which
# is peak ÷ bandwidth, here about 6 operations a byte. That is about 50 operations on every float32 that is
# loaded and stored. So nearly every elementwise kernel is memory-bound, and fusion helps because it raises
# the intensity. The cube unit has its own, much higher peak, for the matrix products of [lesson
# 12](12_matmul.ipynb).
#
# **Predict:** from degree 1 to 4 the arithmetic grows four times, and from 128 to 512 it grows four times
# again. What happens to the time in each step?

# %%
lab.profile({f"degree {degree}": partial(series, degree=degree) for degree in degrees}, a)

# %% tags=["figures"]
one, four, many, most = _.simulated.duration_us
quoted("have about the same simulated time", four < 1.15 * one)
quoted("the time grows about 4 times", most / many, within=0.1)

# %% [markdown]
# All four move the same bytes. Degrees 1 and 4 have about the same simulated time, because both are
# memory-bound. From 128 to 512 the time grows about 4 times, as the arithmetic does. The pipe ratios agree:
# the busiest pipe changes from a transfer pipe to the vector unit. No block size helps such a kernel. It
# needs less arithmetic.

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): less arithmetic
#
# The series of degree 127 is also a product of only seven factors:
#
# $$
# \mathrm{total} = (1 + x)(1 + x^2)(1 + x^4) \cdots (1 + x^{64})
# $$
#
# Write the loop's body: multiply `total` by one factor, and prepare `power` for the next.


# %% tags=["exercise"]
@triton.jit
def product_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        power = tl.load(x_ptr + offsets, mask=offsets < n)
        total = tl.full((BLOCK,), 1.0, tl.float32)
        for _ in tl.static_range(7):
            # BEGIN SOLUTION
            total *= 1 + power
            power *= power
            # END SOLUTION
        tl.store(out_ptr + offsets, total, mask=offsets < n)


def short_series(x):
    out = torch.empty_like(x)
    product_kernel[(lab.vector_cores,)](x, out, len(x), BLOCK=4096)
    return out


lab.exercise("10-short-series", short_series)

# %% [markdown] tags=["hint"]
# `power` starts as `x`. Each factor's power is the square of the one before.

# %% [markdown] tags=["solution"]
# That is 21 operations in place of 254. The intensity falls from about 32 to under 3, which is on the other
# side of the ridge.

# %% [markdown]
# ### Faster than the bound?
#
# Calculate the shortest time for Huawei's large multiplication, which took 27.5 µs.

# %%
n = 4096 * 4096
shortest_time(bytes_moved=2 * 4 * n, operations=n)

# %% [markdown]
# The measured time is much shorter than the limit. The likely reason is that many of the bytes never reached
# global memory. Between that memory and the cores is a large **L2 cache**, which keeps recently used data. It
# may still hold a tensor that the previous kernel wrote, or the tensors that a timing loop uses repeatedly.
# The timing model also uses a higher bandwidth for tensors that fit in the 192 MiB of a 910B3's L2 cache. So
# when a result is faster than the roofline allows, measure again on tensors that are several times larger
# than the cache. `npulab bench` did that for the next plot, on the device that its title names.

# %%
lab.recorded("add", add)

# %% [markdown]
# The dashed line is a *measured* target: the time of a plain copy of the same number of bytes, on the same
# device. It is more realistic than the maker's figure for the bandwidth. When a memory-bound kernel is within
# a few per cent of it, more tuning will not help.
#
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 4 (easy): launch-bound
#
# `scale_rows` multiplies each row of a contiguous float32 matrix by that row's entry in `scales`. Rows have at
# most 1,024 elements. The values are right, but a profile would show a tiny kernel for every row, with the
# device idle in between. Do the same work in one launch, of at most `lab.vector_cores` programs.


# %% tags=["exercise"]
@triton.jit
def scale_rows_kernel(x_ptr, scales_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    # BEGIN SOLUTION
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=col < cols)
        tl.store(out_ptr + row * cols + col, x * tl.load(scales_ptr + row), mask=col < cols)
    # STUB: x = tl.load(x_ptr + col, mask=col < cols)
    # STUB: tl.store(out_ptr + col, x * tl.load(scales_ptr), mask=col < cols)
    # END SOLUTION


def scale_rows(x, scales):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    scale_rows_kernel[(lab.vector_cores,)](x, scales, out, rows, cols, BLOCK=1024)
    # STUB: for row in range(rows):
    # STUB:     scale_rows_kernel[(1,)](x[row], scales[row], out[row], 1, cols, BLOCK=1024)
    # END SOLUTION
    return out


lab.exercise("10-scale-rows", scale_rows)

# %% [markdown] tags=["hint"]
# The loop over rows moves from the launcher into the kernel, and the launcher passes the whole tensors.

# %% [markdown] tags=["hint"]
# Distribute the rows with `for row in range(tl.program_id(0), rows, tl.num_programs(0))`. Row `row` starts at
# offset `row * cols`, and its scale is at `scales_ptr + row`.

# %% [markdown] tags=["solution"]
# The bytes and the arithmetic are the same as before. But there is now one launch overhead in total, and not
# one for each row. The rows also run in parallel now. Each of the old launches had a single program, so it
# used a single core.

# %% [markdown] tags=["task"]
# ### Exercise 5 (hard): move fewer bytes
#
# Return `x * gain + bias`, where `x` is a contiguous float32 matrix of up to 40,000 columns, and `gain` and
# `bias` have one entry for each column. The obvious kernel loops along each row, and loads `gain` and `bias`
# again for every row. It moves 16 bytes an element, and about 8 are enough. Write one launch, of at most
# `lab.vector_cores` programs. It must read `x` once, write the result once, and load each entry of `gain` and
# `bias` at most once *for each program*. A whole row of `x`, `gain` and `bias` together does not fit in the
# UB.


# %% tags=["exercise"]
@triton.jit
def affine_kernel(x_ptr, gain_ptr, bias_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        mask = col < cols
        gain = tl.load(gain_ptr + col, mask=mask)
        bias = tl.load(bias_ptr + col, mask=mask)
        for row in range(tl.program_id(0), rows, tl.num_programs(0)):
            x = tl.load(x_ptr + row * cols + col, mask=mask)
            tl.store(out_ptr + row * cols + col, x * gain + bias, mask=mask)
    # END SOLUTION


def affine(x, gain, bias):
    rows, cols = x.shape
    out = torch.empty_like(x)
    # BEGIN SOLUTION
    affine_kernel[(min(rows, lab.vector_cores),)](x, gain, bias, out, rows, cols, BLOCK=2048)
    # END SOLUTION
    return out


lab.exercise("10-affine", affine)

# %% [markdown] tags=["hint"]
# You need two loops, one over rows and one over blocks of columns. A load can be outside a loop only if it
# does not depend on that loop's variable. Which variable do `gain` and `bias` depend on?

# %% [markdown] tags=["hint"]
# Make the loop over columns the outer one. Load one block of `gain` and `bias`, and use it for all of this
# program's rows before you load the next block.

# %% [markdown] tags=["solution"]
# With the loops exchanged, a block of `gain` and `bias` stays in the UB and is used for many rows. Each
# element of `x` then costs one load and one store. The more rows there are, the smaller the share of `gain`
# and `bias`. The repeated loads of the obvious kernel would mostly come from the L2 cache, but they would
# still use MTE2, the busiest pipe. The matrix product and attention, in lessons 12 and 13, use the same idea:
# keep one operand in the core, and load the other one tile by tile.

# %% [markdown] tags=["task"]
# ### Exercise 6 (hard): find the bottlenecks, and beat a time
#
# `penalise` lowers each score by its distance from the current position: `scores - slope * (now -
# positions)`. `scores` is float32 and `positions` is int64. Both are contiguous, 1-D and of the same length.
# `now` and all positions are between 0 and 100,000,000. The code below is right, but it is slow for three
# separate reasons. Simulate it on 2²⁵ elements, fix the bottleneck, and repeat until the simulated time is at
# most **650 µs**. (On `cuda`, a time to beat is not checked.)


# %% tags=["exercise"]
@triton.jit
def penalise_kernel(scores_ptr, positions_ptr, out_ptr, now, slope, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        scores = tl.load(scores_ptr + offsets, mask=mask)
        positions = tl.load(positions_ptr + offsets, mask=mask)
        # BEGIN SOLUTION
        distances = now - positions.to(tl.int32)
        # STUB: distances = now - positions
        # END SOLUTION
        tl.store(out_ptr + offsets, scores - slope * distances.to(tl.float32), mask=mask)


def penalise(scores, positions, now, slope):
    out = torch.empty_like(scores)
    # BEGIN SOLUTION
    programs, block = lab.vector_cores, 2048
    # STUB: programs, block = 4, 128
    # END SOLUTION
    penalise_kernel[(programs,)](scores, positions, out, now, slope, len(out), BLOCK=block)
    return out


lab.exercise("10-penalise", penalise)

# %% [markdown] tags=["hint"]
# Make two tensors of 2²⁵ elements with `torch.empty`, one of them with `dtype=torch.int64`. Then run
# `lab.simulate(penalise, scores, positions, 5000, 0.5)`, and read it in the four steps of this lesson.

# %% [markdown] tags=["hint"]
# The first bottleneck is a scalar loop from lesson 07. The positions can be above 2²⁴, so choose the type of
# the cast with care. After that, count the cores that work, and look at the size of a transfer.

# %% [markdown] tags=["solution"]
# The int64 subtraction is a scalar loop, and int32 holds these positions exactly. float32 does not: it would
# round two large positions before it subtracts them. The grid used only 4 cores, and blocks of 128 spent most
# of their time on latency. With all three fixed, the kernel is close to the roofline bound. A large cause can
# hide a smaller one, so simulate again after each fix.

# %% [markdown]
# ## Recap
#
# Warm up, synchronise, and take a median. Host time includes the launch overhead, which is most of the time
# of a small kernel. So judge a kernel by its device time. The largest pipe ratio shows the bottleneck, and
# the roofline bound shows how much you can still gain. A simulation gives both without a device, and advises
# what to change. But a small difference between two simulated times may be only the error of the model.
#
# **Next:** [19 · Tuning](19_tuning.ipynb), where a search chooses the settings for us. Huawei's
# [profiling guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/debug_guide/profiling.md)
# also covers `msprof op`, which profiles the instructions of a single kernel.
