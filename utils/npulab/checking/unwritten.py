"""Finds the elements of a result that no kernel stored, and says why."""

import numpy as np
import torch

from npulab.checking import origin
from npulab.checking.attempt import Attempt, Outcome
from npulab.checking.compare import Comparison, extent
from npulab.checking.hints import dropped_advance, never_written, unwritten_load
from npulab.checking.inspection import Inspection
from npulab.checking.marks import marked
from npulab.errors import KernelError
from npulab.language import join, tr
from npulab.mlir.ir import Op


def require_written(attempt: Attempt, outcome: Outcome, comparisons: list[Comparison]) -> None:
    suspects = [marked(output) for output in outcome.outputs]
    if not any(suspect.any() for suspect in suspects):
        return
    second = attempt.again(second_mark=True).outputs
    for comparison, suspect, output in zip(comparisons, suspects, second, strict=True):
        if (unwritten := suspect & marked(output, second=True)).any():
            found = origin.find(attempt, outcome, comparison, unwritten)
            raise KernelError("unwritten-output", _explain(outcome.inspection, comparison, unwritten, found))


def _explain(
    inspection: Inspection, comparison: Comparison, unwritten: torch.Tensor, found: origin.Origin | None
) -> str:
    if found and found.slice and (advice := next(unwritten_load(found.slice), "")):
        fact = tr("{count:,} of {total:,} elements of {result} come from memory with no value yet{where}.")
    else:
        advice = _advice(inspection, unwritten, found)
        fact = tr("{count:,} of {total:,} elements of {result} were never stored{where}.") + " "
        fact += (
            tr("They hold whatever torch.empty left there.")
            if found and not found.writes
            else tr("They hold whatever torch.empty left there, or were computed from such elements.")
        )
    where = tr(" ({extent})").format(extent=extent(unwritten)) if unwritten.dim() else ""
    counts = {"count": int(unwritten.sum()), "total": unwritten.numel()}
    return join("\n", [fact.format(result=comparison.name, where=where, **counts), advice])


def _advice(inspection: Inspection, unwritten: torch.Tensor, found: origin.Origin | None) -> str:
    of_languages = dict.fromkeys(call.language.unwritten_advice for call in inspection.calls)
    if any(of_languages) and not inspection.launches:
        return join("\n", of_languages)
    if cause := next(dropped_advance(inspection), "") or (found and next(never_written(found), "")):
        return cause
    grids = dict.fromkeys(
        tr("{kernel} ran on a grid of {programs:,}.").format(kernel=x.name, programs=x.programs)
        for x in inspection.launches
    )
    if unwritten.all():
        advice = tr("Check that a kernel is launched, and stores to this tensor.")
    elif found and (repeated := _stored_again(found)):
        advice = repeated
    elif unwritten.ravel()[-1]:
        advice = tr(
            "The last elements are missing, so the grid, a loop or a mask may stop short. triton.cdiv(n, BLOCK) "
            "rounds up, where n // BLOCK rounds down. A grid with fewer programs than blocks needs a loop in the "
            "kernel."
        )
    else:
        advice = tr("The last element is stored, and these are left out. Check the store's offsets and mask.")
    return join("\n", [join(" ", [*grids, advice]), *of_languages])


def _stored_again(found: origin.Origin) -> str:
    """Advice, if one store reached an element twice."""
    programs: dict[Op, np.ndarray] = {}
    for store in found.stores():
        if store.op not in programs:
            programs[store.op] = np.full(found.buffer.extent, -1, np.int32)
        if (earlier := programs[store.op][store.index].max()) == store.program:
            return tr(
                "This store reaches the same elements in each iteration.\n{quote}\nIts offsets, or its block "
                "pointer, must move on with the loop."
            ).format(quote=store.op.quote())
        if earlier >= 0:
            return tr(
                "Several programs stored to the same elements.\n{quote}\nEach needs its own: offsets usually start "
                "at tl.program_id(0) * BLOCK."
            ).format(quote=store.op.quote())
        programs[store.op][store.index] = store.program
    return ""
