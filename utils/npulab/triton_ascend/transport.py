"""Pickles a kernel for the worker, which may have another Python and another Triton, and has no torch.

A function travels as its source. Triton's own objects travel by name, so the worker finds its own. Of any
other object, only the attributes that the kernel reads travel.
"""

import ast
import collections
import contextlib
import enum
import inspect
import io
import linecache
import pickle
import pkgutil
import sys
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from npulab.mlir.origins import Origins, alias
from npulab.triton_ascend.installation import NativeName
from npulab.usercode.introspection import free_names, variables

_NOT_FOLLOWED = {"torch", "numpy", "npulab"}
"""Packages whose Python functions a kernel cannot call, and whose source would pull in the whole package."""
_SETTINGS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline")
"""The keywords of `triton.jit` that change the IR."""


@dataclass(frozen=True)
class Pointer:
    """All that the front end asks of a tensor."""

    dtype: str
    misalignment: int

    def data_ptr(self) -> int:
        return self.misalignment


class Foreign:
    """Stands for an object that cannot travel. It compares by its description, and cannot be called."""

    def __init__(self, description: str) -> None:
        self._description = description

    def __repr__(self) -> str:
        return self._description

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Foreign) and self._description == other._description

    def __hash__(self) -> int:
        return hash(self._description)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self._description} cannot be called inside a kernel")


def dumps(request: object) -> tuple[bytes, Origins]:
    """The pickled request, and the files that its functions came from."""
    # A kernel may read an attribute of an object that was pickled before it, so the first pass only looks.
    attributes: set[str] = set()
    for _ in range(2):
        pickler = _Pickler(buffer := io.BytesIO(), attributes)
        pickler.dump(request)
    return buffer.getvalue(), Origins(tuple(pickler.files))


def definition_line(function: FunctionType) -> int:
    """The line of `def`. Python counts a function from its first decorator."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)[code.co_firstlineno - 1 :]
    return code.co_firstlineno + next(
        (n for n, text in enumerate(lines) if text.lstrip().startswith("def ")), 0
    )


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, attributes: set[str]) -> None:
        super().__init__(file)
        self.files: list[str] = []
        self.attributes = attributes
        """Every attribute name in the source of the functions that travel."""

    def reducer_override(self, value: Any) -> Any:
        import triton
        import triton.language as tl

        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, tl.constexpr):
            return tl.constexpr, (value.value,)
        if isinstance(value, tl.pointer_type):
            return tl.pointer_type, (value.element_ty,)
        if isinstance(value, tl.dtype):
            return tl.dtype, (value.name,)
        is_kernel = isinstance(value, triton.JITFunction)
        named = value.fn if is_kernel else value
        is_named = inspect.isroutine(named) or isinstance(named, type)
        module = getattr(named if is_named else type(named), "__module__", None) or ""
        package = module.partition(".")[0]
        if package == "triton" and is_named:
            public = getattr(tl, named.__name__, None) is value
            return _resolve, (f"{'triton.language' if public else module}:{named.__name__}",)
        if package == "triton" and hasattr(type(value), "__members__"):
            return getattr, (type(value), value.name)
        if not is_kernel and (
            module.startswith("npulab.triton_ascend") or package in sys.stdlib_module_names
        ):
            return NotImplemented
        if isinstance(named, FunctionType) and (is_kernel or package not in _NOT_FOLLOWED):
            return self._function(named, value if is_kernel else None)
        return self._object(value)

    def _module(self, module: ModuleType) -> Any:
        name = module.__name__
        if isinstance(module, NativeName) or name.partition(".")[0] in {"triton", *sys.stdlib_module_names}:
            return _resolve, (name,)
        return _new_module, (name,), self._attributes(module, vars(module))

    def _object(self, value: Any) -> Any:
        for plain in (bool, int, float, str):
            if isinstance(value, plain):  # Such as an IntEnum or a NumPy float.
                return plain, (value.value if isinstance(value, enum.Enum) else plain(value),)
        if getattr(value, "shape", None) == () and hasattr(value, "item"):
            return type(value.item()), (value.item(),)
        if isinstance(value, tuple):
            return _named_tuple, (getattr(value, "_fields", ()), tuple(value))
        names = () if inspect.isroutine(value) or hasattr(value, "shape") else dir(value)
        return Foreign, (repr(value),), self._attributes(value, names)

    def _attributes(self, value: Any, names: Iterable[str]) -> dict[str, Any]:
        wanted = self.attributes.intersection([*names, *getattr(value, "__all__", ())])
        return {name: getattr(value, name) for name in sorted(wanted) if hasattr(value, name)}

    def _function(self, function: FunctionType, kernel: Any) -> Any:
        is_builtin = getattr(function, "__triton_builtin__", False)
        function = inspect.unwrap(function) if is_builtin else function
        try:
            source = kernel.src if kernel else textwrap.dedent(inspect.getsource(function.__code__))
            tree = ast.parse(source).body[0]
        except (OSError, SyntaxError):
            return self._object(function)
        if not isinstance(tree, ast.FunctionDef):
            return self._object(function)
        source = "".join(source.splitlines(keepends=True)[tree.lineno - 1 :])
        tree.decorator_list = []
        self.attributes.update(node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        # Triton-Ascend 3.2 does not see a kernel's closure, and later versions of Triton do.
        scope = variables(
            function, free_names(tree), closure=not kernel or hasattr(kernel, "get_capture_scope")
        )
        annotations = function.__globals__.get("__annotations__", {})
        scope["__annotations__"] = {
            name: "constexpr" for name in scope if "constexpr" in str(annotations.get(name))
        }
        self.files.append(function.__code__.co_filename)
        settings = kernel and {name: vars(kernel)[name] for name in _SETTINGS if name in vars(kernel)}
        padded = "\n" * (definition_line(function) - 1) + source
        fields = {
            name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__", "__annotations__")
        }
        if is_builtin:
            fields["__triton_builtin__"] = True
        # The scope is the object's state, so that a function may refer to itself.
        return _define, (alias(len(self.files) - 1), padded, fields, settings), scope, None, None, _set_scope


def _new_module(name: str) -> ModuleType:
    return ModuleType(name)


def _named_tuple(fields: tuple[str, ...], values: tuple[Any, ...]) -> tuple[Any, ...]:
    return collections.namedtuple("Fields", fields)(*values) if fields else values


def _resolve(name: str) -> Any:
    """Releases keep a function in different modules of the package that exports it."""
    module, colon, member = name.partition(":")
    places = module, module.rpartition(".")[0], "triton.language.extra.cann.extension"
    for place in places if member else (module,):
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            return pkgutil.resolve_name(place + colon + member)
    return Foreign(f"{name.replace(':', '.')}, which this Triton-Ascend does not have,")


def _define(file: str, source: str, fields: dict[str, Any], settings: dict[str, Any] | None) -> Any:
    import triton

    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    definition: Any = ast.parse(source).body[0]
    arguments = definition.args
    # These may name variables that no longer exist. `fields` has their values.
    arguments.defaults, arguments.kw_defaults, definition.returns = (
        [],
        [None] * len(arguments.kwonlyargs),
        None,
    )
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    scope: dict[str, Any] = {"__name__": "kernel"}
    exec(compile(ast.Module([definition], []), file, "exec"), scope)
    function = scope.pop(definition.name)
    for name, value in fields.items():
        setattr(function, name, value)
    return triton.jit(function, **settings) if settings is not None else function


def _set_scope(function: Any, scope: dict[str, Any]) -> None:
    function.__globals__.update(scope)
