"""A kernel in a form that another process, with another release of PyPTO, can record again."""

import ast
import functools
import inspect
import io
import linecache
import marshal
import pickle
import textwrap
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import pypto
import torch

from npulab.errors import KernelError
from npulab.language import tr
from npulab.pto import hooks, language
from npulab.pytorch.tensors import copy_inputs
from npulab.usercode.introspection import free_names
from npulab.usercode.location import Location, user_frames

Block = Callable[[], None]
"""Records a `with pypto.function(...)` statement, with the values that its names had when it began."""
_COMPILER_OPTIONS = ("pass_options", "codegen_options", "runtime_options")


def gap(reason: object) -> KernelError:
    return KernelError(
        "unchecked", tr("PyPTO's verifier could not take the kernel: {reason}").format(reason=reason)
    )


class Parcel:
    """A function with all that it refers to, by value. Tensors arrive on the host."""

    def __init__(self, work: Callable[..., Any]) -> None:
        pickler = _Pickler(buffer := io.BytesIO())
        try:
            with torch._C.DisableTorchFunction():
                pickler.dump(work)
        except Exception as error:
            raise gap(error) from None
        self._data, self._sources = buffer.getvalue(), pickler.sources

    def __call__(self) -> Any:
        linecache.cache.update({file: (0, None, lines, file) for file, lines in self._sources.items()})
        try:
            work = pickle.loads(self._data)
        except Exception as error:
            raise gap(error) from None
        return work()


@dataclass(frozen=True)
class Jit:
    """What `pypto.frontend.jit` was given."""

    function: types.FunctionType
    options: Mapping[str, Any]
    surroundings: Mapping[str, Any]
    """The local variables where it was defined. PyPTO evaluates the annotations again among them."""

    def __reduce__(self) -> tuple[Any, ...]:
        names = free_names(ast.parse(textwrap.dedent(inspect.getsource(self.function))))
        known = {**self.function.__globals__, **self.surroundings}
        options = {name: dict(self.options.get(name) or {}) for name in _COMPILER_OPTIONS}
        options["runtime_options"].pop("run_mode", None)
        return _rebuild, (self.function, options, {name: known[name] for name in names & known.keys()})


def _rebuild(function: types.FunctionType, options: dict[str, Any], variables: dict[str, Any]) -> Any:
    with pypto.options("trial"):
        pypto.set_options(**options)  # One that this release lacks is our gap, and no fault of the kernel.
    return decorate(pypto.frontend.jit(**options), function, variables)


def decorate(decorator: Callable[..., Any], function: Any, variables: Mapping[str, Any]) -> Any:
    """PyPTO's decorator reads the local variables of its caller, which must be `variables` and not ours."""
    return eval("_decorator(_function)", {"_decorator": decorator, "_function": function}, dict(variables))


def this_block() -> Block:
    """The one that is being entered. If it cannot be taken out of its place, calling it says so."""
    try:
        return Parcel(statement())
    except KernelError as error:
        return functools.partial(language.fail, error)


def missing_block(reason: str = tr("it was recorded before this call")) -> Block:
    return functools.partial(language.fail, gap(reason))


def statement() -> Block:
    """The `with` statement that the user's code is entering, as a function of its own."""
    try:
        frame, line = next(user_frames())
        nodes = ast.walk(ast.parse("".join(linecache.getlines(line.file))))
        block = next(
            node
            for node in nodes
            if isinstance(node, ast.With)
            and node.lineno <= line.line <= (node.items[-1].context_expr.end_lineno or 0)
        )
        known, free = {**frame.f_globals, **frame.f_locals}, free_names(block)
        names = {node.id for node in ast.walk(block) if isinstance(node, ast.Name)} & known.keys()
        # A name that the block assigns may still hold an index or a result from an earlier function.
        variables = {name: known[name] for name in names if name in free or not _is_leftover(known[name])}
        module: Any = ast.parse(f"def block({', '.join(variables)}): pass")
        module.body[0].body = [block]
        exec(compile(module, line.file, "exec"), made := dict[str, Any]())
    except (SyntaxError, StopIteration):
        raise gap(tr("its `with` statement was not found")) from None
    if inspect.isgeneratorfunction(made["block"]):
        raise gap(tr("its `with` statement has a `yield`"))
    return functools.partial(made["block"], **variables)


def _is_leftover(value: object) -> bool:
    return isinstance(value, pypto.Tensor | pypto.SymbolicScalar) and not hooks.declaration_of(value)


def called_from(line: Location, work: Callable[[], Any]) -> Callable[[], Any]:
    """`work`, so that its errors quote `line` as the user's."""
    code = compile("\n" * (line.line - 1) + "work()", line.file, "eval")
    return functools.partial(eval, code, {"work": work})


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}
        """PyPTO reads a kernel's source, and a cell has no file."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and not value.is_cpu:
            return copy_inputs([value.detach()], "cpu")[0].__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if isinstance(value, torch.device):
            return torch.device, ("cpu",)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the name of its file.
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, pypto.Tensor) and (declaration := hooks.declaration_of(value)):
            return _declare, declaration
        if (
            isinstance(value, types.FunctionType | type)
            and getattr(pypto, name := value.__name__, None) is value
        ):
            return getattr, (pypto, name)  # The module that defines it is private.
        if hasattr(type(value), "__members__") and getattr(pypto, type(value).__name__, None) is type(value):
            return getattr, (type(value), value.name)
        if callable(value) and isinstance(
            source := getattr(value, "__dict__", {}).get("_npulab_source"), Jit
        ):
            return source.__reduce__()
        return super().reducer_override(value)


def _declare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return pypto.Tensor(*args, **kwargs)
