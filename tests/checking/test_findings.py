"""A tick means that every check ran and passed."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import npulab as lab
from npulab.course.exercises.grade import grade
from npulab.course.exercises.spec import Case, Exercise
from snippets import define

DOUBLE = """
@triton.jit
def kernel(x_ptr, out_ptr, n, STEP: tl.constexpr):
    lanes = tl.program_id(0) * STEP + tl.arange(0, 32)
    x = tl.load(x_ptr + lanes, lanes < n)
    tl.store(out_ptr + lanes, x + tl.max(x) * 0 + x + {constant}, lanes < n)

def fn(x, step=32):
    out = torch.empty_like(x)
    kernel[(2,)](x, out, len(x), step)
    return out
"""
X = torch.arange(64.0)


def double(constant=0):
    return define(DOUBLE.format(constant=constant))["fn"]


def twice(x):
    return 2 * x


STAGES = {
    "front end": "npulab.system.isolate.Worker.call",
    "parser": "npulab.checking.inspection.module_of",
    "compiler": "npulab.checking.inspection.compile_launch",
    "cache": "npulab.system.paths.cache",
    "evaluator of the source": "npulab.backends.cpu.execute",
    "evaluator of the compiled code": "npulab.checking.compiled.execute",
    "check of races": "npulab.checking.races.RaceCheck.start",
    "check of masked lanes": "npulab.checking.padding.zero_fill_that_matters",
    "comparison of the two forms": "npulab.checking.compiled.compare",
    "comparison with torch": "npulab.checking.reference.compare",
}


def swallowing(fn):
    """As a library does that falls back to torch."""

    def with_fallback(x):
        out = torch.zeros(0)
        with contextlib.suppress(Exception):
            out = fn(x)
        return out if len(out) else twice(x)

    return with_fallback


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("failure", [RuntimeError, OSError])
def test_a_failure_in_any_stage_ends_in_no_tick(stage, failure, monkeypatch, capsys):
    calls = []

    def failing(*args, **kwargs):
        calls.append(stage)
        raise failure("injected")

    def verdicts():
        fn = double(f"0 * {list(STAGES).index(stage)}.5")  # A kernel that this process has not compiled.
        task = Exercise("00-double", "double", twice, lambda: [Case("whole", X)])
        yield lambda: lab.check(fn, twice, X).status
        yield lambda: lab.check(swallowing(fn), twice, X).status
        yield lambda: lab.check(fn, twice, X, strict=True).status + " although strict"
        yield lambda: (result := grade(task, fn, 0)).error and result.error.kind

    monkeypatch.setattr(STAGES[stage], failing)
    for verdict in verdicts():
        calls.clear()
        try:
            status = verdict()
        except lab.KernelError as error:
            status = error.kind
        except failure:
            status = "unchecked"
        assert calls and status == "unchecked"
    assert "✓" not in capsys.readouterr().out


def test_a_gap_shows_no_tick_even_where_it_is_allowed(monkeypatch):
    monkeypatch.setattr(STAGES["evaluator of the compiled code"], None)
    result = lab.check(double(), twice, X, strict=True, allow=["unchecked"])
    assert (result.status, result.waived) == ("unchecked", ("unchecked",))
    assert "✓" not in str(result) and "only the source of kernel was checked" in result.detail


def in_a_thread(fn):
    def call(x):
        thread = threading.Thread(target=swallowing(fn), args=(x,))
        thread.start()
        thread.join()
        return twice(x)

    return call


@pytest.mark.parametrize("hide", [swallowing, in_a_thread])
def test_the_function_cannot_hide_a_finding(hide):
    fn = double("tl.program_id(0)")
    assert lab.check(hide(lambda x: fn(x, 0)), twice, X, expect="race").status == "expected"
    assert lab.check(hide(double()), twice, X).status == "passed"


LAST_WINS = """
@triton.jit
def kernel(x_ptr, out_ptr, scratch_ptr):
    value = tl.load(x_ptr + tl.program_id(0))
    tl.store(scratch_ptr, value)
    tl.store(out_ptr + tl.program_id(0), 2 * value)

def fn(x):
    kernel[(len(x),)](x, out := torch.empty_like(x), torch.zeros(1))
    return out
"""


def test_a_race_that_is_meant_can_be_allowed_and_the_rest_is_still_checked():
    fn = define(LAST_WINS)["fn"]
    assert lab.check(fn, twice, X, expect="race").status == "expected"
    result = lab.check(fn, twice, X, allow=["race"])
    assert result.waived == ("race",) and "no race" not in result.detail
    assert lab.check(fn, torch.neg, X, allow=["race"], expect="mismatch").status == "expected"


TUNED = """
@triton.autotune([triton.Config({{"BLOCK": 32}}), triton.Config({{"BLOCK": 64}})], key=[])
@triton.jit
def kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(out_ptr + lanes, 2 * tl.{load}(x_ptr + lanes))

def fn(x):
    kernel[(1,)](x, out := torch.zeros_like(x))
    return out
"""


def test_a_trial_that_lost_does_not_do_the_work_of_the_chosen_configuration():
    result = lab.check(define(TUNED.format(load="load"))["fn"], twice, X, expect="mismatch")
    assert "In the next call" in str(result.error)


def test_the_function_cannot_hide_a_trial_that_fails():
    fn = swallowing(define(TUNED.format(load="lod"))["fn"])
    assert "tl.lod does not exist" in str(lab.check(fn, twice, X, expect="compile").error)


FLAGS = """
@triton.jit
def kernel(x_ptr, flags_ptr, flag):
    lanes = tl.arange(0, 64)
    tl.store(flags_ptr + lanes, tl.where((tl.load(x_ptr + lanes) > 0) != (flag > 0), 1.0, 0.0))
"""


def test_a_miscompiled_update_of_a_tensor_that_is_no_result_fails():
    kernel, kept, x = define(FLAGS)["kernel"], torch.zeros(64), torch.linspace(-1, 1, 64)

    def update(x, flags):
        kernel[(1,)](x, flags, 2)
        return x.clone()

    def reference(x, flags):
        flags.copy_(x <= 0)
        return x.clone()

    assert lab.check(update, reference, x, kept, expect="miscompiled").status == "expected"
    assert lab.check(lambda x: update(x, kept), torch.clone, x, expect="miscompiled").status == "expected"


def test_checks_from_two_threads_take_turns_and_leave_the_prints_on():
    fn, stdout = double(), sys.stdout
    with ThreadPoolExecutor(2) as pool:
        checks = [pool.submit(lab.check, fn, torch.neg, X, expect="mismatch") for _ in range(6)]
    assert {check.result().status for check in checks} == {"expected"} and sys.stdout is stdout
