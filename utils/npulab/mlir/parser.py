"""Reads MLIR's generic form into `ir`, as MLIR itself prints it: one operation to a line, and no aliases."""

import functools
import itertools
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from npulab.errors import KernelError
from npulab.language import tr
from npulab.mlir.ir import DYNAMIC, Block, Module, Op, Type, Value
from npulab.mlir.origins import Origins

_DTYPES: dict[str, Any] = {
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
    **{f"{sign}i{bits}": np.dtype(f"i{bits // 8}") for sign in "su" for bits in (8, 16, 32, 64)},
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_LABEL = re.compile(r"(\^\w+)(?:\((.*)\))?:(?:\s*//.*)?")
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|->|[<({\[\]})>, ]')
_DEPTH = dict.fromkeys("<({[", 1) | dict.fromkeys(">)}]", -1)
_ESCAPE = re.compile(rb"\\(\\|[0-9A-F]{2})")
Scope = ChainMap[str, Any]
"""The values and blocks that a region can name."""


@functools.lru_cache(maxsize=256)
def parse(generic: str, origins: Origins) -> Module:
    reader = _Reader(filter(None, map(str.strip, generic.split("\n"))), origins)
    try:
        functions = [reader.op(line, None, ChainMap()) for line in reader.lines]
        reader.link()
        if functions[0].name == "builtin.module":  # ascendnpu-ir 1.0.0 prints the functions alone.
            functions = functions[0].regions[0][0].ops
    except (ValueError, LookupError, StopIteration) as error:
        raise KernelError(
            "unchecked", tr("npulab cannot read the compiler's output ({error!r}).").format(error=error)
        ) from error
    for function in functions:
        function.parent = None
    named = {f.attributes["sym_name"]: f for f in functions if "sym_name" in f.attributes}
    _resolve_symbols(named)
    return Module(named, next(reader.slots))


def _resolve_symbols(functions: dict[str, Op]) -> None:
    """A vector function becomes the region of its call, so that one function holds all that a core runs."""
    called = {
        name: functions.pop(name)
        for name, f in list(functions.items())
        if "hivm.vector_function" in f.attributes
    }
    for op in [op for function in functions.values() for op in function.walk()] if called else ():
        if op.name == "func.call" and (callee := called.get(op.attributes["callee"])):
            op.regions, callee.parent = callee.regions, op
        elif op.name == "memref.get_global" and (table := functions.get(op.attributes["name"])):
            op.attributes = {**op.attributes, "value": table.attributes.get("initial_value")}


class _Reader:
    def __init__(self, lines: Iterator[str], origins: Origins) -> None:
        self.lines, self.locate = lines, functools.cache(origins.find)
        self.slots = itertools.count(1)  # Slot 0 holds the running program.
        self.uses: list[tuple[Op, str, str, Scope]] = []

    def op(self, line: str, parent: Op | None, scope: Scope) -> Op:
        if not (found := _OPERATION.fullmatch(line)):
            raise ValueError(line)
        results, name, operands, successors, rest = found.groups("")
        op = Op(name, {}, None, parent)
        if rest.endswith(" ({"):
            end = "}, {"
            while end == "}, {":
                end = self.region(op, scope.new_child())
            rest = rest.removesuffix(" ({") + end.removeprefix("})")
        *dictionaries, _, _, _, types, location = _split(
            rest if rest.endswith(")") and " loc(" in rest else f"{rest} loc()", " "
        )
        for dictionary in dictionaries:
            op.attributes |= _attributes(dictionary)
        op.location = self.locate(location)
        op.results = [
            self.value(text, op) for text in (_split(types[1:-1]) if types.startswith("(") else [types])
        ]
        # Several results are written `%5:2`, and used as `%5#0` and `%5#1`.
        groups = (group.partition(":") for group in _split(results))
        names = [
            f"{stem}#{n}" if count else stem for stem, _, count in groups for n in range(int(count or 1))
        ]
        scope.update(zip(names, op.results, strict=True))
        self.uses.append((op, operands, successors, scope))
        return op

    def region(self, owner: Op, scope: Scope) -> str:
        """Adds a region to `owner`, and returns the line that ends it."""
        blocks: list[Block] = []
        owner.regions.append(blocks)
        while not (line := next(self.lines)).startswith("}"):
            if (label := _LABEL.fullmatch(line)) or not blocks:
                blocks.append(Block([]))
            if not label:
                blocks[-1].ops.append(self.op(line, owner, scope))
                continue
            scope[label[1]] = blocks[-1]
            for name, text, *_ in (_split(argument, " ") for argument in _split(label[2] or "")):
                scope[name[:-1]] = self.value(text, owner)
                blocks[-1].arguments.append(scope[name[:-1]])
        return line

    def value(self, type: str, producer: Op) -> Value:
        return Value(next(self.slots), parse_type(type), producer)

    def link(self) -> None:
        """Operands come last, because a branch may name a block that stands further down."""
        for op, operands, successors, scope in self.uses:
            op.operands, op.successors = (
                [scope[name] for name in names.split(", ") if name] for names in (operands, successors)
            )
            for operand in op.operands:
                operand.users.append(op)


@functools.lru_cache(maxsize=4096)
def _split(text: str, separator: str = ",") -> list[str]:
    """The parts between the separators that stand outside all brackets and strings."""
    cuts, depth = [-1], 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTH.get(token[0], 0)
        if token[0] == separator and not depth:
            cuts.append(token.start())
    return [
        part
        for start, end in itertools.pairwise([*cuts, len(text)])
        if (part := text[start + 1 : end].strip())
    ]


@functools.lru_cache(maxsize=4096)
def _attributes(dictionary: str) -> dict[str, Any]:
    """Of `{a = 1, b}`, or of properties, which are `<{...}>`."""
    inner = dictionary[2:-2] if dictionary.startswith("<") else dictionary[1:-1]
    entries = (entry.partition(" = ") for entry in _split(inner))
    return {name.strip('"'): _attribute(value) if value else True for name, _, value in entries}


def _attribute(text: str) -> Any:
    """A number, a string or a tuple of them. Of an enumeration such as `#hivm.pipe<PIPE_V>`, the case."""
    value, *typed = _split(text, " ")
    kind, _, inner = value.partition("<")
    if value.startswith(('"', "@")):
        raw = value.removeprefix("@").strip('"').encode()
        return _ESCAPE.sub(lambda m: m[1] if m[1] == b"\\" else bytes.fromhex(m[1].decode()), raw).decode()
    if value.startswith("["):
        return tuple(map(_attribute, _split(value[1:-1])))
    if kind == "array":
        return tuple(map(_attribute, _split(inner[:-1].partition(":")[2])))
    if kind == "dense":
        element = re.sub(r".*?<(\d+x)*|>", "", typed[-1])
        if inner.startswith('"0x'):
            return tuple(np.frombuffer(bytes.fromhex(inner[3:-2]), _DTYPES[element]).tolist())
        numbers = tuple(_number(each, element) for each in re.findall(r"[\w.+-]+", inner))
        return numbers if inner.startswith("[") else numbers[0]
    if re.fullmatch(r"-?\d.*|true|false", value):
        return _number(value, typed[-1] if typed else "i64")
    return inner[:-1] if kind.startswith(("#", "affine_map")) else text


def _number(text: str, element: str) -> Any:
    if text.startswith("0x"):  # The bits of a float that has no exact decimal form, such as an infinity.
        dtype = np.dtype(_DTYPES[element])
        return np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype).item()
    return text == "true" if text.isalpha() else float(text) if "." in text else int(text)


@functools.lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    if buffer := re.fullmatch(r"memref<((?:[\d?]+x)*)(\w+).*?(?:address_space<(\w+)>)?>", text):
        shape = tuple(DYNAMIC if size == "?" else int(size) for size in buffer[1].split("x")[:-1])
        return replace(parse_type(buffer[2]), shape=shape, space=buffer[3] or "stack")
    if tile := re.fullmatch(r"(?:tensor|vector)<((?:\d+x)*)(.+)>", text):
        element = parse_type(tile[2])
        return Type(element.dtype, tuple(int(size) for size in tile[1].split("x")[:-1]), element.pointee)
    if pointer := re.fullmatch(r"!tt\.(?:ptr|tensordesc)<(.+?)(?:, \d+)?>", text):
        return Type(np.dtype(np.int64), pointee=parse_type(pointer[1]))
    if text not in _DTYPES:
        raise KernelError(
            "unchecked", tr("The cpu back end cannot compute with the type {text}.").format(text=text)
        )
    return Type(np.dtype(_DTYPES[text]), element=text)
