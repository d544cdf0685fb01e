"""What we read from the compiler's output, against figures that follow from the kernels themselves."""

import itertools

import pytest
import torch

from compiler_kernels import add, launch_of, looped, matmul, pattern
from npulab.chips import CHIPS
from npulab.npuir.compiler import compile_launch
from npulab.versions import COMPILERS

KIB = 1024
both = pytest.mark.parametrize("version", COMPILERS)


def compiled(version, launcher, *args, **kwargs):
    return compile_launch(launch_of(launcher, *args, **kwargs), compiler=version)


def texts(lines):
    return [line.text for line in lines]


@both
@pytest.mark.parametrize(("block", "fits"), [(1024, True), (24576, True), (24584, False), (32768, False)])
def test_an_add_takes_eight_bytes_an_element_whether_or_not_it_fits(version, block, fits):
    kernel = compiled(version, add, block)
    assert (kernel.ok, kernel.ub_bytes, kernel.version) == (fits, 8 * block, version)
    assert (kernel.overflow is None) == fits


@pytest.mark.parametrize(
    ("chip", "version"),
    [(name, version) for name, chip in CHIPS.items() for version in chip.series.compilers],
)
def test_every_chip_that_we_offer_compiles(version, chip):
    kernel = compile_launch(launch_of(add), chip, version)
    assert kernel.ok
    size = 248 if CHIPS[chip].series.has_registers else 192
    assert [(memory.name, memory.capacity) for memory in kernel.memories] == [("UB", size * KIB)]


def test_a_chip_may_be_named_loosely():
    assert compile_launch(launch_of(add), "910b1").chip == "Ascend910B1"


@both
def test_buffers_have_addresses_lifetimes_and_lines(version):
    (ub,) = compiled(version, looped, 2048).memories
    by_name = {buffer.location.text.split()[0]: buffer for buffer in ub.buffers}
    x, y, total = by_name["x"], by_name["y"], by_name["total"]
    assert [(len(b.addresses), b.size, b.holds) for b in (x, y, total)] == [(2, 8 * KIB, "2048 f32")] * 3
    assert x.lifetime[0] < y.lifetime[0] < total.lifetime[0] == x.lifetime[1] < total.lifetime[1]
    starts = sorted(x.addresses + y.addresses)
    assert all(b - a >= 8 * KIB for a, b in itertools.pairwise(starts))


@both
def test_a_temporary_belongs_to_the_line_that_fills_it(version):
    (ub,) = compiled(version, pattern, "temporaries").memories
    assert {"grown = tl.exp(x)", "root = tl.sqrt(x)"} <= set(texts(buffer.location for buffer in ub.buffers))


def test_buffers_are_known_on_overflow():
    buffers = compiled("1.2.0", add, 32768).overflow.buffers
    assert {(b.addresses, b.size) for b in buffers} == {((0,), 128 * KIB), ((128 * KIB,), 128 * KIB)}


@pytest.mark.parametrize(
    ("version", "launcher", "settings", "buffering"),
    [
        *((version, looped, {}, "kept") for version in COMPILERS),
        *((version, looped, {"multibuffer": False}, "off") for version in COMPILERS),
        *((version, add, {}, "no loop") for version in COMPILERS),
        ("1.2.0", looped, {"block": 16384}, "dropped"),
        ("1.0.0", looped, {"block": 16384}, None),
        ("1.2.0", pattern, {"what": "scatter"}, "no loop"),
        ("1.2.0", pattern, {"what": "rows"}, "no loop"),
    ],
)
def test_double_buffering(version, launcher, settings, buffering):
    kernel = compiled(version, launcher, **settings)
    assert (kernel.buffering, kernel.double_buffered) == (buffering, buffering == "kept")


@both
@pytest.mark.parametrize(
    ("what", "line"),
    [
        ("scan", "x = tl.associative_scan(x, 0, plus)"),
        ("cumsum", "x = tl.cumsum(x, 0)"),
        ("indirect", "x = tl.load(x_ptr + index)"),
        ("scatter", "tl.store(out_ptr + index, x)"),
        ("histogram", "x = tl.histogram(index, 64).to(tl.float32)"),
        ("helper", "return a + b"),
    ],
)
def test_a_scalar_loop_is_put_on_the_learners_line(version, what, line):
    assert texts(compiled(version, pattern, what).scalar_lines) == [line]


@both
@pytest.mark.parametrize("what", ["cumsum down", "gather", "rows", "own loop", "sum", "float compare"])
def test_no_false_alarm_of_scalar_code(version, what):
    kernel = compiled(version, pattern, what)
    assert kernel.ok
    assert kernel.scalar_lines == ()


def test_an_int_compare_is_scalar_only_on_the_older_compiler():
    assert texts(compiled("1.0.0", pattern, "int compare").scalar_lines) == [
        "x = tl.where(index < n, x, 0.0)"
    ]
    assert compiled("1.2.0", pattern, "int compare").scalar_lines == ()


@both
@pytest.mark.parametrize(("dtype", "unit"), [(torch.int32, "vector"), (torch.int64, "scalar")])
def test_each_line_has_its_unit(version, dtype, unit):
    units = [units for _, units in sorted(compiled(version, add, dtype=dtype).units.items())]
    assert units == [{"transfer"}, {"transfer"}, {unit}, {"transfer"}]


def arrows(program):
    return {
        (program.steps[f.setter].name, program.steps[f.waiter].name, f.later_iteration) for f in program.flags
    }


@both
def test_flags_join_the_operations_that_wait_for_each_other(version):
    (program,) = compiled(version, looped).programs
    work = [(step.name, step.pipe) for step in program.steps if step.unit]
    assert work == [("load", "MTE2"), ("load", "MTE2"), ("vadd", "vector"), ("store", "MTE3")]
    assert [loop.steps for loop in program.loops] == [range(len(program.steps))]
    assert {("load", "vadd", False), ("vadd", "store", False)} <= arrows(program)
    assert any(waiter == "load" and later for _, waiter, later in arrows(program))
    (unlooped,) = compiled(version, add).programs
    assert not any(flag.later_iteration for flag in unlooped.flags)


@both
def test_a_matmul_runs_on_the_cube_from_l1(version):
    kernel = compiled(version, matmul)
    assert {m.name: (m.needed, m.capacity) for m in kernel.memories} == {
        "L1": (2 * 2 * 64 * 64 * 2, 512 * KIB),
        "L0C": (64 * 64 * 4, 128 * KIB),
    }
    assert texts(line for line, units in kernel.units.items() if "cube" in units) == [
        "total = tl.dot(a, b, total)"
    ]
    assert arrows(kernel.programs[0]) == {
        ("nd2nz", "mmadL1", False),
        ("mmadL1", "nd2nz", True),
        ("mmadL1", "fixpipe", False),
    }


@both
def test_an_epilogue_adds_a_vector_core(version):
    kernel = compiled(version, matmul, exp=True)
    assert [program.core for program in kernel.programs] == ["cube", "vector"]
    assert [memory.name for memory in kernel.memories] == ["UB", "L1", "L0C"]


def test_a_launch_option_of_later_versions_reaches_the_compiler():
    from npulab import backends
    from snippets import define

    kernel = define("@triton.jit\ndef kernel(out):\n    tl.store(out, 1.0)")["kernel"]
    with backends.active().launches() as launches:
        kernel[(1,)](torch.zeros(1), enable_ubuf_saving=True)
    assert "--enable-ubuf-saving=True" in launches[0].ir.compiler_flags
    assert compile_launch(launches[0]).ok
