# %% [markdown]
# # 00 · Start here
#
# When you write `celsius * 1.8 + 32` in torch, you start two small routines on the device. The first reads the
# whole tensor from memory, multiplies it, and writes the result back. The second reads that result again, adds
# 32, and writes it back again. Such a routine is called a **kernel**. These two kernels do very little
# arithmetic. On a large tensor, most of their time is spent moving data, and half of that movement is
# unnecessary.
#
# With your own kernel, you can do both steps with one read and one write. The same skill gives a model a fast
# attention layer, or an **operator** (a tensor operation, such as softmax) that no library has yet. This course
# teaches it for Huawei's Ascend **NPUs** (neural processing units), and you can take it without an NPU.
#
# In the next twenty minutes you will see what is inside the chip, write a kernel, check it, find the chip's
# most important limit, and read your first **profile**, a plot of where the time goes. You need only Python and
# a little torch. Press **Shift+Enter** to run a cell and move to the next.

# %% tags=["setup"]
import npulab as lab

import torch
import triton
import triton.language as tl

# %% [markdown]
# **Triton** is the language that we will write kernels in. It looks like Python. Huawei's version of it,
# **Triton-Ascend**, compiles for the NPU. `npulab` is the course's library: it draws, checks and times kernels.
# It is always the first import, because it must choose how kernels will run on your machine before Triton
# loads. If that cell failed, run `!npulab doctor` in a new cell to learn what to fix.
#
# ## The chip in one picture

# %%
lab.draw("chip")

# %% [markdown]
# Read the picture from the bottom up. Your tensors are in **global memory**, which is large, but slow compared
# with the units that compute. Those units are in the **cores**, and there are two kinds of core. A **cube
# core** multiplies matrices. A **vector core** does nearly everything else: sums, exponentials, comparisons.
# This chip, the Ascend 910B3, has 20 cube cores and 40 vector cores. We do not need the cube core until lesson
# 07, so follow the arrows on the right.
#
# A vector core computes with its **vector unit**, which cannot access global memory. It works only on data in
# its own core's **Unified Buffer**, or **UB**, which holds only 192 KiB. So a kernel works on a **tile**: a
# piece of a tensor that is small enough to fit. There are three steps:
#
# 1. **Load** the tile from global memory into the UB.
# 2. **Compute** on it there, many elements at a time.
# 3. **Store** the result back to global memory.
#
# Two **transfer units** do the copying: **MTE2** loads, and **MTE3** stores. (MTE means memory transfer
# engine.) You will see those names again in profiles. Each core also has a **scalar unit**, a small ordinary
# processor that runs the loops, computes addresses and sends instructions to the other units.
#
# If you know GPUs, here is the main difference. A GPU runs many thousands of threads, and while some wait for
# memory, it runs others. This chip has a few dozen cores, and each core loads the next tile while it computes
# on the current one. So the choice of tiles has a large effect on speed.
#
# ## Where your kernels will run
#
# Every kernel in this course is written for an NPU. The software that runs it is called the **back end**, and
# `npulab` has chosen the best one for your machine.

# %%
lab.draw("backends", lab.backend)

# %% [markdown]
# | Back end | What it is good for | Which times you see |
# | :-- | :-- | :-- |
# | `npu` | Running on the real chip, through CANN, Huawei's toolkit. We have not tested it on an NPU. | Measured on the NPU, and simulated. |
# | `cuda` | Seeing what a kernel gains on real hardware. | Measured on a GPU, which has a different design, and simulated for Ascend. |
# | `cpu` | Finding mistakes, because every memory access is checked. | Simulated for Ascend. |
#
# Huawei's own compiler runs without an NPU, so even on `cpu` you can see how a kernel would use the chip. The
# figures in the text are for an Ascend 910B3 and Triton-Ascend 3.2.0. A host with an NPU may have another chip,
# or the later release 3.2.1, 3.2.2 or 3.6.0. Its reports and plots can then show other figures. Where a release
# has other rules, the lesson says so.
#
# ### What "simulated" means
#
# A **simulated** time is a prediction, not a measurement. The course has a **timing model** of the chip. It
# reads the instructions that Huawei's compiler produced, gives each one a cost, and computes when each unit
# would finish.
#
# We have measured nothing on an NPU ourselves. We fitted the model to about 120 timings that other people
# measured and published. On those, its typical error is 10% for Triton kernels and 30% for Huawei's own
# operators, and its largest error is a factor of about 3. On other kernels, expect a larger error. So we follow
# one rule: **if two simulated times differ by less than 1.5 times, treat them as equal**, unless the numbers of
# bytes moved explain the difference.
#
# Every plot says where its numbers came from: measured, simulated, counted, compiled, or recorded earlier on a
# named device.
#
# ## A first kernel
#
# Here is the temperature conversion as a Triton kernel. Each line works on a whole tile at once, and the last
# three lines are the three steps from the picture.


# %% tags=["kernel"]
@triton.jit
def fahrenheit_kernel(celsius_ptr, out_ptr, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    celsius = tl.load(celsius_ptr + offsets)  # 1. global memory -> UB
    degrees = celsius * 1.8 + 32  # 2. on the vector unit, inside the UB
    tl.store(out_ptr + offsets, degrees)  # 3. UB -> global memory


# %% [markdown]
# `@triton.jit` means that Python will not run this function. Triton reads its source and compiles it when it is
# first used ("jit" means just in time).
#
# A kernel does not receive tensors. It receives **pointers**: `celsius_ptr` is the address of the input's first
# element. `tl.arange(0, SIZE)` makes the numbers 0, 1, 2 and so on, and adding them to the pointer gives the
# address of every element. `tl.load` reads the values at those addresses, as one tile.
#
# `tl.constexpr` marks `SIZE` as known when the kernel is compiled. The compiler must reserve space in the UB
# for each tile, so it needs the size of each.
#
# A kernel returns nothing. It writes into memory that we give it. So we also write a few lines of ordinary
# Python, which allocate the output and **launch** the kernel.


# %% tags=["kernel"]
def fahrenheit(celsius):
    out = torch.empty_like(celsius)
    fahrenheit_kernel[(1,)](celsius, out, SIZE=celsius.numel())
    return out


# %% [markdown]
# The `(1,)` in square brackets is the **grid**. It says how many copies of the kernel to start, and each copy
# is called a **program**. We start one program, so one vector core does all the work. Let us try it on some
# temperatures that we know. `lab.device` is the device that your back end uses for tensors.

# %%
known = torch.tensor([-40.0, -10.0, 0.0, 10.0, 20.0, 30.0, 37.0, 100.0], device=lab.device)
fahrenheit(known).round().tolist()

# %% [markdown]
# Water freezes at 32 and boils at 212, and the two scales are equal at −40. You have run a kernel.
#
# ## Is it correct?
#
# Eight correct numbers prove little. A wrong kernel rarely crashes: it usually returns values that look
# reasonable. So we always write the same computation in torch, as a **reference**. `lab.check` runs both and
# compares every element.


# %% tags=["kernel"]
def fahrenheit_torch(celsius):
    return celsius * 1.8 + 32


# %%
readings = 20 * torch.randn(8192, device=lab.device)
lab.check(fahrenheit, fahrenheit_torch, readings)

# %% [markdown]
# The grey text lists what else was checked, which depends on your back end. The next lessons explain each item.
# To see a check fail, change `32` to `23` in the kernel, and run its cell and this one again. Then undo the
# change.
#
# ## Break it on purpose
#
# Our kernel takes the whole tensor as one tile. **Predict:** what happens with 65,536 temperatures? Each
# float32 takes 4 bytes, and the picture of the chip has the other number that you need.
#
# `expect=` tells `lab.check` that this kernel should fail, so it shows the error and does not stop the
# notebook.

# %%
many_readings = 20 * torch.randn(65536, device=lab.device)
lab.check(fahrenheit, fahrenheit_torch, many_readings, expect="ub-overflow")

# %% [markdown]
# The tile needs 65,536 × 4 bytes, which is 256 KiB, and the UB has 192 KiB. Huawei's compiler does not split a
# tile for you: it rejects the kernel. This is called a **UB overflow**, and it is a very common error on
# Ascend. (A GPU has no UB. The check uses Huawei's compiler there too, and gives the same answer.)
#
# The fix is to split the tensor into many tiles and start many programs, which also uses the other 39 vector
# cores. That is the next lesson.
#
# ## What did we save?
#
# We said at the start that torch moves twice as much data as necessary. `lab.profile` times each version and
# plots the result.

# %%
lab.profile({"our kernel": fahrenheit, "torch": fahrenheit_torch}, readings)

# %% [markdown]
# Read the title first: it says which times are simulated and which are measured. The short black line on a
# simulated bar is the **roofline bound**: the shortest time that the chip's memory and arithmetic speeds allow
# for this work. The lower panel shows the share of the time in which each unit is busy. (It calls them
# **pipes**: a pipe is one unit's queue of instructions.) Its last column names what limits the speed.
#
# Now count the bytes. (On `cpu`, the plot does that for you.) The tensor is 8,192 × 4 bytes, or 32 KiB. Our
# kernel reads it once and writes it once, which is 64 KiB. torch does that for the multiplication and again for
# the addition, which is 128 KiB. Doing several steps while the tile is in the UB is called **fusion**, and it
# is the most common reason to write a kernel.
#
# But half the bytes does not give half the time here. Both simulated times are a few µs (microseconds), and the
# roofline bounds are almost zero. So the bytes do not explain the difference. It is less than 1.5 times, and we
# do not count it as a speed-up. For a tensor this small, the time is mostly fixed costs, such as starting a
# kernel, and not the movement of data. Fusion saves much more time on large tensors. In the next lesson we will
# see that on tens of millions of elements.
#
# ## How to work through the course
#
# Change any cell you like: your edits are kept when you start the course again. To get the original lesson
# back, rename your copy and start the course again. `!npulab progress` lists the exercises solved in your saved
# notebooks.
#
# Each later lesson ends with exercises, from easy to hard. An exercise is one cell. It has `...` where your
# code goes, and its last line calls `lab.exercise`. Until you replace the `...`, that line only says that the
# exercise is still to do. After that, it tests your kernel on new random data and difficult sizes, and either
# accepts it or says what is wrong. Under each exercise are hints and a solution, hidden like this:
#
# <details>
# <summary>Click to open</summary>
#
# Open one hint at a time, and try again before you open the next.
#
# </details>
#
# ## The lessons
#
# | Lessons | You learn to |
# | :-- | :-- |
# | 01 to 04 | Write Triton kernels for tensors of any size and shape, and combine results across programs. |
# | 05 and 09 | Use PyPTO, Huawei's other kernel language, in which you describe tiles and it plans the cores' work. |
# | 06 and 07 | Read what Huawei's compiler produced for a kernel, fit the UB, and keep work on the vector unit. |
# | 08 and 10 | Find out why a kernel is wrong, and why it is slow. |
# | 11 to 14 | Build real operators: softmax, RMSNorm, matrix multiplication, attention, and a port from a GPU. |
# | 15 | Read rows by index (gathers), and apply rotary position embeddings (RoPE). |
# | 16 | Write attention for decoding, in which a language model produces one token at a time. |
# | 17 | Compute with 8-bit numbers (quantisation), and send each token to a few small layers (experts). |
# | 18 | Run a whole language model on your own kernels, and find where its time goes. |
#
# ## Recap
#
# A kernel loads a tile from global memory into a core's Unified Buffer, computes on it, and stores the result.
# The UB holds 192 KiB, and a kernel whose tiles do not fit does not compile. Fusion reduces the bytes moved to
# and from global memory. We check every kernel against torch before we time it. A simulated time is a
# prediction, so we trust only large differences.
#
# **Next:** [01 · Elementwise kernels](01_elementwise.ipynb). Huawei describes the hardware in
# [Basic Architecture](https://www.hiascend.com/document/detail/en/canncommercial/850/opdevg/Ascendcopdevg/atlas_ascendc_10_0008.html),
# and how to program it in Triton-Ascend's
# [programming guide](https://github.com/triton-lang/triton-ascend/blob/003d3faa0f68188e1543fe47bd073b8f114db305/docs/en/programming_guide.md).
