# %% [markdown]
# # 01 · Elementwise kernels
#
# The kernel of [lesson 00](00_start_here.ipynb) failed at 65,536 elements, and it used only one of the 40
# vector cores. A real tensor has millions of elements, and its size is rarely a round number.
#
# In this lesson we add two tensors of any size, on all the cores. Addition is **elementwise**: each result
# depends only on the inputs at the same position. ReLU, a residual connection and an optimizer step are
# elementwise too, and you will learn one six-line pattern that computes any of them. At the end we use it for
# an activation from today's language models, where it moves 40% fewer bytes than torch does.

# %% tags=["setup"]
import npulab as lab

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Many programs, one block each
#
# A large tensor does not fit in a core's Unified Buffer (UB), so we split it into **blocks** of equal length
# and start one program for each. A block is what lesson 00 called a tile. Both words are common.
#
# Every program runs the same code with the same arguments. The only difference is its **program id**: 0 for the
# first, 1 for the second, and so on. From that number, a program must compute which elements to process.

# %%
lab.draw("blocks")

# %% [markdown]
# The numbers in the top row are **offsets**: the distance of each element from the start of the tensor, counted
# in elements. A program skips the blocks before its own, and then counts from there. We can try that in plain
# torch. Change `program` and see which elements it gets.

# %%
program, block = 2, 8
(program * block + torch.arange(0, block)).tolist()

# %% [markdown]
# The first line of the kernel is the same formula, with `tl.program_id(0)` for the id. (A grid can have up to
# three axes, and the `0` selects the first. This lesson needs only one.) The rest is as in lesson 00: load,
# compute, store. Each line works on all the positions of the block at once, and we call each position a
# **lane**.


# %% tags=["kernel"]
@triton.jit
def add_blocks_kernel(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets)
    y = tl.load(y_ptr + offsets)
    tl.store(out_ptr + offsets, x + y)


# %% [markdown]
# The Python function that launches a kernel is its **launcher**. This one must start as many programs as there
# are blocks. `triton.cdiv` divides and rounds up, so that every element has a program. Blocks of 8 are far too
# small for real work, but they let us see every element.


# %% tags=["kernel"]
def add_blocks(x, y, block=8):
    out = torch.empty_like(x)
    grid = (triton.cdiv(x.numel(), block),)
    add_blocks_kernel[grid](x, y, out, BLOCK=block)
    return out


def torch_add(x, y):
    return x + y


# %%
x = torch.randn(32, device=lab.device)
y = torch.randn(32, device=lab.device)
lab.check(add_blocks, torch_add, x, y)

# %% [markdown]
# The sums are correct. To see how they were computed, we use `lab.trace`. It runs the function again and
# records which program accessed which element. Unlike the diagram above, this picture comes from a real run.

# %%
lab.trace(add_blocks, x, y)

# %% [markdown]
# There is a strip for each of the kernel's pointers, and a colour for each program. In JupyterLab, drag the
# slider to see one program at a time.
#
# Programs may run in any order, or all at once, and we cannot know which. That is safe here, because each
# element of the output has exactly one colour: no program reads or changes another program's results. That is
# what the check meant by "no race". Lesson 03 shows what happens otherwise.
#
# ## The ragged edge
#
# A size that is not a multiple of the block is called **ragged**.
#
# **Predict:** we add two tensors of 27 elements, still in blocks of 8. How many programs start? Which offsets
# does the last one load?

# %%
x = torch.randn(27, device=lab.device)
y = torch.randn(27, device=lab.device)
lab.check(add_blocks, torch_add, x, y, expect="out-of-bounds")

# %% [markdown]
# Four programs start, and program 3 loads offsets 24 to 31. The tensor's last offset is 26, so five of those
# are **out of bounds**. A pointer is only an address: it does not contain the tensor's length. The check stops
# the run at that load, so its picture shows no access to the last three elements.
#
# On a device this mistake often raises no error. The load reads the memory after `x`, the store overwrites the
# memory after `out`, and our 27 sums are all correct. The wrong values appear later, in some other tensor. That
# is why `lab.check` checks every address when it can, and not only the result.
#
# If we rounded the grid down, the last three elements would not be written. The last program cannot use a
# shorter block either, because `BLOCK` is fixed when the kernel is compiled. But we can switch some lanes off
# with a **mask**, which holds one true or false value for each lane. Here is the mask of program 3, in plain
# torch again.

# %%
offsets = 3 * 8 + torch.arange(0, 8)
(offsets < 27).tolist()

# %% [markdown]
# With this mask, `tl.load` and `tl.store` access memory only in the lanes where it is true. To compute the
# mask, the kernel needs the length `n`. That is an ordinary argument and not a `tl.constexpr`, so the kernel is
# not compiled again for every length.


# %% tags=["kernel"]
@triton.jit
def add_masked_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    y = tl.load(y_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, x + y, mask=mask)


def add_masked(x, y, block=8):
    out = torch.empty_like(x)
    n = x.numel()
    add_masked_kernel[(triton.cdiv(n, block),)](x, y, out, n, BLOCK=block)
    return out


# %%
lab.check(add_masked, torch_add, x, y)
lab.trace(add_masked, x, y)

# %% [markdown]
# Program 3 has eight lanes as before, but five of them are off (the dots in the picture). Those lanes are still
# part of `x + y`, and may hold any value. That does not matter here, because the masked store discards their
# sums. When it does matter, `tl.load(..., mask=mask, other=0.0)` lets you choose their value.
#
# **On Ascend, only a mask like `offsets < n` stops the chip from accessing the masked-off elements.** The chip
# moves one continuous range of elements at a time, so the compiler turns this mask into a shorter range. A mask
# such as `x > 0` does not select one range. With such a mask, the chip reads the *whole* block, and a store
# also writes the whole block back. So put only the range in `mask=`. Put any other condition in
# `tl.where(condition, a, b)`, which chooses between two values in each lane. `lab.check` finds this mistake:
# "also run as compiled" means that it ran the code from Huawei's compiler as well as your source.
#
# ## On Ascend: one program for each core
#
# On a GPU we would now only make the blocks larger, because a GPU is designed to run many thousands of
# programs. An Ascend vector core runs one program at a time. If there are more programs than cores, the others
# wait, and each one takes time to start. Also, a launch may have at most 65,535 programs. (Triton-Ascend 3.2.2
# and later accept more for most kernels. They start one copy for each core, and add a loop over the programs.)
#
# So Huawei's advice is to start **one program for each core**, and let it loop over several blocks. With three
# programs, program 0 takes blocks 0, 3, 6 and so on. Python's `range` can distribute the blocks in this way:

# %%
programs, blocks = 3, 8
{program: list(range(program, blocks, programs)) for program in range(programs)}

# %% [markdown]
# We put that `range` around the body of our kernel, and the kernel is complete. `tl.num_programs(0)` is the
# size of the grid, and `tl.cdiv` is `triton.cdiv` for use inside a kernel. In the offsets, the block's number
# `block` replaces the program id. This is the pattern to remember.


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
    x, y = x.contiguous(), y.contiguous()  # the kernel needs the elements in order, with no gaps
    out = torch.empty_like(x)
    n = x.numel()
    grid = (min(programs, triton.cdiv(n, block)),)  # no more programs than blocks
    add_kernel[grid](x, y, out, n, BLOCK=block, **options)  # options are for the compiler; see lesson 06
    return out


# %% [markdown]
# `lab.vector_cores` is the number of vector cores. On `cpu` it is 40, as on an Ascend 910B3. (On a GPU it is a
# number of programs that keeps the device busy.) The block now has 4,096 elements, because a few large
# transfers take less time than many small ones. We keep it a power of two: Ascend does not need that, but
# Triton on a GPU does.
#
# To see how the blocks are distributed, we use a small case again. Python's `partial` makes a version of a
# function with some of its arguments already set.

# %%
from functools import partial

x = torch.randn(60, device=lab.device)
y = torch.randn(60, device=lab.device)
lab.trace(partial(add, programs=3, block=8), x, y)

# %% [markdown]
# Each program now has several blocks. Program 1 gets the ragged last block, number 7, as the `range` above showed.
#
# Most mistakes are at the edges, so we check those sizes: a single element, one less and one more than a whole
# block, and enough blocks for a second iteration of the loop. The last case is a matrix. An elementwise kernel
# does not need a tensor's shape, and treats it as one long row.

# %%
for shape in [(1,), (4095,), (4097,), (200_003,), (37, 129)]:
    x = torch.randn(shape, device=lab.device)
    y = torch.randn(shape, device=lab.device)
    lab.check(add, torch_add, x, y)

# %% [markdown]
# ## What the chip will do with it
#
# `lab.compile_for_npu` runs Huawei's compiler on the kernel, and reports the result. It needs no NPU. This part
# of the report marks each line with the unit that runs it.

# %%
lab.compile_for_npu(add, x, y).source

# %% [markdown]
# The loads and the store are transfers between global memory and the UB, and the addition runs on the vector
# unit. The lines that compute `offsets` and `mask` need no vector work. They describe one continuous range of
# memory, so the compiler replaces them with a start and a length. The first line of the report says that the
# kernel fits the UB. Lessons 06 and 07 explain its other terms.
#
# ## Is it fast?
#
# We check kernels on small tensors, but we profile them on large ones. The chip has a 192 MiB **L2 cache**
# between the cores and global memory. Data that fits in this cache moves faster, so we use more data than that.
# The timing model does not need the values, so `torch.empty` is enough.
#
# Let us test Huawei's advice on 2²⁵ elements. We compare one program for each block (`add_masked`) with one
# program for each core (`add`), at two block sizes.
#
# **Predict:** with blocks of 1,024, a common size on a GPU, `add_masked` starts 32,768 programs. How many must
# each core run, one after another?

# %%
x = torch.empty(2**25, device=lab.device)
y = torch.empty(2**25, device=lab.device)
versions = {
    "program per block, 1,024": partial(add_masked, block=1024),
    "program per core, 1,024": partial(add, block=1024),
    "program per block, 4,096": partial(add_masked, block=4096),
    "program per core, 4,096": add,
    "torch": torch_add,
}
lab.profile(versions, x, y)

# %% [markdown]
# In the first version, each core must run about 820 programs, and it spends more time starting them than
# adding. So that version's simulated time is more than twice that of the others. With blocks of 4,096 there are
# a quarter as many programs, and starting them no longer limits the speed. One program for each core is fast
# with both block sizes, and it never exceeds the limit on programs. (A GPU starts programs cheaply, so its
# measured times can have a different order. The same is true where Triton-Ascend adds the loop itself.)
#
# The other four versions are all at the roofline bound. Here that is the time to move three tensors at the
# memory's full **bandwidth**, its rate in bytes per second. Such a kernel is **memory-bound**: it spends its
# time waiting for data, and faster arithmetic would not help.
#
# The same is true on real hardware. The command `npulab bench` recorded the next plot earlier, on the device in
# the title. It ran this same `add` on 2²⁶ elements, with a grid and a block chosen for that device. The second
# bar is ordinary, or **eager**, torch. The third is `torch.compile`, which generates kernels from a torch
# function.

# %%
lab.recorded("add", add)

# %% [markdown]
# The dashed line is the time of a plain copy that moves the same number of bytes. So we can match torch at
# addition, but no kernel can be much faster. To be faster, we must move fewer bytes.
#
# ## One kernel, many dtypes
#
# Nothing in `add_kernel` names a dtype. A pointer has the dtype of its tensor, and Triton compiles the kernel
# again for each new dtype. Offsets count elements and not bytes, so they need no change.

# %% tags=["scalar"]
dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.int32, torch.int16, torch.int8]
for dtype in dtypes:
    x = (100 * torch.rand(1024) - 50).to(lab.device, dtype)  # within ±50, so that a sum fits in int8
    y = (100 * torch.rand(1024) - 50).to(lab.device, dtype)
    lab.check(add, torch_add, x, y)

# %% [markdown]
# `lab.check` requires integers to match exactly. For floats it allows a rounding error that depends on the
# dtype.
#
# The int64 line says "scalar on Ascend". This chip's vector unit cannot add 64-bit integers, so the compiler
# uses the scalar unit, which adds one element at a time. The result is correct, and we will soon see what it
# costs.
#
# The eighth dtype is bool, for which torch's `+` means *or*. In a kernel each bool is a byte that holds 0 or 1,
# and adding two of those could give 2. So we write the *or* directly, with `|`. Only the kernel's last line is
# new.


# %% tags=["kernel"]
@triton.jit
def either_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        x = tl.load(x_ptr + offsets, mask=mask)
        y = tl.load(y_ptr + offsets, mask=mask)
        tl.store(out_ptr + offsets, x | y, mask=mask)


def either(x, y):
    out = torch.empty_like(x)
    either_kernel[(lab.vector_cores,)](x, y, out, x.numel(), BLOCK=4096)
    return out


# %%
x = torch.rand(1024, device=lab.device) < 0.5
y = torch.rand(1024, device=lab.device) < 0.5
lab.check(either, torch.bitwise_or, x, y)

# %% [markdown]
# All eight dtypes are correct, so now we time them. `cases=` runs each function on each pair of inputs.
# `x.view(dtype)` reads the same 256 MiB as another dtype, so every case moves the same number of bytes.
#
# **Predict:** the int8 tensors have four times as many elements as the float32 tensors. Will they take longer?


# %%
def add_any(x, y):
    return either(x, y) if x.dtype == torch.bool else add(x, y)


x = torch.empty(2**26, device=lab.device)
y = torch.empty(2**26, device=lab.device)
pairs = {dtype: (x.view(dtype), y.view(dtype)) for dtype in [*dtypes, torch.bool]}
lab.profile({"triton": add_any, "torch": torch_add}, cases=pairs)

# %% [markdown]
# They do not. Seven dtypes have the same simulated time, about 750 µs on a 910B3. A memory-bound kernel's time
# depends on its bytes, and not on its number of elements. So for the same number of elements, float16 takes
# half the time of float32.
#
# The exception is int64. Our kernel's simulated time is more than ten times the roofline bound, and the lower
# panel shows why: the scalar unit is busy almost all the time. (The timing model does not know how torch's own
# operator handles int64, so do not rely on torch's simulated int64 bar.) torch makes integer tensors int64 by
# default, so on Ascend use int32 where you can. [Lesson 07](07_vector_or_scalar.ipynb) has more on this.

# %% [markdown]
# ## Fusion: moving fewer bytes
#
# The feed-forward layers of Llama, Qwen and many other models use an activation called **SwiGLU**. It takes two
# tensors and computes `silu(gate) * up`, where `silu(g)` is `g * sigmoid(g)`. Eager torch runs each operation
# as a separate kernel, as soon as Python reaches it.

# %%
lab.draw("fusion")

# %% [markdown]
# Each arrow moves a whole tensor. The two orange arrows only write a temporary value to global memory and read
# it back. In a fused kernel that value stays in the UB. The kernel is our usual pattern with a different
# formula.


# %% tags=["kernel"]
@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        gate = tl.load(gate_ptr + offsets, mask=mask).to(tl.float32)
        up = tl.load(up_ptr + offsets, mask=mask).to(tl.float32)
        tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up, mask=mask)


def swiglu(gate, up, programs=lab.vector_cores, block=4096, **options):
    gate, up = gate.contiguous(), up.contiguous()
    out = torch.empty_like(gate)
    n = gate.numel()
    grid = (min(programs, triton.cdiv(n, block)),)
    swiglu_kernel[grid](gate, up, out, n, BLOCK=block, **options)
    return out


def torch_swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


# %% [markdown]
# Inside a kernel, functions come from `tl`, like `tl.sigmoid` here. You cannot call torch's functions. Python's
# `if` cannot choose separately for each lane, so use `tl.where(condition, a, b)`, which works like
# `torch.where`.
#
# Notice `.to(tl.float32)`. Models often keep tensors in 16 bits, and rounding to 16 bits after every step would
# increase the error. So we convert each block to float32 in the UB, which moves no extra bytes to or from
# global memory. `tl.store` then rounds once, to the dtype of the output. Always write this conversion yourself.
# Only Triton-Ascend 3.2.0 does it inside `tl.sigmoid`, and 3.6.0 refuses 16-bit inputs to most of its math
# functions.

# %%
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    gate = torch.randn(5, 1001, dtype=dtype, device=lab.device)
    up = torch.randn(5, 1001, dtype=dtype, device=lab.device)
    lab.check(swiglu, torch_swiglu, gate, up)

# %% [markdown]
# **Predict:** we move three tensors, and torch moves five. How many times faster should our kernel be?

# %%
gate = torch.empty(2**26, device=lab.device)
up = torch.empty(2**26, device=lab.device)
lab.profile({"triton": swiglu, "torch": torch_swiglu}, gate, up)

# %% [markdown]
# The simulated times have the same ratio as the bytes: 5 ÷ 3, or about 1.67. Each version is at its own
# roofline bound, so torch's two kernels are not slow. They only move more bytes. Our SwiGLU also takes the same
# simulated time as our addition, because the vector unit computes the sigmoid while other blocks are loaded and
# stored. So you can count bytes on paper to decide whether a kernel is worth writing.
#
# A fair comparison also includes `torch.compile`, which can fuse operations too. The timing model cannot
# simulate it, so here is a recording from a GPU.

# %%
lab.recorded("swiglu", swiglu)

# %% [markdown]
# The measured speed-up over eager torch is close to 5 ÷ 3 here too. `torch.compile` makes the same three moves
# as we do, and is as fast. For a simple chain of elementwise steps, try it first. Your own kernel is useful
# when `torch.compile` does not find the best plan, and the later lessons are about such cases.
#
# ## Exercises
#
# Replace the `...` and run the cell. Some exercises also set a **budget**, such as a limit on the bytes that
# you may move. Then an answer must be correct and also stay within the budget.

# %% [markdown] tags=["task"]
# ### Exercise 1 (easy): ReLU
#
# Write the body of a kernel that computes `torch.relu(x)`: a negative element becomes 0, and the others stay as
# they are. `x` is a contiguous float32 tensor of any size. The launcher is ready, and starts one program for
# each block, so you need no loop. `tl.maximum(a, b)` gives the larger of two values, lane by lane.


# %% tags=["exercise"]
@triton.jit
def relu_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, tl.maximum(x, 0.0), mask=mask)
    # END SOLUTION


def relu(x):
    out = torch.empty_like(x)
    n = x.numel()
    relu_kernel[(triton.cdiv(n, 1024),)](x, out, n, BLOCK=1024)
    return out


lab.exercise("01-relu", relu)

# %% [markdown] tags=["hint"]
# Answer four questions, with one line for each. Which offsets belong to this program? Which of them are inside
# the tensor? Which values are there? What goes into the output?

# %% [markdown] tags=["hint"]
# Start from `add_masked_kernel`, and remove `y`. The value to store is `tl.maximum(x, 0.0)`. The store needs
# the mask too.

# %% [markdown] tags=["solution"]
# The offsets and the mask are the same as in any elementwise kernel. The single number `0.0` is **broadcast**,
# as in torch: it is repeated in every lane. This launcher keeps the exercise short. For a large tensor on
# Ascend, use one program for each core and a loop, as `add` does.

# %% [markdown] tags=["task"]
# ### Exercise 2 (medium): an optimizer step in one kernel
#
# Gradient descent with momentum updates two tensors:
#
# ```python
# new_velocity = beta * velocity + grad
# new_weight = weight - rate * new_velocity
# ```
#
# For this code, torch runs four kernels and moves a whole tensor ten times. Write the body of one kernel that
# needs five moves: it loads each of the three inputs once, and stores each of the two outputs once. The tensors
# are contiguous, float32 and of the same length, and `rate` and `beta` are plain numbers. This launcher starts
# one program for each core, for any length.


# %% tags=["exercise"]
@triton.jit
def momentum_kernel(
    weight_ptr, grad_ptr, velocity_ptr, new_weight_ptr, new_velocity_ptr, rate, beta, n, BLOCK: tl.constexpr
):
    # BEGIN SOLUTION
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        weight = tl.load(weight_ptr + offsets, mask=mask)
        grad = tl.load(grad_ptr + offsets, mask=mask)
        velocity = tl.load(velocity_ptr + offsets, mask=mask)
        new_velocity = beta * velocity + grad
        tl.store(new_velocity_ptr + offsets, new_velocity, mask=mask)
        tl.store(new_weight_ptr + offsets, weight - rate * new_velocity, mask=mask)
    # END SOLUTION


def momentum_step(weight, grad, velocity, rate, beta):
    new_weight, new_velocity = torch.empty_like(weight), torch.empty_like(velocity)
    momentum_kernel[(lab.vector_cores,)](
        weight, grad, velocity, new_weight, new_velocity, rate, beta, weight.numel(), BLOCK=2048
    )
    return new_weight, new_velocity


lab.exercise("01-momentum", momentum_step)

# %% [markdown] tags=["hint"]
# There may be more blocks than programs, so you need the loop from `add_kernel`.

# %% [markdown] tags=["hint"]
# `rate` and `beta` are not pointers, so use them as they are, with no load. Keep the new velocity in a
# variable, and use it twice: once in a store, and once to compute the new weight.

# %% [markdown] tags=["solution"]
# A kernel may store to any number of outputs, and a block is still available after it is stored. `new_velocity`
# is still in the UB when the last line needs it, so it is never read back. With five moves instead of ten, a
# large tensor takes about half the time. The "fused optimizers" of training libraries use the same idea.

# %% [markdown] tags=["task"]
# ### Exercise 3 (hard): unpack 8-bit weights
#
# To save memory, a model's weights are often kept as int8 codes, with one float32 scale for each group of
# consecutive codes. Here a group is 1,024 codes, and the last group may be shorter. Element `i` of the result
# is `codes[i] * scales[i // 1024]`, computed in float32 and stored as **float16**. Both inputs are contiguous
# and 1-D.
#
# Write the kernel and its launcher. Start at most `lab.vector_cores` programs, and read each code and each
# scale only once. You need one new fact: if you give `tl.load` a single pointer and not a block of pointers, it
# returns a single number.


# %% tags=["exercise"]
@triton.jit
def dequantize_kernel(codes_ptr, scales_ptr, out_ptr, n, GROUP: tl.constexpr):
    # BEGIN SOLUTION
    for group in range(tl.program_id(0), tl.cdiv(n, GROUP), tl.num_programs(0)):
        offsets = group * GROUP + tl.arange(0, GROUP)
        mask = offsets < n
        codes = tl.load(codes_ptr + offsets, mask=mask)
        scale = tl.load(scales_ptr + group)
        tl.store(out_ptr + offsets, codes.to(tl.float32) * scale, mask=mask)
    # END SOLUTION


def dequantize(codes, scales):
    # BEGIN SOLUTION
    out = torch.empty_like(codes, dtype=torch.float16)
    grid = (min(lab.vector_cores, len(scales)),)
    dequantize_kernel[grid](codes, scales, out, codes.numel(), GROUP=1024)
    return out
    # END SOLUTION


lab.exercise("01-dequantize", dequantize)

# %% [markdown] tags=["hint"]
# You can choose the length of the block. Which length gives all the lanes of a block the same scale?

# %% [markdown] tags=["hint"]
# If a block is one group, the loop's variable is also the index of its scale, and `scales_ptr + group` is a
# single pointer. It is not the program id, since a program handles several groups.

# %% [markdown] tags=["hint"]
# `torch.empty_like(codes)` would be int8. Give it `dtype=torch.float16`, and `tl.store` converts for you.

# %% [markdown] tags=["solution"]
# When a block is exactly one group, its scale is one number, which is broadcast over the block. The load of the
# scale needs no mask, because the loop visits only groups that exist. The same `offsets` work for 1-byte and
# 2-byte elements, because each pointer has its own dtype. These transfers are only 1 or 2 KiB, so the kernel
# does not reach the memory's full bandwidth. A faster kernel would load several groups at once, as a 2-D tile
# (lesson 02).

# %% [markdown]
# ## Recap
#
# A program computes its offsets from its id: `offsets = block * BLOCK + tl.arange(0, BLOCK)`. A mask on every
# load and store keeps the last block inside the tensor. On Ascend each program takes time to start, so we start
# one for each vector core, and loop over the blocks. Elementwise kernels are usually memory-bound, but int64
# addition runs on the scalar unit and is much slower. To make memory-bound kernels faster, fuse them. Counting
# bytes tells you the gain before you write any code.
#
# **Next:** [02 · Block pointers](02_block_pointers.ipynb), where tensors have rows and columns. Huawei
# describes this pattern in
# [Vector Operator Development](https://github.com/triton-lang/triton-ascend/blob/0e98c48f132ed6d97efa1a82b690a13b1ebaccf7/docs/en/programming_guide/vector_operator.md).
