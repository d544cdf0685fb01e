import pictures

import npulab as lab  # isort: skip

import io
import math
import subprocess

import pytest
import torch
from PIL import Image

from npulab.backends.base import Backend
from npulab.backends.timers import cpu
from npulab.backends.timers.timing import Timing
from profiled_kernels import add, add_kernel

X = torch.arange(1000.0)


def moved(fn, *inputs):
    return tuple(lab.profile(fn, *inputs).table.loc[0, ["bytes_read", "bytes_written"]])


def test_times_every_function_on_every_case():
    cases = {dtype: (X.to(dtype), X.to(dtype)) for dtype in (torch.float32, torch.int16)}
    result = lab.profile({"triton": add, "torch": torch.add}, cases=cases)
    table = result.table
    assert table[["case", "name", "bytes_read", "bytes_written"]].to_numpy().tolist() == [
        ["float32", "triton", 8000, 4000],
        ["float32", "torch", 8000, 4000],
        ["int16", "triton", 4000, 2000],
        ["int16", "torch", 4000, 2000],
    ]
    assert table.eval("0 < low_us <= duration_us <= high_us").all()
    assert (repr(result), set(table["clock"])) == ("<profile: triton, torch>", {"host"})
    assert Image.open(io.BytesIO(pictures.png(result))).width == 860


def test_each_function_gets_its_own_copy_with_the_callers_strides():
    x, seen = torch.ones(4, 6).t(), []
    lab.profile({"spoil": torch.Tensor.zero_, "look": lambda t: seen.append((t.sum().item(), t.stride()))}, x)
    assert x.sum() == 24
    assert set(seen) == {(24, (1, 6))}


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: torch.exp(x) * x + 1, (16000, 12000)),
        (lambda x: x.view(10, 100).t()[1:].detach().float(), (0, 0)),
        (lambda x: x.view(10, 100).t().contiguous(), (4000, 4000)),
        (lambda x: x.mul_(1), (4000, 4000)),
        (lambda x: torch.zeros_like(x), (0, 4000)),
        (lambda x: torch.neg(x, out=torch.empty_like(x)), (4000, 4000)),
        (lambda x: x.view(10, 100).max(dim=1), (4000, 120)),
        (lambda x: x + x[:1].expand(1000), (4004, 4000)),
        (lambda x: x[torch.arange(10)], (120, 120)),
        (lambda x: x.__setitem__(slice(10), 0), (0, 40)),
        (lambda x: add(x, x).neg(), (12000, 8000)),
    ],
)
def test_counts_the_bytes_of_torch_calls(fn, expected):
    assert moved(fn, X) == expected


def test_a_kernel_behind_a_torch_operator_is_counted_once():
    schema = "(Tensor x, Tensor y) -> Tensor"
    operator = torch.library.custom_op("profile_test::add", add, mutates_args=(), schema=schema)
    assert moved(operator, X, X.clone()) == (8000, 4000)


def test_a_backward_pass_is_not_given_a_count():
    assert all(map(math.isnan, moved(lambda x: x.exp().sum().backward(), X.clone().requires_grad_())))


def test_times_compiled_code_in_silence_and_does_not_count_its_eager_form(capfd):
    compiled = torch.compile(lambda x: torch.exp(-x) * x + 1)
    result = lab.profile({"compiled": compiled, "wrapped": lambda x: compiled(x)}, X)
    assert result.table["bytes_read"].isna().all()
    assert {"compiled", "wrapped"} <= set(pictures.texts(*pictures.figures(result)))
    assert capfd.readouterr() == ("", "")
    with torch.profiler.profile() as recorded:
        cpu.time_call(lambda: compiled(X), runs=1)
    assert "aten::exp" not in {event.name for event in recorded.events()}


def test_a_function_that_is_emulated_gets_host_time_and_no_count(monkeypatch):
    from pypto_kernels import minimum

    monkeypatch.setattr(Backend, "time", lambda self, call: Timing((7.0,), "device", 20.0))
    result = lab.profile({"on the device": torch.abs, "in a child": lambda x: minimum(x, x)}, X.view(25, 40))
    assert result.table["clock"].tolist() == ["device", "host"]
    assert result.table["includes_compiling"].tolist() == [False, True]
    assert result.table["bytes_read"].isna().all()
    assert {"on the device", "in a child"} <= set(pictures.texts(*pictures.figures(result)))


def test_what_a_function_prints_stays_out_of_the_notebook(capfd):
    lab.profile(lambda: print("step") or subprocess.run(["echo", "child"]))
    assert capfd.readouterr() == ("", "")


def test_a_broken_kernel_raises_its_own_error():
    with pytest.raises(lab.KernelError) as caught:
        lab.profile(add, X, X[:10].clone())
    assert caught.value.kind == "out-of-bounds"


@pytest.mark.parametrize(
    ("arguments", "cases", "message"),
    [
        (({},), None, "Name the functions"),
        (([add], X, X), None, "Name the functions"),
        (({"torch": X + X},), None, "without calling it"),
        ((add_kernel, X, X), None, "function that launches it"),
        ((add, X), {"a": (X, X)}, "either inputs or cases"),
        ((add,), dict.fromkeys(range(65), (X, X)), "more than the 64"),
    ],
)
def test_a_wrong_call_says_what_to_write(arguments, cases, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lab.profile(*arguments, cases=cases)
