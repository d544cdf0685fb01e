"""A mismatch says where its first wrong element came from, and its hints are true."""

import re

import pytest
import torch

import npulab as lab
from npulab.checking.compare import Tolerance, compare
from npulab.checking.patterns import patterns
from npulab.executor.ttir import slicing
from snippets import define

KERNEL = """
@triton.jit
def kernel(x_ptr, out_ptr, n):
    i = tl.program_id(0) * 16 + tl.arange(0, 16)
    x = tl.load(x_ptr + i, i < n, other=0)
    BODY
    tl.store(out_ptr + i, y, i < n)

def fn(x):
    out = torch.zeros_like(x)
    kernel[(triton.cdiv(x.numel(), 16),)](x, out, x.numel())
    return out
"""
X = torch.arange(16.0) + 100


def launcher(body, code=KERNEL):
    return define(code.replace("BODY", body.replace("; ", "\n    ")))["fn"]


def said(body, reference, x, code=KERNEL):
    with pytest.raises(lab.KernelError) as caught:
        lab.check(launcher(body, code), reference, x)
    return str(caught.value)


def but_at(index, function):
    """A reference that differs from the kernel in one element."""
    return lambda x: function(x).flatten().index_add(0, torch.tensor([index]), x.new_full((1,), 1e4))


@pytest.mark.parametrize(
    ("body", "function", "loaded"),
    [
        ("y = x * 2", lambda x: x * 2, "x_ptr[6] = 106\n"),
        ("y = tl.cumsum(x, 0)", lambda x: x.cumsum(0), "x_ptr[0] … x_ptr[6] = 100, 101, …, 106 (7 values)"),
        (
            "y = tl.cumsum(tl.load(x_ptr + i), 0, reverse=True)",
            lambda x: x.flip(0).cumsum(0).flip(0),
            "x_ptr[6] … x_ptr[15] = 106, 107, …, 115 (10 values)",
        ),
        ("y = x.reshape(4, 4).T.reshape(16)", lambda x: x.view(4, 4).T, "x_ptr[9] = 109\n"),
        (
            "m = x.reshape(4, 4); y = (m - tl.max(m, 1)[:, None]).reshape(16)",
            lambda x: x.view(4, 4) - x.view(4, 4).amax(1, keepdim=True),
            "x_ptr[4] … x_ptr[7] = 104, 105, 106, 107\n",
        ),
        ("y = tl.where(i < 3, tl.sum(x, 0), x)", lambda x: x.where(x > 102, x.sum()), "x_ptr[6] = 106\n"),
        (
            "y = x; for k in range(n - 13): y += tl.load(x_ptr + k)",
            lambda x: x + 303,
            "x_ptr[0] … x_ptr[2] = 100, 101, 102; gives 206, 307, 409\n",
        ),
    ],
)
def test_only_the_lanes_that_went_into_the_element_are_shown(body, function, loaded):
    message = said(body, but_at(6, function), X)
    assert "Program 0 of kernel stored out_ptr[6]:" in message and loaded in message
    assert message.endswith(f"# stores {function(X).flatten()[6]:g}")


def test_a_product_of_matrices_shows_a_row_and_a_column():
    code = """
@triton.jit
def kernel(a_ptr, b_ptr, out_ptr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)))

def fn(x):
    kernel[(1,)](x, x + 1, out := torch.empty_like(x))
    return out
"""
    message = said("", lambda x: but_at(35, lambda x: x @ (x + 1))(x).view(16, 16), torch.ones(16, 16), code)
    assert "a_ptr[2, 0] … a_ptr[2, 15] = 1," in message and "b_ptr[0, 3] … b_ptr[15, 3] = 2," in message


def test_one_program_among_many_is_named_with_each_of_its_lines():
    message = said("y = x * 2; y += tl.program_id(0) == 5", lambda x: x * 2, torch.arange(128.0))
    assert message.endswith(
        """Every wrong value is off by the same amount: +1.
Only one program's elements are wrong. Program 5 of kernel stored out_ptr[80]:
    line 5: x = tl.load(x_ptr + i, i < n, other=0)  # x_ptr[80] = 80
    line 6: y = x * 2  # gives 160
    line 7: y += tl.program_id(0) == 5  # gives 161
    line 8: tl.store(out_ptr + i, y, i < n)  # stores 161"""
    )
    assert "Only one" not in said("y = x * 2", torch.clone, torch.arange(128.0))


def test_the_last_launch_that_wrote_the_element_is_the_one_shown():
    twice = KERNEL.replace(
        "    return out", "    kernel[(1,)](out.clone(), out, 8)\n    return out.view(4, 4).T"
    )
    message = said("y = x * 2", lambda x: x.view(4, 4), X, twice)
    assert "x_ptr[0] = 200\n" in message and message.endswith("stores 400")


def test_a_result_that_torch_computed_names_no_store():
    message = said("y = x * 2", torch.clone, X, KERNEL.replace("return out", "return out + 0"))
    assert message.endswith("Every wrong value is 2 times torch's.")


def test_a_program_that_is_too_long_to_record_still_names_its_store(monkeypatch):
    monkeypatch.setattr(slicing, "_MOST_BYTES", 1)
    assert said("y = x * 2", torch.clone, X).endswith(
        "out_ptr[0]:\n    line 7: tl.store(out_ptr + i, y, i < n)"
    )


def test_a_check_that_passes_calls_the_function_once():
    calls, fn = [], launcher("y = x * 2")
    lab.check(lambda x: calls.append(x) or fn(x), lambda x: x * 2, X)
    assert len(calls) == 1


TOTAL = KERNEL.replace("    tl.store(out_ptr + i, y, i < n)\n", "").replace(
    "zeros_like(x)", "zeros((), dtype=x.dtype)"
)


def test_of_many_atomics_the_one_that_decided_is_shown():
    x = torch.zeros(80).index_fill(0, torch.tensor([50]), 7)
    message = said("tl.atomic_max(out_ptr, tl.max(x, 0) + 1)", torch.max, x, TOTAL)
    assert "was 0 before the launch of kernel. 5 programs updated it, such as program 3:" in message
    assert message.endswith("# with 8")


@pytest.mark.parametrize("x", [X, X.int()])
def test_adding_to_a_pointer_is_answered_with_an_atomic(x):
    def total(x):
        return x.sum(dtype=x.dtype)

    assert "tl.atomic_add" in said("out_ptr += tl.sum(x, 0)", total, x, TOTAL)
    assert lab.check(launcher("tl.atomic_add(out_ptr, tl.sum(x, 0))", TOTAL), total, x).status == "passed"


COUNTING = torch.arange(16, dtype=torch.int32)


def test_a_negative_value_that_the_kernel_made_gets_the_hint_on_division():
    assert "So -8 % 5 is -3 on this line, and 2 in torch" in said(
        "y = (x - 8) % 5", lambda x: (x - 8) % 5, COUNTING
    )
    assert "So -8 // 5 is -1 on this line, and -2 in" in said(
        "y = x + (i - 8) // 5", lambda x: x + (x - 8) // 5, COUNTING
    )


@pytest.mark.parametrize(
    "body",
    [
        "y = tl.maximum(x, 0) % 5",  # The input is negative, and the operand is not.
        "y = tl.where(x < 0, 0, x % 5)",  # The quotient of the padding is not used.
        "y = (x % 5 + 5) % 5",  # The advised form.
    ],
)
def test_division_is_not_blamed_where_it_made_no_difference(body):
    assert "toward 0" not in said(body, lambda x: x + 100, COUNTING - 8)


def test_padding_is_blamed_where_it_goes_into_a_sum_as_another_value():
    def reference(x):
        return (x - 1).sum().expand(len(x))

    assert "go into this sum as -1" in said("y = tl.sum(x - 1, 0) + 0 * x + 1", reference, X[:5])
    assert "adding" not in said("y = tl.sum(tl.where(i < n, x - 1, 0), 0) + 0 * x + 1", reference, X[:5])


def test_an_overflow_is_shown_at_its_line():
    message = said("e = tl.exp(x); y = e / e", torch.ones_like, X)
    assert message.endswith("On this line, exp(100) gives inf in float32.\n    line 6: e = tl.exp(x)")


def test_a_nan_that_was_loaded_is_shown_at_its_load():
    x = X.index_fill(0, torch.tensor([9]), torch.nan)
    assert "loads a NaN from x_ptr[9]" in said("y = x * (i < 9)", lambda x: x.where(x < 109, 0), x)


def test_unsigned_values_are_shown_as_such():
    assert "x_ptr[0] = 200\n" in said("y = x", torch.zeros_like, (X + 100).byte())


def test_a_load_from_torch_empty_is_the_cause_and_not_the_store():
    body, empty = "y = x + tl.load(out_ptr + i, i < n, other=0)", KERNEL.replace("zeros_like", "empty_like")
    message = said(body, torch.clone, X, empty)
    assert "never stored" not in message and re.search(r"loads out_ptr\[0\] before.*\n    line 6", message)
    assert lab.check(launcher(body), torch.clone, X).status == "passed"


RIGHT = torch.randn(40, 40, generator=torch.Generator().manual_seed(0))
NOISE = torch.randn(40, 40, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    ("yours", "found"),
    [
        (RIGHT * -0.25, ["Every wrong value is -0.25 times torch's."]),
        (RIGHT - 3, ["Every wrong value is off by the same amount: -3."]),
        (RIGHT.relu(), ["Every wrong value is 0."]),
        (RIGHT.T, ["Your result is the transpose of torch's."]),
        (RIGHT.roll(2, 1), ["The values are shifted: where yours[:, i] is wrong, it is torch's[:, i - 2]."]),
        (torch.cat([RIGHT[:32], NOISE[32:]]), ["Only the tail is wrong: [32:, :], after 32 that are right."]),
        (torch.cat([RIGHT[:, :8], NOISE[:, 8:]], 1), ["The first 8 are right, and [:, 8:] is wrong."]),
        (NOISE, []),
        (RIGHT.half().float(), []),
        (RIGHT * 2 + 1, []),
    ],
)
def test_a_pattern_is_named_only_if_it_holds(yours, found):
    assert patterns(compare([yours], [RIGHT], Tolerance())[0]) == found
