"""A project's kernel may have the syntax of Triton 3.6. The lessons' kernels may not."""

import npulab as lab  # isort: skip

import pytest
import torch
import triton
import triton.language as tl

from npulab import backends, pretend
from npulab.triton_ascend import frontend

pytestmark = pytest.mark.skipif(lab.backend != "cpu", reason="a device has its own Triton")
X = torch.arange(32.0) % 7


@pytest.fixture
def later(monkeypatch):
    monkeypatch.setattr(frontend, "_later_triton", [])
    monkeypatch.setattr("triton.runtime.jit.TRITON_MODULE", "triton")
    frontend.accept_later_syntax(pretend._later_triton)


def launcher(kernel):
    def run(x):
        kernel[(1,)](x, out := torch.zeros_like(x), len(x), (2, 3))
        return out

    return run


@triton.jit
def chained_kernel(x, out, n, S: tl.constexpr):
    BLOCK: tl.constexpr = min(64, 16 * S[0], 99)
    i = tl.arange(0, BLOCK)
    if n > 3 and n < 100 and S[1] > 2:
        tl.store(out + i, tl.sub(tl.load(x + i, i < n) * S[0], S[1]), i < n)


@triton.constexpr_function
def doubled(n):
    return 2 * n


@triton.jit
def fibonacci_step(pair):
    return pair[0] + pair[1], pair[0]


@triton.jit
def tuples_kernel(x, out, n, S: tl.constexpr):
    i = tl.arange(0, doubled(16))
    pair = (tl.load(x + i), tl.zeros([16 * s for s in (S[0],)], tl.float32))
    for _ in range(n // 8):
        pair = fibonacci_step(pair)
    tl.store(out + i, pair[0] + tl.sum(pair[1], 0, dtype=tl.float32) + len(S))


@triton.jit
def ascend_kernel(x, out, n, S: tl.constexpr):
    """Ascend's own operations and sizes, in a kernel that only the later generator reads."""
    if S[0] and S[1] and n > 0:
        tile = tl.load(tl.make_block_ptr(x, (4, 8), (8, 1), (0, 0), (3, 8), (1, 0)))
        part = tl.extract_slice(tile, [1, 0], [2, 8], [1, 1])
        tl.store(out + tl.arange(0, 8), part.sum(0) + tl.max(tile.T, 1))


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (chained_kernel, lambda x: 2 * x - 3),
        (tuples_kernel, lambda x: 5 * x + 3 * x.sum() + 2),
        (ascend_kernel, lambda x: torch.cat([x[8:16] + x[16:24] + x[:24].view(3, 8).amax(0), 0 * x[8:]])),
    ],
)
def test_it_runs_as_written_and_as_compiled_and_the_check_names_the_version(later, kernel, reference):
    result = lab.check(launcher(kernel), reference, X, strict=True)
    assert "has syntax of Triton 3.6.0, which Triton-Ascend 3.2.0 refuses" in str(result)


def test_the_course_itself_refuses_it(monkeypatch):
    monkeypatch.setattr(frontend, "_later_triton", [])

    @triton.jit
    def kernel(x, out, n, S: tl.constexpr):
        tl.store(out, n > 0 and n > 1 and n > 2)

    with pytest.raises(lab.KernelError, match="chained"):
        lab.check(launcher(kernel), torch.clone, X)


def test_a_real_mistake_after_the_later_syntax_is_the_one_reported(later):
    @triton.jit
    def kernel(x, out, n, S: tl.constexpr):
        if n > 0 and n > 1 and n > 2:
            tl.store(out, missing)  # noqa: F821

    with pytest.raises(lab.KernelError, match="missing"):
        lab.check(launcher(kernel), torch.clone, X)


def test_a_kernel_that_needs_nothing_new_stays_with_the_real_front_end(later):
    @triton.jit
    def kernel(x, out, n, S: tl.constexpr):
        tl.store(out, tl.load(x))

    with backends.active().launches() as launches:
        launcher(kernel)(X)
    assert launches[0].ir.needs == ""
