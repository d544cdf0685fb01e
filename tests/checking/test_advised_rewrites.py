"""A stray read whose value is thrown away is only a note, so its rewrite must not cost more than it saves."""

import textwrap

import pytest
import torch

import npulab as lab
from snippets import define

pytestmark = pytest.mark.skipif(lab.backend != "cpu", reason="needs the cpu back end")
BLOCK, ROW = 4096, 128
START = f"start = tl.program_id(0) * {BLOCK}\no = start + tl.arange(0, {BLOCK})\n"
INDICES = "j = tl.load(index + o, o < n, other=-1)\n"
ROWS = f"""r, c = tl.program_id(0) * {BLOCK // ROW} + tl.arange(0, {BLOCK // ROW}), tl.arange(0, {ROW})
j, o = tl.load(index + r, r < n // {ROW}, other=-1), r[:, None] * {ROW} + c[None, :]
"""
STORE = "\ntl.store(out + o, v, o < n)"
STORE_ROWS = f"\ntl.store(out + o, v, r[:, None] < n // {ROW})"


def rows_of(x, index):
    rows = index[: len(x) // ROW, None]
    return torch.where(rows >= 0, x.view(-1, ROW)[rows[:, 0].long()], 0).ravel()


CASES = {
    "a shift": (
        "(start - 1) + tl.arange(0, BLOCK)",
        lambda x, index: torch.nn.functional.pad(x, (1, -1)),
        START + "v = tl.load(x + o - 1, (o - 1 >= 0) & (o - 1 < n), other=0.0)" + STORE,
        START
        + f"j = (start - 1) + tl.arange(0, {BLOCK})\nv = tl.load(x + j, (j >= 0) & (j < n), other=0.0)"
        + STORE,
    ),
    "a condition beside the range": (
        "Apply any other condition after the load",
        lambda x, index: x * (index >= 0),
        START + INDICES + "v = tl.load(x + o, (o < n) & (j >= 0), other=0.0)" + STORE,
        START + INDICES + "v = tl.where(j >= 0, tl.load(x + o, o < n, other=0.0), 0.0)" + STORE,
    ),
    "a range written the other way round": (
        "on the left",
        lambda x, index: x.clone(),
        START + "v = tl.load(x + o, n > o, other=0.0)" + STORE,
        START + "v = tl.load(x + o, o < n, other=0.0)" + STORE,
    ),
    "a gather of elements": (
        "tl.where(condition, index, 0)",
        lambda x, index: torch.where(index >= 0, x[index.long()], 0),
        START + INDICES + "v = tl.load(x + j, j >= 0, other=0.0)" + STORE,
        START + INDICES + "v = tl.where(j >= 0, tl.load(x + tl.where(j >= 0, j, 0)), 0.0)" + STORE,
    ),
    "a gather of rows": (
        "before you add a row's columns",
        rows_of,
        ROWS + f"v = tl.load(x + j[:, None] * {ROW} + c[None, :], j[:, None] >= 0, other=0.0)" + STORE_ROWS,
        ROWS
        + f"v = tl.where(j[:, None] >= 0, tl.load(x + tl.where(j >= 0, j, 0)[:, None] * {ROW} + c[None, :]), 0.0)"
        + STORE_ROWS,
    ),
}


def launching(body):
    kernel = define("@triton.jit\ndef kernel(out, x, index, n):\n" + textwrap.indent(body, "    "))["kernel"]

    def fn(x, index):
        kernel[(-(-len(x) // BLOCK),)](out := torch.empty_like(x), x, index, len(x))
        return out

    return fn


def inputs(blocks):
    count = blocks * BLOCK - ROW
    return torch.linspace(1, 2, count), torch.arange(count, dtype=torch.int32) % 7 - 1


def microseconds(body):
    return lab.simulate(launching(body), *inputs(160)).longest.duration_us


@pytest.mark.parametrize(("words", "reference", "written", "rewritten"), CASES.values(), ids=CASES)
def test_the_advised_rewrite_is_right_and_as_fast(words, reference, written, rewritten):
    with pytest.raises(lab.KernelError) as caught:
        lab.check(launching(written), reference, *inputs(2), strict=True)
    assert caught.value.kind == "out-of-bounds" and words in str(caught.value)
    assert (
        "also run as compiled" in lab.check(launching(rewritten), reference, *inputs(2), strict=True).detail
    )
    assert microseconds(rewritten) < 1.1 * microseconds(written)


def test_a_choice_among_evenly_spaced_addresses_is_too_slow_to_advise():
    _, _, written, _ = CASES["a condition beside the range"]
    chosen = "on = (o < n) & (j >= 0)\nv = tl.where(on, tl.load(x + tl.where(on, o, 0)), 0.0)"
    assert microseconds(START + INDICES + chosen + STORE) > 100 * microseconds(written)
