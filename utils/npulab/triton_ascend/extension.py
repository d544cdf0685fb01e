"""Gives Triton-Ascend 3.2.0 the module names of 3.2.1 and later, for the operations that both have.

3.2.1 moved Ascend's own operations from `triton.language` to `triton.language.extra.cann.extension`, and
renamed `extra.ascend` to `extra.cann`.
"""

import dataclasses
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from typing import Any, NoReturn

_FROM_LANGUAGE = """cast compile_hint extract_slice flip get_element insert_slice multibuffer parallel sort
    sync_block_all sync_block_set sync_block_wait"""
_FROM_LIBDEVICE = "atan2 gather_out_to_ub index_put index_select_simd"
_FROM_MATH = "finitef isfinited"
_MATH_IN_LIBDEVICE = (
    "abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rint rsqrt sin sqrt sqrt_rn umulhi"
)
_LATER_OPTIONS = ("enable_ubuf_saving",)


def install() -> None:
    import triton.language as tl

    if hasattr(tl.extra, "cann") or not hasattr(tl.extra, "ascend"):
        return
    libdevice = tl.extra.ascend.libdevice
    sources = (
        (tl, _FROM_LANGUAGE),
        (libdevice, _FROM_LIBDEVICE),
        (tl.math, _FROM_MATH),
        (tl.core, "builtin is_builtin"),
    )
    moved = {name: getattr(module, name) for module, names in sources for name in names.split()}
    functions = {name: value for name, value in vars(libdevice).items() if not name.startswith("_")}
    functions |= {name: getattr(tl.math, name) for name in (*_FROM_MATH.split(), *_MATH_IN_LIBDEVICE.split())}
    functions |= {"fast_dividef": tl.math.fdiv, "fast_expf": tl.math.exp}
    for each in (fmod, trunc):
        vars(each)["__triton_builtin__"], functions[each.__name__] = True, each
    _module("triton.language.extra.cann")
    _module("triton.language.extra.cann.extension", **moved, is_compile_on_910_95=False)
    _module("triton.language.extra.cann.libdevice", **functions)
    _module("triton.tools.get_ascend_devices", is_compile_on_910_95=False)
    # Triton 3.3 added it. Projects import it for the kernels that they have for GPUs.
    _module("triton.tools.tensor_descriptor", TensorDescriptor=_HostDescriptor)
    # FlagTree, a fork, has this. FlagGems imports it for a few operators, whichever Triton it finds.
    for name in ("experimental", "experimental.tle", "experimental.tle.language"):
        _module(f"triton.{name}")
    # Importing this switches on an autotuner that also invents configurations. Ours only times the given ones.
    _module("triton.backends.ascend.runtime")
    vars(sys.modules["triton"])["constexpr_function"] = constexpr_function
    _add_launch_options()


def constexpr_function(function: Any) -> Any:
    """3.2.0 refuses a kernel that calls it, and `later_syntax` then gives it the values of its arguments."""
    function.__triton_builtin__ = True
    return function


def fmod(a: Any, b: Any, _builder: Any = None) -> Any:
    """3.2.0 has this name and the next, and refuses both."""
    return a.__mod__(b, _builder=_builder)


def trunc(x: Any, _builder: Any = None) -> Any:
    import triton.language as tl

    up, down = tl.math.ceil(x, _builder=_builder), tl.math.floor(x, _builder=_builder)
    return tl.where(x.__lt__(0, _builder=_builder), up, down, _builder=_builder)


def _add_launch_options() -> None:
    from triton.backends import backends

    names = backends["ascend"].compiler.parse_options.__globals__
    fields = [(name, bool | None, None) for name in _LATER_OPTIONS]
    names["NPUOptions"] = dataclasses.make_dataclass(
        "NPUOptions", fields, bases=(names["NPUOptions"],), frozen=True
    )


class _HostDescriptor:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("Triton-Ascend has no TensorDescriptor. Use tl.make_tensor_descriptor.")

    @classmethod
    def from_tensor(cls, *args: Any, **kwargs: Any) -> "_HostDescriptor":
        return cls()


def _module(name: str, **members: Any) -> None:
    def missing(member: str) -> NoReturn:
        raise AttributeError(f"{name}.{member} is not in Triton-Ascend 3.2.0, which the cpu back end uses.")

    module = sys.modules[name] = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members, __getattr__=missing)
    parent, _, last = name.rpartition(".")
    setattr(importlib.import_module(parent), last, module)
