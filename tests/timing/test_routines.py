"""The instructions that we read from Huawei's routines, against what follows from the operands."""

import npulab as lab  # isort: skip

import torch
import triton
import triton.language as tl

from npulab.npuir import bitcode, instructions
from npulab.npuir.instructions import Call, Instruction

ROOM = (0, 8192, 1)


def trace(routine, *arguments, core="aiv"):
    return instructions.traces([call := Call(core, routine, arguments)])[call]


def test_an_aligned_add_is_one_instruction_and_a_shifted_one_is_a_scalar_loop():
    tile = (0, 4096, 1)
    assert trace("vadd_1d_float", tile, tile, tile, ROOM) == (
        Instruction("VADD.f32", "vec", 4096 * 4 // 256),
    )
    shifted = trace("vadd_1d_float", (1, 4096, 1), tile, tile, ROOM)
    assert {each.name: each.count for each in shifted if each.name.islower()} == {"load": 8192, "store": 4096}


def test_a_call_may_have_more_arguments_than_its_routine_or_fewer():
    tile = (0, 1024, 1)
    assert trace("copy_ubuf_to_ubuf_1d_float", tile, tile, 0, 0)[0].pipe == "vec"
    assert trace("vshrs_vs_1d_int32_t", tile, 3, tile) == (Instruction("VSHR.s32", "vec", 16),)


def test_a_transfer_has_a_burst_for_each_row():
    (load,) = trace("load_gm_to_ubuf_2d_half", (0, 30, 100, 1000, 1), (0, 30, 100, 112, 1), 0, 0, 0)
    assert (load.pipe, load.count, load.size) == ("mte2", 30, 200)


def test_a_product_has_all_its_blocks():
    def blocks(rows, columns):
        return 0, columns // 16, rows // 16, 16, 16, rows * 16, 256, 16, 1

    a, b, c = blocks(128, 256), blocks(256, 64), blocks(128, 64)
    found = trace("mma_tile_half_to_float", a, b, 1, 128, 256, 64, c, *[-1] * 7, 0, core="aic")
    assert (
        sum(each.count for each in found if each.pipe == "mac" and "MAD" in each.name)
        == 128 * 256 * 64 / 16**3
    )
    assert sum(each.size for each in found if each.name.startswith("LOAD")) == 2 * 256 * (128 + 64)


def test_a_routine_that_is_missing_or_crashes_spoils_no_other():
    tile = (0, 72, 1)
    missing, crashing = Call("aiv", "no_such_routine", ()), Call("aiv", "vexp_1d_float", (8, 8, 8))
    sound = Call("aiv", "vadd_1d_float", (tile, tile, tile, ROOM))
    found = instructions.traces([missing, crashing, sound])
    assert (found[missing], found[crashing], found[sound][0].count) == (None, None, 2)


def test_a_second_process_reads_the_disk_and_a_damaged_entry_is_made_again(monkeypatch):
    arguments = "vadd_1d_float", *[(0, 640, 1)] * 3, ROOM
    first = trace(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(instructions, "_known", {})
        patch.setattr(instructions.isolate, "run", None)
        assert trace(*arguments) == first
    monkeypatch.setattr(instructions, "_known", {})
    bitcode._file("vadd_1d_float.aiv.json").write_bytes(b"damaged")
    assert trace(*arguments) == first


@triton.jit
def differences(x, out, SHIFT: tl.constexpr):
    tile = tl.load(x + tl.arange(0, 4096))
    later, earlier = tl.extract_slice(tile, [SHIFT], [2048], [1]), tl.extract_slice(tile, [0], [2048], [1])
    change = later - earlier
    tl.store(out + tl.arange(0, 2048), change)


def test_a_slice_that_starts_one_element_in_is_a_scalar_line_and_is_slow():
    def shifted(by):
        return lambda x: differences[(1,)](x, torch.empty(2048), by)

    x = torch.ones(4096)
    assert lab.compile_for_npu(shifted(8), x).scalar_lines == ()
    assert [line.text for line in lab.compile_for_npu(shifted(1), x).scalar_lines] == [
        "change = later - earlier"
    ]
    fast, slow = lab.simulate(shifted(8), x), lab.simulate(shifted(1), x)
    assert slow.duration_us > 5 * fast.duration_us
    assert {span.line.text for span in slow.longest.spans if span.scalar_loop} == {"change = later - earlier"}
    assert fast.instructions.set_index("instruction")["amount"]["VSUB.f32"] == 2048 * 4 // 256


@triton.jit
def unusual(x, out, places):
    at = tl.arange(0, 256)
    tile = tl.load(x + at)
    tl.store(out + at, tl.sort(tile) + tl.flip(tile, 0))
    tl.store(places, tl.argmax(tile, 0))


def test_sort_flip_and_argmax_have_a_cost():
    result = lab.simulate(
        lambda x: unusual[(1,)](x, torch.empty(256), torch.empty(1, dtype=torch.int32)), torch.ones(256)
    )
    assert not result.uncosted and "VMRGSORT.f32.V220" in set(result.instructions["instruction"])
