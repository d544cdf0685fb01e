"""Cases in which a plain comparison with torch gives the wrong verdict."""

import collections
import functools
import itertools
import math

import pytest
import torch

import npulab as lab

State = collections.namedtuple("State", "weight gradient")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def refused(*arguments, **settings):
    return lab.check(*arguments, expect="mismatch", **settings).status == "expected"


def test_two_functions_that_return_the_same_tensor_are_still_compared():
    x, y, out, weight = torch.randn(4, 50).clone()
    assert refused(lambda x, y: torch.sub(x, y, out=out), lambda x, y: torch.add(x, y, out=out), x, y)
    assert refused(lambda g: weight.add_(g, alpha=7), lambda g: weight.add_(g), y)
    assert refused(lambda s: s.weight.sub_(s.gradient), lambda s: s.weight.add_(s.gradient), State(x, y))
    assert lab.check(lambda g: weight.add_(g), lambda g: weight.add_(g), y).status == "passed"


@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
def test_fill_values_do_not_widen_the_tolerance(share):
    scores, hidden = 100 * torch.randn(64, 64), torch.rand(64, 64) < share
    assert refused(lambda x: (x * 0).masked_fill(hidden, -1e9), lambda x: x.masked_fill(hidden, -1e9), scores)


def test_a_bfloat16_sum_may_not_drop_its_tail():
    assert refused(lambda x: x[:, :976].sum(1), lambda x: x.sum(1), torch.rand(8, 1000).bfloat16())


def test_one_subnormal_step_is_no_error():
    expected = torch.tensor([0, 1, 2, 3, 4.0]).half() * 2**-24
    assert lab.check(lambda: expected + 2**-24, lambda: expected).status == "passed"
    assert refused(lambda: expected + 2**-21, lambda: expected)


def test_a_result_that_is_more_exact_than_the_reference_passes():
    def inexact(x):
        return (x + 4096) - 4096

    x = torch.rand(100)
    assert lab.check(lambda x: x.clone(), inexact, x).status == "passed"
    assert refused(lambda x: x * 1.01, inexact, x)


@pytest.mark.parametrize(
    ("fn", "reference", "words"),
    [
        (lambda x, y: (x + y, y.zero_())[0], torch.add, "input 1"),
        (torch.add, lambda x, y: x.add_(y), "the reference changes input 0"),
    ],
)
def test_a_difference_in_the_inputs_fails_unless_it_is_allowed(fn, reference, words):
    x, y = torch.randn(2, 50).clone()
    with pytest.raises(lab.KernelError, match=f'(?s){words}.*allow=\\["changed-input"\\]'):
        lab.check(fn, reference, x, y)
    result = lab.check(fn, reference, x, y, allow=["changed-input"], strict=True)
    assert result.waived == ("changed-input",) and "allowed changed-input" in result.detail
    assert words in result.detail


def test_an_update_in_place_gets_the_tolerance_and_the_second_judgement_of_a_result():
    def update(step):
        return lambda x: step(x) is None or torch.zeros(1)

    x = torch.rand(100)
    near, exact = update(lambda x: x.mul_(2.001)), update(lambda x: x.mul_(2))
    assert refused(near, exact, x)
    assert lab.check(near, exact, x, atol=[0.01]).status == "passed"
    assert lab.check(exact, update(lambda x: x.mul_(2).add_(4096).sub_(4096)), x).status == "passed"


def test_a_reference_that_is_all_nan_is_no_pass():
    x = torch.full((5,), math.nan)
    with pytest.raises(lab.KernelError, match="Nothing was compared in the result"):
        lab.check(torch.sin, torch.cos, x)
    assert refused(lambda x: (x.isnan(), x), lambda x: (x.isnan(), x.cos()), x)
    assert lab.check(torch.sin, torch.cos, x, allow=["all-nan"]).waived == ("all-nan",)


@pytest.mark.parametrize("name", ["mismatch", "unwritten-output", "zero_fill"])
def test_a_wrong_result_cannot_be_allowed(name):
    with pytest.raises(ValueError, match=r"cannot be allowed.*zero-fill"):
        lab.check(torch.sin, torch.cos, torch.ones(1), allow=[name])


def gradient_by_backward(weight):
    def gradient(x, dy):
        (x * weight).backward(dy)
        return weight.grad

    return gradient


def gradient_of_a_module():
    layer = torch.nn.PReLU(64)

    def gradient(x, dy):
        layer(-x).backward(-dy)
        return layer.weight.grad

    return gradient


def with_a_counter():
    calls = itertools.count()
    return lambda x, dy: (x * dy).sum(0) * (1 + next(calls))


@pytest.mark.parametrize(
    "make",
    [lambda: gradient_by_backward(torch.ones(64, requires_grad=True)), gradient_of_a_module, with_a_counter],
)
def test_the_state_of_a_reference_is_no_rounding_noise(make):
    x, dy = torch.rand(2, 512, 64).clone()
    assert refused(lambda x, dy: (x * dy)[:256].sum(0), make(), x, dy)
    assert refused(lambda x, dy: 2 * (x * dy).sum(0), make(), x, dy)
    assert lab.check(lambda x, dy: (x * dy).sum(0), make(), x, dy).status == "passed"


@pytest.mark.parametrize(
    "terms",
    [
        lambda x, dy: torch.where(x >= 1, x * dy, 0),
        lambda x, dy: torch.where(x.float() >= 1, x * dy, 0),
        lambda x, dy: torch.where(x.float() - x.float().flip(1) >= 0, dy, 0),
        lambda x, dy: (x == x.amax(1, keepdim=True)) * dy,
        lambda x, dy: x.floor() * dy,
        lambda x, dy: (x / 2).round() * dy,
    ],
)
def test_a_jump_at_a_threshold_is_no_rounding_noise(terms):
    x, dy = torch.randint(0, 4, (2048, 16)).float(), torch.rand(2048, 16)
    assert refused(lambda x, dy: terms(x, dy)[:-8].sum(0), lambda x, dy: terms(x, dy).sum(0), x, dy)


def test_a_sum_whose_terms_cancel_passes_in_another_order_and_says_so():
    x = 1000 * torch.randn(4096, 64)
    x = torch.cat([x, -x.flip(0), torch.rand(1, 64)])
    result = lab.check(lambda x: x.view(3, -1, 64).sum(1).sum(0), lambda x: x.sum(0), x)
    assert result.status == "passed" and "agree only with the reference run in float64" in result.detail


def test_a_reference_that_is_another_function_in_float64_excuses_nothing():
    def norm(x):
        return x * x.square().mean().rsqrt()

    assert refused(norm, lambda x: torch.nn.functional.rms_norm(x, x.shape), torch.randn(64) / 1000)
    assert refused(torch.clone, lambda x: x.clamp(min=torch.finfo(x.dtype).eps), torch.rand(64).half() / 1000)


def test_a_cancelling_sum_passes_when_the_reference_holds_its_own_weights():
    half, weights = 100 * torch.randn(512), torch.ones(1024)
    assert (
        lab.check(lambda x: torch.tensor(1e-4), lambda x: x @ weights, torch.cat([half, -half])).status
        == "passed"
    )
    assert refused(lambda x: torch.tensor(1.0), lambda x: x @ weights, torch.cat([half, -half]))


@pytest.mark.parametrize("rate", [0, -1e-5, 3e-5])
def test_a_small_step_in_place_must_be_the_right_step(rate):
    def descent(rate):
        return lambda weight, gradient: weight.sub_(rate * gradient)

    weight, gradient = torch.randn(64), torch.rand(64)
    assert refused(descent(rate), descent(1e-5), weight, gradient, allow=["changed-input"] * bool(rate))
    assert lab.check(lambda w, g: w.add_(g, alpha=-1e-5), descent(1e-5), weight, gradient).status == "passed"


def test_a_gradient_or_a_kept_tensor_that_both_functions_leave_is_compared():
    def training(slope=2.0, momentum=0.1):
        def step(x):
            (slope * x).sum().backward()
            mean.add_(x.detach(), alpha=momentum)
            return x + 1

        return step

    mean, x = torch.zeros(8), torch.randn(8, requires_grad=True)
    assert refused(training(slope=3.0), training(), x) and refused(training(momentum=0.5), training(), x)
    assert lab.check(training(), training(), x).status == "passed"


def test_the_function_cannot_use_what_the_reference_left_in_a_workspace():
    workspace = functools.cache(lambda: torch.zeros(8))
    assert refused(lambda x: workspace(), lambda x: torch.neg(x, out=workspace()), torch.ones(8))


def test_a_check_leaves_the_tensors_that_the_user_keeps():
    total, weight = torch.zeros(4), torch.ones(4, requires_grad=True)
    assert refused(lambda x, dy: total.add_(3), gradient_by_backward(weight), *torch.ones(2, 4))
    assert not total.any() and weight.grad is None


def quantizer(rounding=torch.round, factor=1.0, error=0.0):
    def quantize(x):
        scales = x.abs().amax(1, keepdim=True) / 127
        return rounding(x / scales * (1 + error)).to(torch.int8), scales * factor

    return quantize


def test_a_quantizer_can_be_judged():
    x, settings = torch.randn(256, 1024), {"off_by_one": [0.001, None]}
    assert refused(quantizer(error=1e-6), quantizer(), x)
    assert lab.check(quantizer(error=1e-6), quantizer(), x, **settings).status == "passed"
    with pytest.raises(lab.KernelError, match=r"at most 0\.1% may differ, by 1"):
        lab.check(quantizer(torch.trunc), quantizer(), x, **settings)
    assert refused(quantizer(factor=10), quantizer(), x, **settings)
    assert refused(quantizer(factor=10), quantizer(), x, atol=[1, None])


@pytest.mark.parametrize("settings", [{"atol": [1, 1, 1]}, {"off_by_one": 2}, {"rtol": -1}, {"rtol": "1e-3"}])
def test_a_tolerance_that_makes_no_sense_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        lab.check(quantizer(), quantizer(), torch.randn(4, 4), **settings)
