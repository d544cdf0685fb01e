"""The `npu` back end on the stand-in for each host. Nothing here has touched a device."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

import standin_host


@pytest.fixture(scope="module", params=standin_host.HOSTS)
def host(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    command = [sys.executable, standin_host.HERE.parent / "host_session.py", folder / "steps.json"]
    env = standin_host.environment(folder, request.param)
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    steps = json.loads(command[-1].read_text())
    return SimpleNamespace(name=request.param, steps=steps, stdout=done.stdout, stderr=done.stderr)


def test_right_kernels_run_on_the_device(host):
    for step in ("copy", "atomics", "dialects"):
        assert host.steps[step] == {"result": "right", "on device": True}, step


def test_a_broken_kernel_never_reaches_the_device(host):
    kinds = {
        "out-of-bounds": "out-of-bounds",
        "race": "race",
        "ub-overflow": "ub-overflow",
        "autotuned": "out-of-bounds",
        "pypto overflow": "ub-overflow",
    }
    assert {step: host.steps[step] for step in kinds} == {
        step: {"result": kind, "on device": False} for step, kind in kinds.items()
    }


def test_a_kernel_is_simulated_and_timed(host):
    assert host.steps["simulate"] == {"result": True, "on device": False}
    assert host.steps["profile"] == {"result": ["device"], "on device": True}


def test_a_pypto_kernel_can_be_used_twice(host):
    expected = {"result": "right", "on device": host.name != "8.5"}
    assert [host.steps["pypto"], host.steps["pypto again"]] == [expected, expected]


def test_the_hosts_own_defaults_apply(host):
    assert host.steps["two stages"]["result"] is True
    if host.name != "future":  # Its defaults cannot be known.
        later = host.name in ("9.1", "9.2")
        assert host.steps["large grid"] == {"result": "right" if later else "grid-limit", "on device": later}
        assert host.steps["large grid with atomics"] == {"result": "grid-limit", "on device": False}
        assert host.steps["one stage"]["result"] is not later


def test_the_vendors_warnings_are_not_shown(host):
    for warning in ("owner does not match", "AutoBlockify"):
        assert warning not in host.stdout + host.stderr
    assert host.stderr == ""


def test_a_check_says_whose_front_end_it_used(host):
    whose = "npulab's" if host.name == "future" else "the host's"
    assert f"IR from {whose} Triton-Ascend" in host.stdout
