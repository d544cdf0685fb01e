"""One function launches kernels of both languages, with torch between them."""

from functools import partial

import pypto
import pytest
import torch

import npulab as lab
import pictures
from npulab import backends
from npulab.executor.observer import Observer
from npulab.views import units
from profiled_kernels import add
from pypto_kernels import band, minimum, run


def both(x):
    return minimum(add(x, x).neg(), x)


def double(x, out):
    for index in pypto.loop(3):
        pypto.assemble(band(x, index) * 2.0, [index * 8, 0], out)


def test_a_check_names_both(x):
    detail = lab.check(both, lambda x: torch.minimum(-2 * x, x), x).detail
    assert "in bounds, no race" in detail and "PyPTO's verifier" in detail


def test_a_simulation_has_every_launch_and_operator(x):
    result = lab.simulate(both, x)
    assert result.table["name"].tolist() == ["add_kernel", "neg", "minimum_kernel"]
    assert result.source == "simulated for Ascend910B3, and by PyPTO's cost model for its kernels"
    assert any("minimum_kernel" in text for text in pictures.texts(*pictures.figures(result)))


def test_a_trace_and_a_compiler_report_have_the_triton_kernel(x):
    traced = lab.trace(both, x)
    assert traced.bytes_written == x.nbytes and traced.left_out == (
        "minimum_kernel, because it is a PyPTO kernel",
    )
    assert [kernel.name for kernel in lab.compile_for_npu(both, x).kernels] == ["add_kernel"]
    with pytest.raises(TypeError, match=r"lab\.simulate"):
        lab.trace(minimum, x, x)


def test_a_kept_result_of_an_earlier_function_has_real_values(x):
    kept = []

    def twice(x):
        kept.append(run(double, x, torch.empty_like(x)))
        return run(double, kept[0], torch.empty_like(x))

    assert len(lab.simulate(twice, x).kernels) == 2
    assert torch.equal(kept[0], 2 * x)


def test_a_chip_that_the_cost_model_ignores_gets_a_warning(x):
    with pytest.warns(UserWarning, match="ignores chip"):
        lab.simulate(minimum, x, x, chip="Ascend910B4")


def no_loop(x, out):
    pass


@pytest.mark.parametrize(
    ("launch", "kind"),
    [
        (partial(minimum, view=(256, 256), tile=(256, 256)), "ub-overflow"),
        (partial(run, no_loop), "unwritten-output"),
    ],
)
def test_an_observer_hears_of_a_failure_that_the_caller_swallows(launch, kind):
    observer, heard = Observer(), []
    observer.ended = heard.append
    with backends.active().observe(observer), pytest.raises(lab.KernelError):
        launch(torch.ones(256, 256), torch.ones(256, 256))
    assert [call.error.kind for call in heard] == [kind]


def test_a_picture_gives_a_pypto_kernel_its_own_time_after_a_torch_operator(x):
    result = lab.simulate(lambda x: minimum(x.neg(), x), x)
    own, whole = (units.duration(each.duration_us) for each in (result.predictions[1], result))
    texts = "\n".join(pictures.texts(*pictures.figures(result)))
    assert f"cycles ({own}), simulated by PyPTO" in texts and f"the whole takes {whole}." in texts
