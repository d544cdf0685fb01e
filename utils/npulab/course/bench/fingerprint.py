"""A hash of a launcher's code and of the kernels it reaches, to tell if a recorded time still applies."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from npulab.usercode.introspection import free_names, variables


def fingerprint(launcher: FunctionType) -> str:
    """Ignores comments, docstrings, layout and the Python version. Raises OSError if there is no source."""
    parts: dict[str, str] = {}
    waiting = [("", launcher)]
    while waiting:
        label, function = waiting.pop()
        if label in parts:
            continue
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        parts[label] = _spell(tree)
        for name, value in variables(function, free_names(tree), closure=False).items():
            inner = _python_function(value)
            if inner is not None and inner.__globals__ is launcher.__globals__:
                waiting.append((name, inner))
            elif isinstance(value, int | float | str | tuple) or type(value).__name__ == "constexpr":
                parts[name] = repr(getattr(value, "value", value))
    return hashlib.sha256(repr(sorted(parts.items())).encode()).hexdigest()[:16]


def _python_function(value: Any) -> FunctionType | None:
    """The function itself, or the one inside `triton.jit` and `triton.autotune`, which keep it as `fn`."""
    while not isinstance(value, FunctionType | ModuleType) and hasattr(value, "fn"):
        value = value.fn
    return value if isinstance(value, FunctionType) else None


def _spell(node: Any) -> str:
    """Like `ast.dump`, less the empty fields, which differ between Python versions."""
    if isinstance(node, list):
        return "[" + ",".join(_spell(item) for item in node if not _is_docstring(item)) + "]"
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(_fields(node))})"
    return repr(node)


def _fields(node: ast.AST) -> Iterator[str]:
    for name, value in ast.iter_fields(node):
        if value is not None and value != []:
            yield f"{name}={_spell(value)}"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
