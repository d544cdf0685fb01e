"""Small kernels that try out a host's Triton. Between them they use most of what the lessons do."""

import triton
import triton.language as tl


@triton.jit
def nothing() -> None:
    pass


@triton.jit
def row_sums(x_ptr: tl.tensor, out_ptr: tl.tensor, rows: int, columns: int, BLOCK: tl.constexpr) -> None:
    offsets = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * columns + offsets, offsets < columns, other=0.0)
        tl.store(out_ptr + row, tl.sum(x))


@triton.jit
def square(x_ptr: tl.tensor, out_ptr: tl.tensor, SIDE: tl.constexpr) -> None:
    x = tl.load(tl.make_block_ptr(x_ptr, (SIDE, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0)))
    tl.store(tl.make_block_ptr(out_ptr, (SIDE, SIDE), (SIDE, 1), (0, 0), (SIDE, SIDE), (1, 0)), tl.dot(x, x))
