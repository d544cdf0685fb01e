"""`lab.exercise`."""

import functools
import itertools
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import torch

from npulab import backends, chips
from npulab.checking.attempt import Attempt
from npulab.checking.check import what_was_checked
from npulab.checking.compare import Tolerance, as_tensors, compare, summary
from npulab.checking.findings import STRICT, Policy
from npulab.checking.gradients import with_backward
from npulab.checking.marks import Marks
from npulab.checking.patterns import patterns
from npulab.checking.verify import verify
from npulab.course import progress
from npulab.course.exercises import catalog
from npulab.course.exercises.budgets import Evidence, TimeToBeat
from npulab.course.exercises.guard import guarded_call
from npulab.course.exercises.spec import Case, Exercise
from npulab.course.exercises.stubs import placeholders
from npulab.errors import KernelError, without_our_frames
from npulab.executor.time_limit import TimeLimit
from npulab.language import join, listed, tr
from npulab.pytorch.tensors import copy_inputs
from npulab.usercode.introspection import Function, require_launcher
from npulab.views.display import notebook_shell
from npulab.views.notes import Tone
from npulab.views.verdict import show, trace_to_show

T = TypeVar("T")
_TIMED_SECONDS = 300
"""The time limit for one launch of a real size."""
Status = Literal["solved", "todo", "failed"]
_TONES: dict[Status, Tone] = {"solved": "good", "todo": "todo", "failed": "bad"}


@dataclass(frozen=True, repr=False)
class Graded:
    id: str
    status: Status
    headline: str
    detail: str = ""
    error: KernelError | None = None
    attempt: Attempt | None = None
    """The call that gave the error."""

    def __repr__(self) -> str:
        return f"<exercise {self.id}>"

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}".strip()


def exercise(id: str, fn: Function) -> Graded:
    """Checks `fn` as the answer to an exercise. A stub is reported as to do; a wrong answer raises."""
    __tracebackhide__ = True
    task = catalog.find(id)
    require_launcher(fn, "The answer")
    try:
        result = grade(task, fn, secrets.randbits(63))
    except Exception as error:
        raise without_our_frames(error) from None
    trace, mark = trace_to_show(result.error, result.attempt), progress.mark(id, result.status)
    show(repr(result), _TONES[result.status], result.headline, result.detail, "", trace, mark)
    if shell := notebook_shell():
        progress.remember(shell.get_parent()["content"].get("code", ""), id, result.status)
    if result.error:
        raise result.error
    return result


def grade(task: Exercise, fn: Function, seed: int) -> Graded:
    backend, title = backends.active(), task.title
    elsewhere = tr("Start with NPULAB_BACKEND=cpu to do this one.")
    if task.ascend_only and not backend.speaks_ascend:
        headline = tr("Not run on {backend}: {title}.").format(backend=backend.name, title=title)
        why = tr("Only Ascend has {feature}.").format(feature=task.ascend_only)
        return Graded(task.id, "todo", headline, join(" ", [why, elsewhere]))
    if open_lines := placeholders(fn):
        advice = tr("Replace the ... on {lines}, and run the cell again.").format(lines=listed(open_lines))
        return Graded(task.id, "todo", tr("To do: {title}.").format(title=title), advice)
    if task.backward:
        fn, reference = with_backward(fn, task.reference)
        task = replace(task, reference=reference)
    cases = _seeded(seed, lambda: list(task.cases()))
    passed, targets = {}, [chips.timed_target().name, *filter(None, [task.also_on])]
    for chip, (number, case) in itertools.product(targets, enumerate(cases, 1)):
        attempt = _attempt(task, fn, case)
        with _in_case(case) as failed, chips.targeting(chip):
            passed[chip] = _pass(task, case, attempt)
        if failed:
            failing = tr("It fails case {number} of {count}.").format(number=number, count=len(cases))
            if task.also_on:
                failing = join(" ", [failing, tr("That is for the {chip}.").format(chip=chip)])
            return _not_solved(task, failing, failed[0], attempt)
    if task.timed and not backend.speaks_ascend:
        why = tr("The values are right. Its time cannot be judged here, because a GPU has another grid.")
        headline = tr("Not timed on {backend}: {title}.").format(backend=backend.name, title=title)
        return Graded(task.id, "todo", headline, join(" ", [why, elsewhere]))
    budget = tr("within budget") if task.budgets else ""
    if task.timed:
        case = Case(tr("the timed run"), *_seeded(seed, task.timed.inputs))
        with _in_case(case) as failed:
            budget = join(" · ", [_beat(task, task.timed, _attempt(task, fn, case)), budget])
        if failed:
            return _not_solved(task, tr("It passes the small cases, and fails the timed run."), failed[0])
    counted = tr("{count} cases on fresh data").format(count=len(cases) + bool(task.timed))
    detail = join(" · ", [counted, budget, *passed.values()])
    return Graded(task.id, "solved", tr("✓ Solved: {title}.").format(title=title), detail)


def _seeded(seed: int, make: Callable[[], Sequence[T]]) -> Sequence[T]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return make()


def _attempt(task: Exercise, fn: Function, case: Case) -> Attempt:
    device = "cpu" if task.on_host else backends.active().device
    return Attempt(
        fn,
        case.inputs if str(device) == "cpu" else copy_inputs(case.inputs, device),
        call=functools.partial(guarded_call, task),
        policy=Policy(STRICT),
        tolerance=Tolerance(task.rtol, task.atol, task.off_by_one),
        compares_inputs=not task.in_place,
    )


@contextmanager
def _in_case(case: Case) -> Iterator[list[KernelError]]:
    """Catches the error of the block, and puts the case's name before its message."""
    caught: list[KernelError] = []
    try:
        yield caught
    except KernelError as error:
        inputs = ", ".join(summary(x) if isinstance(x, torch.Tensor) else repr(x) for x in case.inputs)
        message = tr('In the case "{name}" ({inputs}):\n{error}')
        error.args = (message.format(name=case.name, inputs=inputs, error=str(error)),)
        caught.append(error.with_traceback(None))


def _not_solved(task: Exercise, detail: str, error: KernelError, attempt: Attempt | None = None) -> Graded:
    if error.kind == "unchecked":
        return Graded(task.id, "failed", tr("Not judged: {title}.").format(title=task.title), "", error)
    return Graded(task.id, "failed", tr("Not yet: {title}.").format(title=task.title), detail, error, attempt)


def _pass(task: Exercise, case: Case, attempt: Attempt) -> str:
    """Raises unless the answer is right and within budget. Returns what was checked."""
    # A missed budget teaches more than a gap of ours, so a gap waits, unless it must keep a launch off a device.
    first = (
        attempt if backends.active().rehearses else replace(attempt, policy=Policy(STRICT - {"unchecked"}))
    )
    inspection = verify(first, _on_host(task.reference)).inspection
    for budget in (each for each in task.budgets if each.case in (None, case.name)):
        if missed := budget.missed(Evidence(attempt.fn, attempt.inputs, inspection)):
            raise _over_budget(missed, budget.advice)
    attempt.policy.enforce(inspection.findings)
    return what_was_checked(inspection)


def _beat(task: Exercise, target: TimeToBeat, attempt: Attempt) -> str:
    """Returns the time, in words. An answer could skip work at this size alone, so its values count too."""
    is_in_time, time = target.judge(attempt.fn, attempt.inputs)
    if not is_in_time:
        raise _over_budget(time, target.advice)
    expected = as_tensors(_on_host(task.reference)(*attempt.inputs), tr("The reference"))
    with backends.active().observe(TimeLimit(_TIMED_SECONDS), alone=True), Marks(False).applied(attempt.fn):
        actual = as_tensors(attempt.call(attempt.fn, attempt.inputs), tr("Your function"))
    for comparison in compare(actual, expected, attempt.tolerance):
        if comparison.wrong.any():
            raise KernelError("mismatch", join("\n", [comparison.explain(), *patterns(comparison)]))
    return time


def _over_budget(missed: str, advice: str) -> KernelError:
    message = (
        tr("The values are right, but {missed}")
        if "\n" in missed
        else tr("The values are right, but {missed}.")
    )
    return KernelError("budget", join("\n", [message.format(missed=missed), advice]))


def _on_host(reference: Function) -> Function:
    """An NPU has no float64, and lacks some of the operators that the references use."""
    return lambda *inputs: reference(*copy_inputs(inputs, "cpu"))
