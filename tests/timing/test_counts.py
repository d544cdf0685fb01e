"""The model counts what the compiled code does. The evaluator, which runs that code, is the reference."""

import npulab as lab  # isort: skip

import pytest
import torch
import triton
import triton.language as tl

from npulab import backends
from npulab.chips import CHIPS
from npulab.executor.hivm.launcher import execute
from npulab.executor.memory import Memory
from npulab.executor.observer import Traffic
from npulab.npuir.compiler import compile_launch
from npulab.timing import constants, kernels, streams

CHIP = CHIPS["Ascend910B3"]


@triton.jit
def ragged(x, out, sizes, B: tl.constexpr):
    for block in range(tl.program_id(0), tl.cdiv(1000, B), tl.num_programs(0)):
        i = block * B + tl.arange(0, B)
        tl.store(out + i, tl.load(x + i, mask=i < 1000), mask=i < 1000)


@triton.jit
def loaded_bound(x, out, sizes, B: tl.constexpr):
    n = tl.load(sizes + tl.program_id(0))
    if n == 0:
        return
    for start in range(0, n, B):
        i = start + tl.arange(0, B)
        tl.store(out + tl.program_id(0) * 1000 + i, tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def reduced_bound(x, out, sizes, B: tl.constexpr):
    n = tl.sum(tl.load(sizes + tl.arange(0, 4))) // (tl.program_id(0) + 2)
    for start in range(0, n, B):
        i = start + tl.arange(0, B)
        tl.store(out + tl.program_id(0) * 1000 + i, tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def halving(x, out, sizes, B: tl.constexpr):
    n = tl.load(sizes + tl.program_id(0))
    while n > 0:
        i = tl.arange(0, B)
        tl.store(out + tl.program_id(0) * B + i, tl.load(x + n + i, mask=i < n), mask=i < n)
        n = n // 2


@triton.jit
def carried(x, out, sizes, B: tl.constexpr):
    left, width = 150, 1
    for _ in range(tl.program_id(0) + 2):
        i = tl.arange(0, B)
        tl.store(out + tl.program_id(0) * B + i, tl.load(x + i, mask=i < left), mask=i < width)
        left -= 40
        width *= 3


@triton.jit
def gathered_rows(x, out, sizes, B: tl.constexpr):
    rows = tl.load(sizes + tl.arange(0, 4))
    tile = tl.load(x + rows[:, None] + tl.arange(0, B)[None, :])
    tl.store(out + tl.program_id(0) * 4 * B + tl.arange(0, 4)[:, None] * B + tl.arange(0, B)[None, :], tile)


def launch_of(kernel):
    with backends.active().launches() as launches:
        kernel[(4,)](torch.ones(1000), torch.ones(4000), torch.tensor([700, 0, 65, 3], dtype=torch.int32), 64)
    return launches[0]


@pytest.mark.parametrize("compiler", ["1.2.0", "1.0.0"])
@pytest.mark.parametrize("kernel", [ragged, loaded_bound, reduced_bound, halving, carried, gathered_rows])
def test_it_counts_the_bytes_that_the_evaluator_moves(kernel, compiler):
    launch = launch_of(kernel)
    module, memory, moved = compile_launch(launch, compiler=compiler).module, Memory(copied=True), Traffic()
    for name, tensor in launch.arguments.items():
        memory.add(name, tensor)
    execute(launch, module, memory, [moved])
    prediction = kernels.predict(launch, module, CHIP)
    assert (prediction.bytes_read, prediction.bytes_written) == (moved.bytes_read, moved.bytes_written)
    assert moved.bytes_written > 0 and not prediction.uncosted


@pytest.mark.parametrize(("kernel", "read"), [(ragged, []), (loaded_bound, [4]), (gathered_rows, [])])
def test_it_reads_only_the_tensors_that_steer(kernel, read):
    launch, seen = launch_of(kernel), []
    kernels.predict(launch, compile_launch(launch).module, CHIP, lambda tensor: seen.append(tensor.numel()))
    assert seen == read


@triton.jit
def growing(x, out, n, B: tl.constexpr):
    for row in range(n):
        total = tl.zeros((B,), tl.float32)
        for step in range(row):
            total += tl.exp(tl.load(x + step * B + tl.arange(0, B)))
        tl.store(out + row * B + tl.arange(0, B), total)


def test_a_sample_of_a_long_loop_gives_the_time_of_the_whole_loop(monkeypatch):
    def fn(x):
        growing[(1,)](x, torch.empty_like(x), 101, 1024)

    x = torch.empty(101 * 1024)
    sampled = lab.simulate(fn, x)
    monkeypatch.setattr(streams, "_LONGEST_WHOLE_LOOP", 1000)
    whole = lab.simulate(fn, x)
    assert sampled.longest.skipped and not whole.longest.skipped
    assert sampled.cycles == pytest.approx(whole.cycles, rel=0.02)
    assert sampled.pipes_us == pytest.approx(whole.pipes_us, rel=0.03)


@triton.jit
def through_a_table(table, out):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + tl.arange(0, 1024))))


def test_bytes_behind_loaded_pointers_count_against_the_memory():
    rows = torch.zeros(4, 1024)
    table = torch.tensor([row.data_ptr() for row in rows])
    result = lab.simulate(lambda table: through_a_table[(4,)](table, torch.empty(4)), table)
    assert result.longest.roofline.cycles == CHIP.memory_cycles(rows.nbytes + table.nbytes, 16)


@triton.jit
def ranks(counters, out, groups):
    program = tl.program_id(0)
    tl.store(out + program, tl.atomic_add(counters + tl.load(groups + program), 1))


def test_programs_hold_a_lock_one_after_another():
    def fn(groups):
        ranks[(len(groups),)](torch.zeros_like(groups), torch.empty_like(groups), groups)

    few, many = (lab.simulate(fn, torch.zeros(n, dtype=torch.int32)) for n in (1, 40))
    assert not many.uncosted
    assert "wait for a lock" in str(many.bottleneck) and "lock" not in str(few.bottleneck)
    assert many.cycles > 40 * 4 * constants.TRANSFER_LATENCY  # Lock, load, store and unlock.


@triton.jit
def overrun(x, B: tl.constexpr):
    for step in range(tl.sum(tl.load(x + tl.arange(0, B)))):
        tl.store(x + step * B + tl.arange(0, B), step)


def test_a_stray_write_while_counts_are_recorded_names_its_line():
    with pytest.raises(lab.KernelError, match=r"writes outside a tensor.*\n.*tl.store") as caught:
        lab.simulate(lambda x: overrun[(1,)](x, 8), torch.ones(16, dtype=torch.int32))
    assert caught.value.kind == "out-of-bounds"


@triton.jit
def meeting(x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a = tl.load(x + tile)
    tl.store(out + tl.program_id(0) * 256 + tile, tl.dot(a, a))
    tl.sync_block_all("all", 2)
    tl.store(out + (2 + tl.program_id(0)) * 256 + tile, tl.load(out + tile) + 1)


def test_a_mixed_kernel_passes_a_barrier_whose_cost_is_not_known():
    result = lab.simulate(lambda x: meeting[(2,)](x, torch.empty(4, 16, 16)), torch.ones(16, 16))
    assert result.cycles > constants.BETWEEN_CORES and "sync_block_set" in result.uncosted
