"""The public calls that show something while they run. Every other call only returns its result."""

from collections.abc import Iterable, Sequence
from typing import Any

from npulab import chips
from npulab.checking import check as checking
from npulab.checking.attempt import Attempt
from npulab.checking.compare import Setting, Tolerance
from npulab.checking.findings import LENIENT, STRICT, Policy, Waiver
from npulab.checking.gradients import with_backward
from npulab.errors import Kind, without_our_frames
from npulab.executor.time_limit import DEFAULT_SECONDS
from npulab.profiling import search
from npulab.profiling import sweep as sweeping
from npulab.usercode.introspection import Function
from npulab.views import progress_bar, verdict


def check(
    fn: Function,
    reference: Function,
    *inputs: Any,
    rtol: Setting = None,
    atol: Setting = None,
    expect: Kind | None = None,
    ascend_only: str | None = None,
    time_limit: float = DEFAULT_SECONDS,
    strict: bool = False,
    off_by_one: Setting = None,
    allow: Iterable[str] = (),
    backward: bool = False,
    chip: str | None = None,
) -> checking.Checked:
    """Runs `fn` and `reference` on copies of `inputs`, and shows a pass or raises `KernelError`.

    `expect` names the kind of error that a kernel broken on purpose must give. `ascend_only` names a
    feature that upstream Triton lacks; on a GPU the check then says so and does not run. `strict` makes
    errors of a stray read and of a check that could not run. `allow` names the findings that are meant.
    `off_by_one` is the share of an integer result that may differ by 1. It, `rtol` and `atol` may each be
    a list, with a value for each result. `backward` also compares the gradient of each input that requires
    one, for a random gradient of the results. In a list, the gradients come after the results. `chip` is
    the one that the kernels are compiled for: by default this host's NPU, or else an Ascend 910B3.
    """
    __tracebackhide__ = True
    if expect and chip is None:  # The lessons' broken kernels are broken for such a chip.
        chip = chips.timed_target().name
    try:
        waivers = [Waiver(name) for name in ([allow] if isinstance(allow, str) else allow)]
        policy, tolerance = Policy(STRICT if strict else LENIENT, waivers), Tolerance(rtol, atol, off_by_one)
        if backward:
            fn, reference = with_backward(fn, reference)
        attempt = Attempt(fn, inputs, time_limit, policy=policy, tolerance=tolerance)
        with chips.targeting(chip):
            result = checking.check(attempt, reference, expect, ascend_only)
            verdict.show_check(result)
    except Exception as error:
        raise without_our_frames(error) from None
    if result.status == "failed" and result.error:
        raise result.error.with_traceback(None)
    return result


def sweep(fn: Function, /, *inputs: Any, **settings: Iterable[Any]) -> sweeping.Sweep:
    """Simulates `fn(*inputs, name=value, ...)` for every combination of one or two lists of values.

    For example, `sweep(add, x, y, view=[(64, 64), (128, 128)], tile=[(32, 32), (64, 64)])`.
    A combination that the compiler refuses, or that changes the result, is marked and is never the best.
    If the compiler refuses them all, the first error is raised.
    """
    return sweeping.sweep(fn, inputs, settings, progress_bar.track)


def tune(fn: Function, /, *inputs: Any, **start: int | Sequence[int]) -> search.Search:
    """Searches for the keywords of `fn` with the least simulated time, by doubling and halving them.

    For example, `tune(add, x, y, programs=40, block=1024)`. With no keywords, it tunes each default of `fn`
    that is a size or a shape. Settings that change the result are marked, and are never the best.
    """
    with progress_bar.counting(search.MOST_TRIALS, True) as progress:
        return search.search(fn, inputs, start, progress)
