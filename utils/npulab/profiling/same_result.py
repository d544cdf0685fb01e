"""Tells whether a function gives the same result with other settings, by running it with both."""

import functools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import torch

from npulab import backends
from npulab.backends.base import Inspected
from npulab.backends.timers.quiet import quiet
from npulab.capture.kept import preserved
from npulab.capture.kernels import Proceed
from npulab.capture.operators import Listener, TorchCall, recording
from npulab.checking import lowering
from npulab.checking.compare import TOLERANCES, Tolerance, compare, typical_size
from npulab.checking.findings import RISKS, Policy, Waiver
from npulab.checking.inspection import Inspection
from npulab.checking.marks import fill_with_mark, marked
from npulab.checking.races import RaceCheck
from npulab.errors import KernelError, Unavailable
from npulab.executor.time_limit import DEFAULT_SECONDS, TimeLimit
from npulab.language import tr
from npulab.launch import Launch
from npulab.npuir.compiler import compile_launch
from npulab.pytorch.tensors import copy_inputs, is_record, storages_of, tensors_in
from npulab.triton_ascend.diagnostics import explained
from npulab.usercode.introspection import Function

Settings = Mapping[str, Any]
_SLACK = 4
"""Both results have rounding errors, and other tiles add in another order."""
MAX_COMPILED_ELEMENTS = 1 << 20
"""In one tensor of a launch. Running the compiled code of a larger one would take longer than the search."""


def largest_tensor(launch: Launch) -> int:
    return max((each.numel() for each in tensors_in(dict(launch.arguments))), default=0)


class SameResult:
    def __init__(
        self,
        fn: Function,
        inputs: Sequence[Any],
        start: Settings | None,
        others: Iterable[Settings],
        sizes: Sequence[int],
    ) -> None:
        """The right result is that of `start`, or else of the first of `others` that stores all of its output.

        `sizes` has the `largest_tensor` of each launch for the executor that the trials made.
        """
        self._fn, self._given, self._starts = fn, inputs, [*filter(None, [start]), *others]
        is_large = max(sizes, default=0) > MAX_COMPILED_ELEMENTS
        self._as_compiled = bool(sizes) and not is_large
        self._verdicts: dict[str, KernelError | None] = {} if self._as_compiled else {repr(start): None}
        self._gaps: dict[str, str] = {}
        self._too_large = is_large

    def unchecked(self, settings: Settings) -> str:
        """What `difference` could not tell of these settings."""
        large = tr(
            "At this size, not every check ran. Run lab.check with the best setting, on smaller inputs."
        )
        return self._gaps.get(repr(settings), large if self._too_large else "")

    def difference(self, settings: Settings) -> KernelError | None:
        if (key := repr(settings)) not in self._verdicts:
            self._verdicts[key] = self._compare(settings)
        return self._verdicts[key]

    def _compare(self, settings: Settings) -> KernelError | None:
        try:
            start, expected = self._right
            is_start = repr(settings) == repr(start) and not self._as_compiled
            if is_start or _agree(self._run(settings, self._checks(settings)), expected):
                return None
        except (KernelError, Unavailable) as error:
            if isinstance(error, KernelError) and error.kind not in ("limit", "unsupported"):
                return KernelError(error.kind, str(error))
            self._gaps[repr(settings)] = tr("The results were not compared: {reason}").format(
                reason=str(error)
            )
            return None
        text = tr("With {settings}, the result is not the same as with {start}.")
        return KernelError("mismatch", text.format(settings=dict(settings), start=dict(start)))

    @contextmanager
    def _checks(self, settings: Settings) -> Iterator[None]:
        """Programs run in order here, and from their source. So a race or a compiler's fault changes no value."""
        backend = backends.active()
        if not self._as_compiled:
            with backend.observe(_KnownFaults(), RaceCheck(), alone=True):
                yield
            return
        inspection = Inspection(backend, DEFAULT_SECONDS, Policy(waivers=[*map(Waiver, RISKS)]))
        inspection.check_compiled(Tolerance(), "compiled")
        with inspection.watching(Inspected(), retune=False):
            yield
        inspection.policy.enforce(inspection.findings)
        if gap := next((each for each in inspection.findings if each.name == "unchecked"), None):
            self._gaps[repr(settings)] = str(gap.error)

    @functools.cached_property
    def _inputs(self) -> Sequence[Any]:
        _vary(inputs := copy_inputs(self._given))
        return inputs

    @functools.cached_property
    def _right(self) -> tuple[Settings, list[torch.Tensor]]:
        incomplete, failure = None, None
        for settings in self._starts:
            try:
                results = self._run(settings, backends.active().observe(Inspected(), alone=True))
            except KernelError as error:
                failure = failure or KernelError(error.kind, str(error))
                if error.kind in ("limit", "unchecked"):
                    break
                continue
            if not any(each.is_floating_point() and marked(each).any() for each in results):
                return settings, results
            if incomplete:  # A part of this function's output may be unused.
                break
            incomplete = settings, results
        if incomplete:
            return incomplete
        raise failure or Unavailable(tr("no setting runs"))

    def _run(self, settings: Settings, observing: AbstractContextManager[Any]) -> list[torch.Tensor]:
        """What the function returns, and all the tensors that it could change."""
        inputs, device = copy_inputs(self._inputs), backends.active().device
        with (
            torch.random.fork_rng([device] if device.type != "cpu" else [], device_type=device.type),
            preserved(self._fn, *inputs, leave=inputs, recorded=True) as kept,
            observing,
            quiet(),
        ):
            torch.manual_seed(0)
            try:
                with recording(_Marking(), kept):
                    returned = self._fn(*inputs, **settings)
            except Exception as error:
                raise explained(error) from None
            found = (each for each in _values([returned, kept.written()]) if storages_of(each))
            changed = [each.detach().to("cpu", copy=True) for each in found]
        gradients = [each.grad for each in tensors_in(inputs) if each.is_leaf]
        return [
            *changed,
            *(each.detach().cpu() for each in tensors_in([inputs, gradients]) if storages_of(each)),
        ]


class _KnownFaults(Inspected):
    reads_memory = False

    def launch(self, launch: Launch) -> None:
        if not launch.tuning:
            compiled = compile_launch(launch, backends.active().chip, backends.active().compiler)
            for error in lowering.known_faults(launch, compiled, [TimeLimit()]):
                raise error


def _values(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        yield result
    elif isinstance(result, numbers.Number | np.ndarray | np.generic):
        # A Python float has most often been computed in float32.
        yield torch.tensor(result if isinstance(result, float) else np.array(result))
    elif isinstance(result, list | tuple | dict):
        for each in result.values() if isinstance(result, dict) else result:
            yield from _values(each)
    elif is_record(result):
        yield from _values(vars(result))
    elif result is not None:
        raise Unavailable(tr("the function returns a {kind}").format(kind=type(result).__name__))


class _Marking(Listener):
    """Memory that is used again may still hold the right values from the run before."""

    def operator(self, call: TorchCall, proceed: Proceed) -> Any:
        result = proceed()
        if call.name.startswith(("empty", "new_empty")):
            fill_with_mark(result)
        return result


def _vary(inputs: Sequence[Any]) -> None:
    """A simulation needs no values, so users give zeros or `torch.empty`. Those would hide most differences."""
    generator = torch.Generator().manual_seed(0)
    for tensor in (
        each.detach() for each in tensors_in(inputs) if each.is_floating_point() and each.numel() > 1
    ):
        sample = tensor.flatten()[:: tensor.numel() // 4096 + 1].float().cpu()
        is_dull = not sample.isfinite().all() or (sample == sample.median()).float().mean() > 0.5
        if is_dull and 0 not in tensor.stride():
            tensor.copy_(torch.empty(tensor.shape).uniform_(0.5, 1.5, generator=generator))


def _agree(actual: list[torch.Tensor], expected: list[torch.Tensor]) -> bool:
    if [(each.shape, each.dtype) for each in actual] != [(each.shape, each.dtype) for each in expected]:
        return False
    return all(torch.equal(*pair) or _is_close(*pair) for pair in zip(actual, expected, strict=True))


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    share = TOLERANCES.get(expected.dtype, 0)
    tolerance = Tolerance(_SLACK * share, share and _SLACK * share * typical_size(expected))
    if compare([actual], [expected], tolerance)[0].wrong.any():
        return False
    if expected.dtype not in (torch.float16, torch.bfloat16):
        return True
    # The slack is for single elements. As a whole, two right results differ by one last bit at most.
    ours, theirs = (each.float().nan_to_num(0, 0, 0) for each in (actual, expected))
    return bool((ours - theirs).norm() <= torch.finfo(expected.dtype).eps * theirs.norm())
