# %% [markdown]
# # 00 · Start here
#
# A **kernel** is a small function that runs on an accelerator, on many numbers at once. torch's operations
# are made of kernels. In this course you write your own, for Huawei's Ascend **NPUs** (neural processing
# units). You need Python and a little torch, and you do not need an NPU.
#
# You will finish your first kernel in the next five minutes. Press **Shift+Enter** to run a cell and move to
# the next. If the first cell fails, run `!npulab doctor` in a new cell to learn what to fix.

# %% tags=["setup"]
import npulab as lab  # the course's library; always the first import

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Write one line

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): your first kernel
#
# This kernel is written in **Triton**, a language that looks like Python. It converts temperatures from
# Celsius to Fahrenheit:
#
# $$
# \mathrm{degrees}_i = 1.8 \cdot \mathrm{celsius}_i + 32
# $$
#
# It already loads `celsius` and stores `degrees`. Replace the `...` with one line that computes `degrees`, as
# you would in torch. Then run the cell.


# %% tags=["exercise"]
@triton.jit
def fahrenheit_kernel(celsius_ptr, out_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    celsius = tl.load(celsius_ptr + offsets)  # read all the temperatures
    # BEGIN SOLUTION
    degrees = celsius * 1.8 + 32
    # END SOLUTION
    tl.store(out_ptr + offsets, degrees)  # write all the results


def fahrenheit(celsius):
    out = torch.empty_like(celsius)
    fahrenheit_kernel[(1,)](celsius, out, SIZE=celsius.numel())  # start the kernel
    return out


lab.exercise("00-fahrenheit", fahrenheit)

# %% [markdown] tags=["hint"]
# `celsius` holds all the temperatures, so you need no loop and no index. Begin the line with `degrees =`, and
# indent it like the line above.

# %% [markdown] tags=["solution"]
# Arithmetic in a kernel works on all the elements at once, as it does in torch.

# %% [markdown]
# When the cell says "Solved", you have written a kernel, and it has passed tests on new random data. Now
# change `32` to `23`, and run the cell again to see a test fail. Then undo the change. Every exercise works
# in this way. If you need help, open one hint at a time.
#
# ## A kernel, line by line
#
# Here is the opposite conversion, so that we can read each line:
#
# $$
# \mathrm{celsius}_i = \frac{\mathrm{degrees}_i - 32}{1.8}
# $$


# %% tags=["kernel"]
@triton.jit
def celsius_kernel(degrees_ptr, out_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    degrees = tl.load(degrees_ptr + offsets)  # 1. load
    celsius = (degrees - 32) / 1.8  # 2. compute
    tl.store(out_ptr + offsets, celsius)  # 3. store


# %% [markdown]
# `@triton.jit` means that Python will not run this function. Triton reads its source and compiles it when it
# is first used ("jit" means just in time). Huawei's version, **Triton-Ascend**, compiles for the NPU. Its
# last steps are done by a second program, `ascendnpu-ir`, which we call **Huawei's compiler**.
#
# A kernel does not receive tensors. It receives **pointers**: `degrees_ptr` is the address of the input's
# first element. `tl.arange(0, SIZE)` makes the numbers 0, 1, 2 and so on, and adding them to the pointer
# gives the address of every element. `tl.load` reads the values at those addresses. Such a group of values is
# a **tile**. The compiler must know the size of each tile, so `tl.constexpr` marks `SIZE` as a constant.
#
# A kernel returns nothing. It writes into memory that we give it. So we also write a few lines of ordinary
# Python, which allocate the output and **launch** the kernel.


# %%
def to_celsius(degrees):
    out = torch.empty_like(degrees)
    celsius_kernel[(1,)](degrees, out, SIZE=degrees.numel())
    return out


known = torch.tensor([-40.0, 32.0, 98.6, 212.0], device=lab.device)
to_celsius(known).round().int().tolist()

# %% [markdown]
# Water freezes at 0 and boils at 100. The `(1,)` in square brackets is the **grid**. It says how many copies
# of the kernel to start, and each copy is called a **program**. One program is enough for now. `lab.device`
# is the device that holds your tensors.
#
# Four correct numbers prove little. A wrong kernel rarely crashes: it usually returns values that look
# reasonable. So we always write the same computation in torch, as a **reference**. `lab.check` runs both and
# compares every element.


# %%
def torch_to_celsius(degrees):
    return (degrees - 32) / 1.8


readings = 60 + 20 * torch.randn(8192, device=lab.device)
lab.check(to_celsius, torch_to_celsius, readings)

# %% [markdown]
# The grey text lists what else was checked. The next lessons explain each item.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): a second input
#
# `high` and `low` hold the highest and the lowest temperature of each day. The kernel already loads `high`.
# Write two lines: load `low`, and store `high - low` in the output.


# %% tags=["exercise"]
@triton.jit
def spread_kernel(high_ptr, low_ptr, out_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    high = tl.load(high_ptr + offsets)
    # BEGIN SOLUTION
    low = tl.load(low_ptr + offsets)
    tl.store(out_ptr + offsets, high - low)
    # END SOLUTION


def spread(high, low):
    out = torch.empty_like(high)
    spread_kernel[(1,)](high, low, out, SIZE=high.numel())
    return out


lab.exercise("00-spread", spread)

# %% [markdown] tags=["hint"]
# `low_ptr` is only the address of the first element, so add `offsets` to it. `tl.store` takes the addresses
# first, and then the values.

# %% [markdown] tags=["solution"]
# Each tensor has its own pointer, and the same `offsets` select the same days in all three.

# %% [markdown]
# ## The chip in one picture
#
# Why must a kernel load and store, when torch code only computes? The answer is in the design of the chip.

# %%
lab.draw("chip")

# %% [markdown]
# Read the picture from the bottom up. Your tensors are in **global memory**, which is large, but slow
# compared with the units that compute. Those units are in the **cores**, and there are two kinds of core. A
# **cube core** multiplies matrices. A **vector core** does nearly everything else: sums, exponentials,
# comparisons. This chip, the Ascend 910B3, has 20 cube cores and 40 vector cores. We do not need the cube
# core until lesson 07, so follow the arrows on the right.
#
# A vector core computes with its **vector unit**, which cannot access global memory. It works only on data in
# its own core's **Unified Buffer**, or **UB**, which holds only 192 KiB. That explains the three steps of our
# kernel:
#
# 1. **Load:** the **transfer unit** MTE2 copies a tile from global memory into the UB.
# 2. **Compute:** the vector unit works on the tile there, many elements at a time.
# 3. **Store:** the transfer unit MTE3 copies the result back to global memory.
#
# Each core also has a **scalar unit**, a small ordinary processor that runs the loops, computes addresses and
# sends instructions to the other units.
#
# If you know GPUs, here is the main difference. A GPU runs many thousands of threads, and while some wait for
# memory, it runs others. This chip has a few dozen cores, and each core loads the next tile while it computes
# on the current one. So the choice of tiles has a large effect on speed.
#
# ## Break it on purpose
#
# Our kernel takes the whole tensor as one tile. **Predict:** what happens with 65,536 temperatures? Each
# float32 takes 4 bytes, and the picture of the chip has the other number that you need.
#
# `expect=` tells `lab.check` that this kernel should fail, so it shows the error and does not stop the
# notebook.

# %%
many_readings = 60 + 20 * torch.randn(65536, device=lab.device)
lab.check(to_celsius, torch_to_celsius, many_readings, expect="ub-overflow")

# %% [markdown]
# The tile needs 65,536 × 4 bytes, which is 256 KiB, and the UB has 192 KiB. Huawei's compiler does not split
# a tile for you: it rejects the kernel. This is called a **UB overflow**, and it is a very common error on
# Ascend. (A GPU has no UB. The check uses Huawei's compiler there too, and gives the same answer.)

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): make it fit
#
# `to_kelvin` cuts a long tensor into parts that fit the UB. `part` is a piece of the input, and `out_part` is
# the same piece of the output. Write the line that launches `kelvin_kernel` on them, with one program.


# %% tags=["exercise"]
@triton.jit
def kelvin_kernel(celsius_ptr, out_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    tl.store(out_ptr + offsets, tl.load(celsius_ptr + offsets) + 273.15)


def to_kelvin(celsius):
    out = torch.empty_like(celsius)
    for part, out_part in zip(celsius.split(16384), out.split(16384), strict=True):
        # BEGIN SOLUTION
        kelvin_kernel[(1,)](part, out_part, SIZE=part.numel())
        # END SOLUTION
    return out


lab.exercise("00-kelvin", to_kelvin)

# %% [markdown] tags=["hint"]
# Start from the launch in `to_celsius`. The grid goes in square brackets, and the arguments in round
# brackets. `SIZE` is the number of elements in one part.

# %% [markdown] tags=["solution"]
# `split` copies nothing. Each part's pointer is an address inside the long tensor, so the kernel writes
# directly into `out`.

# %% [markdown]
# That fits, but the parts run one after another, and 39 of the 40 vector cores have no work. In the next
# lesson, one launch gives a part to every core.
#
# ## Where your kernels run
#
# Every kernel in this course is written for an NPU. The software that runs it is called the **back end**, and
# `npulab` has chosen the best one for your machine.

# %%
lab.draw("backends", lab.backend)

# %% [markdown]
# CANN is Huawei's software for the NPU, as CUDA is NVIDIA's, and "upstream" Triton is the standard version.
# Huawei's compiler runs without an NPU, so every back end can show how a kernel would use the chip. We have
# not tested the `npu` back end on an NPU. The figures in the text are for an Ascend 910B3 and Triton-Ascend
# 3.2.0. Another chip or release can give other figures.
#
# A **simulated** time is a prediction, not a measurement. The course has a **timing model** of the chip. It
# reads the instructions that Huawei's compiler produced, gives each one a cost, and computes when each unit
# would finish. We fitted it to times that other people measured and published, and the course's README gives
# its error. We follow one rule:
# **if two simulated times differ by less than 1.5 times, treat them as equal**, unless the numbers of bytes
# moved explain the difference.
#
# ## Why write a kernel?
#
# For `(degrees - 32) / 1.8`, torch starts two kernels. The first subtracts, and stores its result in global
# memory. The second loads that result again, and divides. `lab.profile` times each version, and plots a
# **profile**.
#
# **Predict:** `readings` takes 32 KiB. How many KiB does our kernel load and store in total? How many does
# torch?

# %%
lab.profile({"our kernel": to_celsius, "torch": torch_to_celsius}, readings)

# %% tags=["figures"]
ours, theirs = (row for row in _.simulated.itertuples())
quoted(
    "64 KiB, and torch moves 128 KiB",
    *((row.bytes_read + row.bytes_written) / 1024 for row in (ours, theirs)),
)
quoted("both simulated times are a few µs", 1 < ours.duration_us < 10 and 1 < theirs.duration_us < 10)
quoted(
    "far above that bound",
    ours.duration_us > 10 * ours.roofline_us and theirs.duration_us > 10 * theirs.roofline_us,
)

# %% [markdown]
# Our kernel moves 64 KiB, and torch moves 128 KiB. Doing several steps while the tile is in the UB is called
# **fusion**, and it is the most common reason to write a kernel. Another is an **operator** (a tensor
# operation, such as a new kind of attention) that no library has yet.
#
# A plot's title always says whether its times are simulated or measured. The short black line on a simulated
# bar is the **roofline bound**: the shortest time that the chip's memory and arithmetic speeds allow. The
# lower panel shows how busy each **pipe** is. A pipe is one unit's queue of instructions.
#
# Here both simulated times are a few µs (microseconds), far above that bound. For so small a tensor, fixed
# costs such as starting each kernel matter more than the bytes. The next lesson shows what fusion saves on
# millions of elements.
#
# ## The course map
#
# Read the lessons in this order, row by row. Each takes 30 to 45 minutes.
#
# | Part | Lessons |
# | :-- | :-- |
# | First kernels | 00 Start here, [01 Elementwise kernels](01_elementwise.ipynb), [02 Block pointers](02_block_pointers.ipynb), [03 Atomics](03_atomics.ipynb), [04 Scans](04_scans.ipynb), [05 Tiling with PyPTO](05_pypto_tiling.ipynb) |
# | The chip and its tools | [06 The Unified Buffer](06_unified_buffer.ipynb), [07 Vector or scalar](07_vector_or_scalar.ipynb), [08 Debugging](08_debugging.ipynb), [09 Inside PyPTO](09_pypto_inside.ipynb), [10 Profiling](10_profiling.ipynb), [19 Tuning](19_tuning.ipynb) |
# | Real operators | [11 Softmax and RMSNorm](11_softmax_and_norm.ipynb), [12 Matrix multiplication](12_matmul.ipynb), [13 Attention](13_attention.ipynb), [14 Capstone: a port from a GPU](14_capstone.ipynb) |
# | Language models | [15 Gathers and RoPE](15_gathers_and_rope.ipynb), [16 Decoding](16_decoding.ipynb), [17 Quantisation](17_quantisation_and_experts.ipynb), [20 Mixture of experts](20_experts.ipynb), [18 A whole model](18_a_whole_model.ipynb) |
# | Training | [21 Gradients](21_gradients.ipynb), [22 Training](22_training.ipynb) |
# | The next chip | [23 Ascend 950](23_ascend_950.ipynb) |
#
# If you have less time, take a short path after this lesson.
#
# | You | Read | You can then |
# | :-- | :-- | :-- |
# | are new to kernels | 01, 02, 03, 04, 06, 08, 11, 12 | write and debug a softmax and a matrix multiplication |
# | come from CUDA | 01, 02, 03, 04, 06, 07, 10, 14 | port a GPU kernel, and make it fast on Ascend |
# | want only PyPTO, Huawei's other kernel language | 05, 09, and the PyPTO sections of 11, 12 and 13 | write and tune PyPTO kernels |
#
# Change any cell you like: your edits are kept when you start the course again. To get the original lesson
# back, rename your copy and start the course again. `!npulab progress` lists the exercises solved in your
# saved notebooks.
#
# ## Recap
#
# A kernel loads a tile from global memory into a core's Unified Buffer, computes on it, and stores the
# result. The UB holds 192 KiB, and a kernel whose tiles do not fit does not compile. Fusion reduces the bytes
# moved to and from global memory. We check every kernel against torch before we time it. A simulated time is
# a prediction, so we trust only large differences.
#
# **Next:** [01 · Elementwise kernels](01_elementwise.ipynb). Huawei describes the hardware in
# [Basic Architecture](https://www.hiascend.com/document/detail/en/canncommercial/850/opdevg/Ascendcopdevg/atlas_ascendc_10_0008.html),
# and how to program it in Triton-Ascend's
# [programming guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/programming_guide.md).
