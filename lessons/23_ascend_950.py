# %% [markdown]
# # 23 · Porting to Ascend 950
#
# Your kernels run well on an Ascend 910B, and next year they must also run on an Ascend 950. Few people have
# that chip yet. But its compiler runs on your machine, and it can tell you what will change.
#
# In this lesson you take three of the course's kernels to the new chip, and compare the compiler's reports for
# both chips. You will learn which advice of [lesson 06](06_unified_buffer.ipynb) and [lesson
# 07](07_vector_or_scalar.ipynb) still holds, and how to keep one kernel right for both chips. The third kernel
# is a short form of the attention of [lesson 13](13_attention.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl
from IPython.display import display

OLD, NEW = "Ascend910B3", "Ascend950PR_9599"

# %% [markdown]
# ## Registers
#
# On a 910B, each vector instruction reads whole buffers of the Unified Buffer (UB), and writes a whole buffer.
# So every intermediate result needs space in the UB. The vector unit of a 950 has **registers**: small, fast
# memories of 256 bytes, or 64 float32 numbers. The compiler joins neighbouring steps into a **vector function**.
# That is a loop which loads one register from each input, computes all the steps, and stores one register.

# %%
lab.draw("registers")

# %% [markdown]
# Our first kernel is the gated activation of a language model, SwiGLU. It loads float16, and computes in float32.
#
# $$
# \mathrm{out}_i = \frac{\mathrm{gate}_i}{1 + e^{-\mathrm{gate}_i}} \cdot \mathrm{up}_i
# $$


# %% tags=["kernel"]
@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        gate = tl.load(gate_ptr + i, mask=i < n, other=0.0)
        up = tl.load(up_ptr + i, mask=i < n, other=0.0)
        wide = gate.to(tl.float32)
        silu = wide / (1 + tl.exp(-wide))
        out = (silu * up.to(tl.float32)).to(tl.float16)
        tl.store(out_ptr + i, out, mask=i < n)


def swiglu(gate, up, block=4096, programs=lab.vector_cores):
    out = torch.empty_like(gate)
    swiglu_kernel[(programs,)](gate, up, out, gate.numel(), BLOCK=block)
    return out


def torch_swiglu(gate, up):
    return (torch.nn.functional.silu(gate.float()) * up.float()).half()


# %% [markdown]
# `chip=` chooses the chip that `lab.check` compiles for. The check runs the compiled vector functions on your
# CPU, and compares the result with the source's. The first call installs the compiler for the 950, which takes
# about 300 MB.

# %%
gate, up = torch.randn(2, 10_000, dtype=torch.float16, device=lab.device)
lab.check(swiglu, torch_swiglu, gate, up, chip=NEW)

# %% [markdown]
# The source needed no change. Now we compare the memory maps: first the 910B, then the 950.
#
# **Predict:** the kernel has several float32 tiles. How many of them need a buffer on the 950?

# %%
old, new = (lab.compile_for_npu(swiglu, gate, up, chip=chip) for chip in (OLD, NEW))
display(old.memory)
new.memory

# %% tags=["figures"]
quoted("12 bytes for each element", new.ub_bytes / 4096)
quoted("about twice as many", 1.6 < old.ub_bytes / new.ub_bytes < 2.4)
quoted("248 KiB in place of 192", *(each.kernels[0].memories[0].capacity / 1024 for each in (new, old)))

# %% [markdown]
# None. The float32 values exist only in registers. The UB holds the three float16 tiles, each in two copies, which
# makes 12 bytes for each element of the block. The 910B needs about twice as many. (Compare the numbers, because
# the second map is zoomed in.) The 950 also has a larger UB: 248 KiB in place of 192.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): one block for both chips
#
# This kernel was tuned for the 950, and it uses ReLU in place of SiLU. Choose a block, a power of two, with which
# it is double buffered on both chips. Keep it as large as you can. Each exercise of this lesson is checked for
# both chips.


# %% tags=["exercise"]
@triton.jit
def reglu_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        gate = tl.load(gate_ptr + i, mask=i < n, other=0.0).to(tl.float32)
        up = tl.load(up_ptr + i, mask=i < n, other=0.0).to(tl.float32)
        tl.store(out_ptr + i, tl.maximum(gate, 0.0) * up, mask=i < n)


def reglu(gate, up):
    # BEGIN SOLUTION
    block = 4096
    # STUB: block = 16384
    # END SOLUTION
    out = torch.empty_like(gate)
    reglu_kernel[(lab.vector_cores,)](gate, up, out, gate.numel(), BLOCK=block)
    return out


lab.exercise("23-block", reglu)

# %% [markdown] tags=["hint"]
# The 910B is the limit. Try `lab.compile_for_npu` with smaller blocks, and read its first line.

# %% [markdown] tags=["solution"]
# The 910B also needs buffers for the float32 tiles and for `tl.maximum`, so it keeps double buffering only with a
# quarter of the block. Start from the older chip: here its block suits both.

# %% [markdown]
# ## Masks
#
# The report marks a line with **registers** if it is a part of a vector function.

# %%
new.source

# %% [markdown]
# Open *HIVM* below, and find the function that has `ave.hir.vexp`. It works on 64 lanes at a
# time. Each arithmetic instruction has one more operand, of the type `vector<64xi1>`. That is a **mask
# register**, with one bit for each lane. The compiler uses it where a row of a tile is shorter than a register,
# and for `tl.where`.

# %%
new.ir

# %% [markdown]
# The mask of `tl.load` is something else. It still becomes the length of a transfer, so it must still be a plain
# range such as `i < n`.
#
# A kernel that was tuned for the 950 can fail on the 910B. Triton-Ascend allows a block that is not a power of
# two, so we fill the UB of the 950 with 20,480 elements.

# %%
largest = partial(swiglu, block=20480)
display(lab.compile_for_npu(largest, gate, up, chip=NEW).summary)
lab.check(largest, torch_swiglu, gate, up, chip=OLD, expect="ub-overflow")

# %% tags=["figures"]
quoted(
    "The 950 takes it with double buffering", lab.compile_for_npu(largest, gate, up, chip=NEW).double_buffered
)

# %% [markdown]
# The 950 takes it with double buffering, and the 910B does not take it at all. The method of lesson 06 stays the same: choose the
# largest block that keeps double buffering. Only the numbers change.
#
# ## What is still scalar?
#
# The second kernel combines two kernels of lesson 07. It looks up int64 ids in a table, and gives zero for each
# id that is not below a limit.
#
# **Predict:** on the 910B, the comparison and the lookup are scalar loops. Which of them remains one on the 950?


# %% tags=["kernel"]
@triton.jit
def lookup_kernel(table_ptr, ids_ptr, out_ptr, n, limit, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + i, mask=i < n, other=0)
        known = ids < limit
        values = tl.load(table_ptr + ids)
        kept = tl.where(known, values, 0.0)
        tl.store(out_ptr + i, kept, mask=i < n)


def lookup(table, ids, limit, **options):
    out = torch.empty(ids.shape, dtype=table.dtype, device=table.device)
    lookup_kernel[(lab.vector_cores,)](table, ids, out, ids.numel(), limit, BLOCK=1024, **options)
    return out


# %% tags=["scalar"]
table, ids = torch.randn(256, device=lab.device), torch.randint(0, 256, (2000,), device=lab.device)
lab.check(lookup, lambda table, ids, limit: table[ids] * (ids < limit), table, ids, 200, chip=NEW)
old, new = (lab.compile_for_npu(lookup, table, ids, 200, chip=chip) for chip in (OLD, NEW))
display(old.source)
new.source

# %% tags=["figures"]
quoted(
    "Only the lookup",
    [line.text[:6] for line in new.scalar_lines] == ["values"] and len(old.scalar_lines) == 2,
)

# %% [markdown]
# Only the lookup. The 950 adds and compares int64 values in registers, so it does not need the casts of lesson 07.
#
# For the lookup, the 950 has a second way to run vector code. It can run many **threads**, each with an address
# of its own, as a GPU does. This is called **SIMT**: single instruction, multiple threads. The launch option
# `compile_mode="unstructured_in_simt"` gives such loads and stores to threads. Newer releases of Triton-Ascend
# than the course's 3.2.0 have made it the default.

# %%
in_threads = partial(lookup, compile_mode="unstructured_in_simt")
lab.compile_for_npu(in_threads, table, ids, 200, chip=NEW).source

# %% tags=["figures"]
quoted("No scalar loop is left", not _.scalar_lines)

# %% [markdown]
# No scalar loop is left. That does not prove that the load is fast: the addresses still have no pattern, and each
# thread reads only four bytes. For a small table, `tl.gather` in the UB avoids a scalar loop on both chips.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): no scalar loop on either chip
#
# `positions` is an int64 tensor with values from 0 to a million. Compute each position's page,
# `positions // page_size`, in int64. The plain division suits the 950. Write one that suits the 910B too.


# %% tags=["exercise"]
@triton.jit
def pages_kernel(positions_ptr, out_ptr, n, page_size, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        positions = tl.load(positions_ptr + i, mask=i < n, other=0)
        # BEGIN SOLUTION
        pages = positions.to(tl.int32) // page_size
        # STUB: pages = positions // page_size
        # END SOLUTION
        tl.store(out_ptr + i, pages.to(tl.int64), mask=i < n)


def pages(positions, page_size):
    out = torch.empty_like(positions)
    pages_kernel[(lab.vector_cores,)](positions, out, positions.numel(), page_size, BLOCK=1024)
    return out


lab.exercise("23-pages", pages)

# %% [markdown] tags=["hint"]
# A million fits in a smaller integer type.

# %% [markdown] tags=["solution"]
# Both chips divide int32 tiles on the vector unit. The 910B does so in float32, which is exact only below 2²⁴.
# The 950 has no such limit. So a kernel that is right on the 950 can be wrong on the 910B for large values.

# %% [markdown]
# ## From the cube to the vector core
#
# On a 910B, a cube core and a vector core share no buffer. A product goes to the vector core through a
# workspace in global memory, and it returns in the same way. The 950 has a direct path in each direction.
# Attention uses both, because a softmax stands between two products. Here it is for one tile of 64 tokens.
#
# $$
# \mathrm{out} = \mathrm{softmax}\left(\frac{q k^T}{\sqrt{\mathrm{DIM}}}\right) v
# $$


# %% tags=["kernel"]
@triton.jit
def tile_attention_kernel(q_ptr, k_ptr, v_ptr, out_ptr, scale, TOKENS: tl.constexpr, DIM: tl.constexpr):
    tile = tl.arange(0, TOKENS)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    tile += tl.program_id(0) * TOKENS * DIM
    q, k, v = tl.load(q_ptr + tile), tl.load(k_ptr + tile), tl.load(v_ptr + tile)
    scores = tl.dot(q, tl.trans(k))
    weights = tl.exp((scores - tl.max(scores, axis=1)[:, None]) * scale)
    weights = (weights / tl.sum(weights, axis=1)[:, None]).to(tl.float16)
    tl.store(out_ptr + tile, tl.dot(weights, v))


def tile_attention(q, k, v):
    heads, tokens, dim = q.shape
    out = torch.empty_like(q)
    tile_attention_kernel[(heads,)](q, k, v, out, dim**-0.5, TOKENS=tokens, DIM=dim)
    return out


def torch_attention(q, k, v):
    scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
    return (scores.softmax(-1) @ v.float()).half()


# %%
q, k, v = torch.randn(3, 2, 64, 64, dtype=torch.float16, device=lab.device)
lab.check(tile_attention, torch_attention, q, k, v, chip=NEW, atol=2e-3)
old, new = (lab.compile_for_npu(tile_attention, q, k, v, chip=chip) for chip in (OLD, NEW))
display(old.pipes)
new.pipes

# %% tags=["figures"]
quoted(
    "the vector core has no `load` and no `store`",
    [
        sorted(
            step.name
            for program in report.kernels[0].programs
            if program.core == "vector"
            for step in program.steps
            if step.unit == "transfer"
        )
        for report in (old, new)
    ]
    == [["load", "store"], ["copy"]],
)
quoted("more of the UB on the 950", new.ub_bytes > old.ub_bytes)

# %% [markdown]
# In these pictures, `nd2nz` loads a tile into L1 and rearranges it for the cube unit, and `mmadL1` is a
# product. The line numbers are less exact for the 950. Compare the lower halves, which show the vector core.
# For the 910B, it begins with a `load` of the scores and ends with a `store` of the weights, and the cube core
# loads these again with a fourth `nd2nz`. For the 950, the vector core has no `load` and no `store`. The first
# `fixpipe` writes the scores straight into the UB, and one `copy` takes the weights from the UB into the cube's
# L1. The cores still wait for each other's signals.
#
# Also compare the first lines of the two reports. This kernel needs more of the UB on the 950 than on the 910B. So
# large attention tiles that fit the older chip can overflow the newer one.
#
# ## Counts, and no times
#
# How much faster is that? We do not know. The course's timing model is fitted to times that people measured on
# a 910B, and we know of no such times for a kernel on a 950. So `lab.simulate` gives no duration for this chip.
# It counts the work in the compiled code, and computes the roofline bound from Huawei's published figures. This
# 950 has 36 cube cores and 72 vector cores, so we count the SwiGLU kernel with 72 programs. (`lab.vector_cores`
# is for the default chip, and does not follow `chip=`.)

# %%
large = torch.empty(2**26, dtype=torch.float16, device=lab.device)
lab.simulate(partial(swiglu, block=16384, programs=72), large, torch.empty_like(large), chip=NEW)

# %% tags=["figures"]
quoted("The memory sets the bound", _.launches[0].limit == "memory bandwidth")
quoted("1.6 TB/s", 6 * 2**26 / _.roofline_us / 1e6)

# %% [markdown]
# The memory sets the bound: the kernel moves six bytes for each element, at 1.6 TB/s. A real launch takes longer.
# If you have a 950, `lab.profile` measures it.
#
# ## fp8
#
# The 950 also has floats of 8 bits. **e4m3** has four bits for the exponent and three for the fraction, and its
# largest value is 448. **e5m2** reaches 57,344, with one bit less of precision. Triton calls them `tl.float8e4nv`
# and `tl.float8e5`. torch can show how e4m3 rounds.

# %%
torch.tensor([0.3, 3.3, 33.0, 333.0]).to(torch.float8_e4m3fn).float().tolist()

# %% [markdown]
# Unlike int8, it has about the same *relative* error for small and large values. `tl.dot` takes such tiles, and
# sums in float32. The launcher's `triton.reinterpret` presents int8 bytes as e4m3 without converting them, so
# that the tensors can be made on any device.


# %%
@triton.jit
def fp8_product_kernel(a_ptr, b_ptr, out_ptr, SIZE: tl.constexpr):
    tile = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    a, b = tl.load(a_ptr + tile), tl.load(b_ptr + tile)
    product = tl.dot(a, b)
    tl.store(out_ptr + tile, product)


def fp8_product(a, b):
    out = torch.empty(a.shape, device=a.device)
    fp8_product_kernel[(1,)](
        triton.reinterpret(a, tl.float8e4nv), triton.reinterpret(b, tl.float8e4nv), out, len(a)
    )
    return out


raw = torch.zeros(64, 64, dtype=torch.int8, device=lab.device)
lab.compile_for_npu(fp8_product, raw, raw, chip=NEW).source

# %% [markdown]
# For a 910B, Triton-Ascend refuses the same kernel. For the 950, version 3.2.0 has one limit: it cannot pad a masked
# load of fp8. There, load int8 and use `.to(tl.float8e4nv, bitcast=True)`.
#
# Real data must be scaled into the range of the type first, as in
# [lesson 17](17_quantisation_and_experts.ipynb).

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): a scale for e4m3
#
# Compute a scale for each row of `x`, such that the largest magnitude in `row / scale` is the largest value of
# e4m3. A row of zeros must not give a scale of zero, so let the scale be at least `1e-12`.


# %% tags=["exercise"]
@triton.jit
def scales_kernel(x_ptr, out_ptr, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0)
        # BEGIN SOLUTION
        scale = tl.maximum(tl.max(tl.abs(x), axis=0) / 448, 1e-12)
        # END SOLUTION
        tl.store(out_ptr + row, scale)


def scales(x):
    rows, cols = x.shape
    out = torch.empty(rows, device=x.device)
    scales_kernel[(lab.vector_cores,)](x, out, rows, cols, BLOCK=triton.next_power_of_2(cols))
    return out


lab.exercise("23-scales", scales)

# %% [markdown] tags=["hint"]
# You need `tl.abs`, `tl.max` and `tl.maximum`.

# %% [markdown] tags=["solution"]
# The largest magnitude, divided by 448. The type e4m3 has no infinity, so a much larger value cannot be stored.

# %% [markdown]
# ## Which advice still holds?
#
# | Advice for the 910B | On the 950 |
# | --- | --- |
# | One program for each core, and a loop | Holds. Take the number of cores from `lab.vector_cores`. |
# | The largest block that keeps double buffering | Holds, with 248 KiB. If two copies do not fit, this compiler refuses the kernel. |
# | Count a buffer for each intermediate tile | Not inside a vector function. A reduction can still split a function in two. |
# | Keep rows a multiple of 32 bytes | Holds. The narrow tile of lesson 06 is padded as before. |
# | Cast int64 to int32 or float32 | Not needed to avoid a scalar loop |
# | Avoid loads from computed addresses | They are scalar loops, unless threads do them. |
# | Rewrite `tl.cumsum` along a row | It is one call of a library routine. Keep it: the compiler makes wrong code from the log-step scan. |
# | `tl.associative_scan` is a scalar loop | Holds. |
# | Mask with plain ranges | Holds. Other masks still touch every lane. |
#
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 4 (hard): two layers, for two chips
#
# Compute `relu(x @ w1) @ w2` in one launch. All three are contiguous float16 matrices. `x` has any number of
# rows, and 64 columns. `w1` is 64 × 128, and `w2` is 128 × 64. Round the hidden layer to float16, and return
# float16. The hidden layer must not be stored in a tensor of your own. A correct kernel can still fail the
# check for one chip, because of a fault in its compiler.


# %% tags=["exercise"]
@triton.jit
def two_layers_kernel(
    x_ptr, w1_ptr, w2_ptr, out_ptr, rows, ROWS: tl.constexpr, DIM: tl.constexpr, HIDDEN: tl.constexpr
):
    # BEGIN SOLUTION
    col, unit = tl.arange(0, DIM), tl.arange(0, HIDDEN)
    w1 = tl.load(w1_ptr + col[:, None] * HIDDEN + unit[None, :])
    w2 = tl.load(w2_ptr + unit[:, None] * DIM + col[None, :])
    for block in range(tl.program_id(0), tl.cdiv(rows, ROWS), tl.num_programs(0)):
        row = block * ROWS + tl.arange(0, ROWS)[:, None]
        x = tl.load(x_ptr + row * DIM + col[None, :], mask=row < rows, other=0.0)
        product = tl.dot(x, w1)
        hidden = tl.where(product > 0, product, 0.0).to(tl.float16)
        tl.store(out_ptr + row * DIM + col[None, :], tl.dot(hidden, w2), mask=row < rows)
    # END SOLUTION


def two_layers(x, w1, w2):
    out = torch.empty_like(x)
    two_layers_kernel[(lab.cube_cores,)](x, w1, w2, out, len(x), ROWS=32, DIM=64, HIDDEN=128)
    return out


lab.exercise("23-two-layers", two_layers)

# %% [markdown] tags=["hint"]
# Both weight matrices fit on the chip. Load them once, and then loop over blocks of rows.

# %% [markdown] tags=["hint"]
# `tl.dot` gives float32, and its two operands must have the same type. Mask the load of `x` and the store. If
# only the 950 gives wrong values, write the ReLU with `tl.where`.

# %% [markdown] tags=["solution"]
# With `tl.maximum` as the ReLU, the answer is right for the 910B, but the compiler for the 950 puts the columns
# of the hidden layer in the wrong order. Only a check for that chip finds this, and `tl.where` avoids it.
#
# The source says nothing about the path between the two products, so one kernel serves both chips. Look at
# `lab.compile_for_npu(two_layers, ...).pipes` for each chip, to see which path the hidden layer takes.

# %% [markdown]
# ## Recap
#
# The same Triton source compiles for both chips. The 950 keeps intermediate values in registers, has a larger UB,
# computes on int64 without a scalar loop, and passes tiles directly between its cube and vector cores. It adds
# threads and fp8. Check a kernel for each chip that it must run on, because each has its own compiler, with its own
# faults. For a whole project, use `pytest --npulab --npulab-chip=Ascend950PR_9599`.
#
# This was the last lesson. Huawei describes the new chip, which it also calls A5, in the [architecture of its
# compiler](https://github.com/Ascend/AscendNPU-IR/blob/52f96a130b52fa3d10a236aaa2e1f868f1578b88/docs/source/en/introduction/architecture.md).
