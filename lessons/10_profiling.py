# %% [markdown]
# # 10 · Profiling
#
# Your kernel is right, it fits, and you want to know whether it is fast. So you put a timer around it, and
# you read 60 µs. Is that good? Perhaps the kernel ran for only 2 of those microseconds. Perhaps it ran for
# all 60, and no kernel could be faster. Until you know which is true, you cannot tell whether more tuning
# will help.
#
# By the end of this lesson you will be able to time a kernel correctly, and find its bottleneck in Ascend's
# profiler or in a simulation. You will also calculate how fast it could be, and search for its best block
# size. You need the addition of [lesson 01](01_elementwise.ipynb), the pipes of [lesson
# 06](06_unified_buffer.ipynb), and the scalar unit of [lesson 07](07_vector_or_scalar.ipynb).

# %% tags=["setup"]
import npulab as lab

import tempfile
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from IPython.display import display

# %% [markdown]
# Our example is the addition that you already know. We check it first, as always, because the speed of a
# wrong kernel does not matter.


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
# So far, `lab.profile` has shown device time, simulated or measured. With `clock="host"` it shows the
# measured host time. It warms up, synchronises, and reports the **median** of up to 30 calls, which is the
# middle one when they are sorted. One call that the operating system interrupts changes an average, but not a
# median. The thin black line shows the range of the middle half of the calls.
#
# **Predict:** the second case below has 64 times as many elements as the first. Will it take 64 times as
# long?

# %%
large = 2**20 if lab.backend == "cpu" else 2**26  # enough to keep this machine busy
cases = {f"{n:,} elements": (vector(n), vector(n)) for n in (64, 4096, large)}
lab.profile({"triton": add, "torch": torch.add}, cases=cases, clock="host")

# %% [markdown]
# No. The two small cases take about the same time, because both are mostly fixed cost. Only the large case
# spends most of its time on the addition itself.
#
# On a device, the plot also shows the device time. For the small cases, the host time is several times the
# device time. Triton's launcher is Python, so Triton has a longer host time than torch even when its kernel is
# equally fast. On `cpu` there is no device time to measure. The host times there are those of our executor, the
# program that runs a kernel step by step. They say nothing about an NPU, but they also have a fixed cost for
# each call.
#
# The effect is large on a real NPU. Huawei published a profile of a training step. In it, a multiplication of
# 4,096 elements ran for **1.7 µs**, after its stream had been idle for **90 µs**. A kernel twice as fast
# would shorten the total by less than 1%. Such code is **launch-bound**, and the fix is fewer launches: fuse
# kernels, or move a Python loop into the kernel.
#
# ## Ascend's profiler
#
# On an NPU, `lab.profile` runs the following code for you. To profile a whole network you need to write it
# yourself, so here it is in full.
#
# ```python
# from torch_npu import profiler
#
# with profiler.profile(
#     activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
#     schedule=profiler.schedule(skip_first=10, wait=0, warmup=3, active=30, repeat=1),
#     on_trace_ready=profiler.tensorboard_trace_handler("result"),
#     record_shapes=True,
#     experimental_config=profiler._ExperimentalConfig(
#         profiler_level=profiler.ProfilerLevel.Level1,
#         aic_metrics=profiler.AiCMetrics.PipeUtilization,
#     ),
# ) as capture:
#     for _ in range(10 + 3 + 30):
#         add(x, y)
#         torch.npu.synchronize()
#         capture.step()
# ```
#
# The schedule counts calls of `step`. It ignores the first 10, uses 3 to warm up the profiler itself, and
# records 30. The recording is called a **capture**. It is a new folder under `result`, in which the file
# `ASCEND_PROFILER_OUTPUT/kernel_details.csv` has a row for every kernel that ran.
#
# `Level1` with `PipeUtilization` adds the most useful columns of this file. Recall that a vector core has
# several pipes. MTE2 loads, the vector unit computes, and MTE3 stores. The scalar unit runs the loops, and
# whatever the vector unit cannot do. A **pipe ratio** is the share of the core's time in which one pipe was
# working. `aiv_mte2_ratio` is the ratio of MTE2 in the vector cores (`aiv`). Columns that start with `aic`
# belong to the cube cores.
#
# Below are the durations and ratios of four built-in operators, measured on real NPUs. We quote them, with
# shortened names, from test data that Huawei publishes under the Mulan PSL v2 licence, in its tools
# `Ascend/msprof-analyze` (the addition) and `Ascend/msinsight` (the others). We write them to a file, as the
# profiler would, and open that file with `lab.read_profile`.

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
# ## Reading pipe ratios
#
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

# %% [markdown]
# ### Your own capture
#
# If you have a capture, or a colleague with an NPU can send you one, put its path in the next cell. It may be
# the result folder, a `kernel_details.csv`, or an `op_summary_*.csv` from the command-line profiler `msprof`.
# Start at the top of the plot, because the kernel with the largest *total* time is the best one to improve.
# In a terminal, `npulab profile PATH` prints the same summary.

# %%
my_capture = ""  # such as "result"
if my_capture:
    display(lab.read_profile(my_capture))

# %% [markdown]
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

# %% [markdown]
# Read a simulation from the top, in four steps.
#
# | Step | Look at | Here |
# | --- | --- | --- |
# | 1. How much can we gain? | The title gives the simulated time and the **roofline bound**, the shortest time that the chip allows for this work. | The time is about six times the bound. |
# | 2. What limits the kernel? | The next line names the bottleneck, and the source line that causes most of it. | A transfer pipe. |
# | 3. Are all the cores used? | The upper panel has a row for each core. | Only 8 of the 40 cores work. |
# | 4. What does one core do? | The lower panel shows the pipes at the start of one program, with their ratios for the whole run. | After the start, both transfer pipes are always busy. |
#
# The ratios alone would suggest that this kernel is memory-bound and cannot be faster. The roofline bound
# shows that it can. A pipe also counts as busy while it waits for the latency of a small transfer. Now we fix
# both settings.

# %%
simulation = lab.simulate(partial(add, programs=40, block=4096), a, b)
simulation

# %% [markdown]
# All the cores work, and they finish at the dashed line. The bottleneck is now the memory bandwidth, which
# all cores share. No other setting can make this kernel faster.
#
# The same figures are available as `simulation.duration_us`, `.roofline_us`, `.pipes_us` and `.bottleneck`,
# and `print(simulation)` gives a summary as text. To zoom in, save a trace for **Perfetto**, a viewer for
# timelines. Put a new file name in the next cell, and open the file at <https://ui.perfetto.dev>. Each
# operation there is labelled with its source line.

# %%
trace_file = ""  # such as "add.json"
if trace_file:
    simulation.save_perfetto(trace_file)

# %% [markdown]
# ### The error of the model
#
# A simulated time is not a measurement. We fitted the timing model to times that other people measured on Ascend
# chips. On 18 Triton kernels, its typical error is a factor of 1.1, and its largest is about 1.5. On Huawei's
# own operators the typical error is 1.3, and the largest is over 3. Most of those times were used for the
# fit, so expect larger errors on other kernels. For example, the model gives about 14 µs for Huawei's
# addition above, and the measured time was 26.8 µs.
#
# So **treat a difference of less than 1.5 times as no difference**, unless the byte counts explain it. The
# model also leaves out the host time, so it cannot show that code is launch-bound. In a profile, a `*` marks
# a torch operator for which we have no measurement at all. The course's page `docs/timing-model.md` lists
# what is checked and what is not. Use the model to find large problems, and use a device to decide between
# close candidates.

# %% [markdown]
# ## The roofline: how fast could it be?
#
# You can calculate a roofline bound yourself, from two numbers about the chip. Its **bandwidth** is the
# number of bytes a second that can move between global memory and the cores, for loads and stores together.
# Its **peak** is the number of operations a second that the vector units can do. The examples in Huawei's
# profiling guide use 1.8 TB/s and 11.06 trillion float32 operations a second, so we use them too. Your chip's
# figures may be lower. Our timing model uses about 1.1 TB/s for large tensors on a 910B3, which was fitted to
# measurements. Its peak is lower too.
#
# Moving the bytes takes some time, and the arithmetic takes some time. In the best case the two overlap
# completely. Then the kernel takes as long as the slower of them.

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
# intensities, we need a kernel with an adjustable amount of arithmetic. This one sums the series 1 + x + x² +
# … up to a chosen **degree**, the highest power, with one multiplication and one addition for each degree. It
# moves 8 bytes an element for any degree, so its intensity is 2 × degree ÷ 8.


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

# %% [markdown]
# All four move the same bytes. Degrees 1 and 4 have the same simulated time, because both are memory-bound.
# From 128 to 512 the time grows four times, as the arithmetic does. The pipe ratios agree: the busiest pipe
# changes from a transfer pipe to the vector unit. The two compute-bound kernels stay above their bound,
# because the bound assumes one cycle for each step of the vector unit, and some steps take more.
#
# There is one more thing to know. Calculate the shortest time for Huawei's large multiplication, which took
# 27.5 µs.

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
# ## Search with the timing model
#
# The roofline says how much we can gain, but not which settings gain it. `lab.tune` searches for them in the
# timing model. It starts from the values that you give, and tries one program for each core. Then it doubles
# and halves each value for as long as the simulated time improves. We start from the two bad settings that we
# simulated above, on a quarter of the elements.

# %%
lab.tune(add, *torch.empty(2, 2**24, device=lab.device), programs=8, block=256)

# %% [markdown]
# After a few trials, the search reaches the roofline bound, with one program for each core and a larger block.
# Several settings have the same simulated time, and the search keeps the first that it found. The result's
# `.best.settings` holds that one. The search also runs its best setting and its first one, and never chooses a
# setting that changes the result. But it has no reference, so run `lab.check` with the settings that you
# choose.
#
# ## Search with Triton's autotuner
#
# `lab.tune` is a tool of this course, and you run it while you write a kernel. Triton has its own search,
# called **autotuning**, which runs on the machine where the kernel is used. You give `triton.autotune` a list
# of **configurations**. Each is a set of values for the kernel's constants. On the first launch it compiles
# and times every configuration, and stores the fastest. It tunes again when the dtypes change, or when an
# argument that is named in `key` changes.
#
# It is usually written as a decorator above `@triton.jit`. Here we wrap the kernel that we already have.

# %% tags=["kernel"]
BLOCKS = [triton.Config({"BLOCK": block}) for block in (128, 1024, 4096)]
tuned_add_kernel = triton.autotune(configs=BLOCKS, key=["n"])(add_kernel)


def tuned_add(x, y):
    out = torch.empty_like(x)
    n = x.numel()

    def grid(constants):
        return (min(lab.vector_cores, triton.cdiv(n, constants["BLOCK"])),)

    tuned_add_kernel[grid](x, y, out, n)
    return out


# %% [markdown]
# Two things changed in the launcher. It no longer passes `BLOCK`. And the grid is now a function, because it
# depends on a block that is not chosen yet. Triton calls that function with the constants of each
# configuration.

# %%
lab.check(tuned_add, torch.add, x, y)

fixed = {f"BLOCK={block}": partial(add, block=block) for block in (128, 1024, 4096)}
lab.profile(fixed | {"autotuned": tuned_add}, a, b)

# %% [markdown]
# The autotuned version runs one of the other three, so its time equals the time of that one. The search
# itself is not in the plot, because it happens only in the first call. `tuned_add_kernel.best_config` holds
# the chosen configuration.
#
# On a device, the autotuner runs each configuration many times and measures it. Other work on the same device
# can disturb that choice. On `cpu`, it runs each configuration once, and ranks them by their simulated time
# on a 910B3. That choice is a good start for an NPU, but it has the error of the model. A choice that was
# made on a GPU says nothing about Ascend.
#
# **What is different on Ascend.** GPU examples tune `num_warps` and `num_stages`. They set how a GPU's threads
# share a tile, and how early they start their loads. Triton-Ascend's autotuner does not support these two.
# (From 3.2.2, `num_stages=1` switches double buffering off, so remove it from a kernel that you port.) Tune the
# block sizes and double buffering instead, as in `triton.Config({"BLOCK": 16384, "multibuffer": False})`. The
# autotuner skips a configuration that overflows the UB, so the list may include blocks that are too large for
# some dtypes. By default it times a launch between two markers in the stream, which is not precise for a kernel
# of a few microseconds. With the environment variable `TRITON_BENCH_METHOD=npu` it uses the profiler, but the
# search is much slower. From 3.2.1, first `import triton.backends.ascend.runtime`, which has the autotuner that
# reads this variable.
#
# ## Break it on purpose
#
# This kernel sums a vector as in [lesson 03](03_atomics.ipynb), with one atomic addition for each block. It
# was right before we added the autotuner.
#
# **Predict:** what does it return for 64 ones?


# %%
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

# %% [markdown] tags=["task"]
# ## Exercises
#
# ### Exercise 1 (easy): launch-bound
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
# ### Exercise 2 (medium): tune an update in place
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
# ### Exercise 3 (hard): move fewer bytes
#
# Return `x * gain + bias`, where `x` is a contiguous float32 matrix of up to 40,000 columns, and `gain` and
# `bias` have one entry for each column. The obvious kernel loops along each row, and loads `gain` and `bias`
# again for every row. It moves 16 bytes an element, and about 8 are enough. Write one launch, of at most
# `lab.vector_cores` programs. It must read `x` once, write the result once, and load each entry of `gain` and
# `bias` at most once *for each program*. Whole rows do not fit in the UB.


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
# ### Exercise 4 (hard): find the bottlenecks, and beat a time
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
# of their time on latency. With all three fixed, the kernel reaches the roofline bound, at about 500 µs on a
# 910B3. A simulation names only the largest bottleneck, so simulate again after each fix.

# %% [markdown]
# ## Recap
#
# Warm up, synchronise, and take a median. Host time includes the launch overhead, which is most of the time
# of a small kernel. So judge a kernel by its device time. The largest pipe ratio shows the bottleneck, and
# the roofline bound shows how much you can still gain. A simulation gives both without a device, but a
# difference of less than 1.5 times may be only the error of the model. `lab.tune` and the autotuner search
# for good settings. Remember that the autotuner's trials are real launches.
#
# **Next:** [11 · Softmax and RMSNorm](11_softmax_and_norm.ipynb). Huawei's [profiling
# guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/debug_guide/profiling.md)
# also covers `msprof op`, which profiles the instructions of a single kernel. Its [autotuning
# example](https://github.com/triton-lang/triton-ascend/blob/018b528c172ad88b5c610e289fa77477c6e26ee8/docs/en/examples/06_autotune_example.md)
# shows how to generate the configurations automatically.
