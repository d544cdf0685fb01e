"""The `ave` dialect: vector functions, which work on registers under masks, and not on whole buffers.

The meaning of each operation is from AscendNPU IR's source (bishengir/Dialect/HIVMAVE). The code is taken before
the compiler spreads narrow lanes over a register, so lane i of a vector is its element i.
"""

import math
from typing import Any

import ml_dtypes
import numpy as np

from npulab.executor.arithmetic import FLOAT, LIBDEVICE, SIGNED, wide_product
from npulab.executor.batching import across, uniform
from npulab.executor.dtypes import is_float, limits, unsigned, widened
from npulab.executor.evaluate import Function, Rule, missing
from npulab.executor.hivm import vector
from npulab.executor.hivm.core import Core, undefined
from npulab.executor.hivm.transfers import element_offset
from npulab.executor.views import View
from npulab.language import tr
from npulab.mlir.ir import Op, Value

_BLOCK_BYTES, _MASK_BITS = 32, 256
_REDUCTIONS = {"add": np.add, "max": np.maximum, "min": np.minimum, "xori": np.bitwise_xor}


def _lanes(op: Op) -> np.ndarray:
    return np.arange(op.type.shape[0])


def _is_full(mask: Value) -> bool:
    return bool(mask.producer and mask.producer.attributes.get("pattern") == "ALL")


def _resized(lanes: np.ndarray, count: int, fill: Any) -> np.ndarray:
    if lanes.shape[-1] >= count:
        return lanes[..., :count]
    longer = np.full((*lanes.shape[:-1], count), fill, lanes.dtype)
    longer[..., : lanes.shape[-1]] = lanes
    return longer


def _masked(op: Op, function: Function, at: int = -1) -> Function:
    """Applies `function` to the operands other than the mask, which is operand `at`. A lane that is off gives 0."""
    at, dtype, (count,) = at % len(op.operands), op.type.dtype, op.type.shape
    sources = [(place, 1 - len(each.type.shape)) for place, each in enumerate(op.operands) if place != at]
    is_full, zero = _is_full(op.operands[at]), np.zeros((), dtype)

    def masked(*operands: Any) -> Any:
        result = function(
            *[across(operands[place], rank) if rank else operands[place] for place, rank in sources]
        )
        result = result.astype(dtype, copy=False)
        return result if is_full else np.where(_resized(operands[at], count, False), result, zero)

    return masked


def _arithmetic(function: Function, on_integers: Function | None = None) -> Rule:
    def rule(op: Op) -> Function:
        if not is_float(dtype := op.operands[0].type.dtype):
            chosen = on_integers or function
            return _masked(
                op, vector.as_unsigned(chosen) if op.attributes.get("cast") == "cast_unsigned" else chosen
            )
        return _masked(op, function if dtype.itemsize > 2 else lambda *each: function(*map(widened, each)))

    return rule


def _logic(function: Function) -> Rule:
    return lambda op: _masked(op, function if op.type.dtype.kind in "bi" else vector.on_bits(function))


def _shift(op: Op) -> Function:
    """A negative amount shifts the other way."""

    def shift(x: Any, amount: Any, is_signed: Any) -> Any:
        amount = -amount if "shl" in op.name else amount
        right = np.where(is_signed, x >> amount, (unsigned(x) >> unsigned(amount)).view(x.dtype))
        return np.where(amount < 0, x << -amount, right)

    return _masked(op, shift, at=2)


def _compare(op: Op) -> Function:
    kind = op.attributes["cmp"].lower()
    function = vector.COMPARISONS[kind.removeprefix("u")]
    return _arithmetic(function, vector.as_unsigned(function) if kind[0] == "u" else None)(op)


def _convert(op: Op) -> Function:
    source, target, signs = op.operands[0].type.dtype, op.type.dtype, op.attributes.get("uni", "si2si")
    mode, saturates = op.attributes.get("rnd", "rint"), op.attributes.get("sat", False)
    if op.name.endswith("vtrunci"):
        low, high = limits(np.dtype(f"{signs[3].replace('s', 'i')}{target.itemsize}"))
        if signs.startswith("ui"):
            return _masked(op, lambda x: np.minimum(unsigned(x), high) if saturates else x)
        return _masked(op, lambda x: np.clip(x, low, high) if saturates else x)
    convert = vector.converter(op, source, target, mode, is_unsigned="ui" in op.name, wraps=not saturates)
    if saturates and is_float(target):
        largest = float(ml_dtypes.finfo(target).max)
        return _masked(op, lambda x: convert(np.clip(widened(x), -largest, largest)))
    if is_float(target) and not is_float(source) and mode in ("trunc", "floor", "ceil"):
        return _masked(op, lambda x: vector.narrowed(convert(x).astype(np.float64), target, mode))
    if op.type.shape == op.operands[0].type.shape:
        return _masked(op, convert)
    # It fills the even or the odd lanes of a whole register, or takes them from one.
    part = slice(int(op.attributes["part"] == "part_odd"), None, 2)
    if op.type.shape < op.operands[0].type.shape:
        return lambda x, mask: convert(x[..., part]).astype(target)

    def spread(x: Any, mask: Any) -> Any:
        lanes = np.zeros(x.shape[:-1] + op.type.shape, target)
        lanes[..., part] = np.where(mask, convert(x), 0)
        return lanes

    return spread


def _first_lanes(op: Op) -> Function:
    """The mask of a fixed pattern."""
    lanes, pattern = _lanes(op), op.attributes["pattern"]
    counts = {"ALL": len(lanes), "ALLF": 0, "H": len(lanes) // 2, "Q": len(lanes) // 4}
    if pattern.startswith("M"):
        mask = lanes % int(pattern[1:]) == 0
    else:
        mask = lanes < (counts[pattern] if pattern in counts else int(pattern.removeprefix("VL")))
    return lambda: mask


def _lanes_below(op: Op) -> Function:
    lanes = _lanes(op)
    if op.name.endswith("pltm"):
        return lambda done, total: lanes < across(total - done, 1)
    return lambda count: [lanes < across(count, 1), np.maximum(count - len(lanes), 0)]


def _count(op: Op) -> Function:
    steps = (_lanes(op) * (-1 if op.attributes["increase_p"] == "DECREASE" else 1)).astype(op.type.dtype)
    return lambda first: across(first, 1) + steps


def _broadcast(op: Op) -> Function:
    """Of a scalar, or of the first or the last lane of a vector."""
    lane = np.full_like(_lanes(op), 0 if op.attributes.get("low", True) else -1)
    if len(op.operands) == 1:
        return lambda scalar: np.asarray(scalar)[..., None][..., lane]
    return _masked(op, lambda x: np.atleast_1d(x)[..., lane])


def _reduce(op: Op) -> Function:
    """The result is in lane 0."""
    kind, dtype, (count,) = op.attributes["kind"], op.type.dtype, op.type.shape
    function, as_numbers = _REDUCTIONS[kind.removeprefix("u")], unsigned if kind[0] == "u" else widened

    def reduce(x: Any, mask: Any) -> Any:
        x = as_numbers(x)
        idle = limits(x.dtype)[function is np.minimum] if kind.endswith(("max", "min")) else 0
        total = function.reduce(np.where(mask, x, x.dtype.type(idle)), -1, x.dtype, keepdims=True)
        return _resized(total.astype(dtype), count, 0)

    return reduce


def _joined(first: Any, second: Any) -> np.ndarray:
    return np.concatenate(np.broadcast_arrays(first, second), axis=-1)


def _interleave(op: Op) -> Function:
    def interleave(first: Any, second: Any) -> list[Any]:
        pairs = np.stack(np.broadcast_arrays(first, second), axis=-1)
        return np.split(pairs.reshape(*pairs.shape[:-2], -1), 2, axis=-1)

    # Spreading one full register over two keeps its elements in order.
    is_spread = op.type.shape != op.operands[0].type.shape
    return (lambda first, second: np.split(first, 2, axis=-1)) if is_spread else interleave


def _deinterleave(op: Op) -> Function:
    if op.type.shape != op.operands[0].type.shape:  # It packs two half-filled registers into one.
        return lambda first, second: [both := _joined(first, second), np.zeros_like(both)]
    return lambda first, second: [_joined(first, second)[..., start::2] for start in (0, 1)]


def _slide(op: Op) -> Function:
    return lambda first, second, amount: _joined(first, second)[..., uniform(amount) + _lanes(op)]


def _wide_product(op: Op) -> Function:
    is_signed = op.attributes.get("cast") != "cast_unsigned"
    return lambda a, b, mask: [np.where(mask, half, 0) for half in wide_product(a, b, is_signed=is_signed)]


def same_register(op: Op) -> Function:
    """The register under another type: as a scalar, which is its lane 0, or with more, fewer or other lanes."""
    source, target = op.operands[0].type, op.type
    fill = False if target.dtype.kind == "b" else undefined(1, target.dtype)[0]
    if (source.dtype.kind == "b") != (target.dtype.kind == "b"):
        raise missing(op, tr("a view of bytes as bits"))

    def cast(x: Any) -> Any:
        front = np.shape(x)[: np.ndim(x) - len(source.shape)]
        lanes = np.ascontiguousarray(x).reshape(*front, -1).view(target.dtype)
        return _resized(lanes, math.prod(target.shape), fill).reshape(front + target.shape)[()]

    return cast


def _read(core: Core, view: View, at: Any, lanes: Any) -> Any:
    return view.memory.take(across(element_offset(core, view, at), 1) + lanes, mode="wrap")


def _load(op: Op) -> Function:
    """It has no mask. Lanes past the end of the buffer get whatever lies there."""
    pattern = op.attributes["pattern"]
    if pattern.startswith("DINTLV"):
        halves = [2 * _lanes(op), 2 * _lanes(op) + 1]
        return lambda core, view, *at: [_read(core, view, at, half) for half in halves]
    if not pattern.startswith(("NORM", "BRC")) or len(op.results) > 1:
        raise missing(op, f"{op.name} {pattern}")
    if "1xi1 processed" in op.attributes:
        # For one bool, the compiler loads a whole mask register, whatever its type says, from an offset in bytes.
        bits = np.arange(_MASK_BITS)
        return lambda core, view, *at: view.memory.take(
            across(view.offset + 8 * sum(at[-1:]), 1) + bits, mode="wrap"
        )
    lanes = _lanes(op) * (pattern == "NORM")
    return lambda core, view, *at: _read(core, view, at, lanes)


def _gather(op: Op) -> Function:
    def gather(core: Core, view: View, *operands: Any) -> Any:
        *at, lanes, mask = operands
        found = _read(core, view, at, lanes.astype(np.int64))
        return np.where(mask, found, np.zeros((), found.dtype))

    return gather


def _write(core: Core, view: View, at: Any, lanes: Any, mask: Any, values: Any) -> None:
    offsets = across(element_offset(core, view, at), 1) + lanes
    if mask is None:
        view.memory[offsets] = values
    else:
        offsets, mask, values = np.broadcast_arrays(offsets, _resized(mask, values.shape[-1], False), values)
        view.memory[offsets[mask]] = values[mask]


def _store(op: Op) -> Function:
    pattern, lanes = op.attributes.get("pattern", "NORM"), np.arange(*op.operands[-1].type.shape)
    if not pattern.startswith(("NORM", "ONEPT")):
        raise missing(op, f"{op.name} {pattern}")
    is_full = _is_full(op.operands[-2])

    def store(core: Core, view: View, *operands: Any) -> None:
        *at, mask, values = operands
        if pattern.startswith("ONEPT"):
            _write(core, view, at, lanes[:1], None, values[..., :1])
        else:
            _write(core, view, at, lanes, None if is_full else mask, values)

    return store


def _store_blocks(op: Op) -> Function:
    """Each block of 32 bytes goes `stride` elements after the one before."""
    register = op.operands[-1].type
    block, lane = np.divmod(np.arange(*register.shape), _BLOCK_BYTES // register.dtype.itemsize)
    return lambda core, view, *rest: _write(
        core, view, rest[:-3], block * across(rest[-3], 1) + lane, *rest[-2:]
    )


def _scatter(op: Op) -> Function:
    return lambda core, view, *rest: _write(core, view, rest[:-3], *rest[-3:])


def call(op: Op) -> Function:
    """The parser has made the vector function the region of its call."""
    if not op.regions:
        raise missing(op, tr("the library function {symbol}").format(symbol=op.attributes["callee"]))
    return lambda core, *arguments: core.run(op.regions[0][0], arguments)


def _named(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


# A name that ends in one more s takes a scalar as its second operand.
ON_REGISTERS: dict[str, Rule] = {
    **_named("vadd vadds", _arithmetic(np.add)),
    **_named("vmul vmuls", _arithmetic(np.multiply)),
    **_named("vmax vmaxs vsmax vsmaxs", _arithmetic(np.maximum)),
    **_named("vmin vmins vsmin vsmins", _arithmetic(np.minimum)),
    **_named("vumax vumaxs", _arithmetic(vector.as_unsigned(np.maximum))),
    **_named("vumin vumins", _arithmetic(vector.as_unsigned(np.minimum))),
    **_named("vdiv vdivf vdivfhp", _arithmetic(np.divide, SIGNED["arith.divsi"])),
    "vsub": _arithmetic(np.subtract),
    "vmod": _arithmetic(np.fmod),
    "vmodui": _arithmetic(vector.as_unsigned(np.remainder)),
    "vabs": _arithmetic(np.abs),
    "vabs_diff": _arithmetic(lambda a, b: np.abs(a - b)),
    "vneg": _arithmetic(np.negative),
    "vrelu": _arithmetic(LIBDEVICE["relu"]),
    **_named("vprelu vlrelus", _arithmetic(lambda x, slope: np.where(x > 0, x, x * slope))),
    "vexp": _arithmetic(np.exp),
    "vexpdif": _arithmetic(lambda a, b: np.exp(a - b)),
    "vln": _arithmetic(np.log),
    "vsqrt": _arithmetic(np.sqrt),
    "vrsqrt": _arithmetic(FLOAT["math.rsqrt"]),
    "vmula": _arithmetic(lambda total, a, b: FLOAT["math.fma"](a, b, total)),
    "mull": _wide_product,
    **_named("vand preg.and", _logic(np.bitwise_and)),
    **_named("vor preg.or", _logic(np.bitwise_or)),
    **_named("vxor preg.xor", _logic(np.bitwise_xor)),
    **_named("vnot preg.not", _logic(np.invert)),
    **_named("vshl vshls vshr vshrs", _shift),
    **_named("vcmp vcmps", _compare),
    "vsel": lambda op: np.where,
    **_named("vextf vextsi vextui vtruncf vtrunci vfptosi vfptoui vsitofp vuitofp vtrc", _convert),
    "pge": _first_lanes,
    **_named("plt pltm", _lanes_below),
    "vci": _count,
    **_named("broadcast scalar_broadcast vector_broadcast", _broadcast),
    "reduction": _reduce,
    "vintlv": _interleave,
    "vdintlv": _deinterleave,
    "vslide": _slide,
    "vector.layout_cast": same_register,
}
ON_MEMORY: dict[str, Rule] = {
    "vload": _load,
    "vgather": _gather,
    **_named("masked_store unaligned.masked.store", _store),
    "store_with_stride": _store_blocks,
    "vscatter": _scatter,
}
