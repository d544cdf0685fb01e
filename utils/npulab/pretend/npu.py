"""`torch.npu` while we pretend: one device, whose streams all run in the order of the program."""

import functools
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from npulab import backends, chips
from npulab.backends.base import HostEvent
from npulab.pretend.graphs import is_current_stream_capturing

_NAME = f"{chips.DEFAULT.name} (pretend)"
"""Programs pick their tiles by the chip's name, and print it beside their timings."""

amp = SimpleNamespace(
    autocast=functools.partial(torch.autocast, "npu"),
    custom_fwd=functools.partial(torch.amp.custom_fwd, device_type="npu"),
    custom_bwd=functools.partial(torch.amp.custom_bwd, device_type="npu"),
)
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


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    return False


class _Philox:
    """A device's generator is a seed and an offset. Libraries read and advance them for `tl.rand`."""

    def __init__(self) -> None:
        self.manual_seed(torch.initial_seed())

    def manual_seed(self, seed: int) -> None:
        self._state = struct.pack("QQ", seed % 2**64, 0)

    def get_state(self) -> torch.Tensor:
        return torch.frombuffer(bytearray(self._state), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self._state = state.numpy().tobytes()


default_generators = (_Philox(),)


def manual_seed(seed: int) -> None:
    """torch's operators draw from the host's generator here."""
    torch.default_generator.manual_seed(int(seed))
    default_generators[0].manual_seed(int(seed))


def seed() -> None:
    manual_seed(torch.default_generator.seed())


manual_seed_all, seed_all, initial_seed = manual_seed, seed, torch.initial_seed


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(new_state)


def device_count() -> int:
    return 1


def _index(device: Any) -> int:
    """Programs name the NPU that their author had. Here every index is the same device."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return current_device() if index is None or index < 0 else index


def current_device() -> int:
    return torch.accelerator.current_device_index()


def set_device(device: Any) -> None:
    torch.accelerator.set_device_index(_index(device))


@contextmanager
def device(device: Any) -> Iterator[None]:
    outer = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(outer)


def device_of(tensor: torch.Tensor) -> Any:
    return device(tensor.get_device())


def get_device_name(device_name: Any = None) -> str:
    return _NAME


def get_device_limit(device: Any) -> dict[str, int]:
    backend = backends.active()
    return {"cube_core_num": backend.cube_cores, "vector_core_num": backend.vector_cores}


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free and the total bytes of the host."""
    page = os.sysconf("SC_PAGE_SIZE")
    return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")


def get_device_properties(device_name: Any = None) -> SimpleNamespace:
    cores = get_device_limit(device_name)
    memory = mem_get_info()[1]
    return SimpleNamespace(
        name=_NAME, total_memory=memory, multi_processor_count=cores["vector_core_num"], **cores
    )


def synchronize(device: Any = None) -> None:
    if is_current_stream_capturing():
        raise RuntimeError("A graph is being captured, so there is no work to wait for yet.")


class Event(HostEvent):
    query, wait, synchronize = _true, _nothing, _nothing


class Stream:
    npu_stream = 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = torch.device("npu", _index(device))

    def synchronize(self) -> None:
        synchronize()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    query, wait_event, wait_stream = _true, _nothing, _nothing


stream = nullcontext


@functools.cache
def _default() -> Stream:
    return Stream()


def current_stream(device: Any = None) -> Stream:
    return _default()


default_stream = current_stream

OFFERED = """
    Event Stream amp config conv current_device current_stream default_stream device device_count device_of
    empty_cache get_device_limit get_device_name get_device_properties init initial_seed is_available
    is_bf16_supported is_initialized manual_seed manual_seed_all matmul seed seed_all set_compile_mode
    get_soc_version reset_max_memory_allocated reset_peak_memory_stats
    get_rng_state set_rng_state set_device set_option set_stream stream synchronize
    default_generators get_amp_supported_dtype mem_get_info _is_in_bad_fork
"""
