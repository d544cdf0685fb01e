"""How `lab.check` compares, and how it treats its arguments."""

import functools
import math

import pytest
import torch

import npulab as lab
from npulab.views.notes import note
from snippets import define


def failure(actual, expected, **settings):
    with pytest.raises(lab.KernelError) as caught:
        lab.check(lambda: actual, lambda: expected, **settings)
    assert caught.value.kind == "mismatch"
    return str(caught.value)


def test_a_failure_says_how_many_where_and_how_far():
    expected = torch.ones(4, 5)
    actual = expected.clone()
    actual[1, 2], actual[3, 4] = 1.5, -2
    message = failure(actual, expected)
    for fact in ("2 of 20", "[1, 2]: yours 1.5", "[3, 4]: yours -2, torch 1, off by 3", "within [1:4, 2:5]"):
        assert fact in message


@pytest.mark.parametrize(
    ("actual", "expected", "fact"),
    [
        (torch.ones(3), torch.ones(1, 3), "shape of the result is (3,)"),
        (torch.ones(3).half(), torch.ones(3), "dtype of the result is torch.float16"),
        (torch.tensor([math.nan, 1]), torch.ones(2), "1 in yours, 0 in torch's"),
        (torch.tensor([math.inf]), torch.tensor([-math.inf]), "yours inf, torch -inf"),
        (torch.tensor([2**62]), torch.tensor([2**62 + 1]), "off by 1"),
        (torch.zeros(9000).half(), torch.full((9000,), 1 / 9000).half(), "9,000 of 9,000"),
        (torch.tensor([1 + 1j]), torch.tensor([1 - 1j]), "yours 1, torch -1"),
        ((torch.ones(1),), (torch.ones(1), torch.ones(1)), "returned 1 tensors"),
    ],
)
def test_what_does_not_pass(actual, expected, fact):
    assert fact in failure(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "fine", "too_far"),
    [(torch.float32, 1e-5, 3e-4), (torch.float16, 1e-3, 1e-2), (torch.bfloat16, 1e-2, 6e-2)],
)
def test_tolerances_follow_the_dtype(dtype, fine, too_far):
    expected = torch.ones(4, dtype=dtype)
    assert lab.check(lambda: expected + fine, lambda: expected).status == "passed"
    assert "4 of 4" in failure(expected + too_far, expected)
    assert lab.check(lambda: expected + too_far, lambda: expected, atol=0.1).status == "passed"


def test_the_inputs_are_left_alone_and_keep_their_layout():
    storage = torch.arange(6.0)

    def spoil(a, b):
        a += 1
        return torch.tensor([a.stride(0), b.storage_offset(), b[1]])

    lab.check(
        spoil, lambda a, b: torch.tensor([2.0, 1, 3]), storage[::2], storage[1:], allow=["changed-input"]
    )
    assert torch.equal(storage, torch.arange(6.0))


def test_expect_turns_one_kind_of_failure_into_the_result(capsys):
    one, two = (lambda: torch.ones(1)), (lambda: torch.ones(1) * 2)
    assert lab.check(one, two, expect="mismatch").error.kind == "mismatch"
    assert "yours 1, torch 2" in capsys.readouterr().out
    assert "yours 1" in failure(one(), two(), expect="race")
    assert "should fail" in failure(one(), one(), expect="race")


def test_an_error_in_plain_python_keeps_the_learners_frame():
    def broken():
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        lab.check(broken, lambda: torch.ones(1))
    assert [entry.name for entry in caught.traceback][1:] == ["check", "broken"]
    assert not hasattr(torch.empty, "__wrapped__")


def test_arguments_in_the_wrong_place_are_named():
    kernel = define("@triton.jit\ndef kernel(x_ptr):\n    pass")["kernel"]
    with pytest.raises(TypeError, match="is a Triton kernel"):
        lab.check(kernel, torch.clone)
    with pytest.raises(TypeError, match="reference must be a function, not a Tensor"):
        lab.check(torch.clone, torch.ones(1))
    with pytest.raises(ValueError, match="expect must be one of"):
        lab.check(torch.clone, torch.clone, expect="oops")


def test_a_learners_text_stays_text():
    assert "<script>" not in note("bad", "<script>", "<script>", block="<script>")


def test_an_attribute_does_not_refer_to_a_global_of_the_same_name():
    from npulab.usercode.introspection import reachable

    names = {"torch": torch, "neg": torch.ones(1), "used": torch.ones(1)}
    found = list(
        reachable(eval(compile("lambda x: torch.neg(x) + (lambda: used)()", __file__, "eval"), names))
    )
    assert [any(each is names[name] for each in found) for name in ("neg", "used")] == [False, True]


def test_a_partial_of_a_partial_is_named_after_its_function():
    def scaled(x, factor, offset):
        return x * factor + offset

    inner = functools.partial(scaled, factor=2)
    vars(inner)  # From now on Python nests a partial of it, and does not merge the two.
    outer = functools.partial(inner, offset=0)
    assert outer.func is inner
    assert repr(lab.check(outer, lambda x: 2 * x, torch.ones(3))) == "<check of scaled>"
