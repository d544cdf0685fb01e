# A test double, appended to Triton-Ascend's __init__.py: the language of RELEASE, which is later than 3.2.0.
# ruff: noqa: F821


def _new_module(name, **members):
    import importlib.machinery
    import importlib.util
    import sys

    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module).update(members)
    parent, _, last = name.rpartition(".")
    setattr(sys.modules[parent], last, module)


def _move_ascends_own():
    """To `extra.cann`. What stays in `triton.language` is upstream Triton's."""
    import sys

    tl, old = language, language.extra.ascend.libdevice
    functions = {name: value for name, value in vars(old).items() if not name.startswith("_")}
    functions |= {name: getattr(tl.math, name) for name in ("rint", "finitef", "isfinited")}
    moved = {name: functions.pop(name) for name in ("gather_out_to_ub", "index_put", "index_select_simd")}
    moved |= {name: functions[name] for name in ("atan2", "finitef", "isfinited")}
    moved |= {name: getattr(tl, name) for name in ("cast", "flip", "sort")}
    own = """compile_hint extract_slice get_element insert_slice multibuffer parallel sync_block_all
        sync_block_set sync_block_wait"""
    moved |= {name: vars(tl).pop(name) for name in own.split()}
    moved |= {"builtin": tl.core.builtin, "is_builtin": tl.core.is_builtin}
    _new_module("triton.language.extra.cann")
    _new_module("triton.language.extra.cann.extension", **moved, is_compile_on_910_95="950" in CHIP)
    _new_module("triton.language.extra.cann.libdevice", **functions)
    _new_module("triton.tools.get_ascend_devices", is_compile_on_910_95="950" in CHIP)
    for name, function in (*functions.items(), *moved.items()):
        if getattr(function, "__module__", "").startswith(old.__name__):
            function.__module__ = (
                f"triton.language.extra.cann.{'libdevice' if name in functions else 'extension'}"
            )

    del tl.extra.ascend, sys.modules["triton.language.extra.ascend"], sys.modules[old.__name__]
    del tl.index_select, tl.tanh
    extras = """isnan isinf reciprocal log1p relu tan atan ilogb ldexp pow flip atan2 div_rz fmod trunc round
        finitef isfinited rint"""
    for name in extras.split():
        delattr(tl.math, name)
    tl.cast = tl.core.cast
    tl.flip, tl.sort, tl.sigmoid, tl.softmax = (
        tl.standard.flip,
        tl.standard.sort,
        tl.standard.sigmoid,
        tl.standard.softmax,
    )


def _narrow_math():
    """3.6.0 takes upstream Triton's types again. So `tl.sigmoid` of bf16 is an error."""
    for name in ["exp", "exp2", "log", "log2", "cos", "sin", "sqrt", "rsqrt", "erf", "floor", "ceil"]:
        dtypes = ["fp16", "fp32", "fp64"] if name == "exp" else ["fp32", "fp64"]
        checked = _with_types(getattr(language, name), dtypes)
        for module in (language, language.math, language.extra.cann.libdevice):
            setattr(module, name, checked)


def _with_types(function, dtypes):
    import functools

    @functools.wraps(function)
    def checked(x, _builder=None):
        if isinstance(x, language.tensor) and x.dtype.name not in dtypes:
            raise ValueError(f"Expected dtype {dtypes} but got {x.dtype.name}")
        return function(x, _builder=_builder)

    return checked


def _remove_zero_fill(load=language.load):
    """`tl.load` since pull requests 529 and 533: no `care_padding`, and no value for a lane that is switched off.

    The commit e2076573a has the fill once more. At 816cd9a77, which is nearer to the release, it is gone again.
    """

    @language.core.builtin
    def unfilled(
        pointer,
        mask=None,
        other=None,
        boundary_check=(),
        padding_option="",
        cache_modifier="",
        eviction_policy="",
        volatile=False,
        _builder=None,
    ):
        class Builder:
            def __getattr__(self, name):
                return getattr(_builder, name)

            def create_tensor_pointer_load(self, pointer, axes, padding, *rest):
                named = language.core._constexpr_to_value(padding_option)
                return _builder.create_tensor_pointer_load(pointer, axes, padding if named else None, *rest)

        settings = boundary_check, padding_option, cache_modifier, eviction_policy, volatile
        return load(pointer, mask, other, *settings, care_padding=False, _builder=Builder())

    unfilled.__name__, unfilled.__module__ = "load", language.core.__name__
    language.load = unfilled


_move_ascends_own()
if RELEASE >= (3, 6):
    _narrow_math()
    _remove_zero_fill()
    # 3.6.0 gives a builtin a `_semantic`, which has the builder. Here it is the builder.
    language.core.ir.builder.builder = property(lambda builder: builder)
