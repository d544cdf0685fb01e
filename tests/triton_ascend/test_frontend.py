"""The worker that runs Triton-Ascend's front end, and what travels to it."""

import os
import pickle
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
import triton

import npulab as lab
from npulab import backends, chips, versions
from npulab.system import isolate
from npulab.triton_ascend import installation, worker
from npulab.triton_ascend.frontend import LIMITS, FrontEnd
from snippets import define, evaluate

X = torch.arange(8.0)


def test_the_front_end_is_the_version_that_we_patch():
    assert (triton.__version__, list(triton.backends.backends)) == (versions.TRITON_ASCEND, ["ascend"])


def test_one_worker_serves_every_request_and_outlives_a_crash_and_its_own_death():
    worker = FrontEnd(installation.ours()).worker
    first = worker.call(pickle.dumps(os.getppid), LIMITS)
    with pytest.raises(isolate.Died, match="Segmentation fault"):
        worker.call(pickle.dumps(partial(signal.raise_signal, signal.SIGSEGV)), LIMITS)
    assert worker.call(pickle.dumps(os.getppid), LIMITS) == first != os.getpid()
    worker.stop()
    assert worker.call(pickle.dumps(os.getppid), LIMITS) != first
    worker.stop()


@pytest.mark.parametrize(
    ("helpers", "expression", "expected"),
    [
        ("import math", "a * math.log2(8)", 3 * X),
        ("SCALE: tl.constexpr = 2", "a * SCALE + triton.cdiv(3, 2)", 2 * X + 2),
        ("from triton.language import where as pick", "pick(a > 3, a, 0.0)", X * (X > 3)),
        ("NAN = tl.constexpr(tl.PropagateNan.ALL)", "tl.maximum(a, 2.0, propagate_nan=NAN)", X.clamp(min=2)),
        (
            "import types; settings = types.ModuleType('settings'); settings.GAIN = 5",
            "a * settings.GAIN",
            5 * X,
        ),
        ("import numpy as np; GAIN = tl.constexpr(np.float64(4))", "a * GAIN", 4 * X),
        (
            "import enum\nclass Mode(enum.Enum):\n    A, B = 1, 2\nM, B = tl.constexpr(Mode.B), tl.constexpr(Mode.B)",
            "-a if M == B else a",
            -X,
        ),
        ("@triton.jit\ndef scaled(x, N: tl.constexpr = 3):\n    return x * N", "scaled(a)", 3 * X),
        (
            "@tl.core.builtin\ndef twice(x, _builder=None):\n    return tl.semantic.add(x, x, False, _builder)",
            "twice(a)",
            2 * X,
        ),
    ],
)
def test_what_a_kernel_refers_to_reaches_the_worker(helpers, expression, expected):
    assert torch.equal(evaluate(expression, X, X, helpers=helpers), expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (
            "al.insert_slice(a, al.extract_slice(a, (4,), (2,), (1,)), (0,), (2,), (1,))",
            [4, 5, 2, 3, 4, 5, 6, 7],
        ),
        ("al.sort(al.flip(a, 0)) + al.get_element(a, (2,))", (X + 2).tolist()),
        (
            "al.cast(a.to(tl.int32) * 40, tl.int8, overflow_mode='saturate')",
            [0, 40, 80, 120, 127, 127, 127, 127],
        ),
        ("cann_libdevice.rint(a / 2) + tl.extra.cann.libdevice.pow(a, 0.0)", [1, 1, 2, 3, 3, 3, 4, 5]),
    ],
)
def test_code_for_later_versions_of_triton_ascend_runs(expression, expected):
    helpers = """
        import triton.backends.ascend.runtime
        import triton.language.extra.cann.extension as al
        from triton.language.extra.cann import libdevice as cann_libdevice
        from triton.tools.get_ascend_devices import is_compile_on_910_95
    """
    assert evaluate(expression, X, X, helpers=helpers).tolist() == expected


def test_a_later_operation_that_3_2_0_lacks_is_named():
    with pytest.raises(AttributeError, match=r"fixpipe is not in Triton-Ascend 3\.2\.0"):
        evaluate("al.fixpipe(a)", X, X, helpers="import triton.language.extra.cann.extension as al")


def test_the_ir_names_no_path_and_its_lines_lead_back_to_any_file(tmp_path):
    folder = tmp_path / '课 "\\'
    folder.mkdir()
    code = (
        "import triton, triton.language as tl\n\n@triton.jit\ndef kernel(p):\n"
        "    tl.store(p, tl.sum(tl.load(p + tl.arange(0, 8))))\n"
    )
    (folder / "k.py").write_text(code)
    exec(compile(code, str(folder / "k.py"), "exec"), names := {"__name__": "k"})
    with backends.active().launches() as launches:
        names["kernel"][(1,)](X.clone())
    ir = launches[0].ir
    assert '"/' not in ir.ttir + ir.linalg().text
    assert {(place.file, place.line) for place in ir.origins.find_all(ir.ttir)} == {
        (str(folder / "k.py"), n) for n in (4, 5)
    }


ZERO_FILL = """
@triton.jit
def total(out, x, n, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    if HOW == "other":
        tile = tl.load(x + i, i < n, other=0.0)
    elif HOW == "mask":
        tile = tl.load(x + i, i < n)
    elif HOW == "where":
        tile = tl.where(i < n, tl.load(x + i, i < n), 0.0)
    elif HOW == "block":
        tile = tl.load(tl.make_block_ptr(x, (n,), (1,), (0,), (16,), (0,)), boundary_check=(0,))
    else:
        tile = tl.load(tl.make_block_ptr(x, (n,), (1,), (0,), (16,), (0,)), boundary_check=(0,), padding_option="zero")
    tl.store(out, tl.sum(tile))

def run(x, how):
    total[(1,)](out := x.new_empty(()), x, len(x), how)
    return out
"""


@pytest.mark.parametrize(
    ("how", "remedy"), [("mask", "pass other="), ("block", 'pass padding_option="zero"')]
)
def test_relying_on_the_zero_fill_is_an_error_unless_it_is_allowed(how, remedy):
    fn = partial(define(ZERO_FILL)["run"], how=how)
    allowed = lab.check(fn, torch.sum, X, allow=["zero-fill"])
    assert "relies on zeros in masked lanes" in allowed.detail
    assert remedy in str(lab.check(fn, torch.sum, X, expect="undefined-lanes").error)


@pytest.mark.parametrize("how", ["other", "where", "padding_option"])
def test_padding_that_is_named_or_unused_passes_a_strict_check(how):
    assert (
        "zeros" not in lab.check(partial(define(ZERO_FILL)["run"], how=how), torch.sum, X, strict=True).detail
    )


def test_a_python_that_cannot_load_the_extension_modules_still_compiles(tmp_path):
    code = """if True:
        import sys
        import npulab as lab
        from npulab.triton_ascend import installation, worker
        ours = installation.ours()
        installation.is_native, installation.ours = lambda: False, lambda: ours
        import torch
        from snippets import evaluate
        x = torch.tensor([1.0, float("nan")])
        helpers = "ALL = tl.constexpr(tl.PropagateNan.ALL)"
        print(evaluate("tl.maximum(a, 2.0, propagate_nan=ALL)", x, x, helpers=helpers))
        print("libtriton" in open("/proc/self/maps").read())
    """
    env = os.environ | {"PYTHONPATH": next(place for place in sys.path if place.endswith("tests/support"))}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("tensor([2., nan])\nFalse\n", "")


@pytest.mark.parametrize(
    ("work", "is_verdict"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), False),
        (partial(signal.raise_signal, signal.SIGSEGV), True),
        (partial(subprocess.run, ["sh", "-c", "kill -KILL $$"], check=True), False),
        (partial(subprocess.run, ["sh", "-c", "kill -ABRT $$"], check=True), True),
        (partial(subprocess.run, ["false"], check=True), True),
        (partial(os.stat, ""), False),
    ],
)
def test_only_a_failure_that_the_kernel_causes_is_a_verdict_on_it(front_end, work, is_verdict):
    request = pickle.dumps(partial(worker.run_to, "ttadapter", work, {}, True))
    if is_verdict:
        assert front_end._adapt(request, chips.DEFAULT.series).log
    else:
        with pytest.raises(lab.KernelError) as caught:
            front_end._adapt(request, chips.DEFAULT.series)
        assert caught.value.kind == "unchecked"


@pytest.fixture(scope="module")
def front_end():
    yield (started := FrontEnd(installation.ours()))
    started.worker.stop()
