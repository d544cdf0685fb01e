"""`lab.check(..., backward=True)`."""

import pytest
import torch

import npulab as lab
from snippets import define

PRODUCT = """
import torch, triton, triton.language as tl

@triton.jit
def backward_kernel(grad_ptr, x_ptr, y_ptr, grad_x_ptr, grad_y_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    grad = tl.load(grad_ptr + at, mask=at < n)
    tl.store(grad_x_ptr + at, grad * tl.load(y_ptr + at, mask=at < n), mask=at < n)
    tl.store(grad_y_ptr + at, grad * tl.load(x_ptr + at, mask=at < n), mask=at < n)

class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        grad_x, grad_y = torch.empty_like(x), torch.empty_like(y)
        backward_kernel[(1,)](grad.contiguous(), x, y, grad_x, grad_y, x.numel(), 16)
        return grad_x, grad_y
"""


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=lab.device, requires_grad=True)


def check_product(old="", new="", shape=(3, 4), **settings):
    assert old in PRODUCT
    product = define(PRODUCT.replace(old, new))["Product"]
    return lab.check(product.apply, lambda x, y: x * y, leaf(*shape), leaf(*shape), backward=True, **settings)


def test_a_right_backward_pass_gets_every_check():
    result = check_product()
    assert (result.name, result.status) == ("Product", "passed")
    assert "3×4 float32, 2 gradients" in result.detail
    assert "also run as compiled" in result.detail


@pytest.mark.parametrize(
    ("old", "new", "kind", "says"),
    [
        ("grad * tl.load(x_ptr", "tl.load(x_ptr", "mismatch", "of the gradient of input 1 (y)"),
        ("return x * y", "return x + y", "mismatch", "of the result"),
        ("x.numel(), 16", "x.numel() + 1, 16", "out-of-bounds", "grad_ptr"),
        ("x.numel(), 16", "x.numel() - 1, 16", "unwritten-output", "the gradient of input 0 (x)"),
        ("return grad_x, grad_y", "return grad_x, None", "mismatch", "gradient of input 1 (y) is None"),
        ("return grad_x, grad_y", "return grad_x", "mismatch", "one value for each argument"),
        ("return grad_x, grad_y", "return grad_x, grad_y.T", "mismatch", "invalid gradient at index 1"),
        ("grad.contiguous()", "grad", "mismatch", "call .contiguous()"),
        (
            "return grad_x, grad_y",
            "grad.zero_(); return grad_x, grad_y",
            "mismatch",
            "overwrites the gradient",
        ),
    ],
)
def test_a_wrong_backward_pass_is_explained(old, new, kind, says):
    with pytest.raises(lab.KernelError) as caught:
        check_product(old, new)
    assert caught.value.kind == kind
    assert says in str(caught.value)


def test_a_vector_gets_a_gradient_with_gaps():
    with pytest.raises(lab.KernelError, match=r"call \.contiguous\(\)"):
        check_product("grad.contiguous()", "grad", shape=(12,))


def test_an_error_of_torch_says_that_the_gradient_was_not_contiguous():
    with pytest.raises(RuntimeError, match=r"call \.contiguous\(\)"):
        check_product("grad.contiguous()", "grad.view(-1)")


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.out = x.exp()
        return ctx.out.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return ctx.out.mul_(grad).clone()


def test_a_backward_pass_that_overwrites_the_result_needs_a_waiver():
    with pytest.raises(lab.KernelError, match="overwrites the result"):
        lab.check(Exponential.apply, torch.exp, leaf(5), backward=True)
    assert lab.check(Exponential.apply, torch.exp, leaf(5), backward=True, allow=["changed-input"]).waived


def several(x, unused, fixed, count):
    return x * fixed, x.argmax(), None, x.sum() * count, x.detach() + 1


def test_only_what_requires_a_gradient_has_one():
    x = leaf(3, 4)
    with torch.no_grad():
        result = lab.check(several, several, x, leaf(2), leaf(4).detach(), 3, backward=True)
    assert "2 gradients" in result.detail
    assert x.grad is None


def test_each_result_gets_its_own_gradient():
    def crossed(x):
        return x.detach() + 2 * (x - x.detach()), 2 * x.detach() + (x - x.detach())

    with pytest.raises(lab.KernelError, match=r"gradient of input 0 \(x\)"):
        lab.check(crossed, lambda x: (x * 1, x * 2), leaf(5), backward=True)


def test_a_tensor_in_a_list_is_named():
    with pytest.raises(lab.KernelError, match=r"gradient of tensor 1 in input 0 \(pair\) is None"):
        lab.check(lambda pair: pair[0] + pair[1].detach(), sum, [leaf(2), leaf(2)], backward=True)


@pytest.mark.parametrize(
    ("fn", "reference", "says"),
    [
        (lambda x: x.detach() * 2, lambda x: x * 2, "torch.autograd.Function"),
        (lambda x: (x * 2, x * 3), lambda x: (x * 2, x.detach() * 3), "mark_non_differentiable"),
        (lambda x: (x * 2, x * 3), lambda x: x * 2, "returned 2 tensors, and torch 1"),
        (lambda x: None, lambda x: x * 2, "returned nothing"),
    ],
)
def test_the_two_functions_must_have_the_same_results(fn, reference, says):
    with pytest.raises(lab.KernelError, match=says):
        lab.check(fn, reference, leaf(3), backward=True)


@pytest.mark.parametrize(
    ("fn", "x", "says"),
    [(torch.exp, torch.ones(3), r"requires_grad_\(\)"), (torch.argmax, leaf(3), "result of the reference")],
)
def test_a_check_with_no_gradient_to_compare_is_refused(fn, x, says):
    with pytest.raises(ValueError, match=says):
        lab.check(fn, fn, x, backward=True)


def test_a_list_of_tolerances_goes_on_to_the_gradients():
    def steep(x):
        return x + (x - x.detach()) / 100

    lab.check(steep, torch.clone, leaf(5), backward=True, rtol=[None, 0.02])
    with pytest.raises(lab.KernelError, match="gradient"):
        lab.check(steep, torch.clone, leaf(5), backward=True, rtol=[0.02, None])


def test_an_inexact_reference_is_judged_in_float64_with_the_same_gradient():
    def rounded(x, weight):
        return torch.stack([row * weight for row in x])

    def exact(x, weight):
        return (x.float() * weight.float()).half()

    torch.manual_seed(0)
    inputs = leaf(300, 16, dtype=torch.float16), leaf(16, dtype=torch.float16)
    assert (
        "only with the reference run in float64" in lab.check(exact, rounded, *inputs, backward=True).detail
    )
