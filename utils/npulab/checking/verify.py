"""The check itself: run, find what was never written, compare, and explain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from npulab.checking.attempt import Attempt, Outcome
from npulab.checking.compare import Comparison, as_tensors, is_all_nan
from npulab.checking.findings import DIFFERS, REMARK, Finding
from npulab.checking.gradients import WithBackward
from npulab.checking.hints import explain
from npulab.checking.inspection import Inspection
from npulab.checking.reference import Reference
from npulab.checking.unwritten import require_written
from npulab.errors import KernelError
from npulab.language import capitalized, join, plural, tr
from npulab.pytorch.tensors import tensors_in
from npulab.usercode.introspection import Function


@dataclass(frozen=True)
class Verdict:
    comparisons: list[Comparison]
    inspection: Inspection
    gradients: int = 0
    """How many of the comparisons, at their end, are of gradients."""


def verify(attempt: Attempt, function: Function) -> Verdict:
    """Returns only if the values are those of `function`, and the attempt's policy lets every finding pass."""
    outcome = (
        attempt.run()
    )  # First, so that it cannot find the reference's results in a workspace that both use.
    reference = Reference(function, attempt)
    verdict = _judge(attempt, outcome, reference)
    if outcome.inspection.tuned:
        # A trial that lost may have written what the chosen configuration leaves out.
        warm = replace(attempt, retune=False)
        when = tr("The first call, with the autotuner's trials, is right. In the next call:")
        _judge_again(warm, reference, when)
    if isinstance(attempt.fn, WithBackward) and any(
        x.numel() > 1 for x in outcome.outputs[: -verdict.gradients]
    ):
        when = tr(
            "The gradients are right while the backward pass is given a contiguous gradient. Autograd also gives it "
            "others, as after a transpose or a sum, so call .contiguous() on it. With one that is not contiguous:"
        )
        attempt.fn.strided = True  # After an error it stays so, and the error's trace shows this call.
        verdict.inspection.findings += _judge_again(replace(attempt, retune=False), reference, when)
        attempt.fn.strided = False
    return verdict


def _judge_again(attempt: Attempt, reference: Reference, when: str) -> list[Finding]:
    try:
        return _judge(attempt, attempt.again(as_compiled=True), reference).inspection.findings
    except KernelError as error:
        error.args = (join("\n", [when, error]),)
        raise
    except Exception as error:
        error.add_note(f"{when} {type(error).__name__}")
        raise


def _judge(attempt: Attempt, outcome: Outcome, reference: Reference) -> Verdict:
    inspection, comparisons = outcome.inspection, reference.compare(outcome)
    require_written(attempt, outcome, comparisons)
    if wrong := next((each for each in comparisons if each.wrong.any()), None):
        raise _mismatch(attempt, outcome, reference, wrong)
    of_values = list(_value_findings(outcome, reference, comparisons))
    inspection.findings += [*_miscompiled(attempt, outcome, reference), *of_values]
    attempt.policy.enforce(inspection.findings)
    gradients = len(comparisons) - len(outcome.derived.differentiable) if outcome.derived else 0
    return Verdict(comparisons, inspection, gradients)


def _suspect(inspection: Inspection, *names: str) -> Finding | None:
    """If the two forms differ, the finding that explains it best: a value may come from outside a tensor."""
    kernels = {each.kernel for each in inspection.findings if each.name == DIFFERS}
    found = (
        each
        for name in ("stray-read", DIFFERS, *names)
        for each in inspection.findings
        if each.name == name and (name in names or each.kernel in kernels)
    )
    return next(found, None)


def _mismatch(attempt: Attempt, outcome: Outcome, reference: Reference, wrong: Comparison) -> KernelError:
    inspection = outcome.inspection
    if outcome.derived and wrong.name in outcome.derived.missing:
        message = tr(
            "{name} is None, and torch's is not 0. A backward pass returns one gradient for each argument of the "
            "forward pass, in the same order."
        )
        return KernelError("mismatch", message.format(name=capitalized(wrong.name)))
    # A device does not run the source. If the source is right, what we found in the launch is the cause.
    suspect = _suspect(inspection, "zero-fill") if inspection.backend.rehearses else None
    if suspect and suspect.name != "zero-fill" and not inspection.backend.compiles_for_ascend:
        suspect = None
    if suspect and suspect.error and reference.is_right(attempt.again(as_compiled=True, keep="source")):
        suspect.error.finding = suspect.error.kind  # The result is wrong, so this is more than a risk.
        return suspect.error
    causes = dict.fromkeys(text for call in inspection.calls for text in call.suspects)
    return KernelError(
        "mismatch", join("\n", [explain(attempt, outcome, wrong, reference.is_right), *causes])
    )


def _miscompiled(attempt: Attempt, outcome: Outcome, reference: Reference) -> Iterator[Finding]:
    """Where the compiled code differs, the function runs again on its values, to see if the user would notice."""
    if not (suspect := _suspect(outcome.inspection)) or not suspect.error:
        return
    attempt.policy.enforce(
        each for each in outcome.inspection.findings if each.name in ("race", "out-of-bounds")
    )
    compiled = attempt.again(as_compiled=True, keep="compiled")
    theirs, ours = ([*tensors_in(each.inputs), *each.effects.values()] for each in (compiled, outcome))
    pairs = (as_tensors(pair, "") for pair in zip(theirs, ours, strict=True))
    if not (
        reference.is_right(compiled) and len(theirs) == len(ours) and all(reference.agree(*x) for x in pairs)
    ):
        yield Finding.of(suspect.error, suspect.kernel)


def _value_findings(
    outcome: Outcome, reference: Reference, comparisons: list[Comparison]
) -> Iterator[Finding]:
    yield from reference.other_changes(outcome)
    named = [(each.name, each.expected) for each in comparisons]
    for name, expected in [*named, *((tr("an input"), each) for each in reference.changes.values())]:
        if is_all_nan(expected):
            note = tr("nothing was compared in {result}, which torch makes all NaN").format(result=name)
            message = tr("{note}. Use other inputs.").format(note=capitalized(note))
            yield Finding("all-nan", note, KernelError("mismatch", message))
    if reference.left_changes:
        yield Finding.gap(tr("the reference changes a tensor that is too large to put back"))
    if count := reference.excused:
        yield Finding(
            REMARK,
            plural(
                "{count} element agrees only with the reference run in float64",
                "{count:,} elements agree only with the reference run in float64",
                count,
            ),
        )
