"""Each mistake gives its kind, its cause and the learner's line, and leaves PyPTO usable."""

import pypto
import pytest
import torch

from npulab import KernelError
from pypto_kernels import band, minimum, run

MISTAKES = []


def mistake(kind, *says):
    def register(body):
        MISTAKES.append(pytest.param(body, kind, says, id=body.__name__))
        return body

    return register


@mistake("unwritten-output", "out = x * 2.0", "Write `out[:] = ...`")
def rebinds_the_output(x, out):
    for _ in pypto.loop(1):
        out = x * 2.0  # noqa: F841


@mistake("unwritten-output", "out[:] = x * 2.0", "pypto.loop(1)")
def has_no_loop(x, out):
    out[:] = x * 2.0


@mistake("unwritten-output", "writes none of its arguments")
def stores_nothing(x, out):
    for _ in pypto.loop(1):
        pypto.exp(x)


@mistake("compile", "x > 0", "write `0.0` for `0`")
def compares_with_an_integer(x, out):
    for _ in pypto.loop(1):
        out[:] = pypto.where(x > 0, x, 0.0)


@mistake("compile", "if x > 0 else", "pypto.where(")
def chooses_with_if_and_an_integer(x, out):
    for _ in pypto.loop(1):
        out[:] = x if x > 0 else 0.1 * x


@mistake("compile", "if x > 0.0 else", "pypto.where(")
def chooses_with_if(x, out):
    for _ in pypto.loop(1):
        out[:] = x * 1.0 if x > 0.0 else 0.1 * x


@mistake("compile", "max(x, ", "pypto.maximum")
def chooses_with_pythons_max(x, out):
    for _ in pypto.loop(1):
        out[:] = max(x, 0.1 * x)


@mistake("out-of-bounds", "pypto.view", "Offsets count elements")
def views_what_lies_past_the_end(x, out):
    rows, columns = x.shape
    for row in pypto.loop(rows + 8, rows + 9):
        piece = pypto.view(x, [8, columns], [row, 0], valid_shape=[(rows - row).min(8), columns])
        pypto.assemble(piece * 2.0, [0, 0], out)


@mistake("unsupported", "out = x + out", "does not carry")
def carries_by_rebinding(x, out):
    for _ in pypto.loop(3):
        out = x + out


@mistake("unwritten-output", "out[:] = total", "pypto.clone")
def moves_from_an_earlier_loop(x, out):
    for _ in pypto.loop(1):
        total = x * 1.0
        for _ in pypto.loop(2):
            total[:] = total + x
        out[:] = total


@mistake("unwritten-output", "out[:] = pypto.cast", "pypto.clone")
def moves_a_cast_that_does_nothing(x, out):
    for _ in pypto.loop(1):
        out[:] = pypto.cast(x, pypto.DT_FP32)


@mistake("compile", "is empty", "pypto.exp(doubled)")
def uses_what_was_moved(x, out):
    for _ in pypto.loop(1):
        doubled = x * 2.0
        out[:] = doubled
        pypto.exp(doubled)


@mistake("unsupported", "inplace=True", "flat)")
def writes_through_a_reshape(x, out):
    for _ in pypto.loop(1):
        flat = pypto.reshape(out, [12, 32], inplace=True)
    for _ in pypto.loop(1):
        pypto.assemble(band(x, 0) * 2.0, [0, 0], flat)


@mistake("unsupported", "step of -1")
def counts_down(x, out):
    for index in pypto.loop(2, -1, -1):
        pypto.assemble(band(x, index) * 2.0, [index * 8, 0], out)


@mistake("compile", "`break`", "pypto.loop(3)")
def breaks_out(x, out):
    for _ in pypto.loop(3):
        out[:] = x * 2.0
        break


@mistake("compile", "NameError", "'factr'", "x * factr")
def has_a_typo(x, out):
    for _ in pypto.loop(2):
        for _ in pypto.loop(2):
            out[:] = x * factr  # noqa: F821


@mistake("compile", "rank 1", "rank 2", "set_vec_tile_shapes(8)")
def tiles_with_the_wrong_rank(x, out):
    for _ in pypto.loop(1):
        pypto.set_vec_tile_shapes(8)
        out[:] = x * 2.0


@mistake("compile", "32 bytes", "pypto.sum(")
def misaligns_a_reduction(x, out):
    for _ in pypto.loop(1):
        pypto.set_vec_tile_shapes(8, 5)
        out[:] = x + pypto.sum(x, 1, keepdim=True)


@mistake("compile", "a.min(b)", "min(24 - index * 8, 8)")
def uses_pythons_min(x, out):
    for index in pypto.loop(3):
        out[:] = pypto.view(x, [8, 16], [0, 0], valid_shape=[min(24 - index * 8, 8), 16])


@mistake("compile", "DT_FP16", "pypto.cast(value, pypto.DT_FP32)")
def moves_another_dtype(x, out):
    for _ in pypto.loop(1):
        out[:] = pypto.cast(x, pypto.DT_FP16)


@mistake("compile", "[8, 16]", "pypto.assemble")
def moves_a_part_into_the_whole(x, out):
    for index in pypto.loop(3):
        out[:] = band(x, index) * 2.0


@mistake("out-of-bounds", "8x16 does not fit into 24x16", "index * 8 + 4")
def assembles_past_the_end(x, out):
    for index in pypto.loop(3):
        pypto.assemble(band(x, index) * 2.0, [index * 8 + 4, 0], out)


@mistake("out-of-bounds", "`view` reaches outside", "valid_shape=[8, 16]")
def views_past_the_end(x, out):
    for _ in pypto.loop(1):
        pypto.assemble(pypto.view(x, [8, 16], [20, 0], valid_shape=[8, 16]) * 2.0, [0, 0], out)


@mistake("undefined-lanes", "nothing has written")
def reads_what_was_only_declared(x, out):
    total = pypto.tensor([24, 16], pypto.DT_FP32)
    for _ in pypto.loop(1):
        out[:] = total + x


@mistake("compile", "crashed", "ones = pypto.full")
def crashes_the_verifier(x, out):
    ones = pypto.full([24, 16], 1.0, pypto.DT_FP32)
    for _ in pypto.loop(1):
        out[:] = x + ones


def _double(x, out):
    for _ in pypto.loop(1):
        out[:] = x * 2.0


def refused(call, *args, **kwargs):
    with pytest.raises(KernelError) as caught:
        call(*args, **kwargs)
    assert not any(noise in str(caught.value) for noise in (".so(", ".cpp", "npulab", "Errcode"))
    return caught.value


@pytest.mark.parametrize(("body", "kind", "says"), MISTAKES)
def test_a_mistake_is_explained_and_the_next_kernel_runs(body, kind, says, x, out, capfd):
    error = refused(run, body, x, out)
    assert error.kind == kind, error
    assert [text for text in says if text not in str(error)] == [], error
    assert (out == 7).all()
    assert torch.equal(run(_double, x, out), x * 2)
    assert capfd.readouterr() == ("", "")


IN_JIT_TOO = (
    "rebinds_the_output",
    "carries_by_rebinding",
    "has_a_typo",
    "misaligns_a_reduction",
    "counts_down",
)


@pytest.mark.parametrize(("body", "kind", "says"), [each for each in MISTAKES if each.id in IN_JIT_TOO])
def test_a_helper_of_a_jit_kernel_gets_the_same_explanation(body, kind, says, x, out):
    @pypto.frontend.jit
    def kernel(a: pypto.Tensor([], pypto.DT_FP32), b: pypto.Tensor([], pypto.DT_FP32)):
        pypto.set_vec_tile_shapes(8, 16)
        body(a, b)

    error = refused(kernel, x, out)
    assert error.kind == kind, error
    assert [text for text in says if text not in str(error)] == [], error


def test_the_parser_hides_no_typo(x, out, capfd):
    @pypto.frontend.jit
    def kernel(x: pypto.Tensor([], pypto.DT_FP32), out: pypto.Tensor([], pypto.DT_FP32)):
        for _ in pypto.loop(2):
            pypto.set_vec_tile_shapes(8, 16)
            out[:] = pypto.minimun(x, 0.0)

    message = str(refused(kernel, x, out))
    assert "no attribute 'minimun'" in message
    assert "test_mistakes.py: out[:] = pypto.minimun(x, 0.0)" in message
    assert capfd.readouterr() == ("", "")


def test_a_rebound_output_is_found_beside_one_that_is_written(x, out):
    @pypto.frontend.jit
    def kernel(
        x: pypto.Tensor([], pypto.DT_FP32),
        low: pypto.Tensor([], pypto.DT_FP32),
        high: pypto.Tensor([], pypto.DT_FP32),
    ):
        pypto.set_vec_tile_shapes(8, 16)
        x = x * 2.0
        low[:] = x - 1.0
        high = x + 1.0  # noqa: F841

    error = refused(kernel, x, out, out.clone())
    assert (error.kind, "Write `high[:] = ...`" in str(error)) == ("unwritten-output", True)


# One input is too large in the first case, and two together in the second.
@pytest.mark.parametrize(("tile", "needed"), [((256, 256), 256 * 256 * 4), ((128, 256), 2 * 128 * 256 * 4)])
def test_a_tile_that_overflows_the_ub(tile, needed):
    x = torch.ones(256, 256)
    error = refused(minimum, x, x, view=(256, 256), tile=tile)
    assert error.kind == "ub-overflow"
    assert "196,608" in str(error)
    assert "set_vec_tile_shapes(*tile)" in str(error)
    assert f"{needed:,} bytes" in str(error)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (torch.Tensor.half, "declared as DT_FP32, and gets a torch.float16"),
        (lambda x: x.T, ".contiguous()"),
        (lambda x: x[:8], "declared with shape [24, 16], and gets a tensor of shape [8, 16]"),
    ],
)
def test_a_tensor_that_is_not_as_declared(spoil, says, x, out):
    @pypto.frontend.jit
    def kernel(x: pypto.Tensor([24, 16], pypto.DT_FP32), out: pypto.Tensor([24, 16], pypto.DT_FP32)):
        pypto.set_vec_tile_shapes(8, 16)
        out[:] = x * 2.0

    assert says in str(refused(kernel, spoil(x), out))


def test_unsigned_values_are_right_or_refused():
    def widen(x, out):
        for _ in pypto.loop(1):
            pypto.set_vec_tile_shapes(8, 32)
            out[:] = pypto.cast(x, pypto.DT_FP16)

    small, out = torch.full((8, 32), 127, dtype=torch.uint8), torch.zeros(8, 32, dtype=torch.float16)
    assert (run(widen, small, out) == 127).all()
    assert refused(run, widen, small + 1, out).kind == "unsupported"


def test_a_launch_after_a_failed_function_does_not_run_the_one_before(x, out):
    run(_double, x, out.clone())
    refused(run, has_a_typo, x, out)
    launch = pypto.runtime._device_run_once_data_from_host
    assert refused(launch, pypto.from_torch(x), pypto.from_torch(out)).kind == "no-kernel"


def test_where_chooses_and_an_if_may_still_ask_whether_there_is_a_tensor():
    def leaky(x, out):
        for _ in pypto.loop(1):
            small = 0.1 * x
            out[:] = pypto.where(x > 0.0, x, small if small else x)

    x = torch.randn(8, 16)
    torch.testing.assert_close(run(leaky, x, torch.empty_like(x)), torch.nn.functional.leaky_relu(x, 0.1))


MATRIX = pypto.Tensor([8, 16], pypto.DT_FP32)


def test_an_annotation_that_two_parameters_share_is_the_cause():
    @pypto.frontend.jit
    def double(x: MATRIX, out: MATRIX):
        pypto.set_vec_tile_shapes(8, 16)
        out[:] = x * 2.0

    with pytest.raises(KernelError, match=r"(?s)same object as their annotation.*out\[:\] = x"):
        double(torch.ones(8, 16), torch.empty(8, 16))


def test_a_jit_kernel_keeps_its_lines_after_a_function_block():
    def clip(x, out):
        for _ in pypto.loop(1):
            out[:] = pypto.clip(x, -3, 3)

    x = torch.arange(128, dtype=torch.int32).view(8, 16) - 64
    assert torch.equal(run(clip, x, torch.empty_like(x)), x.clamp(-3, 3))

    @pypto.frontend.jit
    def early(x: pypto.Tensor([8, 16], pypto.DT_INT32), out: pypto.Tensor([8, 16], pypto.DT_INT32)):
        pypto.set_vec_tile_shapes(8, 16)
        for row in pypto.loop(1):
            before = pypto.view(x, [8, 16], [row - 1, 0])
            out[:] = before + 1

    with pytest.raises(KernelError, match=r"(?s)reaches outside.*before = pypto.view"):
        early(x, torch.empty_like(x))
