"""Explains an access that leaves its tensor."""

from dataclasses import replace

import numpy as np

from npulab.errors import KernelError
from npulab.executor.evaluate import Program
from npulab.executor.observer import Access, AccessKind
from npulab.executor.ttir.pointers import BlockPointer
from npulab.language import capitalized, join, tr
from npulab.mlir.ir import Op, sources

_ACCESSES = {
    "load": tr("{program} loads from {place}"),
    "store": tr("{program} stores to {place}"),
    "atomic": tr("{program} does an atomic on {place}"),
}
_NOUNS = {"load": tr("load"), "store": tr("store"), "atomic": tr("atomic")}
_MAY_WRAP = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": np.left_shift,
}


def out_of_bounds(program: Program, access: Access) -> KernelError:
    buffer = access.buffer
    outside = access.offsets[~buffer.holds(access.offsets)]
    for observer in program.observers:
        observer.fault(replace(access, index=outside, lanes=len(outside)))
    first = int(outside[0])
    size = tr("has {count:,} elements").format(count=buffer.tensor.numel())
    if len(buffer.shape) > 1:
        size += tr(" (shape {shape})").format(shape=buffer.shape)
    if 0 <= first < buffer.extent:
        size += tr(" with strides {strides}, and that index falls in a gap between them").format(
            strides=buffer.strides
        )
    place = tr("{buffer} at index {index:,}").format(buffer=buffer.name, index=first)
    fact = tr("{access}, but {buffer} {size}.")
    fact = fact.format(access=_access(program, access.kind, place), buffer=buffer.name, size=size)
    if access.lanes > 1:
        lanes = tr("{count:,} of its {lanes:,} active lanes are outside.")
        fact += " " + lanes.format(count=len(outside), lanes=access.lanes)
    return KernelError("out-of-bounds", join("\n", [fact, access.op.quote(), _advice(program, access)]))


def wild_pointer(program: Program, kind: AccessKind, op: Op) -> KernelError:
    access = _access(program, kind, tr("an address that is nowhere near any tensor"))
    text = tr(
        "{access}.\n{quote}\nCheck the offsets. If the pointer came from an integer, keep its tensor alive."
    )
    return KernelError("out-of-bounds", text.format(access=access, quote=op.quote()))


def _access(program: Program, kind: AccessKind, place: str) -> str:
    return capitalized(_ACCESSES[kind].format(program=program, place=place))


def _advice(program: Program, access: Access) -> str:
    op, buffer = access.op, access.buffer
    pointer = program.values[op.operands[0].slot]
    if wrapped := _wrapped(program, op):
        return wrapped
    if isinstance(pointer, BlockPointer) and op.name in ("tt.load", "tt.store"):
        checked = op.attributes.get("boundaryCheck", ())
        if any(at >= end for at, end in zip(pointer.offsets, pointer.shape, strict=True)):
            return tr(
                "The block at {pointer.offsets} lies wholly outside the shape {pointer.shape}. Check the offsets, "
                "and the order of the axes in them and in tl.advance."
            ).format(pointer=pointer)
        if set(pointer.overhang()) - set(checked):
            ragged = [axis for axis, length in enumerate(pointer.block.shape) if pointer.shape[axis] % length]
            needed = tuple(sorted({*checked, *ragged, *pointer.overhang()}))
            return tr(
                "The block of {pointer.block.shape} at {pointer.offsets} extends past the shape "
                "{pointer.shape}. Add boundary_check={needed} to this {kind}."
            ).format(pointer=pointer, needed=needed, kind=_NOUNS[access.kind])
        base = int(pointer.base - buffer.base) // buffer.itemsize
        moved = " " + tr("Its base is at index {base:,}.").format(base=base)
        return tr(
            "The block pointer was given shape {pointer.shape} and strides {pointer.strides}; the tensor has "
            "shape {buffer.shape} and strides {buffer.strides}. boundary_check trusts the former."
        ).format(pointer=pointer, buffer=buffer) + (moved if base else "")
    if not buffer.tensor.is_contiguous():
        return tr(
            "{buffer.name} is not contiguous: its strides are {buffer.strides}. Multiply each index by its "
            "stride, and mask the lanes that pass the end of an axis."
        ).format(buffer=buffer)
    if access.offsets.min() < 0 and any(each.name == "tt.load" for each in sources(op.operands[0])):
        return tr(
            "This address comes from a loaded value, and is before the start of the tensor. A negative index "
            "does not count from the end, as it does in torch. Use tl.maximum(index, 0), and replace the result "
            "with tl.where."
        )
    if access.offsets.min() < 0 and access.offsets.max() <= 0 and access.lanes > 2:
        return tr("A negative offset does not count from the end, as an index does in torch.")
    if access.lanes > 1 and access.offsets.min() < 0:
        return tr(
            "These lanes are before the start of {buffer}. Switch them off with offsets >= 0. Huawei's compiler "
            "keeps that mask only if the shift is in the scalar: offsets = (start - 1) + tl.arange(0, BLOCK). "
            "Or shift the other side: load from offsets and store to offsets + 1."
        ).format(buffer=buffer.name)
    if len(op.operands) > (1 if access.kind == "load" else 2) and access.kind != "atomic":
        return tr(
            "This {kind} has a mask, which leaves these lanes on. Check its bounds on every axis."
        ).format(kind=_NOUNS[access.kind])
    if not buffer.shape:
        return tr("For a tensor of shape (), use the pointer alone, with no offsets.")
    return tr(
        "Switch those lanes off with a mask on this {kind}, such as mask=offsets < n. If every lane should be "
        "inside, check the offsets and the tile's size: they run from {low:,} to {high:,}."
    ).format(kind=_NOUNS[access.kind], low=int(access.offsets.min()), high=int(access.offsets.max()))


def _wrapped(program: Program, access: Op) -> str | None:
    """Redoes in 64 bits each step that led to the pointer, to find one that overflowed."""
    for op in sources(access.operands[0]):
        if op.name not in _MAY_WRAP or op.type.dtype.kind != "i" or op.type.dtype.itemsize == 8:
            continue
        operands = [program.values[operand.slot] for operand in op.operands]
        if any(operand is None for operand in operands):
            continue
        exact = np.atleast_1d(_MAY_WRAP[op.name](*(operand.astype(np.int64) for operand in operands)))
        overflowed = exact[exact != exact.astype(op.type.dtype)]
        if len(overflowed):
            return tr(
                "An {dtype} offset wrapped around: {overflowed:,} does not fit, and became {wrapped:,}.\n"
                "{quote}\nConvert one factor with .to(tl.int64) before you multiply."
            ).format(
                dtype=op.type.dtype,
                overflowed=int(overflowed[0]),
                wrapped=int(overflowed.astype(op.type.dtype)[0]),
                quote=op.quote(),
            )
    return None
