# %% [markdown]
# # 03 · Atomics
#
# To convert a tensor to 8 bits, we must first find its largest value. That is one line of torch, but none of
# our kernels can do it yet. So far, every program has written its own part of the output. Now the output is a
# single number, and it depends on the work of all 40 cores.
#
# In this lesson you will reduce a tile to one number. You will see how programs overwrite each other's results
# when they share an output, and learn the operation that makes sharing safe. We build a sum, a maximum and a
# histogram. You need the masks and loops of [lesson 01](01_elementwise.ipynb), and the 2-D tiles of
# [lesson 02](02_block_pointers.ipynb).

# %% tags=["setup"]
import npulab as lab

from functools import partial

import torch
import triton
import triton.language as tl

# %% [markdown]
# ## From a tile to one number
#
# An operation that combines many elements into one is a **reduction**. Triton has `tl.sum`, `tl.max` and
# `tl.min`, and like torch's they take the axis to combine. They work on one tile, inside one program.

# %%
lab.draw("reduction")

# %% [markdown]
# The picture shows something new. In an elementwise kernel, the lanes past the end of the data did not
# matter, because the store discarded them. A reduction has no mask: it uses every lane. So now the values in
# those lanes matter. We call them the **padding**, and we choose them with the load's `other=`.
#
# $$
# \mathrm{out} = \max(x_0, \ldots, x_{n-1}, \mathrm{PADDING}, \ldots, \mathrm{PADDING})
# $$


# %% tags=["kernel"]
@triton.jit
def tile_max_kernel(x_ptr, out_ptr, n, PADDING: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=PADDING)
    tl.store(out_ptr, tl.max(x, axis=0))  # one number, to one address


def tile_max(x, padding):
    out = torch.empty((), device=x.device)
    tile_max_kernel[(1,)](x, out, x.numel(), PADDING=padding, BLOCK=triton.next_power_of_2(x.numel()))
    return out


def torch_max(x):
    return x.max()


# %% [markdown]
# `triton.next_power_of_2` rounds the length up to a power of two, so three values get a block of 4.
#
# **Predict:** the most common padding is 0. With that padding, what is the maximum of −3, −1 and −2?

# %%
negative = torch.tensor([-3.0, -1.0, -2.0], device=lab.device)
lab.check(partial(tile_max, padding=0.0), torch_max, negative, expect="mismatch")
lab.check(partial(tile_max, padding=float("-inf")), torch_max, negative)

# %% [markdown]
# The kernel returned the padding. The padding must be a value that cannot change the result. That value is
# called the operation's **identity**: 0 for a sum, −∞ for a maximum, +∞ for a minimum. Random test data would
# not show this mistake, because it nearly always has a value above zero. Always test a maximum on numbers
# that are all negative.

# %% [markdown] tags=["task"]
# ### Exercise 1 (quick): the lowest price
#
# `x` holds `n` prices, and `n` is at most `BLOCK`. Write two lines: load them, and store the lowest price at
# `out_ptr`.


# %% tags=["exercise"]
@triton.jit
def cheapest_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    # BEGIN SOLUTION
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("inf"))
    tl.store(out_ptr, tl.min(x, axis=0))
    # END SOLUTION


def cheapest(x):
    out = x.new_empty(())
    cheapest_kernel[(1,)](x, out, x.numel(), BLOCK=16)
    return out


lab.exercise("03-cheapest", cheapest)

# %% [markdown] tags=["hint"]
# The reduction is `tl.min`. Which padding is never lower than a real price?

# %% [markdown] tags=["solution"]
# The identity of a minimum is +∞. With a padding of 0, the result would be 0 whenever the block is not full.

# %% [markdown]
# ## Many programs, one result
#
# A large tensor needs many programs. The obvious plan for a sum is that each program $p$ reduces its own
# block, and adds the result to a shared total: it loads the total, adds, and stores the total back.
#
# $$
# \mathrm{total} \leftarrow \mathrm{total} + \sum_{j=0}^{\mathrm{BLOCK}-1} x_{p \cdot \mathrm{BLOCK} + j}
# $$


# %% tags=["kernel"]
@triton.jit
def unsafe_sum_kernel(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    so_far = tl.load(total_ptr)
    tl.store(total_ptr, so_far + tl.sum(x, axis=0))


def unsafe_sum(x, block=8):
    total = torch.zeros((), device=x.device)
    unsafe_sum_kernel[(triton.cdiv(x.numel(), block),)](x, total, x.numel(), BLOCK=block)
    return total


# %% [markdown]
# **Predict:** two programs run at the same time. One has a block that sums to 3, and the other a block that
# sums to 5. Which final values of the total are possible?

# %%
lab.draw("lost_update")

# %% [markdown]
# It can be 8, 5 or 3. If both programs load before either has stored, the later store overwrites the earlier
# one. A result that depends on the order of the programs is called a **race**. Races are hard to find by
# testing, because a thousand runs may all have a harmless order. So `lab.check` does not depend on the order.
# It looks for any element that one program writes and another program accesses.

# %%
x = torch.rand(30, device=lab.device)
lab.check(unsafe_sum, torch.sum, x, expect="race")

# %% [markdown]
# In the check's picture, each program has its own block of `x`, but all four read and write the total.
#
# The right half of the diagram above shows the fix. An **atomic** operation reads a value in global memory,
# combines it with your value, and writes it back, all in one step. No other program can update that address
# during the step. `tl.atomic_add(pointer, value)` replaces both the load and the store.


# %% tags=["kernel"]
@triton.jit
def atomic_sum_kernel(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.atomic_add(total_ptr, tl.sum(x, axis=0))


def atomic_sum(x, block=8):
    total = torch.zeros((), device=x.device)  # not torch.empty: the kernel adds to this value
    atomic_sum_kernel[(triton.cdiv(x.numel(), block),)](x, total, x.numel(), BLOCK=block)
    return total


# %%
lab.check(atomic_sum, torch.sum, x)
lab.trace(atomic_sum, x)

# %% [markdown]
# The four programs still update one element, but now only with atomics, and that is safe. Notice that the
# total starts as the identity, and that the *launcher* sets it. Program 0 cannot safely set it, because
# program 3 might already have added its sum. For the same reason, no program can assume that the total is
# complete. Any code that needs the total must be in a later launch.
#
# Atomics lose no update, but their order can vary. A sum of floats rounds at each step, so its last digits
# can change from run to run. If you cannot accept that, let each program store its own sum, and add those in
# a second launch.

# %% [markdown] tags=["task"]
# ### Exercise 2 (quick): count the large values
#
# Count the elements of `x` that are above `limit`. `above` is 1 in each lane that counts, and 0 in the
# others. Write two lines. In the kernel, add this block's count to the shared count. In the launcher, create
# `count`, an int32 tensor of shape `()` on the device of `x`.


# %% tags=["exercise"]
@triton.jit
def count_above_kernel(x_ptr, count_ptr, n, limit, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("-inf"))
    above = (x > limit).to(tl.int32)
    # BEGIN SOLUTION
    tl.atomic_add(count_ptr, tl.sum(above, axis=0))
    # END SOLUTION


def count_above(x, limit):
    # BEGIN SOLUTION
    count = torch.zeros((), dtype=torch.int32, device=x.device)
    # END SOLUTION
    count_above_kernel[(triton.cdiv(x.numel(), 64),)](x, count, x.numel(), limit, BLOCK=64)
    return count


lab.exercise("03-count-above", count_above)

# %% [markdown] tags=["hint"]
# Reduce `above` to one number, and add it with an atomic. Which value must `count` have before the first
# program starts?

# %% [markdown] tags=["solution"]
# The launcher sets the identity, and the programs only add to it. Integers do not round, so this result is
# the same in every run.

# %% [markdown]
# ## A whole tile at once
#
# Like a store, an atomic takes a whole tile of pointers and values, and a mask. Each lane is then a separate
# atomic update. Suppose that one matrix holds several images, or *frames*, of equal size, one below the
# other, and that we want the largest value at each position. We split the matrix by rows, so that each
# program gets one frame. Every program combines its frame into the same output tile with `tl.atomic_max`.

# %%
lab.draw("shared_tile")

# %% [markdown]
# Whole rows follow each other in memory, so 1-D offsets are enough:
#
# $$
# \mathrm{out}_{\mathrm{place}} = \max_p x_{p \cdot \mathrm{TILE} + \mathrm{place}}
# $$
#
# The load needs no mask, because the frames divide the matrix exactly. Suppose that only the first `filled`
# rows hold real data. The atomic has a mask, so that the other rows do not affect the result. Integers have
# no −∞, so the output starts from the lowest value of its dtype.


# %% tags=["kernel"]
@triton.jit
def fold_max_kernel(x_ptr, out_ptr, n, TILE: tl.constexpr):
    place = tl.arange(0, TILE)  # where we write: the same in every program
    offsets = tl.program_id(0) * TILE + place  # where we read: this program's rows
    frame = tl.load(x_ptr + offsets)
    tl.atomic_max(out_ptr + place, frame, mask=offsets < n)


def lowest(dtype):
    return float("-inf") if dtype.is_floating_point else torch.iinfo(dtype).min


def fold_max(x, programs, filled):
    rows, cols = x.shape
    assert rows % programs == 0, "the load has no mask, so the programs must get the same number of rows"
    out = torch.full((rows // programs, cols), lowest(x.dtype), dtype=x.dtype, device=x.device)
    fold_max_kernel[(programs,)](x.contiguous(), out, filled * cols, TILE=out.numel())
    return out


def torch_fold_max(x, programs, filled):
    x = x.cpu().clone()
    x[filled:] = lowest(x.dtype)
    return x.reshape(programs, -1, x.shape[1]).amax(dim=0)


# %%
frames = -1 - torch.rand(12, 8, device=lab.device)  # negative, so a start from zeros would fail
frames[10:] = 999  # not filled, so a kernel with no mask would fail
lab.check(fold_max, torch_fold_max, frames, 3, 10)
lab.trace(fold_max, frames, 3, 10)

# %% [markdown]
# Each program reads its own four rows, and all three update the same output. The count at the top is 80
# updates and not 96, because the mask switched off the last two rows of program 2.
#
# The next cases follow Huawei's own tests of `atomic_max`. Triton on a GPU has no 16-bit `atomic_max`, so
# there `ascend_only=` skips those cases with a note.

# %%
for dtype, shape, programs in [
    (torch.int16, (32, 32), 2),
    (torch.float16, (32, 32), 2),
    (torch.int32, (32, 32), 2),
    (torch.float32, (128, 128), 8),
    (torch.int32, (128, 128), 8),
    (torch.float32, (32768, 16), 32),
    (torch.int32, (32768, 16), 32),
]:
    frames = (1000 * torch.randn(shape)).to(dtype).to(lab.device)
    only = f"atomic_max on {dtype}" if dtype.itemsize == 2 else None
    lab.check(fold_max, torch_fold_max, frames, programs, shape[0], ascend_only=only)

# %% [markdown]
# The output does not have to start from the identity. This kernel updates a record of the highest value at
# each position, over many batches. No two programs share an element here. The atomic saves a load, because
# the old record is never copied into the UB.


# %% tags=["kernel"]
@triton.jit
def raise_record_kernel(record_ptr, x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask)
    tl.atomic_max(record_ptr + offsets, x, mask=mask)


def raise_record(record, x, block):
    """Changes `record` in place. Both tensors are contiguous."""
    raise_record_kernel[(triton.cdiv(x.numel(), block),)](record, x, x.numel(), BLOCK=block)
    return record


# %%
def torch_raise_record(record, x):
    return torch.maximum(record, x, out=record)


for shape in [(3, 1), (13, 1), (32, 1), (256, 1)]:
    record = torch.randn(shape, device=lab.device)
    batch = torch.randn(shape, device=lab.device)
    for block in (1, 8):  # a program for each row; then blocks of 8, so 3 and 13 are ragged
        lab.check(partial(raise_record, block=block), torch_raise_record, record, batch)

# %% [markdown] tags=["task"]
# ### Exercise 3 (quick): the sum of each column
#
# Compute `x.sum(dim=0)`. Each program has loaded one row of `cols` elements, and the output starts as zeros.
# Write the line that adds this row to the output. `cols` may be less than `BLOCK`.


# %% tags=["exercise"]
@triton.jit
def column_sums_kernel(x_ptr, out_ptr, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    row = tl.load(x_ptr + tl.program_id(0) * cols + col, mask=col < cols, other=0.0)
    # BEGIN SOLUTION
    tl.atomic_add(out_ptr + col, row, mask=col < cols)
    # END SOLUTION


def column_sums(x):
    rows, cols = x.shape
    out = x.new_zeros(cols)
    column_sums_kernel[(rows,)](x, out, cols, BLOCK=16)
    return out


lab.exercise("03-column-sums", column_sums)

# %% [markdown] tags=["hint"]
# You need no `tl.sum`: the atomics do the adding. An atomic takes the same arguments as a store, including
# the mask.

# %% [markdown] tags=["solution"]
# All the programs update the same `cols` addresses. The mask is necessary, because adding 0.0 outside a
# tensor is still out of bounds.

# %% [markdown]
# ## Reduce first, then use an atomic
#
# We return to our first problem: the maximum of a whole tensor. With atomics we could skip the reduction, and
# give every lane the same address. `tl.zeros` makes a tile of zeros with a given shape and dtype. Adding that
# tile to a pointer repeats the pointer in every lane.


# %% tags=["kernel"]
@triton.jit
def crowded_max_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n)
    same_address = out_ptr + tl.zeros((BLOCK,), tl.int32)
    tl.atomic_max(same_address, x, mask=offsets < n)  # one atomic for each element


def crowded_max(x, block=4096):
    out = torch.full((), float("-inf"), device=x.device)
    crowded_max_kernel[(triton.cdiv(x.numel(), block),)](x, out, x.numel(), BLOCK=block)
    return out


# %% tags=["scalar"]
lab.check(crowded_max, torch_max, torch.randn(5000, device=lab.device))

# %% [markdown]
# That is correct, but slow, for two reasons. First, updates of one address must happen one after another, so
# the cores wait for each other. This is called **contention**. The second reason is in the check's note: on
# Ascend, the scalar unit must issue these updates one by one, each as a separate transfer.
#
# The fix is to do as much as possible inside the core, where no memory is shared. `atomic_sum` issued one
# atomic for each block. With the loop from lesson 01, we need only one for each *program*.
#
# The program keeps a tile, `best`, from one iteration of the loop to the next. Such a variable is called an
# **accumulator**, and `tl.full` sets it to the identity at the start. Each iteration needs only an elementwise
# `tl.maximum`. The reduction `tl.max` runs once, at the end.


# %% tags=["kernel"]
@triton.jit
def global_max_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("-inf"))
        best = tl.maximum(best, x)
    tl.atomic_max(out_ptr, tl.max(best, axis=0))  # one atomic for each program


def global_max(x, programs=lab.vector_cores, block=4096, **options):
    """The largest element of a float32 tensor that holds no NaN."""
    x = x.contiguous()
    out = torch.full((), float("-inf"), dtype=torch.float32, device=x.device)
    n = x.numel()
    grid = (min(programs, triton.cdiv(n, block)),)
    global_max_kernel[grid](x, out, n, BLOCK=block, **options)
    return out


# %%
for n in (1, 4097, 200_003):
    lab.check(global_max, torch_max, -1 - torch.rand(n, device=lab.device))
lab.trace(partial(global_max, programs=3, block=8), torch.randn(60, device=lab.device))

# %% [markdown]
# For 60 elements in eight blocks, there are only three atomics. Here is the report from Huawei's compiler.

# %%
x = torch.randn(20_000, device=lab.device)
lab.compile_for_npu(global_max, x).source

# %% [markdown]
# The last line has two marks: the vector unit does the reduction, and the atomic is a *transfer*. This
# differs from a GPU, where each thread issues its own atomic instruction. On Ascend, an atomic add, maximum
# or minimum is an ordinary copy from the UB to global memory, in a special mode. In that mode, the copy
# combines each value with the value that is already there. So a run of neighbouring addresses, as in
# `fold_max`, needs only one transfer.
#
# Huawei lists some limits too. These atomics support at most 32 bits, so count in int32. An atomic also
# returns the value that it replaced, but do not use that value when several cores share the address. A
# program cannot wait for another in a loop, so use a second launch.

# %% [markdown] tags=["task"]
# ### Exercise 4 (quick): the largest magnitude
#
# A conversion to 8 bits needs `x.abs().max()`. The accumulator and the load are ready. Write two lines: one
# updates `best` inside the loop, and one gives this program's result to the output after the loop. `tl.abs`
# works like torch's.


# %% tags=["exercise"]
@triton.jit
def magnitude_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    best = tl.zeros((BLOCK,), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
        # BEGIN SOLUTION
        best = tl.maximum(best, tl.abs(x))
        # END SOLUTION
    # BEGIN SOLUTION
    tl.atomic_max(out_ptr, tl.max(best, axis=0))
    # END SOLUTION


def magnitude(x):
    out = x.new_zeros(())
    magnitude_kernel[(3,)](x, out, x.numel(), BLOCK=64)
    return out


lab.exercise("03-magnitude", magnitude)

# %% [markdown] tags=["hint"]
# `tl.maximum` compares two tiles, lane by lane. `tl.max` reduces one tile to one number. You need each of
# them once.

# %% [markdown] tags=["solution"]
# No magnitude is below 0, so here 0 is a safe padding and a safe starting value.

# %% [markdown]
# ## Is it fast?
#
# **Predict:** `crowded_max` and `global_max` load the same bytes. Will their times differ by about 2 times,
# 10 times, or more?

# %%
x = torch.empty(2**21, device=lab.device)
lab.profile({"atomic per element": crowded_max, "atomic per program": global_max}, x)

# %% tags=["figures"]
slow, fast = _.simulated["duration_us"]
quoted("more than 100 times longer", slow > 100 * fast)

# %% [markdown]
# With an atomic for each element, the simulated time is more than 100 times longer. (The axis is
# logarithmic.) Each atomic is a separate transfer of 4 bytes, and each transfer has a fixed cost. The timing
# model does **not** include contention, so only a device can show exactly how slow this is.
#
# Now we run the fast kernel on 2²⁶ elements, next to torch.

# %%
x = torch.empty(2**26, device=lab.device)
lab.profile({"atomic per program": global_max, "torch": torch_max}, x)

# %% tags=["figures"]
ours, theirs = _.simulated.itertuples()
quoted("about 1.2 times the roofline bound", ours.duration_us / ours.roofline_us)

# %% [markdown]
# Our simulated time is about 1.2 times the roofline bound. A maximum must read every element, so no kernel
# can be much faster. (Our busiest pipe is the vector unit. The solution of exercise 6 shows how to save a
# little more.) torch's bar has a `*`: the model has no measurement of this kind of operator, so it assumes an
# ideal kernel. `npulab bench` recorded the same comparison on a GPU:

# %%
lab.recorded("global_max", global_max)

# %% [markdown]
# The dashed line is the time of a plain copy that moves the same number of bytes. Our kernel is close to it,
# so with few atomics it is memory-bound on this GPU.
#
# ## A histogram
#
# A mixture-of-experts model sends each token to one of several small networks, called experts. It needs the
# number of tokens that each expert will get. A count of how often each value occurs is a **histogram**, and
# each counter is a **bin**. With $[\ldots]$ for 1 if the condition is true and 0 if not, bin $b$ is
#
# $$
# \mathrm{counts}_b = \sum_i [\mathrm{ids}_i = b]
# $$
#
# The direct method uses each id as an offset: a token for expert 5 adds 1 to `counts[5]`.


# %% tags=["kernel"]
@triton.jit
def scatter_count_kernel(ids_ptr, counts_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    ids = tl.load(ids_ptr + offsets, mask=offsets < n, other=0)
    tl.atomic_add(counts_ptr + ids, 1, mask=offsets < n)


def scatter_count(ids, bins):
    """Every id must be in range(bins): nothing in the kernel stops it from writing elsewhere."""
    counts = torch.zeros(bins, dtype=torch.int32, device=ids.device)
    scatter_count_kernel[(triton.cdiv(ids.numel(), 512),)](ids, counts, ids.numel(), BLOCK=512)
    return counts


def torch_count(ids, bins):
    return torch.bincount(ids.cpu(), minlength=bins).int()


# %% tags=["scalar"]
experts = torch.randint(0, 16, (30_000,), dtype=torch.int32, device=lab.device)
lab.check(scatter_count, torch_count, experts, 16)

# %% [markdown]
# The counts are correct, but there are 30,000 atomics on only 16 addresses. The addresses are not a run, so one
# transfer cannot cover them. On Ascend the scalar unit again issues them one by one.
#
# So again we reduce first. We compare a column of bin numbers with a row of ids. Broadcasting makes a table
# with one **hit** (a true value) in the column of each id, and none in the padding. The sum of each row is the
# block's count for one bin.

# %%
lab.draw("hit_table")


# %% tags=["kernel"]
@triton.jit
def histogram_kernel(ids_ptr, counts_ptr, n, BLOCK: tl.constexpr, BINS: tl.constexpr):
    bins = tl.arange(0, BINS)
    counts = tl.zeros((BINS,), tl.int32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + offsets, mask=offsets < n, other=-1)  # -1 is in no bin
        hits = bins.to(tl.float32)[:, None] == ids.to(tl.float32)[None, :]
        counts += tl.sum(hits.to(tl.float32), axis=1).to(tl.int32)
    tl.atomic_add(counts_ptr + bins, counts)


def histogram(ids, bins):
    """`bins` is a power of two. The table of hits must fit in the UB, so more bins mean shorter blocks."""
    counts = torch.zeros(bins, dtype=torch.int32, device=ids.device)
    histogram_kernel[(lab.vector_cores,)](ids, counts, ids.numel(), BLOCK=4096 // bins, BINS=bins)
    return counts


# %%
lab.check(histogram, torch_count, experts, 16)
lab.check(histogram, torch_count, 4 * experts[:1001], 64)  # more bins, most of them empty

# %% [markdown]
# Nothing is scalar now, and each program updates all the bins in one transfer. We compare and add as float32,
# because Huawei's compiler runs some integer comparisons and sums on the scalar unit. Triton's built-in
# `tl.histogram` also runs on the scalar unit.
#
# **Predict:** the table needs one comparison for every pair of id and bin. What happens to the time of each
# method when we go from 16 bins to 256?

# %%
cases = {  # these ids become addresses, so torch.empty would not be safe
    f"{bins} bins": (torch.randint(0, bins, (2**21,), dtype=torch.int32, device=lab.device), bins)
    for bins in (16, 256)
}
lab.profile({"atomic per id": scatter_count, "table of hits": histogram}, cases=cases)

# %% tags=["figures"]
direct, hits = (
    list(_.simulated.query(f"name == '{name}'")["duration_us"]) for name in ("atomic per id", "table of hits")
)
quoted("about 80 times as fast", direct[0] / hits[0], within=0.2)
quoted("most of that gain is lost", hits[1] > 5 * hits[0])
quoted("the same simulated time in both cases", 0.9 < direct[0] / direct[1] < 1.1)

# %% [markdown]
# With 16 bins, the table of hits is about 80 times as fast in the simulation. But its work grows with the
# number of bins, and at 256 bins most of that gain is lost. The direct method has the same simulated time in
# both cases. Use the table for up to a few dozen bins, and the direct method for thousands.
#
# ## Exercises

# %% [markdown] tags=["task"]
# ### Exercise 5 (easy): the size of a gradient
#
# Gradient clipping starts from the sum of the squares of all the elements, `(x * x).sum()`. Write the body of a
# kernel that computes it, for a contiguous float32 tensor `x` of any size. The launcher is ready, and starts one
# program for each block. Each program may issue one atomic update. Triton's tiles have no `**`, so multiply.


# %% tags=["exercise"]
@triton.jit
def sum_of_squares_kernel(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.atomic_add(total_ptr, tl.sum(x * x, axis=0))
    # END SOLUTION


def sum_of_squares(x):
    total = torch.zeros((), device=x.device)
    n = x.numel()
    block = 1024 if n < 2**20 else 16384  # larger blocks, so that a large tensor needs fewer programs
    sum_of_squares_kernel[(triton.cdiv(n, block),)](x, total, n, BLOCK=block)
    return total


lab.exercise("03-sum-of-squares", sum_of_squares)

# %% [markdown] tags=["hint"]
# There are three steps: load this program's block, reduce it to one number, and add that number to the total
# without a race.

# %% [markdown] tags=["hint"]
# Start from `atomic_sum_kernel`. Square the tile before `tl.sum`, and not the sum after it.

# %% [markdown] tags=["solution"]
# Elementwise work can be fused into a reduction, and it then moves no extra bytes. The squares exist only in
# the UB. Eager torch would write them all to global memory and read them back. The padding is squared too, and
# 0 stays 0. For a large tensor on Ascend, use one program for each core and an accumulator, as `global_max`
# does.

# %% [markdown] tags=["task"]
# ### Exercise 6 (medium): minimum and maximum in one pass
#
# A conversion to 8 bits often needs both the smallest value and the largest. Return the pair
# `(x.min(), x.max())`, as two float32 tensors of shape `()`. `x` is contiguous and float32, with at least one
# element and no NaN. Write the kernel's body, and give the two outputs their starting values with
# `torch.full`. Load each block only once (each program may load one extra element), and issue at most two
# atomic updates for each program. For the minimum, use `tl.minimum`, `tl.min` and `tl.atomic_min`.


# %% tags=["exercise"]
@triton.jit
def min_max_kernel(x_ptr, low_ptr, high_ptr, n, BLOCK: tl.constexpr):
    # BEGIN SOLUTION
    low = tl.full((BLOCK,), float("inf"), tl.float32)
    high = tl.full((BLOCK,), float("-inf"), tl.float32)
    first = tl.load(x_ptr)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=first)
        low = tl.minimum(low, x, propagate_nan=tl.PropagateNan.ALL)
        high = tl.maximum(high, x, propagate_nan=tl.PropagateNan.ALL)
    tl.atomic_min(low_ptr, tl.min(low, axis=0))
    tl.atomic_max(high_ptr, tl.max(high, axis=0))
    # END SOLUTION


def min_max(x):
    # BEGIN SOLUTION
    low = torch.full((), float("inf"), device=x.device)
    high = torch.full((), float("-inf"), device=x.device)
    # STUB: low = torch.empty((), device=x.device)
    # STUB: high = torch.empty((), device=x.device)
    # END SOLUTION
    min_max_kernel[(lab.vector_cores,)](x, low, high, x.numel(), BLOCK=2048)
    return low, high


lab.exercise("03-min-max", min_max)

# %% [markdown] tags=["hint"]
# Start from `global_max_kernel`, with two accumulators. Each needs its own identity, and so does each output.

# %% [markdown] tags=["hint"]
# One load has only one `other`, and no constant is safe for both a minimum and a maximum. But `other` does
# not have to be a constant. Does either result change if some element of `x` is counted twice? Or you can
# replace the padding after the load, with `tl.where`.

# %% [markdown] tags=["solution"]
# Every element of `x` is between the minimum and the maximum, so the first element is a safe padding for both.
# (It is also correct to replace the padding after the load, with `tl.where`.) A program that gets no block uses
# +∞ and −∞ in its atomics, so it changes nothing.
#
# `propagate_nan=` is only for speed. By default, `tl.minimum` and `tl.maximum` ignore a NaN, and on Ascend that
# takes extra vector instructions. Without those, this kernel is memory-bound.

# %% [markdown] tags=["task"]
# ### Exercise 7 (hard): the load on each expert
#
# Token `i` goes to expert `ids[i]` with the weight `weights[i]`. Return a float32 tensor of length `experts`,
# in which element `e` is the sum of the weights of the tokens that go to expert `e`. `ids` is int32 and
# `weights` is float32. Both are contiguous, 1-D and of the same length. `experts` is any number from 1 to 16,
# and every id is in `range(experts)`.
#
# Write the kernel and its launcher. Issue at most `lab.vector_cores * experts` atomic updates, where each
# active lane counts as one. No line may be "scalar on Ascend", as the atomic of `scatter_count` was.


# %% tags=["exercise"]
@triton.jit
def expert_load_kernel(ids_ptr, weights_ptr, out_ptr, n, experts, BLOCK: tl.constexpr, BINS: tl.constexpr):
    # BEGIN SOLUTION
    bins = tl.arange(0, BINS)
    totals = tl.zeros((BINS,), tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        offsets = block * BLOCK + tl.arange(0, BLOCK)
        ids = tl.load(ids_ptr + offsets, mask=offsets < n, other=-1)
        weights = tl.load(weights_ptr + offsets, mask=offsets < n, other=0.0)
        hits = bins.to(tl.float32)[:, None] == ids.to(tl.float32)[None, :]
        totals += tl.sum(tl.where(hits, weights[None, :], 0.0), axis=1)
    tl.atomic_add(out_ptr + bins, totals, mask=bins < experts)
    # END SOLUTION


def expert_load(ids, weights, experts):
    # BEGIN SOLUTION
    out = torch.zeros(experts, device=ids.device)
    expert_load_kernel[(lab.vector_cores,)](ids, weights, out, ids.numel(), experts, BLOCK=256, BINS=16)
    return out
    # END SOLUTION


lab.exercise("03-expert-load", expert_load)

# %% [markdown] tags=["hint"]
# `tl.atomic_add(out_ptr + ids, weights)` gives the correct values, but breaks both rules. Start from
# `histogram_kernel`. Which value should a hit add, instead of 1?

# %% [markdown] tags=["hint"]
# `weights[None, :]` has one element for each column of the table of hits. `tl.where(hits, a, b)` chooses `a` or
# `b` in each lane, like `torch.where`, so it can put 0.0 where there is no hit. If the table overflows the UB,
# use a shorter block.

# %% [markdown] tags=["hint"]
# `BINS` can always be 16, but the output has only `experts` elements. Adding 0.0 to an address outside a tensor is
# still out of bounds.

# %% [markdown] tags=["solution"]
# Each row of the table holds the weights of one expert's tokens, and zeros elsewhere. So its sum is that
# expert's total for the block. The accumulator keeps the totals in the UB until the program has processed all
# its blocks. There are two masks, for two ragged edges: the loads mask the tokens, and the atomic masks the
# experts.

# %% [markdown]
# ## Recap
#
# A reduction combines all the lanes of a tile, including the padding, so pad with the operation's identity.
# Programs that share an output have a race, unless all of them use atomics on it. The launcher must give that
# output its starting value. Many small atomics are slow, so reduce inside the program first. On Ascend an
# atomic is a kind of store, and it is fastest on a run of neighbouring addresses.
#
# **Next:** [04 · Scans](04_scans.ipynb), where we keep every partial result. Huawei lists the dtypes and limits
# of each atomic in Triton-Ascend's
# [operator table](https://github.com/triton-lang/triton-ascend/blob/018b528c172ad88b5c610e289fa77477c6e26ee8/docs/sources/python-api/outline.md)
# (in Chinese).
