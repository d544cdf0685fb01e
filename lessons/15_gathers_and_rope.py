# %% [markdown]
# # 15 · Gathers and rotary embedding
#
# So far, most of our kernels computed their addresses from the program id. In a language model, many addresses
# come from data. A token's id selects a row of the embedding table, and its position selects a row of angles.
# Reading at such addresses is called a **gather**. On Ascend, a gather can be as fast as a copy, or more than a
# hundred times slower. It depends on how you write the address.
#
# In this lesson you will write an embedding lookup and a rotary position embedding, and learn which addresses
# the transfer units can handle. You need the scalar loops of [lesson 07](07_vector_or_scalar.ipynb), the
# profiles of [lesson 10](10_profiling.ipynb), and the queries, keys and heads of
# [lesson 13](13_attention.ipynb).

# %% tags=["setup"]
import npulab as lab

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## Embedding lookup
#
# An **embedding table** has one row for each token of the vocabulary. The first layer of a model replaces each
# token id by its row, which is `table[ids]` in torch. In Llama 2 7B the table has 32,000 rows of 4,096 numbers.
# That is far too large for the Unified Buffer (UB), so the `tl.gather` of lesson 07 cannot help. We must read
# from global memory, and there are two ways to describe what we want.

# %%
lab.draw("gather_rows")

# %% [markdown]
# We start with the right side of the picture. It loads *one* id, as a single number:
#
# $$
# \mathrm{row} = \mathrm{ids}_{\mathrm{token}}, \qquad
# \mathrm{out}_{\mathrm{token}, \mathrm{col}} = \mathrm{table}_{\mathrm{row}, \mathrm{col}}
# $$
#
# The addresses of the row are `row * cols` plus `col`, which is a **plain range**: 0, 1, 2 and so on. This is a
# start and a length, which is what a transfer needs. It does not matter that the start comes from data.


# %% tags=["kernel"]
@triton.jit
def embed_kernel(table_ptr, ids_ptr, out_ptr, tokens, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        row = tl.load(ids_ptr + token).to(tl.int64)
        values = tl.load(table_ptr + row * cols + col, mask=col < cols)
        tl.store(out_ptr + token * cols + col, values, mask=col < cols)


def embed(table, ids, programs=lab.vector_cores, **options):
    table, ids = table.contiguous(), ids.contiguous()
    tokens, cols = len(ids), table.shape[1]
    out = table.new_empty(tokens, cols)
    block = triton.next_power_of_2(cols)
    embed_kernel[(min(programs, tokens),)](table, ids, out, tokens, cols, BLOCK=block, **options)
    return out


def torch_embed(table, ids):
    return table[ids]


# %%
table = torch.randn(500, 100, device=lab.device).half()
ids = torch.randint(0, 500, (45,), device=lab.device)
lab.check(embed, torch_embed, table, ids, strict=True)
lab.compile_for_npu(embed, table, ids).source

# %% [markdown]
# Each row is one transfer. `row` is widened to int64, which keeps `row * cols` right for a table of more than 2³¹
# elements. That costs nothing here, because `row` is one number and not a tile.
#
# `strict=True` makes the check raise an error for risks that it would otherwise only note. One of them is a read
# outside a tensor whose value is never used. It is a good habit for any kernel that gathers.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): add the position's row
#
# GPT-2 has a second table, with one row for each position in the text. Finish the kernel so that it returns
# `table[ids] + by_position[positions]`. Both tables are float16, and have the same number of columns.


# %% tags=["exercise"]
@triton.jit
def two_tables_kernel(
    table_ptr, ids_ptr, by_position_ptr, positions_ptr, out_ptr, tokens, cols, BLOCK: tl.constexpr
):
    col = tl.arange(0, BLOCK)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        values = tl.load(table_ptr + tl.load(ids_ptr + token) * cols + col, mask=col < cols)
        # BEGIN SOLUTION
        position = tl.load(positions_ptr + token)
        values += tl.load(by_position_ptr + position * cols + col, mask=col < cols)
        # END SOLUTION
        tl.store(out_ptr + token * cols + col, values, mask=col < cols)


def two_tables(table, ids, by_position, positions):
    tokens, cols = len(ids), table.shape[1]
    out, block = table.new_empty(tokens, cols), triton.next_power_of_2(cols)
    two_tables_kernel[(lab.vector_cores,)](table, ids, by_position, positions, out, tokens, cols, block)
    return out


lab.exercise("15-two-tables", two_tables)

# %% [markdown] tags=["hint"]
# First load this token's position, as a single number. It selects a row in the same way as the id does.

# %% [markdown] tags=["solution"]
# A batch holds several texts, so a token's index is not its position. Both rows are added in the UB, and only the
# sum is written.

# %% [markdown]
# ## An address for each element
#
# The left side of the picture treats the output as one long vector, like an elementwise kernel. Each lane
# divides its offset by the row length to find its token, loads that token's id, and then loads one element of
# the table. This is a common way to write a gather for a GPU.
#
# We divide in int64, because on Ascend the division of an int32 tile is exact only up to 2²⁴. Lanes past the end
# repeat the last element, so that every address is valid. We will see soon why a mask would not be enough.


# %% tags=["kernel"]
@triton.jit
def embed_elements_kernel(table_ptr, ids_ptr, out_ptr, n, cols, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        inside = tl.minimum(offsets, n - 1).to(tl.int64)
        rows = tl.load(ids_ptr + inside // cols)
        values = tl.load(table_ptr + rows * cols + inside % cols)
        tl.store(out_ptr + offsets, values, mask=offsets < n)


def embed_elements(table, ids):
    cols = table.shape[1]
    out = table.new_empty(len(ids), cols)
    embed_elements_kernel[(lab.vector_cores,)](table, ids, out, out.numel(), cols, BLOCK=1024)
    return out


# %% [markdown]
# **Predict:** this kernel reads the same elements of the table, in the same order. Which unit runs its loads?

# %% tags=["scalar"]
lab.check(embed_elements, torch_embed, table, ids, strict=True)
lab.compile_for_npu(embed_elements, table, ids).source

# %% [markdown]
# The result is right, and both loads are marked **scalar**. We know that neighbouring lanes nearly always read
# neighbouring elements. The compiler does not know it, because the addresses depend on a tile of data. So the
# scalar unit reads global memory once for each element.
#
# We profile both kernels with Llama 2 7B's table and 32,768 tokens. The timing model does not need the table's
# values, so `torch.empty` is enough. The ids must be valid, because on a device the profile also runs the kernels.

# %%
large_table = torch.empty(32_000, 4096, dtype=torch.float16, device=lab.device)
many_ids = torch.randint(0, 32_000, (32_768,)).to(lab.device)
lab.profile({"by element": embed_elements, "by row": embed, "torch": torch_embed}, large_table, many_ids)

# %% tags=["figures"]
by_element, by_row, _ = _.simulated.itertuples()
quoted("this gather costs no more than a copy", by_row.roofline_us > 0.85 * by_row.duration_us)
quoted("more than a hundred times longer", by_element.duration_us > 100 * by_row.duration_us)

# %% [markdown]
# The simulated time of the row kernel is at the roofline bound: this gather costs no more than a copy. The
# element kernel's is more than a hundred times longer. To load one row, it makes 8,192 scalar reads, an id and a
# value for each element. The row kernel makes one scalar read and one transfer.
#
# **On a GPU** the two kernels are much closer. Each thread has its own address anyway, and the hardware combines
# neighbouring addresses into one memory access *while the kernel runs*. On Ascend the compiler must find the
# neighbours *before* it runs, from the form of your expression.
#
# ## Short rows: load many ids at once
#
# Recommendation models have tables with rows of only 64 or 128 numbers. Such a row takes little time to copy, so
# reading the id becomes the larger cost. We can load a tile of ids with one transfer, and use
# `rows[:, None] * COLS + col` as the address. The first axis now comes from data, but the last axis is still a
# plain range. So the compiler makes a loop with one transfer for each row.


# %% tags=["kernel"]
@triton.jit
def embed_tiles_kernel(table_ptr, ids_ptr, out_ptr, tokens, ROWS: tl.constexpr, COLS: tl.constexpr):
    col = tl.arange(0, COLS)[None, :]
    for block in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        token = block * ROWS + tl.arange(0, ROWS)
        rows = tl.load(ids_ptr + token, mask=token < tokens, other=0)
        values = tl.load(table_ptr + rows[:, None] * COLS + col)
        tl.store(out_ptr + token[:, None] * COLS + col, values, mask=token[:, None] < tokens)


def embed_tiles(table, ids):
    """For contiguous tensors, and short rows whose length is a power of two."""
    out = table.new_empty(len(ids), table.shape[1])
    embed_tiles_kernel[(lab.vector_cores,)](table, ids, out, len(ids), ROWS=64, COLS=table.shape[1])
    return out


# %%
narrow_table = torch.empty(1_000_000, 128, dtype=torch.float16, device=lab.device)
lab.check(embed_tiles, torch_embed, torch.randn(500, 128, device=lab.device).half(), ids, strict=True)
narrow_ids = torch.randint(0, 1_000_000, (2**20,)).to(lab.device)
lab.profile({"by row": embed, "by tile of rows": embed_tiles}, narrow_table, narrow_ids)

# %% tags=["figures"]
by_row, by_tile = _.simulated.duration_us
quoted("the tile of ids has a much shorter simulated time", by_tile < by_row / 1.5)

# %% [markdown]
# With rows of 256 bytes, the tile of ids has a much shorter simulated time. Both kernels move the same bytes, but
# the row kernel waits for each short transfer to finish, and reads each id from global memory separately.
#
# Notice that the load from the table has no mask. **On Ascend, a mask does not protect a load whose addresses come
# from a tile of data.** The compiled code reads every lane, and applies the mask afterwards. So every address must
# be valid. Here `other=0` makes the unused lanes read row 0, and the masked store leaves them out.
#
# ## An id is an address
#
# Sequences of different lengths are often padded with the id −1. **Predict:** `table[ids]` in torch accepts that
# id. What does our row kernel do with it?

# %%
padded_ids = torch.tensor([5, 0, 3, -1], device=lab.device)
lab.check(
    embed, torch_embed, torch.randn(8, 16, device=lab.device).half(), padded_ids, expect="out-of-bounds"
)

# %% [markdown]
# torch counts a negative index from the end, and returns the last row. Our kernel only computes
# `row * cols + col`, so it reads the 16 elements *before* the table. The mask does not help, because it tests
# the column and not the row. A gather is in bounds only if its data is valid, so test it with the special ids
# that your callers use.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): padding ids
#
# Write an embedding lookup in which a negative id gives a row of zeros. `table` is a float16 matrix with at most
# 4,096 columns, and `ids` is an int64 vector. The kernel must never read outside the table.


# %% tags=["exercise"]
@triton.jit
def embed_padded_kernel(table_ptr, ids_ptr, out_ptr, tokens, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        row = tl.load(ids_ptr + token)
        # BEGIN SOLUTION
        values = tl.load(table_ptr + tl.maximum(row, 0) * cols + col, mask=col < cols)
        tl.store(out_ptr + token * cols + col, tl.where(row >= 0, values, 0.0), mask=col < cols)
        # END SOLUTION


def embed_padded(table, ids):
    tokens, cols = len(ids), table.shape[1]
    out = table.new_empty(tokens, cols)
    embed_padded_kernel[(lab.vector_cores,)](table, ids, out, tokens, cols, triton.next_power_of_2(cols))
    return out


lab.exercise("15-padding", embed_padded)

# %% [markdown] tags=["hint"]
# Start from `embed_kernel`. For a negative id, read a row that exists, and then do not use its values.

# %% [markdown] tags=["hint"]
# `tl.maximum(row, 0)` is always a valid row. `tl.where` also accepts a single truth value as its condition.

# %% [markdown] tags=["solution"]
# First make the address valid, and then choose the value. The masks stay plain ranges, so each row is still one
# transfer. The store must also run for a padding id, because the output starts with unknown contents.

# %% [markdown]
# ## Rotary position embedding
#
# Attention by itself does not use the order of the tokens. **Rotary position embedding**, or **RoPE** (Su and
# others, 2021), puts the order into the queries and keys. It groups the `dim` numbers of each head into pairs,
# and rotates each pair `(a, b)` like a point in a plane:
#
# $$
# \begin{aligned}
# a' &= a \cdot c - b \cdot s, &\qquad c &= \cos \theta \\
# b' &= a \cdot s + b \cdot c, &\qquad s &= \sin \theta
# \end{aligned}
# $$
#
# The angle $\theta$ is the token's position times a frequency, and each pair has its own frequency.

# %%
lab.draw("rope_rotation")

# %% [markdown]
# A dot product depends on the angle *between* two vectors. So the score of a query and a key depends on the
# distance between their positions, and not on the positions themselves.
#
# All heads and all layers use the same angles. So a model computes the cosines and sines once, as two tables
# with a row for each position. We keep them in float32.


# %%
def angle_tables(positions, dim, base=10_000.0):
    frequencies = base ** (-torch.arange(0, dim, 2) / dim)
    angles = torch.arange(positions)[:, None] * frequencies
    return angles.cos().to(lab.device), angles.sin().to(lab.device)


cos, sin = angle_tables(4096, 128)

# %% [markdown]
# Models differ in which two numbers form a pair. In the **half-split** layout, element `i` is paired with
# element `i + dim / 2`. So all the `a` form one contiguous **run** of memory, and all the `b` form another. In
# the **interleaved** layout, element `2 * i` is paired with element `2 * i + 1`.

# %%
lab.draw("rope_layouts")

# %% [markdown]
# Our input has the shape (tokens, heads, dim), where `dim` is a power of two. A batch holds tokens of several
# sequences, so a token's index is not its position. A tensor `positions` gives the position of each token.


# %% tags=["kernel"]
def torch_rope(x, cos, sin, positions):
    c, s = cos[positions][:, None], sin[positions][:, None]
    a, b = x.chunk(2, dim=-1)
    return torch.cat([a * c - b * s, a * s + b * c], dim=-1).to(x.dtype)


def torch_rope_interleaved(x, cos, sin, positions):
    c, s = cos[positions][:, None], sin[positions][:, None]
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack([a * c - b * s, a * s + b * c], dim=-1).flatten(-2).to(x.dtype)


# %% [markdown]
# ## One kernel for both layouts
#
# `cos[positions]` is an embedding lookup, so we do it by row. Each iteration takes one token. It loads the
# position as a single number, then one row of each table, and uses them for all of the token's heads. The two
# layouts differ only in the offsets of `a` and `b`.


# %% tags=["kernel"]
@triton.jit
def rope_kernel(
    x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, tokens, heads,
    HEADS: tl.constexpr, DIM: tl.constexpr, INTERLEAVED: tl.constexpr,
):  # fmt: skip
    head = tl.arange(0, HEADS)[:, None]
    pair = tl.arange(0, DIM // 2)[None, :]
    mask = head < heads
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        position = tl.load(positions_ptr + token)
        c = tl.load(cos_ptr + position * (DIM // 2) + pair)
        s = tl.load(sin_ptr + position * (DIM // 2) + pair)
        start = (token * heads + head) * DIM
        if INTERLEAVED:
            at_a = start + 2 * pair
            at_b = at_a + 1
        else:
            at_a = start + pair
            at_b = at_a + DIM // 2
        a = tl.load(x_ptr + at_a, mask=mask).to(tl.float32)
        b = tl.load(x_ptr + at_b, mask=mask).to(tl.float32)
        tl.store(out_ptr + at_a, a * c - b * s, mask=mask)
        tl.store(out_ptr + at_b, a * s + b * c, mask=mask)


def rope(x, cos, sin, positions, interleaved=False, programs=lab.vector_cores, **options):
    x, cos, sin, positions = (each.contiguous() for each in (x, cos, sin, positions))
    tokens, heads, dim = x.shape
    out = torch.empty_like(x)
    grid, height = (min(programs, tokens),), triton.next_power_of_2(heads)
    rope_kernel[grid](x, cos, sin, positions, out, tokens, heads, height, dim, interleaved, **options)
    return out


def rope_interleaved(x, cos, sin, positions):
    return rope(x, cos, sin, positions, interleaved=True)


# %% [markdown]
# We check with 28 heads, which leaves four rows of the tile unused, and with positions in no order. A test at
# position 0 would show nothing: all its angles are 0, so both layouts return the input unchanged.

# %%
x = torch.randn(5, 28, 128, device=lab.device).half()
positions = torch.tensor([7, 8, 4095, 0, 300], device=lab.device)
lab.check(rope, torch_rope, x, cos, sin, positions, strict=True)
lab.check(rope_interleaved, torch_rope_interleaved, x, cos, sin, positions, strict=True)
lab.compile_for_npu(rope_interleaved, x, cos, sin, positions).source

# %% [markdown]
# The interleaved kernel reads every second element, and still has no scalar loop. The compiler recognises this
# pattern. Each load transfers whole rows of the tile, and the vector unit picks the even or the odd elements in
# the UB. Before the store, it joins the two results again. That is why only the second store is marked as a
# transfer.

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): undo the rotation
#
# When a text grows too long, a server may drop its oldest tokens and give the others new positions. For that it
# first rotates their keys back. Each row of `x` is one head in the half-split layout, already rotated. Set
# `old_a` and `old_b` to the pair before the rotation.


# %% tags=["exercise"]
@triton.jit
def undo_kernel(x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, tokens, HALF: tl.constexpr):
    pair = tl.arange(0, HALF)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = tl.load(positions_ptr + token) * HALF + pair
        c, s = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
        at = token * 2 * HALF + pair
        a, b = tl.load(x_ptr + at), tl.load(x_ptr + at + HALF)
        # BEGIN SOLUTION
        old_a = a * c + b * s
        old_b = b * c - a * s
        # END SOLUTION
        tl.store(out_ptr + at, old_a)
        tl.store(out_ptr + at + HALF, old_b)


def undo_rope(x, cos, sin, positions):
    out = torch.empty_like(x)
    undo_kernel[(lab.vector_cores,)](x, cos, sin, positions, out, len(x), HALF=cos.shape[1])
    return out


lab.exercise("15-undo", undo_rope)

# %% [markdown] tags=["hint"]
# Rotate by $-\theta$. Which of `c` and `s` changes its sign?

# %% [markdown] tags=["solution"]
# Only the sine changes its sign, so the same two tables serve both directions.

# %% [markdown]
# ## Addresses that are not equally spaced
#
# GPU kernels often handle the interleaved layout in another way. Each lane computes one output element, and
# loads the other element of its pair from a computed address. `col ^ 1` changes the lowest bit, so it turns
# 0, 1, 2, 3 into 1, 0, 3, 2.


# %% tags=["kernel"]
@triton.jit
def rope_swap_kernel(x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, rows, heads, DIM: tl.constexpr):
    col = tl.arange(0, DIM)
    sign = 2 * (col - col // 2 * 2) - 1  # -1 for a, and 1 for b
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        angles = tl.load(positions_ptr + row // heads) * (DIM // 2) + (col >> 1)  # the pair, col // 2
        own = tl.load(x_ptr + row * DIM + col)
        other = tl.load(x_ptr + row * DIM + (col ^ 1))
        rotated = own * tl.load(cos_ptr + angles) + sign * other * tl.load(sin_ptr + angles)
        tl.store(out_ptr + row * DIM + col, rotated)


def rope_swap(x, cos, sin, positions):
    tokens, heads, dim = x.shape
    out = torch.empty_like(x)
    rope_swap_kernel[(lab.vector_cores,)](x, cos, sin, positions, out, tokens * heads, heads, dim)
    return out


# %% tags=["scalar"]
lab.check(rope_swap, torch_rope_interleaved, x, cos, sin, positions, strict=True)

# %% [markdown]
# **Predict:** this kernel's columns, `col ^ 1` and `col >> 1`, do not come from data. Is it as fast as the other
# two? We profile the queries of Llama 2 7B, which has 32 heads of 128 numbers, for eight sequences of 4,096
# tokens.

# %%
queries = torch.empty(32_768, 32, 128, dtype=torch.float16, device=lab.device)
lab.profile(
    {
        "half-split": rope,
        "interleaved": rope_interleaved,
        "col ^ 1": rope_swap,
        "torch, in steps": torch_rope,
    },
    *(queries, cos, sin, torch.arange(4096).repeat(8).to(lab.device)),
)

# %% tags=["figures"]
half, interleaved, swap, steps = _.simulated.itertuples()
quoted("by far the slowest", swap.duration_us > 3 * steps.duration_us)
quoted("The half-split kernel is at the roofline bound", half.roofline_us > 0.85 * half.duration_us)
quoted("The interleaved kernel takes longer", interleaved.duration_us > half.duration_us)

# %% [markdown]
# The `col ^ 1` kernel is by far the slowest in simulated time. Its addresses have a pattern, but they are not
# equally spaced, and a transfer needs equal spacing. So the three loads on lines 8 and 9 are scalar loops, as the
# check's note warned.
#
# The half-split kernel is at the roofline bound. torch's steps move many times more bytes, because each one writes
# a float32 tensor for the next to read. The interleaved kernel takes longer than the half-split one, because the
# vector unit must separate the pairs and join them again. It also loads each row twice, once for `a` and once for
# `b`.
#
# ## Load the neighbours
#
# The other element of a pair is always a neighbour: on the right for an `a`, and on the left for a `b`. Both `at +
# 1` and `at - 1` are plain ranges. So we load the token three times, and choose with `tl.where`. The two extra
# loads find their data in the L2 cache, and their masks keep them inside the tensor. `tl.interleave` takes
# elements from two tiles in turn, so `is_a` is true, false, true, false and so on. The tables get a column for
# each element, with the sign in the sine:
#
# $$
# \mathrm{rotated} = \mathrm{own} \cdot c + \mathrm{other} \cdot s, \qquad
# s = (-\sin \theta_0, \sin \theta_0, -\sin \theta_1, \sin \theta_1, \dots)
# $$


# %% tags=["kernel"]
@triton.jit
def rope_neighbours_kernel(
    x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, tokens, size, HEADS: tl.constexpr, DIM: tl.constexpr
):
    lane, col = tl.arange(0, HEADS * DIM), tl.arange(0, DIM)[None, :]
    zeros = tl.zeros((DIM // 2,), tl.float32)
    is_a = tl.interleave(zeros + 1, zeros)[None, :] > 0
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = tl.load(positions_ptr + token) * DIM + col
        c, s = tl.load(cos_ptr + angles), tl.load(sin_ptr + angles)
        at = token * size + lane
        own = tl.load(x_ptr + at, mask=lane < size).reshape(HEADS, DIM)
        right = tl.load(x_ptr + at + 1, mask=lane < size - 1).reshape(HEADS, DIM)
        left = tl.load(x_ptr + at - 1, mask=(lane < size) & (at >= 1)).reshape(HEADS, DIM)
        rotated = own * c + tl.where(is_a, right, left) * s
        tl.store(out_ptr + at, rotated.reshape(HEADS * DIM), mask=lane < size)


def rope_neighbours(x, wide_cos, wide_sin, positions):
    """All tensors must be contiguous."""
    tokens, heads, dim = x.shape
    out, sizes = torch.empty_like(x), (tokens, heads * dim, triton.next_power_of_2(heads), dim)
    rope_neighbours_kernel[(lab.vector_cores,)](x, wide_cos, wide_sin, positions, out, *sizes)
    return out


# %%
wide = cos.repeat_interleave(2, dim=1), torch.stack([-sin, sin], dim=-1).flatten(1)
lab.check(
    lambda x: rope_neighbours(x, *wide, positions),
    lambda x: torch_rope_interleaved(x, cos, sin, positions),
    x,
    strict=True,
)
lab.simulate(rope_neighbours, queries, *wide, torch.arange(4096).repeat(8).to(lab.device))

# %% tags=["figures"]
quoted("back near the roofline bound", _.roofline_us > 0.85 * _.duration_us)

# %% [markdown]
# The simulated time is back near the roofline bound. On this chip, a shifted load from global memory is cheaper
# than moving elements inside the UB.
#
# ## Change the layout once
#
# Often we can avoid the interleaved layout. Put the even columns first and the odd columns after them, and
# every interleaved pair becomes a half-split pair.

# %%
order = torch.cat([torch.arange(0, 128, 2), torch.arange(1, 128, 2)]).to(lab.device)
lab.check(
    lambda x: rope(x[..., order], cos, sin, positions),
    lambda x: torch_rope_interleaved(x, cos, sin, positions)[..., order],
    x,
    strict=True,
)

# %% [markdown]
# The result has its columns in the new order. If the queries and the keys both use that order, their dot products
# do not change. And both come from a matrix product, so we can reorder the *weights* of that product once, when
# the model is loaded. This is why one model can be published in both layouts. If you use the wrong layout for
# your weights, there is no error message, and the model's answers are wrong.
#
# ## Exercises
#
# All tensors are contiguous. No answer may have a scalar loop.

# %% [markdown] tags=["task"]
# ### Exercise 4 (medium): rotate a part of each head
#
# Some models, such as GPT-NeoX, rotate only the first `ROTARY` numbers of each head, and leave the others
# unchanged. Write this **partial RoPE** in the half-split layout: element `i` is paired with element
# `i + ROTARY / 2`. `x` is float16 and has the shape (tokens, heads, dim), with at most 32 heads. `dim` and
# `ROTARY` are powers of two, with `32 <= ROTARY <= dim <= 128`. `cos` and `sin` have `ROTARY / 2` columns.
#
# Read each element of `x` once, and write each element of the result once.


# %% tags=["exercise"]
@triton.jit
def partial_rope_kernel(
    x_ptr, cos_ptr, sin_ptr, positions_ptr, out_ptr, tokens, heads,
    HEADS: tl.constexpr, DIM: tl.constexpr, ROTARY: tl.constexpr,
):  # fmt: skip
    # BEGIN SOLUTION
    head = tl.arange(0, HEADS)[:, None]
    pair = tl.arange(0, ROTARY // 2)[None, :]
    rest = tl.arange(0, DIM)[None, :]
    mask = head < heads
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        position = tl.load(positions_ptr + token)
        c = tl.load(cos_ptr + position * (ROTARY // 2) + pair)
        s = tl.load(sin_ptr + position * (ROTARY // 2) + pair)
        start = (token * heads + head) * DIM
        a = tl.load(x_ptr + start + pair, mask=mask).to(tl.float32)
        b = tl.load(x_ptr + start + ROTARY // 2 + pair, mask=mask).to(tl.float32)
        tl.store(out_ptr + start + pair, a * c - b * s, mask=mask)
        tl.store(out_ptr + start + ROTARY // 2 + pair, a * s + b * c, mask=mask)
        if ROTARY < DIM:
            kept = mask & (rest < DIM - ROTARY)
            unchanged = tl.load(x_ptr + start + ROTARY + rest, mask=kept)
            tl.store(out_ptr + start + ROTARY + rest, unchanged, mask=kept)
    # END SOLUTION


def partial_rope(x, cos, sin, positions):
    tokens, heads, dim = x.shape
    out = torch.empty_like(x)
    sizes = triton.next_power_of_2(heads), dim, 2 * cos.shape[1]
    partial_rope_kernel[(lab.vector_cores,)](x, cos, sin, positions, out, tokens, heads, *sizes)
    return out


lab.exercise("15-partial-rope", partial_rope)

# %% [markdown] tags=["hint"]
# Start from the half-split branch of `rope_kernel`. It uses `DIM` for the length of a head and for the number of
# pairs. Which of these must become `ROTARY`?

# %% [markdown] tags=["hint"]
# The unchanged part needs a third load and a third store. Its length, such as 96, may not be a power of two. Use a
# tile of `DIM` columns that starts at column `ROTARY`, and a mask.

# %% [markdown] tags=["solution"]
# Each head is three runs of memory: `a`, `b` and the rest. The mask of the rest has one range for each axis, so
# the compiler turns it into a smaller transfer. `ROTARY < DIM` is known at compile time, so the `if` costs
# nothing. A kernel that works in place could skip the rest, and move even fewer bytes.

# %% [markdown] tags=["task"]
# ### Exercise 5 (hard): a bag of embeddings
#
# A recommendation model describes a user by a list of item ids, called a **bag**, and adds up their embeddings.
# `table` is a float16 matrix with 128 columns. `ids` is an int32 matrix with one bag in each row, and 1 to 64
# columns. A negative id is padding, and adds nothing. Return the sum for each bag, as a **float32** matrix of the
# shape (bags, 128).
#
# Write the kernel and its launcher. There must be no scalar loop with either version of the compiler. The
# simulated time must be at most 600 µs for 16,384 bags of 64 ids and a table of a million rows.


# %% tags=["exercise"]
@triton.jit
def bag_kernel(table_ptr, ids_ptr, out_ptr, bags, length, LENGTH: tl.constexpr, COLS: tl.constexpr):
    # BEGIN SOLUTION
    item = tl.arange(0, LENGTH)
    col = tl.arange(0, COLS)
    for bag in range(tl.program_id(0), bags, tl.num_programs(0)):
        rows = tl.load(ids_ptr + bag * length + item, mask=item < length, other=-1)
        values = tl.load(table_ptr + tl.maximum(rows, 0)[:, None] * COLS + col[None, :])
        values = tl.where(rows.to(tl.float32)[:, None] >= 0, values.to(tl.float32), 0.0)
        total = tl.sum(values, axis=0)
        tl.store(out_ptr + bag * COLS + col, total)
    # END SOLUTION


def bag_sum(table, ids):
    # BEGIN SOLUTION
    (bags, length), cols = ids.shape, table.shape[1]
    out = torch.empty(bags, cols, dtype=torch.float32, device=table.device)
    bag_kernel[(lab.vector_cores,)](table, ids, out, bags, length, LENGTH=64, COLS=cols)
    return out
    # END SOLUTION


lab.exercise("15-bag", bag_sum)

# %% [markdown] tags=["hint"]
# These rows are short, so a loop that loads one id at a time is too slow. Load all the ids of a bag as one tile,
# as `embed_tiles_kernel` does, and sum the rows along axis 0.

# %% [markdown] tags=["hint"]
# A mask does not protect the load from the table. Make every id valid first, and use `tl.where` afterwards. Which
# `other=` lets the unused lanes of the tile count as padding?

# %% [markdown] tags=["hint"]
# The older compiler compares a tile of integers on the scalar unit. Compare in float32, as in lesson 07.

# %% [markdown] tags=["solution"]
# It is exercise 2 with a tile of ids. Padding and unused lanes both read row 0, and `tl.where` replaces those
# values by zeros. The rows are summed in the UB, so the kernel writes one row for each bag. `table[ids].sum(1)`
# in torch would write all 64 rows to global memory and read them again.

# %% [markdown]
# ## Recap
#
# A gather is fast on Ascend when the last axis of its addresses is a plain range. The start of each row may come
# from data. Make every address valid before the load, and choose the values afterwards.
#
# | Address | What the chip does |
# | :-- | :-- |
# | `row * cols + col`, where `row` is one number | one transfer |
# | `rows[:, None] * COLS + col`, where `rows` is a tile | one transfer for each row |
# | `2 * pair` and `2 * pair + 1` | transfers of whole rows, and extra vector work |
# | `col ^ 1`, `col >> 1`, or data on the last axis | one scalar read for each element |
#
# **Next:** [16 · Decoding](16_decoding.ipynb), where attention gathers its keys and values. Huawei's guide to
# [vector operators](https://github.com/triton-lang/triton-ascend/blob/2e6042c9df84b3a722472fb31d6669fe8f51e8c6/docs/en/programming_guide/vector_operator.md)
# lists larger examples of gathers.
