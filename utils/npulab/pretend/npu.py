"""`torch.npu` while we pretend: one device, whose streams all run in the order of the program."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from npulab import backends, chips
from npulab.backends.base import HostEvent
from npulab.pretend.device import NpuDevice, current, index_of
from npulab.pretend.graphs import is_current_stream_capturing
from npulab.pretend.tensors import npu_index

_NAME = f"{chips.DEFAULT.name} (pretend)"
"""Programs pick their tiles by the chip's name, and print it beside their timings."""

manual_seed = manual_seed_all = torch.manual_seed
seed = seed_all = torch.seed
initial_seed = torch.initial_seed
amp = SimpleNamespace(autocast=functools.partial(torch.autocast, "npu"))
# Settings of torch_npu's own operators, which a program may change to no effect.
config, matmul, conv = SimpleNamespace(), SimpleNamespace(allow_hf32=False), SimpleNamespace(allow_hf32=True)


def _true(*args: object, **kwargs: object) -> bool:
    return True


def _nothing(*args: object, **kwargs: object) -> None:
    """Has no meaning without an NPU, and no result."""


is_available = is_initialized = is_bf16_supported = _true
init = empty_cache = set_compile_mode = set_option = set_stream = _nothing
reset_peak_memory_stats = reset_max_memory_allocated = _nothing


def get_soc_version() -> int:
    """torch_npu's number for an Ascend 910B3."""
    return 223


def _generators() -> Any:
    return torch.cuda if backends.active().device.type == "cuda" else torch


def get_rng_state(device: Any = None) -> torch.Tensor:
    return _generators().get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    _generators().set_rng_state(new_state)


def device_count() -> int:
    return 1


def current_device() -> int:
    return current.index


def set_device(device: Any) -> None:
    current.index = index_of(device)


@contextmanager
def device(device: Any) -> Iterator[None]:
    outer, current.index = current.index, index_of(device)
    try:
        yield
    finally:
        current.index = outer


def device_of(tensor: torch.Tensor) -> Any:
    return device(npu_index(tensor))


def get_device_name(device_name: Any = None) -> str:
    return _NAME


def get_device_limit(device: Any) -> dict[str, int]:
    backend = backends.active()
    return {"cube_core_num": backend.cube_cores, "vector_core_num": backend.vector_cores}


def get_device_properties(device_name: Any = None) -> SimpleNamespace:
    cores = get_device_limit(device_name)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return SimpleNamespace(
        name=_NAME, total_memory=memory, multi_processor_count=cores["vector_core_num"], **cores
    )


def synchronize(device: Any = None) -> None:
    if is_current_stream_capturing():
        raise RuntimeError("A graph is being captured, so there is no work to wait for yet.")
    backends.active().synchronize()


class Event(HostEvent):
    """Waits for the work before it, and then reads the host's clock."""

    def record(self, stream: object = None) -> None:
        backends.active().synchronize()
        super().record(stream)

    query, wait, synchronize = _true, _nothing, _nothing


class Stream:
    npu_stream = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = NpuDevice(f"npu:{index_of(device)}")

    def synchronize(self) -> None:
        synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    query, wait_event, wait_stream = _true, _nothing, _nothing


_default = Stream()
stream = nullcontext


def current_stream(device: Any = None) -> Stream:
    return _default


default_stream = current_stream

OFFERED = """
    Event Stream amp config conv current_device current_stream default_stream device device_count device_of
    empty_cache get_device_limit get_device_name get_device_properties init initial_seed is_available
    is_bf16_supported is_initialized manual_seed manual_seed_all matmul seed seed_all set_compile_mode
    get_soc_version reset_max_memory_allocated reset_peak_memory_stats
    get_rng_state set_rng_state set_device set_option set_stream stream synchronize
"""
