"""Looks for the cause of wrong values. Where it can, it tries a correction before it suggests it."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import torch

from npulab.checking.attempt import Attempt, Outcome
from npulab.checking.compare import Tolerance, compare
from npulab.checking.inspection import Inspection
from npulab.checking.padding import Padding, neutral_values
from npulab.errors import KernelError
from npulab.executor.dtypes import limits
from npulab.executor.ttir.launcher import module_of
from npulab.executor.ttir.transfers import atomic_name
from npulab.language import join, tr
from npulab.mlir.ir import Op, sources

_LOADS_TRIED = 4
_LARGEST_SIZE = "absmax"
_UNCHANGED_BY_ZERO = {"arith.addf", "arith.addi", "add", "tt.dot", _LARGEST_SIZE}


def hint(attempt: Attempt, outcome: Outcome, is_right: Callable[[Outcome], bool]) -> str:
    """The likeliest cause, or nothing."""

    def cured(**changes: Any) -> bool:
        try:
            return is_right(attempt.again(**changes))
        except KernelError:
            return False

    def changed(**changes: Any) -> bool:
        try:
            other = attempt.again(**changes).outputs
        except KernelError:
            return True
        return any(each.wrong.any() for each in compare(other, outcome.outputs, Tolerance()))

    inspection = outcome.inspection
    found = chain(
        dropped_advance(inspection),
        _tuning(inspection),
        _strides(attempt, cured),
        _narrow_sum(inspection),
        _padding(inspection, cured, changed),
        _negative_division(attempt, inspection),
        _not_a_number(outcome),
    )
    return next(found, "")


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


def _operations(inspection: Inspection) -> Iterator[Op]:
    return (op for launch in inspection.launches for op in module_of(launch).walk())


def _narrow_sum(inspection: Inspection) -> Iterator[str]:
    for op in _operations(inspection):
        if op.name in ("tt.reduce", "tt.scan") and next(op.walk()).name == "arith.addi":
            dtype = op.operands[0].type.dtype
            if dtype.itemsize < 4:
                yield (
                    tr(
                        "One thing to check: this sum is kept in {dtype}, and wraps if it does not fit.\n{quote}\n"
                        "Convert the tile with .to(tl.int32) before the sum."
                    ).format(dtype=dtype.name, quote=op.quote())
                )


def _negative_division(attempt: Attempt, inspection: Inspection) -> Iterator[str]:
    integers = (x for x in attempt.inputs if isinstance(x, torch.Tensor) and not x.is_floating_point())
    if any(x.dtype.is_signed and not x.is_complex() and (x < 0).any() for x in integers):
        for op in _operations(inspection):
            if op.name in ("arith.divsi", "arith.remsi") and any(
                each.name == "tt.load" for operand in op.operands for each in sources(operand)
            ):
                yield (
                    tr(
                        "One thing to check: Triton's // and % round toward 0, and torch's round down. So -7 // 2 "
                        "is -3 here, and -4 in torch.\n{quote}\nFor torch's results with b > 0, use r = (a % b + b) "
                        "% b, and (a - r) // b."
                    ).format(quote=op.quote())
                )


def _padding(
    inspection: Inspection, cured: Callable[..., bool], changed: Callable[..., bool]
) -> Iterator[str]:
    folds = {load: found for load in inspection.padded_loads if (found := _folds_reached(load))}
    loads = list(folds)[:_LOADS_TRIED]
    for load in loads:
        curing = (text for value, text in neutral_values(load) if cured(observers=[Padding(load, value)]))
        if neutral := next(curing, None):
            # Between a minimum and a maximum, 0 or 1 is right only by the luck of this data.
            if len(folds[load]) > 1 and neutral in ("0", "1"):
                advice = tr(
                    "They go into several kinds of reduction, so give each its own neutral value with tl.where."
                )
            elif load.attributes.get("boundaryCheck"):
                advice = tr(
                    "Put {neutral} in those lanes with tl.where. With that, the result is right."
                ).format(neutral=neutral)
            else:
                advice = tr("Pass other={neutral}. With that, the result is right.").format(neutral=neutral)
            yield (
                tr(
                    "Padding took part in the result: the lanes that this load switches off still hold a value, 0 "
                    "unless you choose one.\n{quote}\n{advice}"
                ).format(quote=load.quote(), advice=advice)
            )
    for load in loads:
        if not (_pads_with_zero(load) and folds[load] - _UNCHANGED_BY_ZERO):
            continue
        if any(changed(observers=[Padding(load, value)]) for value in limits(load.type.dtype)):
            yield (
                tr(
                    "One thing to check: padding took part in the result. The lanes that this load switches off "
                    "hold 0, and go on into a step that 0 can change.\n{quote}"
                ).format(quote=load.quote())
            )


def _pads_with_zero(load: Op) -> bool:
    other = load.operands[2].producer if len(load.operands) == 3 else None
    return other is None or other.attributes.get("value") == 0


def _folds_reached(load: Op) -> set[str]:
    """The operations that mix lanes, and get this load's with no tl.where on the way."""
    folds, reached = set(), [load]
    for op in reached:
        if op.name in ("tt.reduce", "tt.scan"):
            fold, source = next(op.walk()).name, op.operands[0].producer
            is_of_sizes = source and source.name.startswith("math.abs") and fold.startswith("arith.max")
            folds.add(_LARGEST_SIZE if is_of_sizes else fold)
        elif op.name == "tt.atomic_rmw" and op.operands[2:] != load.operands[1:2]:
            folds.add(atomic_name(op))
        elif op.name in ("tt.dot", "tt.sort", "tt.histogram"):
            folds.add(op.name)
        else:
            results = op.parent.results if op.name == "scf.yield" and op.parent else op.results
            users = {user: None for result in results for user in result.users}
            reached += [user for user in users if user not in reached and user.name != "arith.select"]
    return folds


def _not_a_number(outcome: Outcome) -> Iterator[str]:
    if any(output.isnan().any() for output in outcome.outputs):
        yield (
            tr(
                "A NaN comes from inf - inf, inf / inf, 0 / 0 or 0 * inf, often after tl.exp has overflowed; from a "
                "NaN in an input; or from reading what torch.empty returned, which lab.check fills with NaN."
            )
        )
