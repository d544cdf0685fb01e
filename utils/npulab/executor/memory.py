"""The tensors that a launch can reach, each in an address range of its own."""

import functools
import gc
import weakref
from collections.abc import Container
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from npulab.errors import KernelError
from npulab.language import tr
from npulab.pytorch.tensors import bytes_of, on_host, storage_key, tensors_in
from npulab.usercode.location import quote_caller

# Tensors lie so far apart that a stray pointer is still nearest to the one that it came from. The
# distance is no power of two, so that no shifted offset lands inside a neighbour.
SPACING = (1 << 48) + 0x9E3779B97F40
Stretch = tuple[int, int, torch.Tensor]
"""A tensor, after its address and its length in bytes."""


@dataclass(eq=False)
class Buffer:
    """One tensor. An *offset* counts elements from its first, as pointer arithmetic does."""

    name: str
    tensor: torch.Tensor
    base: int
    bytes: np.ndarray
    """The memory from its first element to its last."""
    start: int = 0
    """The byte of that memory at which the kernel's argument points."""

    def __post_init__(self) -> None:
        self.shape, self.strides = tuple(self.tensor.shape), self.tensor.stride()
        self.itemsize, self.address = self.tensor.element_size(), self.tensor.data_ptr()
        self.storage = storage_key(self.tensor)
        self.extent = len(self.bytes) // self.itemsize
        self.view = functools.cache(self.bytes.view)

    @functools.cached_property
    def members(self) -> np.ndarray | None:
        """Which offsets belong to the tensor, or None if all do: a slice has gaps that are not its own."""
        span = 1
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride > span:
                members = np.zeros(self.extent, bool)
                self.shaped(members)[...] = True
                return members
            span += stride * (size - 1)
        return None

    def shaped(self, by_offset: np.ndarray) -> np.ndarray:
        """A view of an array with one entry for each offset, in the tensor's shape."""
        return as_strided(by_offset, self.shape, [stride * by_offset.itemsize for stride in self.strides])

    def holds(self, offsets: np.ndarray) -> np.ndarray:
        inside = (offsets >= 0) & (offsets < self.extent)
        if self.members is not None:
            inside[inside] = self.members[offsets[inside]]
        return inside

    def element(self, offset: int) -> str:
        """The element at `offset` as Python would index it, such as `out_ptr[2, 5]`."""
        index = [0] * len(self.shape)
        for axis in np.argsort(self.strides)[::-1]:
            if self.strides[axis] and self.shape[axis] > 1:
                index[axis], offset = divmod(offset, self.strides[axis])
        return f"{self.name}[{', '.join(map(str, index or [0]))}]"


class Memory:
    def __init__(self, *, copied: bool) -> None:
        self.copied = copied
        self.buffers: list[Buffer] = []
        self._storages: dict[int, np.ndarray] = {}
        self._snapshots: weakref.WeakSet[Memory] = weakref.WeakSet()

    def add(self, name: str, argument: Any) -> Buffer:
        tensor, start = locate(name, argument)
        if tensor.device.type not in on_host and not self.copied:
            raise _refusal(
                tr("{name} is on {device}, and the cpu back end needs it on the cpu.").format(
                    name=name, device=tensor.device
                )
            )
        return self._attach(name, tensor, start)

    def _attach(self, name: str, tensor: torch.Tensor, start: int) -> Buffer:
        first = int(tensor.storage_offset()) * tensor.element_size()
        memory = self._storage(tensor)[first : first + _span(tensor)]
        self.buffers.append(Buffer(name, tensor, (len(self.buffers) + 1) * SPACING, memory, start))
        return self.buffers[-1]

    def snapshot(self, shared: Container[str] = ()) -> "Memory":
        """A copy of the tensors as they are now, in which views of one storage still overlap.

        The tensors named in `shared` are never written, and need no copy.
        """
        written = {buffer.storage for buffer in self.buffers if buffer.name not in shared}
        twin = Memory(copied=True)
        twin._storages = {
            key: array.copy() if key in written else array for key, array in self._storages.items()
        }
        for buffer in self.buffers:
            twin._attach(buffer.name, buffer.tensor, buffer.start)
        self._snapshots.add(twin)
        return twin

    def write_back(self) -> None:
        """Puts the values of a copy into the tensors themselves."""
        for key, storage in {each.storage: each.tensor.untyped_storage() for each in self.buffers}.items():
            if storage.device.type in on_host:  # Not through torch, where a project may have its own `copy_`.
                _array(storage)[...] = self._storages[key]
            else:
                bytes_of(storage).copy_(torch.from_numpy(self._storages[key]))

    def _storage(self, tensor: torch.Tensor) -> np.ndarray:
        storage = tensor.untyped_storage()
        key = storage.data_ptr()
        if key not in self._storages:
            is_shared = storage.device.type in on_host
            array = _array(storage if is_shared else storage.cpu())
            self._storages[key] = array.copy() if self.copied and is_shared else array
        return self._storages[key]

    def owner(self, pointer: int) -> Buffer | None:
        """The tensor that `pointer` was computed from."""
        number = (pointer + SPACING // 2) // SPACING
        return self.buffers[number - 1] if 0 < number <= len(self.buffers) else None

    def address(self, pointer: int) -> int:
        """The machine address that the kernel sees when it casts `pointer` to an integer."""
        buffer = self.owner(pointer)
        return pointer - buffer.base + buffer.address if buffer else pointer

    def pointer(self, address: int) -> int:
        """The pointer for a machine address, such as a `data_ptr()` that the kernel loaded; 0 for none."""
        for buffer in self.buffers:
            if 0 <= address - buffer.address < len(buffer.bytes) and buffer.members is None:
                return buffer.base + address - buffer.address
        if (whole := _holder(address, self._live)) is None:
            return 0
        buffer = self.add(f"loaded_pointer_{len(self.buffers)}", whole)
        for twin in self._snapshots:  # They copy it now, before the launch writes it.
            twin.add(buffer.name, buffer.tensor)
        return buffer.base + address - buffer.address

    @functools.cached_property
    def _live(self) -> list[Stretch]:
        return _live_tensors()


def locate(name: str, argument: Any) -> tuple[torch.Tensor, int]:
    """The elements that a kernel may touch through a pointer argument, and the byte at which it points."""
    if not hasattr(argument, "data_ptr"):
        raise _refusal(
            tr("{name} must be a torch tensor, not a {type}.").format(name=name, type=type(argument).__name__)
        )
    address = argument.data_ptr()
    if isinstance(argument, torch.Tensor):
        tensor = _reach(argument)
        return tensor, address - tensor.data_ptr()
    # Triton takes any object with `data_ptr()`. Most keep their tensor, under a name of their choice.
    for tensor in tensors_in(getattr(argument, "__dict__", {})):
        if 0 <= address - tensor.data_ptr() < max(_span(tensor), 1):
            return tensor, address - tensor.data_ptr()
    if (holder := _holder(address, _live_tensors())) is None:
        raise _refusal(
            tr("{name} points into no tensor. Keep its tensor alive until the launch.").format(name=name)
        )
    return holder, address - holder.data_ptr()


def _array(storage: torch.UntypedStorage) -> np.ndarray:
    """`Tensor.numpy` would make the learner's tensor unresizable for good."""
    interface = {"data": (storage.data_ptr(), False), "shape": (storage.nbytes(),), "typestr": "|u1"}
    owner: Any = SimpleNamespace(__array_interface__={**interface, "version": 3}, storage=storage)
    return np.asarray(owner) if storage.nbytes() else np.empty(0, np.uint8)


def _refusal(problem: str) -> KernelError:
    return KernelError("compile", problem + "\n" + quote_caller())


def _live_tensors() -> list[Stretch]:
    plain = (torch.Tensor, torch.nn.Parameter)
    tensors = [item for item in gc.get_objects() if type(item) in plain and torch._C._has_storage(item)]
    return [(t.data_ptr(), _span(t), t) for t in tensors if t.layout == torch.strided and not t.is_meta]


def _holder(address: int, live: list[Stretch]) -> torch.Tensor | None:
    """An address does not say which view of a storage it belongs to, so the gaps of a view count too."""
    holders = [tensor for start, span, tensor in live if 0 <= address - start < span]
    if not holders:
        return None
    widest = max(holders, key=_span)
    return widest.as_strided((_span(widest) // widest.element_size(),), (1,))


def _reach(view: torch.Tensor) -> torch.Tensor:
    """The elements that a kernel may touch through `view`.

    A stride of 0 can stand for an axis along which the kernel steps by itself, as in a gather. So such a
    view reaches the tensor that it was made from, but for the neighbours of a slice.
    """
    if 0 not in view.stride() or not view.numel():
        return view
    whole = view._base
    if whole is None or whole.dtype != view.dtype:
        whole = view.as_strided((view.untyped_storage().nbytes() // view.element_size(),), (1,), 0)
    kept, shift = (
        dict(zip(view.stride(), view.shape, strict=True)),
        view.storage_offset() - whole.storage_offset(),
    )
    for axis, (size, stride) in enumerate(zip(whole.shape, whole.stride(), strict=True)):
        # A length that divides the axis may come from a reshape, and any other is a slice.
        if stride and (length := kept.get(stride, size)) < size and size % length:
            first = shift // stride % size
            whole = whole.narrow(axis, first, min(length, size - first))
    start, spare = view.data_ptr() - whole.data_ptr(), _span(whole) - _span(view)
    return whole if spare and 0 <= start <= spare else view


def _span(tensor: torch.Tensor) -> int:
    """Bytes from the tensor's first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0
