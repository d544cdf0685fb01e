"""Buffers, views of them, and the affine arithmetic on their offsets."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from npulab.executor.batching import number, uniform
from npulab.executor.evaluate import Function, effect, is_pure, missing, pure
from npulab.executor.hivm.core import Core, is_planned, typed, undefined
from npulab.executor.hivm.registers import same_register
from npulab.executor.views import View, contiguous_strides
from npulab.language import tr
from npulab.mlir.ir import DYNAMIC, Op, Type, Value


def shape_of(type: Type, dynamic: Iterable[Any]) -> tuple[Any, ...]:
    sizes = iter(dynamic)
    return tuple(next(sizes) if size == DYNAMIC else size for size in type.shape)


def is_view(op: Op) -> bool:
    return is_pure(op) and bool(op.operands and op.operands[0].type.space)


def root(view: Value) -> Value:
    """The argument or allocation that it is a view of, or else the choice between several."""
    op = view.producer
    return root(op.operands[0]) if op and (is_view(op) or op.name == "memref.view") else view


def buffer(op: Op) -> Function:
    count, dtype = op.attributes["operandSegmentSizes"][0], op.type.dtype

    def in_global_memory(core: Core, address: Any, *sizes: Any) -> View:
        pointer = core.memory.pointer(uniform(address))
        if (tensor := core.memory.owner(pointer)) is None:
            raise missing(op, tr("an address that is in no tensor"))
        shape, start = shape_of(op.type, map(uniform, sizes)), (pointer - tensor.base) // dtype.itemsize
        return View(typed(tensor.bytes, dtype), start, shape, contiguous_strides(shape), tensor, start)

    def on_chip(core: Core, *operands: Any) -> View:
        """A buffer with several addresses takes the next at each iteration of its loop."""
        numbers, turn = tuple(map(uniform, operands)), 0
        if count > 1:
            turn = uniform(core.turn(op)[core.row] % count)
            core.turn(op)[core.row] += 1
        if (key := (op, turn, numbers)) not in core.cache:
            core.cache[key] = core.buffer(op.type, numbers[turn], shape_of(op.type, numbers[count:]))
        return core.cache[key]

    def in_one_place(core: Core, address: Any) -> View:
        return core.cache.get(op) or core.cache.setdefault(op, on_chip(core, address))

    if op.type.space == "gm":
        return in_global_memory
    return in_one_place if count == 1 and is_planned(op) else on_chip


@effect("memref.extract_aligned_pointer_as_index")
def _address(op: Op) -> Function:
    if op.operands[0].type.space != "gm":
        raise missing(op)
    return lambda core, view: np.int64(view.tensor.address + view.start * view.memory.itemsize)


@effect("memref.alloc", "memref.alloca", batches=True)
def _unplanned(op: Op) -> Function:
    return lambda core, *sizes: core.allocate(op.type.dtype, shape_of(op.type, map(uniform, sizes)))


@pure("memref.get_global", batches=True)
def _table(op: Op) -> Function:
    if not isinstance(values := op.attributes.get("value"), tuple):
        raise missing(op)
    table = View(np.array(values).astype(op.type.dtype), 0, op.type.shape, contiguous_strides(op.type.shape))
    return lambda: table


@effect("memref.view", batches=lambda op: op.type.space != "gm")
def _view_of_bytes(op: Op) -> Function:
    dtype = op.type.dtype

    def view(core: Core, source: View | None, shift: Any, *sizes: Any) -> View:
        shape, start = shape_of(op.type, map(uniform, sizes)), 0
        if source is not None:
            raw, start = source.memory, (source.offset + number(shift)) // dtype.itemsize
        else:
            # The workspace, through which cube and vector cores pass tiles. Only 1.2.0 says how large it is.
            workspace = core.shared.workspace
            if len(workspace.get(int(shift), ())) < (nbytes := math.prod(shape) * dtype.itemsize):
                workspace[int(shift)] = undefined(nbytes, np.dtype(np.uint8))
            raw = workspace[int(shift)]
        return View(typed(raw, dtype), start, shape, contiguous_strides(shape), start=start)

    if dtype.kind == "b" and op.type.space != "gm":
        raise missing(op, tr("a view of bytes as bits"))
    return view


def _layout(op: Op) -> Callable[[tuple[Any, ...]], list[list[Any]]]:
    """Fills the operands into the static offsets, sizes and strides."""
    offsets, sizes, strides = (op.attributes[f"static_{name}"] for name in ("offsets", "sizes", "strides"))
    static, first, second = [*offsets, *sizes, *strides], len(offsets), len(offsets) + len(sizes)
    holes = [place for place, value in enumerate(static) if value == DYNAMIC]

    def fill(operands: tuple[Any, ...]) -> list[list[Any]]:
        filled = static.copy()
        for place, value in zip(holes, operands, strict=True):
            filled[place] = number(value)
        return [filled[:first], filled[first:second], filled[second:]]

    return fill


@pure("memref.reinterpret_cast", batches=True)
def _reinterpret(op: Op) -> Function:
    fill = _layout(op)

    def reinterpret(source: View, *operands: Any) -> View:
        (offset,), sizes, strides = fill(operands)
        return source.at(source.start + offset, sizes, strides)

    return reinterpret


@pure("memref.subview", batches=True)
def _subview(op: Op) -> Function:
    fill, kept, wanted = _layout(op), [], list(op.type.shape)
    # The result's type may leave out axes of length 1.
    for axis, size in enumerate(op.attributes["static_sizes"]):
        if wanted and (size == wanted[0] or size != 1):
            kept.append(axis)
            wanted.pop(0)

    def subview(source: View, *operands: Any) -> View:
        offsets, sizes, steps = fill(operands)
        offset = source.offset + sum(map(operator.mul, offsets, source.strides))
        strides = list(map(operator.mul, source.strides, steps))
        if len(kept) < len(sizes):
            sizes, strides = [sizes[axis] for axis in kept], [strides[axis] for axis in kept]
        return source.at(offset, sizes, strides)

    return subview


@pure("memref.cast", "memref.memory_space_cast", batches=True)
def _same(op: Op) -> Function:
    return lambda view: view


@pure("builtin.unrealized_conversion_cast", batches=True)
def bitcast(op: Op) -> Function:
    """It is also what a cast of a pointer becomes, and what gives a register another type."""
    if not (op.type.space or op.operands[0].type.space):
        return same_register(op)
    if not (op.type.space and op.operands[0].type.space):
        raise missing(op, tr("a cast between a buffer and a value"))

    def cast(view: View) -> View:
        start = view.start * view.memory.itemsize // op.type.dtype.itemsize
        offset = start + view.offset - view.start
        return View(typed(view.memory, op.type.dtype), offset, view.sizes, view.strides, view.tensor, start)

    return cast


@pure("memref.collapse_shape", batches=True)
def _collapse(op: Op) -> Function:
    groups, shape = op.attributes["reassociation"], op.operands[0].type.shape
    last = [next((axis for axis in group[::-1] if shape[axis] != 1), group[-1]) for group in groups]

    def collapse(view: View) -> View:
        sizes = [math.prod(view.sizes[group[0] : group[-1] + 1]) for group in groups]
        strides = [view.strides[axis] for axis in last]
        return view.at(view.offset, sizes, strides)

    return collapse


@pure("memref.expand_shape", batches=True)
def _expand(op: Op) -> Function:
    groups = op.attributes["reassociation"]

    def expand(view: View, *dynamic: Any) -> View:
        sizes = shape_of(op.type, map(number, dynamic))
        strides = [
            stride * inner
            for group, stride in zip(groups, view.strides, strict=True)
            for inner in contiguous_strides(tuple(sizes[axis] for axis in group))
        ]
        return view.at(view.offset, sizes, strides or (1,) * len(sizes))

    return expand


@pure("memref.extract_strided_metadata", batches=True)
def _metadata(op: Op) -> Function:
    def metadata(view: View) -> list[Any]:
        numbers = (view.offset - view.start, *view.sizes, *view.strides)
        return [view.at(view.start), *map(np.int64, numbers)]

    return metadata


@pure("memref.dim", batches=True)
def _dim(op: Op) -> Function:
    return lambda view, axis: np.int64(view.sizes[uniform(axis)])


class _CeilingDivision(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.Div):
            return node
        return ast.UnaryOp(
            ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), node.left), ast.FloorDiv(), node.right)
        )


@functools.lru_cache(maxsize=1024)
def _affine_map(text: str) -> Function:
    """An affine map is a Python expression, once its three divisions have Python's signs."""
    names, results = text.split(" -> ")
    for word, sign in (("floordiv", "//"), ("ceildiv", "/"), ("mod", "%")):
        results = results.replace(word, sign)
    tree = ast.parse(f"lambda {', '.join(re.findall(r'[ds][0-9]+', names))}: [{results[1:-1]}]", mode="eval")
    return eval(
        compile(ast.fix_missing_locations(_CeilingDivision().visit(tree)), "<affine map>", "eval"), {}
    )


@pure("affine.apply", "affine.min", "affine.max", batches=True)
def _affine(op: Op) -> Function:
    results, pick = _affine_map(op.attributes["map"]), np.maximum if op.name == "affine.max" else np.minimum
    return lambda *operands: np.int64(functools.reduce(pick, results(*operands)))
