"""Stands in for `torch.npu`."""

import os
import time
from contextlib import contextmanager
from types import SimpleNamespace

import torch

from standin_host import releases

from . import _chip

_current = None
_owner = os.getpid()


def _lazy_init():
    if _is_in_bad_fork():
        raise RuntimeError("Cannot re-initialize NPU in forked subprocess.")


def _is_in_bad_fork():
    return os.getpid() != _owner


def device_count():
    return int(os.environ.get("STANDIN_NPUS", "2"))


def is_available():
    return device_count() > 0


def is_initialized():
    return _current is not None


def current_device():
    return _current or 0


def get_device_name(device_name=None):
    return os.environ["STANDIN_CHIP"]


def get_device_properties(device_name=None):
    cubes = releases.cube_cores(name := get_device_name())
    return SimpleNamespace(
        name=name,
        total_memory=64 << 30,
        cube_core_num=cubes,
        vector_core_num=2 * cubes,
        L2_cache_size=192 << 20,
    )


def set_device(device):
    global _current
    _current = getattr(device, "index", device)
    torch.ops.stand_in.set_device(_current)


@contextmanager
def device(device):
    yield


def synchronize(device=None):
    _lazy_init()
    _chip.require_no_capture()
    _chip.finished[:] = _chip.finished * _chip.profiling + _chip.queued
    _chip.queued.clear()


def current_stream(device=None):
    return SimpleNamespace(synchronize=synchronize, npu_stream=0)


class NPUGraph:
    def __new__(cls):
        return object.__new__(cls)

    def replay(self):
        raise NotImplementedError("The stand-in only refuses what a capture refuses.")


@contextmanager
def graph(npu_graph):
    _chip.capturing = True
    try:
        yield
    finally:
        _chip.capturing = False


class Event:
    def __init__(self, enable_timing=False, blocking=False, interprocess=False):
        pass

    def record(self, stream=None):
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event):
        return 1000 * (end_event._seconds - self._seconds)


def manual_seed_all(seed):
    """The device draws from the host's generator."""


def get_rng_state(device="npu"):
    return torch.get_rng_state()


def set_rng_state(new_state, device="npu"):
    torch.set_rng_state(new_state)


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]
