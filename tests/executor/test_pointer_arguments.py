"""Which elements a kernel may touch through each kind of pointer argument."""

import pytest
import torch

import npulab as lab
from snippets import define

pytestmark = pytest.mark.skipif(lab.backend != "cpu", reason="needs the cpu back end")
TABLE = torch.arange(12 * 16.0).reshape(12, 16)
ROW = """
@triton.jit
def kernel(out, table, steps):
    i = tl.arange(0, 16)
    tl.store(out + i, tl.load(table + tl.load(steps) * 16 + i))
"""


def row(pointer, step):
    define(ROW)["kernel"][(1,)](out := torch.empty(16), pointer, torch.tensor([step]))
    return out


class Wrapper:
    def __init__(self, address, **kept):
        self.dtype, self.data_ptr = torch.float32, lambda: address
        vars(self).update(kept)


FROM_ROW_4 = {
    "a stride of 0": lambda table: table.as_strided((3, 16), (0, 1), 64),
    "a stride of 0 on an axis of 1": lambda table: table.as_strided((1, 16), (0, 1), 64),
    "a view that has lost its base": lambda table: table.as_strided((3, 16), (0, 1), 64).detach(),
    "a wrapper": lambda table: Wrapper(table[4].data_ptr(), shape=torch.tensor([3]), inner=table),
    "a wrapper with a base": lambda table: Wrapper(table[4].data_ptr(), base=table),
    "a bare address": lambda table: Wrapper(table[4].data_ptr()),
}


@pytest.mark.parametrize("pointer", FROM_ROW_4.values(), ids=FROM_ROW_4)
def test_a_pointer_into_a_table_reaches_all_of_it_and_no_more(pointer):
    for step in (-4, 7):
        result = lab.check(
            lambda t, s=step: row(pointer(t), s), lambda t, s=step: t[4 + s], TABLE, strict=True
        )
        assert "also run as compiled" in result.detail
    for step in (-5, 8):
        with pytest.raises(lab.KernelError, match="loads from table"):
            row(pointer(TABLE), step)


def test_a_wrapper_is_simulated():
    assert lab.simulate(lambda t: row(FROM_ROW_4["a wrapper"](t), 1), TABLE).longest.duration_us > 0


def test_a_table_may_be_a_reshaped_tensor():
    table = TABLE.ravel().clone().view(12, 16)
    assert row(table.as_strided((3, 16), (0, 1)), 11).tolist() == TABLE[11].tolist()


@pytest.mark.parametrize(
    ("view", "step"),
    [
        (TABLE[:4], 4),
        (TABLE[4:], -1),
        (TABLE[:, :10], 0),
        (TABLE[0, :10].expand(3, 10), 0),
        (Wrapper(TABLE.data_ptr(), inner=TABLE[:4]), 4),
    ],
    ids=["rows after", "rows before", "columns", "columns of an expanded slice", "a wrapped slice"],
)
def test_a_slice_does_not_reach_its_neighbours(view, step):
    with pytest.raises(lab.KernelError, match="loads from table"):
        row(view, step)


@pytest.mark.parametrize("spacing", [1, 2], ids=["a run", "every other"])
@pytest.mark.parametrize("first", [0, 1])
def test_views_of_two_widths_race_where_their_bytes_overlap(spacing, first):
    kernel = define(f"""
        @triton.jit
        def kernel(words, halves, start):
            i = tl.arange(0, 16)
            if tl.program_id(0) == {first}:
                tl.store(words + i * {spacing}, -1)
            else:
                tl.store(halves + start + i, 1)
    """)["kernel"]

    def fill(start):
        words = torch.zeros(64, dtype=torch.int32)
        kernel[(2,)](words, words.view(torch.int16), start)
        return words

    last_half = 2 * 15 * spacing + 1
    expected = fill(last_half + 1)
    assert lab.check(lambda: fill(last_half + 1), lambda: expected).status == "passed"
    with pytest.raises(lab.KernelError) as caught:
        lab.check(lambda: fill(last_half), lambda: expected)
    assert caught.value.kind == "race"


def test_an_address_in_no_tensor_is_refused():
    with pytest.raises(lab.KernelError, match="table points into no tensor"):
        row(Wrapper(64), 0)
