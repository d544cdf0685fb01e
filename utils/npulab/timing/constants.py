"""The timing constants that all chips share, each with its source. docs/timing-model.md has more on them.

Huawei: the tables in msopmodeling 1.0.9. vTriton: microbenchmarks on a 910B3. Fitted: chosen to match the
measurements in benchmarks/timings/. Assumed: no measurement or table is behind it.
"""

# Cycles.
LAUNCH = 600  # Fitted: the shortest operators take 1.3 µs.
CORE_START = 130  # Fitted: what each core that a launch uses adds to it.
PROGRAM_START = 1300  # Fitted.
ISSUE = 10  # Fitted: the scalar unit hands one instruction to a pipe.
TRANSFER_LATENCY = 240  # Fitted.
SCALAR_TO_VECTOR = 950  # Fitted to one kernel: the vector unit waits for values that the scalar unit wrote.
BETWEEN_CORES = 2000  # Fitted to one kernel: a flag between a cube core and its vector cores.
VECTOR_LATENCY = 20  # Huawei: 13 to 32.
SCALAR_FLOAT = 3  # vTriton. Integer arithmetic takes 1.
SCALAR_LOAD = 9  # Fitted, with the next, to int64 `remainder` and `arange`.
SCALAR_DIVIDE = 12

# Bytes in a cycle, for one core.
UB_LINK = 48  # vTriton: to or from global memory.
L1_LINK = 78  # vTriton: from global memory.
FIXPIPE_LINK = 80  # vTriton.
L0A_LINK, L0B_LINK = 240, 120  # Huawei: from L1.

# Bytes.
REPEAT = 256  # Huawei: what a vector instruction takes in one repeat.
L0_HALF = 32 << 10  # Huawei: L0A and L0B are each used in two halves.
BURST = 128  # Assumed: a transfer moves each contiguous run in whole bursts.
SCALAR_CACHE = 16 << 10  # Assumed: the scalar unit reads a larger tensor with the latency of a transfer.
ACROSS_LANES = 7  # Huawei: a reduction of one repeat to one value.

# Huawei's operators, which torch calls (fitted). Cycles to start, beyond a launch and a program.
BROADCAST_START = 4000
REDUCTION_START = 4500
MATMUL_START = 5500
# Cycles for one repeat.
NORM_PASS = 4.5  # In each pass of a norm over its data.
COLUMN_BROADCAST = 16  # Where an operand has one value for each row.
UNALIGNED_LOADS = 1.6  # The factor on a matmul's loads, where its rows are no multiple of a repeat.
