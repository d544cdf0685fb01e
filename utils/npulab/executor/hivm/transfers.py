"""Moving elements between global memory and the chip, as tiles and one at a time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.executor.accesses import describe
from npulab.executor.batching import number
from npulab.executor.evaluate import Function, missing
from npulab.executor.hivm.core import Core, undefined
from npulab.executor.observer import Access, AccessKind
from npulab.executor.views import View, lattice
from npulab.language import tr
from npulab.mlir.ir import Op

_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum}


class StrayWrite(Exception):
    """The compiled code writes outside a tensor. The argument is the `Access` of the lanes that do."""


def _strays(view: View) -> tuple[np.ndarray, np.ndarray] | None:
    """The offsets of all lanes, and which of them are outside the tensor, unless none is."""
    if view.tensor is None or view.is_inside():
        return None
    index = lattice(view.offset, view.sizes, view.strides)
    bytes_ = index.ravel() * view.memory.itemsize
    inside = view.tensor.holds(bytes_ // view.tensor.itemsize).reshape(index.shape) & (
        index < len(view.memory)
    )
    return None if inside.all() else (index, ~inside)


def _report(core: Core, kind: AccessKind, op: Op, strays: View) -> Access:
    core.require_alone()
    access = describe("atomic" if core.locked else kind, op, core.number, strays)
    for observer in core.observers:
        observer.fault(access)
    return access


def _is_empty(core: Core, op: Op, view: View) -> bool:
    """Raises for a negative length, which the chip would take for a very large one."""
    if 0 in view.sizes or (length := min(view.sizes, default=1)) > 0:
        return 0 in view.sizes
    raise KernelError(
        "miscompiled",
        tr(
            "Your source is right as Triton, but Huawei's compiler makes wrong code from it. In that code, {core} "
            "transfers {length:,} elements.\n{quote}\nThe compiler takes the upper bound of a mask minus its lower "
            "bound as the length, also where that is negative.\nRaise the upper bound to the lower one: end = "
            "tl.maximum(end, start)."
        ).format(core=str(core), length=length, quote=op.quote()),
    )


def read(core: Core, op: Op, view: View) -> Any:
    """Lanes outside a tensor get an undefined value, and are reported."""
    if _is_empty(core, op, view.fixed()) or view.tensor is None:
        return view.read()
    if not (strays := _strays(view := view.repeated(core.shape))):
        core.announce("atomic" if core.locked else "load", op, view)
        return view.read()
    index, outside = strays
    _report(core, "load", op, view.at(index[outside]))
    values = undefined(index.size, view.memory.dtype).reshape(index.shape)
    if not outside.all():
        values[~outside] = read(core, op, view.at(index[~outside]))
    return values[()]


def write(core: Core, op: Op, view: View, values: Any, atomic: str | None = None) -> None:
    if _is_empty(core, op, view.fixed()):
        return
    kind: AccessKind = "atomic" if atomic or core.locked else "store"
    view = view.repeated(core.shape)
    if strays := _strays(view):
        raise StrayWrite(_report(core, kind, op, view.at(strays[0][strays[1]])))
    if view.tensor and core.journal:
        return core.announce(kind, op, view, values)
    if view.tensor:
        core.announce(kind, op, view)
    if not atomic:
        view.write(values)
    elif isinstance(view.index(), slice):
        view.write(_ATOMICS[atomic](view.read(), values))
    else:
        _ATOMICS[atomic].at(view.memory, lattice(view.offset, view.sizes, view.strides), values)


def atomic_kind(op: Op, attribute: str) -> str | None:
    kind = op.attributes.get(attribute, "none")
    if kind not in ("none", *_ATOMICS):
        raise missing(op, tr("an atomic {kind}").format(kind=kind))
    return None if kind == "none" else kind


def is_plain(op: Op) -> bool:
    """An atomic's result depends on the order of the programs."""
    return op.attributes.get("atomic_kind", "none") == "none"


def copy(op: Op) -> Function:
    if op.attributes.get("init_out_buffer"):
        raise missing(op, tr("a load that fills its own buffer"))
    atomic = atomic_kind(op, "atomic_kind")

    # The other operands pad the target to a multiple of 32 bytes, with the value that already fills it.
    def transfer(core: Core, source: View, target: View, *padding: Any) -> None:
        write(core, op, target.fixed(), read(core, op, source), atomic)

    return transfer


def indirect(op: Op) -> Function:
    """Threads, as on a GPU, each move one element between a buffer and an offset of their own."""

    def move(core: Core, tensor: View, offsets: View, tile: View, *rest: View) -> None:
        active = rest[0].read() != 0 if rest else np.ones(tile.sizes, bool)
        lanes = tensor.at(tensor.offset + offsets.read()[active].astype(np.int64))
        if op.name.endswith("store"):
            return write(core, op, lanes, tile.read()[active]) if active.any() else None
        values = np.array(rest[1].read() if rest[1:] else tile.read())
        values[active] = read(core, op, lanes) if active.any() else 0
        tile.write(values)

    return move


def set_atomic(op: Op) -> Function:
    kind = atomic_kind(op, "kind")
    return lambda core: setattr(core, "atomic", kind)


def element_offset(core: Core, view: View, indices: Sequence[Any]) -> Any:
    return sum(map(operator.mul, map(number if core.shape else int, indices), view.strides), view.offset)


def load_element(op: Op) -> Function:
    def load(core: Core, view: View, *indices: Any) -> Any:
        offset = element_offset(core, view, indices)
        if view.tensor:
            return read(core, op, view.at(offset))
        # An index from an undefined lane reads whatever lies there.
        return view.memory[offset % len(view.memory)]

    return load


def store_element(op: Op) -> Function:
    def store(core: Core, value: Any, view: View, *indices: Any) -> None:
        if view.tensor or core.shape:
            write(core, op, view.at(element_offset(core, view, indices)), value)
        else:
            view.memory[element_offset(core, view, indices)] = value

    return store
