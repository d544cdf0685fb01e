"""Explains wrong values. A hint rests on what the kernel was seen to do, or on a correction that was tried."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch

from npulab.checking import origin
from npulab.checking.attempt import Attempt, Outcome
from npulab.checking.compare import Comparison
from npulab.checking.inspection import Inspection
from npulab.checking.marks import hold_mark
from npulab.checking.origin import Origin, listing
from npulab.checking.padding import Padding, may_escape, neutral_values
from npulab.checking.patterns import patterns
from npulab.errors import KernelError
from npulab.executor.dtypes import is_float
from npulab.executor.ttir.launcher import module_of
from npulab.executor.ttir.slicing import FOLDS, Event, Slice
from npulab.language import join, tr
from npulab.mlir.ir import Op

_LOADS_TRIED = 4
_OPERATORS = {
    "addf": "+",
    "subf": "-",
    "mulf": "*",
    "divf": "/",
    "divsi": "//",
    "remsi": "%",
    "remf": "%",
    "mod": "%",
}


def explain(
    attempt: Attempt, outcome: Outcome, wrong: Comparison, is_right: Callable[[Outcome], bool]
) -> str:
    """What differs, any pattern in it, where the first wrong element came from, and the likeliest cause."""

    def cured(**changes: Any) -> bool:
        try:
            return is_right(attempt.again(**changes))
        except KernelError:
            return False

    inspection, found = outcome.inspection, origin.find(attempt, outcome, wrong, wrong.wrong)
    causes = chain(
        dropped_advance(inspection),
        _tuning(inspection),
        _strides(attempt, cured),
        _other_padding(inspection, found, cured),
        _seen(found) if found else (),
        _not_a_number(wrong) if not (found and found.slice) else (),
    )
    source = origin.describe(found) if found else ""
    return join("\n", [wrong.explain(), *patterns(wrong), source, next(causes, "")])


def dropped_advance(inspection: Inspection) -> Iterator[str]:
    for launch in inspection.launches:
        for location in launch.ir.dropped_advances:
            yield (
                tr(
                    "The result of tl.advance is thrown away, so the block pointer never moves.\n{quote}\nIt "
                    "returns a new pointer: write block = tl.advance(block, ...)."
                ).format(quote=location.quote())
            )


def _tuning(inspection: Inspection) -> Iterator[str]:
    seen = inspection.accesses
    for kernel, restored in inspection.tuned.items():
        for name in sorted({name for name, _ in seen} - restored):
            if (name, "atomic") in seen or {(name, "load"), (name, "store")} <= seen:
                yield (
                    tr(
                        "The autotuner ran {kernel} many times on the same {name}, and each run built on the last. "
                        'Have it reset between trials: give triton.autotune reset_to_zero=["{name}"] if it starts '
                        'as zeros, or restore_value=["{name}"] if not.'
                    ).format(kernel=kernel, name=name)
                )


def _strides(attempt: Attempt, cured: Callable[..., bool]) -> Iterator[str]:
    odd = {
        i: x for i, x in enumerate(attempt.inputs) if isinstance(x, torch.Tensor) and not x.is_contiguous()
    }
    if odd and cured(inputs=[x.contiguous() if i in odd else x for i, x in enumerate(attempt.inputs)]):
        facts = join(
            " ",
            (
                tr("Input {i} is not contiguous: its shape is {shape} and its strides are {stride}.").format(
                    i=i, shape=tuple(x.shape), stride=x.stride()
                )
                for i, x in odd.items()
            ),
        )
        yield (
            tr(
                "{facts} With a contiguous copy the result is right. A kernel gets only a pointer, so pass it the "
                "strides of each tensor, the output too: torch.empty_like copies an input's layout."
            ).format(facts=facts)
        )


def _other_padding(inspection: Inspection, found: Origin | None, cured: Callable[..., bool]) -> Iterator[str]:
    loads = [load for load in inspection.padded_loads if may_escape(load)]
    if found and found.slice and len(inspection.launches) == len(found.writes) == 1:
        used = {each.op for each in found.slice.events if each.site and (each.lanes & ~each.active).any()}
        loads = [load for load in loads if load in used]
    for load in loads[:_LOADS_TRIED]:
        curing = (text for value, text in neutral_values(load) if cured(observers=[Padding(load, value)]))
        if not (neutral := next(curing, None)):
            continue
        operations = (op for launch in inspection.launches for op in module_of(launch).walk())
        # Between a minimum and a maximum, 0 or 1 is right only by the luck of this data.
        if neutral in ("0", "1") and any(
            _fold(op).startswith(("arith.max", "arith.min")) for op in operations
        ):
            advice = tr("Before each reduction, give them its own neutral value with tl.where.")
        elif load.attributes.get("boundaryCheck"):
            advice = tr("Put {neutral} in those lanes with tl.where. With that, the result is right.")
        else:
            advice = tr("Pass other={neutral}. With that, the result is right.")
        yield tr(
            "Padding took part in the result: the lanes that this load switches off still hold a value, 0 "
            "unless you choose one.\n{quote}\n{advice}"
        ).format(quote=load.quote(), advice=advice.format(neutral=neutral))


def _fold(op: Op) -> str:
    """The operation with which a reduction or a scan combines its lanes."""
    return next(op.walk()).name if op.name in FOLDS else ""


def _seen(found: Origin) -> Iterator[str]:
    yield from never_written(found)
    if found.slice:
        yield from unwritten_load(found.slice)
        yield from _padding_in_a_sum(found.slice)
        yield from _narrow_sum(found.slice)
        yield from _truncating_division(found.slice) if found.floor_matters else ()
        yield from _loaded_nan(found.slice) if np.isnan(found.slice.written.astype(float)).any() else ()
        yield from _not_finite(found.slice)
    if found.writes and not found.buffer.tensor.is_contiguous():
        yield tr(
            "One thing to check: {buffer.name} is not contiguous. Its strides are {buffer.strides}, and the store "
            "must use them. torch.empty_like copies the layout of its argument."
        ).format(buffer=found.buffer)


def never_written(found: Origin) -> Iterator[str]:
    if not found.tensor_writes:
        yield tr(
            "{kernel} wrote nothing to {name}. Only tl.store and atomics such as tl.atomic_add change memory, "
            "where their mask is true. `{name} = ...` and `{name} += ...` change only the pointer."
        ).format(kernel=found.launch.name, name=found.buffer.name)


def unwritten_load(found: Slice) -> Iterator[str]:
    for event, element in _loads(found, hold_mark):
        yield tr(
            "This line loads {element} before anything is stored there. torch.empty gives it no value.\n"
            "{quote}\nIf the kernel adds to it, allocate it with torch.zeros. If another line or launch should "
            "store it first, check that one."
        ).format(element=element, quote=event.op.quote())


def _padding_in_a_sum(found: Slice) -> Iterator[str]:
    padded: dict[Event | None, np.ndarray] = {}
    """The lanes that were computed from masked lanes alone, and from values that all lanes share."""
    for event in found.events:
        inherited = [padded[each] for each in event.sources if each in padded]
        if event.site:
            padded[event] = ~event.active
        elif _fold(event.op).startswith("arith.add") and inherited and (source := event.sources[0]):
            values = found.values(source, inherited[0] & source.lanes)
            if event.op.name == "tt.reduce" and values.any():
                yield tr(
                    "Padding took part in the result: masked lanes go into this sum as {value}, and must be 0 "
                    "there.\n{quote}\nSum tl.where(mask, values, 0) instead."
                ).format(value=listing(values[values != 0][:1]), quote=event.op.quote())
        elif inherited and event.op.name.startswith(("arith.", "math.")):
            padded[event] = np.logical_and.reduce(
                [np.broadcast_to(x, event.op.type.shape) for x in inherited]
            )


def _narrow_sum(found: Slice) -> Iterator[str]:
    for event in (each for each in found.events if _fold(each.op) == "arith.addi"):
        terms, axis = found.with_sign(event.operands[0]), event.op.attributes["axis"]
        if event.op.attributes.get("reverse"):
            exact = np.flip(np.flip(terms, axis).cumsum(axis), axis)
        else:
            exact = terms.cumsum(axis) if event.op.name == "tt.scan" else terms.sum(axis)
        if len(lost := (exact := np.asarray(exact)[event.lanes])[exact != found.values(event)]):
            yield tr(
                "This sum is kept in {dtype}, and {total:,} does not fit.\n{quote}\nConvert the tile with "
                ".to(tl.{wider}) before the sum."
            ).format(
                dtype=terms.dtype.name,
                total=int(lost[0]),
                quote=event.op.quote(),
                wider="int32" if terms.itemsize < 4 else "int64",
            )


def _truncating_division(found: Slice) -> Iterator[str]:
    for event in found.events:
        if operands := origin.truncated(event):
            (a, b), is_quotient = (each.item() for each in operands), event.op.name == "arith.divsi"
            right = a // b if is_quotient else a % b
            yield tr(
                "Triton's // and % round toward 0, and torch's round down. So {expression} is {yours:.7g} on this "
                "line, and {right:.7g} in torch.\n{quote}\nFor torch's results with b > 0, use r = (a % b + b) % b, "
                "and (a - r) // b."
            ).format(
                expression=_expression(event.op, a, b),
                yours=right + 1 if is_quotient else right - b,
                right=right,
                quote=event.op.quote(),
            )


def _not_finite(found: Slice) -> Iterator[str]:
    """The first infinity or NaN that a step makes. An infinity that the kernel names or loads is meant."""
    for event in found.events:
        if event.site or not event.operands or not is_float(event.op.type.dtype):
            continue
        results, operands = found.values(event).astype(float), list(map(np.asarray, event.operands))
        if np.isfinite(results).all() or any(np.shape(each) != event.op.type.shape for each in operands):
            continue
        given = np.array([each[event.lanes].astype(float) for each in operands])
        is_nan = np.isnan(results) & ~np.isnan(given).any(0)
        for lane in np.flatnonzero(is_nan | (np.isinf(results) & np.isfinite(given).all(0)))[:1]:
            yield tr("On this line, {expression} gives {result} in {dtype}.\n{quote}").format(
                expression=_expression(event.op, *given[:, lane]),
                result=results[lane],
                dtype=event.op.type.dtype.name,
                quote=event.op.quote(),
            )
            return


def _expression(op: Op, *operands: float) -> str:
    """Such as `-8 % 5` or `exp(100)`."""
    texts, name = (
        [format(each, "" if isinstance(each, int) else ".7g") for each in operands],
        op.name.partition(".")[2],
    )
    if name in _OPERATORS:
        return f" {_OPERATORS[name]} ".join(texts)
    return texts[0] if name == "truncf" else f"{name}({', '.join(texts)})"


def _loaded_nan(found: Slice) -> Iterator[str]:
    for event, element in _loads(found, lambda tile: tile != tile):
        yield tr(
            "This line loads a NaN from {element}. A NaN stays, even times 0.\n{quote}\nIf that element is not "
            "meant to count, mask it in the load."
        ).format(element=element, quote=event.op.quote())


def _loads(found: Slice, test: Callable[[np.ndarray], np.ndarray]) -> Iterator[tuple[Event, str]]:
    """Each load that gave the element a value which passes `test`, with that value's place."""
    for event in (each for each in found.events if each.site and not each.writes):
        if (lanes := event.lanes & event.active & test(np.asarray(event.results[0]))).any():
            yield event, found.place(int(np.broadcast_to(event.pointers, lanes.shape)[lanes][0]))


def _not_a_number(wrong: Comparison) -> Iterator[str]:
    if wrong.actual[wrong.wrong].isnan().any():
        yield tr(
            "A NaN comes from inf - inf, inf / inf, 0 / 0 or 0 * inf, often after tl.exp has overflowed; from a "
            "NaN in an input; or from reading what torch.empty returned, which lab.check fills with NaN."
        )
