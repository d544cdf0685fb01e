import math

import numpy as np
import pytest

from npulab.errors import KernelError
from npulab.mlir.ir import DYNAMIC
from npulab.mlir.origins import Origins
from npulab.mlir.parser import parse

ORIGINS = Origins(("cell.py", "helper.py"))
BRANCHES = """
"builtin.module"() ({
  "tt.func"() <{function_type = (i1) -> (), sym_name = "kernel", sym_visibility = "public"}> ({
  ^bb0(%arg0: i1 loc("x"("source0":1:0)), %arg1: memref<?x4xf16, strided<[4, 1]>, #hivm.address_space<gm>>):
    "cf.br"()[^bb2] : () -> () loc(unknown)
  ^bb1:  // pred: ^bb2
    "tt.return"(%0#1) : (f32) -> ()
  ^bb2:  // pred: ^bb0
    %0:2 = "scf.if"(%arg0) ({
      %1 = "arith.constant"() <{value = 1.5 : f32}> : () -> f32 loc("source0":2:0)
      "scf.yield"(%arg0, %1) : (i1, f32) -> () loc("source0":2:0)
    }, {
      %1 = "arith.constant"() <{value = 2.5 : f32}> : () -> f32 loc("source0":3:0)
      "scf.yield"(%arg0, %1) : (i1, f32) -> () loc("source0":3:0)
    }) {hint} : (i1) -> (i1, f32) loc(callsite("triton/x.py":9:1 at callsite("source1":7:4 at "source0":2:0)))
    "cf.br"()[^bb1] : () -> () loc(unknown)
  }) : () -> () loc("source0":1:0)
}) : () -> () loc("source0":1:0)
"""


def test_names_resolve_within_their_region_and_forwards():
    first, second, third = parse(BRANCHES, ORIGINS).kernel.regions[0]
    branch = third.ops[0]
    assert first.ops[0].successors == [third] and second.ops[0].operands == [branch.results[1]]
    yielded = [region[0].ops[-1].operands[1].producer.attributes["value"] for region in branch.regions]
    assert yielded == [1.5, 2.5] and branch.attributes == {"hint": True}
    assert (branch.location.file, branch.location.line) == ("helper.py", 7)
    buffer = first.arguments[1].type
    assert (buffer.shape, buffer.dtype, buffer.space) == ((DYNAMIC, 4), np.float16, "gm")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-3 : index", -3),
        ("2.44140625E-4 : f32", 2**-12),
        ("0xFF800000 : f32", -math.inf),
        ("dense<0x7F80> : tensor<4xbf16>", math.inf),
        ("dense<[[1, -2], [3, 4]]> : tensor<2x2xindex>", (1, -2, 3, 4)),
        ('dense<"0x0100FFFF"> : tensor<2xi16>', (1, -1)),
        ("dense<true> : tensor<4xi1>", True),
        ("array<i64>", ()),
        ("array<i32: 1, 0>", (1, 0)),
        ("[[0, 1], [2]]", ((0, 1), (2,))),
        ("#hivm.pipe<PIPE_V>", "PIPE_V"),
        ("affine_map<()[s0, s1] -> (s0 * s1, 4)>", "()[s0, s1] -> (s0 * s1, 4)"),
        ("@helper", "helper"),
        (r'" a = {b, \22c\22} -> \\ \C2\B5\0A loc("', ' a = {b, "c"} -> \\ µ\n loc('),
    ],
)
def test_attributes(text, value):
    module = parse(f'"tt.func"() <{{a = {text}, sym_name = "f"}}> : () -> () loc(unknown)', ORIGINS)
    assert module.functions["f"].attributes == {"a": value, "sym_name": "f"}


@pytest.mark.parametrize(
    "text",
    [BRANCHES[:-60], BRANCHES.replace("%0#1", "%9"), BRANCHES.replace("f32", "f8"), "%0 = tt.load %1", ""],
)
def test_what_it_cannot_read_is_our_gap(text):
    with pytest.raises(KernelError) as caught:
        parse(text, ORIGINS)
    assert caught.value.kind == "unchecked"
