"""Advice for beginners' mistakes, where Triton's own message does not say what to change."""

import inspect
import re

from npulab.language import join, tr

POINTER_AS_VALUE = (
    r"(operands of type .*|value element type.|but got |cannot cast |unary \w+ \()pointer<"
    r"|add pointers|'pointer_type'"
)
_SAYS_NOTHING = (
    r"forget to add @triton.jit|AssertionError\(\)|incompatible function arguments"
    r"|pointer<|'pointer_type'|<built-in|object has no attribute|object is not iterable"
)
"""With advice at hand, such a reason is left out."""

# What Triton says, what the learner's line holds, and what to tell them.
_MISTAKES = (
    (
        r"The condition is a tile",
        r"",
        tr("`if` and `while` need one truth value. To choose lane by lane, use tl.where(condition, a, b)."),
    ),
    (
        r"",
        r"\btorch\.\w+\(|\b(np|numpy|math)\.\w+\(",
        tr("A kernel cannot call torch or NumPy. Use Triton's own functions, such as tl.maximum and tl.exp."),
    ),
    (
        r"'Foreign' object",
        r"\btorch\.\w+",
        tr("Inside a kernel, use Triton's dtypes: tl.float16 for torch.float16, and so on."),
    ),
    (r"", r"\btriton\.cdiv\(", tr("triton.cdiv is for the launcher. Inside a kernel, write tl.cdiv.")),
    (
        r"'function' object has no attribute '__",
        r"",
        tr("This line names a function and does not call it. Add its arguments, as in tl.program_id(0)."),
    ),
    (
        r"'function' object has no attribute 'fn'",
        r"",
        tr("A combine function must be one of your own, with @triton.jit above it."),
    ),
    (
        rf"{POINTER_AS_VALUE}|'Subscript' object",
        r": (\w+_ptr\w*)(\[.*\])? (?:[+-]=|= \1 [+-]) |tl\.store\((\w+), \3 [+-] ",
        tr(
            "Adding to a pointer moves it, by a whole number of elements, and changes no memory. To add to the "
            "value that it points at, write tl.atomic_add(pointer, value). That is also safe when several programs "
            "add to one element."
        ),
    ),
    (
        r"add pointers",
        r"",
        tr(
            "An address is one pointer plus integer offsets. To add the values at two pointers, load them first: "
            "tl.load(pointer + offsets)."
        ),
    ),
    (
        POINTER_AS_VALUE,
        r"",
        tr("This is a pointer, and not the values at it. Load them first: tl.load(pointer + offsets)."),
    ),
    (
        r"Unsupported ptr type .*tl.load|Pointer argument of",
        r"",
        tr(
            "The first argument must be a pointer, and this is a value. Only a tensor reaches a kernel as a pointer. "
            "A number needs no load, and cannot be an output."
        ),
    ),
    (
        r"Unsupported ptr type",
        r"",
        tr(
            "The first argument must be a pointer, and this is a value. Write tl.store(pointer + offsets, values)."
        ),
    ),
    (
        r"Mask must have boolean scalar type",
        r"",
        tr(
            "A mask is made of truth values, and a torch.bool tensor is loaded as int8. Write mask=values != 0."
        ),
    ),
    (
        r"'constexpr' object has no attribute 'to'",
        r"",
        tr(
            "This value is a constant. Triton also makes an integer argument a constant when it is 1. Write "
            "tl.cast(value, dtype), or name the argument in triton.jit(do_not_specialize=[...])."
        ),
    ),
    (
        r"unexpected type fp8",
        r"",
        tr("The Ascend 910B and 910C have no fp8. Use int8 with a scale, as in lesson 17, or float16."),
    ),
    (
        r"forget to add @triton.jit|unsupported tensor index|__setitem__|AssertionError\(\)|'Subscript' object",
        r"_ptr\w*\[",
        tr(
            "A pointer cannot be indexed. Use tl.load(pointer + offsets) and tl.store(pointer + offsets, values)."
        ),
    ),
    (
        r"AssertionError\(\)|'Subscript' object",
        r"\][ *+/-]*=[^=]",
        tr(
            "A tile cannot be changed in place, and needs no index: y = 2 * x works on every lane. To change only some "
            "lanes, write tile = tl.where(condition, value, tile)."
        ),
    ),
    (
        r"forget to add @triton.jit|axis|constexpr|create_reduce",
        r"tl\.(min|max)\(\s*\w+\s*,\s*([A-Za-z_][\w.]*\s*[-+*/()]|-?\d*\.\d*\s*\))",
        tr(
            "tl.min and tl.max reduce one tile along an axis. To compare two values, use tl.minimum or tl.maximum."
        ),
    ),
    (
        r"unsupported tensor index",
        r"::-1",
        tr("To scan from the end, pass reverse=True. To turn a tile round, use tl.flip."),
    ),
    (
        r"unsupported tensor index|forget to add @triton.jit|__setitem__",
        r"\w\[",
        tr(
            "A tile takes only `:` and `None` as indices. To pick out one lane, zero the others with tl.where, then "
            "use tl.sum."
        ),
    ),
    (
        r"ptr type matches value type|Value argument cannot be block type",
        r"",
        tr(
            "This is one pointer and a whole tile of values. Reduce the tile first (tl.sum, tl.max), or add offsets "
            "to the pointer."
        ),
    ),
    (
        r"Mask argument cannot be block|mask type matches",
        r"",
        tr(
            "This is one pointer and a whole tile of mask values. One element needs no mask, or a single truth value."
        ),
    ),
    (
        r"arange's arguments must be of type tl.constexpr|constant integers .* `block_shape`",
        r"",
        tr(
            "A tile's size is fixed when the kernel is compiled. Use a `BLOCK: tl.constexpr` argument, and mask the "
            "lanes past the end."
        ),
    ),
    (
        r"unexpected keyword argument '(dim|keepdim)'",
        r"",
        tr("Triton writes axis= for dim=, and keep_dims= for keepdim=."),
    ),
    (
        r"multiple comparison|chained boolean",
        r"",
        tr("Join comparisons with &, each in brackets: (a < x) & (x < b)."),
    ),
    (r"'MatMult'", r"", tr("A tile has no `@`. Write tl.dot(a, b).")),
    (
        r"missing 1 required positional argument: 'y'",
        r"\b(min|max)(imum)?\(",
        tr(
            "This function compares two values. To reduce a tile, write tl.min(tile, axis=0) or "
            "tl.max(tile, axis=0)."
        ),
    ),
    (
        r"Cannot access global variable",
        r"",
        tr(
            "This line uses a name from outside the kernel. Pass a number as an argument, or define it as "
            "NAME = tl.constexpr(value). A function that a kernel calls needs @triton.jit too."
        ),
    ),
    (
        r"__r?pow__|unexpected type fp",
        r"\*\*|\^|pow",
        tr("A tile has no `**`, and `^` is no power. Write x * x, or use tl.sqrt or tl.exp."),
    ),
    (
        r"'(int|bool)' object is not iterable",
        r"boundary_check|tl\.advance",
        tr(
            "Give a tuple: the axes to check, as in boundary_check=(0, 1), or a step for each axis, as in "
            "tl.advance(block, (0, 16))."
        ),
    ),
    (
        r"make_shape_compatible",
        r"",
        tr(
            "Two tiles on this line have shapes that do not match. x[:, None] is a column, x[None, :] is a row, and "
            "a reduction removes its axis."
        ),
    ),
    (
        r"'tuple' object has no attribute 'type'",
        r"tl\.where",
        tr("tl.where chooses one value. For a pair, call it twice."),
    ),
    (
        r"permute dims must have the same length",
        r"",
        tr("With more than two axes, give the new order of all of them, as in tl.trans(tile, 0, 2, 1)."),
    ),
    (
        r"Loop-carried variable",
        r"",
        tr(
            "It must keep one dtype and shape. Correct its new value, or start it with those that it will have, such "
            "as 0.0 or tl.zeros((BLOCK,), tl.float32)."
        ),
    ),
    (
        r"Expected shape/strides/offsets/block_shape to have the same length",
        r"",
        tr(
            "Give each one entry for each axis, and write the tuples out in the call: Triton-Ascend 3.2.0 does not "
            "take a tuple from a variable here."
        ),
    ),
    (
        r"Expected argument 0 to have type 'bf16' but got 'f32'",
        r"",
        tr("The combine function turns bfloat16 into float32. Convert the tile with .to(tl.float32) first."),
    ),
    (
        r"combine operation",
        r"",
        tr(
            "A combine function returns one value for each tile that is scanned, in their order and with their dtypes."
        ),
    ),
)

# Triton's way to write what Python and torch call by these names. Any other that it has is `tl.` and the same name.
_SPELLINGS = {
    "mean": "tl.sum(tile, axis=0) / n",
    "float": "tile.to(tl.float32)",
    "half": "tile.to(tl.float16)",
    "int": "tile.to(tl.int32)",
    "long": "tile.to(tl.int64)",
    "relu": "tl.maximum(tile, 0.0)",
    "clamp": "tl.clamp(tile, low, high), tl.maximum(tile, low), tl.minimum(tile, high)",
    "clamp_min": "tl.maximum(tile, low)",
    "clamp_max": "tl.minimum(tile, high)",
    "where": "tl.where(condition, a, b)",
    "amax": "tl.max(tile, axis=0)",
    "amin": "tl.min(tile, axis=0)",
    "round": "tl.math.rint(tile)",
    "square": "tile * tile",
    "pow": "tile * tile",
    "unsqueeze": "tile[:, None], tile[None, :]",
    "t": "tl.trans(tile)",
    "transpose": "tl.trans(tile)",
    "size": "tile.shape[0]",
    "len": "tile.shape[0]",
}
_NO_SUCH_FUNCTION = (
    r"is not defined|'tensor' object has no attribute|Cannot call @triton.jit'd outside"
    r"|not 'tensor'|'tensor' has no len"
)


def _in_tritons_words(reason: str, code: str) -> str:
    """For a function of Python's, or a method of a torch tensor, that was used on a tile."""
    import triton.language as tl

    if not re.search(_NO_SUCH_FUNCTION, reason):
        return ""
    for name in re.findall(r"(?<!\btl\.)\b(\w+)\(", code):
        function = getattr(tl, name, None)
        # Triton-Ascend 3.2 gives a tile these methods, and then cannot call them.
        is_broken_method = "outside" in reason and hasattr(function, "arg_names")
        if not (is_broken_method or re.search(rf"\b{name}(\(\)|'| is not defined)", reason)):
            continue
        if name in _SPELLINGS:
            spelling = _SPELLINGS[name]
        elif callable(function):
            has_axis = "axis" in inspect.signature(getattr(function, "fn", function)).parameters
            spelling = f"tl.{name}(tile{', axis=0' * has_axis})"
        else:
            continue
        return tr("`{name}` does not work on a tile in this form. Write: {spelling}").format(
            name=name, spelling=spelling
        )
    return ""


def _signature(reason: str, code: str) -> str:
    """For a function of Triton's that was given the wrong arguments."""
    import triton.language as tl

    called = re.search(r"(\w+)\(\) (missing|got|takes)|forget to add @triton.jit", reason)
    names = [name for name in re.findall(r"\btl\.(\w+)\(", code) if called and called[1] in (name, None)]
    if not names or not callable(function := getattr(tl, names[0], None)):
        return ""
    parameters = inspect.signature(getattr(function, "fn", function)).parameters.values()
    shown = [
        x.name + ("" if x.default is x.empty else "=…") for x in parameters if not x.name.startswith("_")
    ]
    return tr("Check the arguments and their order: {call}").format(
        call=f"tl.{names[0]}({', '.join(shown[:5])})"
    )


def with_advice(reason: str, quoted: str) -> str:
    """The quoted line, Triton's reason, and our advice if we have any."""
    types = re.match(r"(?:\w*(?:Error|Exception)\w*(?:: |\(\)$))+", reason)
    said = reason[types.end() :] if types else reason
    said = said.partition(" Triton kernels can only access global")[0]
    code = quoted.rpartition("\n")[2].replace("tl.math.", "tl.")
    for says, holds, advice in _MISTAKES:
        if re.search(says, reason) and re.search(holds, code):
            misleading = re.search(_SAYS_NOTHING, reason)
            return join("\n", [quoted, "" if misleading else said, advice])
    if signature := _signature(reason, code):
        return join("\n", [quoted, "" if "forget to add" in reason else said, signature])
    return join("\n", [quoted, _in_tritons_words(reason, code) or said])
