"""Triton fails where a wrong value is used. This reads the source, to find the earlier line that made the value."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from npulab.language import join, tr
from npulab.triton_ascend.advice import POINTER_AS_VALUE
from npulab.usercode.location import Location

_TAKES_POINTER = re.compile(r"tl\.(load|store|atomic_\w+|advance|make_block_ptr)")
_MAKES_POINTER = ("tl.make_block_ptr", "tl.advance")


@dataclass(frozen=True)
class Frame:
    """A function of the learner's, and the line of its source at which Triton stopped."""

    source: str
    definition: Location
    line: int

    def place(self, line: int) -> Location:
        return Location(self.definition.file, self.definition.line + line - 1)

    def quote(self, kernel: Location) -> str:
        return self.place(self.line).quote(kernel)

    def statements(self) -> list[ast.stmt]:
        """In order, up to the one that failed."""
        found = (node for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.stmt))
        return sorted((node for node in found if node.lineno <= self.line), key=lambda node: node.lineno)


def find(
    reason: str, frames: Sequence[Frame], functions: Mapping[Location, str], tensors: Collection[str]
) -> Iterator[str]:
    """`functions` has the source of each function of the learner's, and `tensors` names the kernel's pointers."""
    for frame in reversed(frames):
        if "None" in reason:
            yield from _no_return(frame, functions)
        if undefined := re.search(r"(\w+) is not defined", reason):
            yield from _out_of_scope(frame, undefined[1], frames[0].definition)
        if re.search(POINTER_AS_VALUE, reason):
            yield from _not_loaded(frame, tensors, frames[0].definition)


def _no_return(frame: Frame, functions: Mapping[Location, str]) -> Iterator[str]:
    statements = frame.statements()
    for_effect = {
        x.value.func for x in statements if isinstance(x, ast.Expr) and isinstance(x.value, ast.Call)
    }
    nodes = (node for each in statements if not hasattr(each, "body") for node in ast.walk(each))
    used = {node.id for node in nodes if isinstance(node, ast.Name) and node not in for_effect}
    for place, source in functions.items():
        returns = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Return))
        if place.function in used and not any(each.value for each in returns):
            yield tr(
                "The function {name} returns nothing.\n{quote}\nEnd it with `return` and its result."
            ).format(name=place.function, quote=place.quote())


def _out_of_scope(frame: Frame, name: str, kernel: Location) -> Iterator[str]:
    for line in assignments(frame.source, name):
        if line < frame.line:
            yield tr(
                "`{name}` exists only inside the loop or the `if` that makes it.\n{quote}\nCheck the indentation, or "
                "give it a first value before that block."
            ).format(name=name, quote=frame.place(line).quote(kernel))


def assignments(source: str, name: str) -> list[int]:
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return sorted(node.lineno for node in names if node.id == name and isinstance(node.ctx, ast.Store))


def _not_loaded(frame: Frame, tensors: Collection[str], kernel: Location) -> Iterator[str]:
    *earlier, failed = frame.statements()
    made: dict[str, list[int]] = {name: [] for name in tensors}
    """Each variable that holds a pointer, with the lines through which it came from an argument."""
    for node in earlier:
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            if (lines := _pointer_lines(node.value, made)) is None:
                made.pop(target.id, None)
            else:
                made[target.id] = [*lines, node.lineno]
    # After `pointer += step` the variable is meant to be a pointer.
    parts = [failed.value] if isinstance(failed, ast.Assign | ast.AugAssign) else [failed]
    for name in (name for part in parts for name in _values(part) if made.get(name)):
        quotes = join("\n", (frame.place(line).quote(kernel) for line in made[name][-3:]))
        yield tr(
            "`{name}` is a pointer, and not the values at it. It was made here:\n{quotes}\n"
            "Load the values first: tl.load({name}), with a mask or a boundary check if it needs one."
        ).format(name=name, quotes=quotes)


def _pointer_lines(node: ast.expr, made: Mapping[str, list[int]]) -> list[int] | None:
    """None if the expression is no pointer."""
    if isinstance(node, ast.Name):
        return made.get(node.id)
    if isinstance(node, ast.Subscript):
        return _pointer_lines(node.value, made)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        sides = (_pointer_lines(each, made) for each in (node.left, node.right))
        return next((each for each in sides if each is not None), None)
    return [] if isinstance(node, ast.Call) and ast.unparse(node.func) in _MAKES_POINTER else None


def _values(node: ast.AST) -> Iterator[str]:
    """The names in a statement, but for those in the address of a load, a store or an atomic."""
    if isinstance(node, ast.Name):
        yield node.id
    is_access = isinstance(node, ast.Call) and _TAKES_POINTER.fullmatch(ast.unparse(node.func))
    address = vars(node)["args"][:1] if is_access else []
    for child in ast.iter_child_nodes(node):
        if child not in address and not isinstance(child, ast.stmt):
            yield from _values(child)
