"""One observed call of the learner's function, on fresh copies of the inputs."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from npulab import backends
from npulab.capture.kept import Kept, preserved
from npulab.checking.compare import Tolerance, as_tensors
from npulab.checking.compiled import Form
from npulab.checking.findings import Policy
from npulab.checking.gradients import Derived
from npulab.checking.inspection import Inspection
from npulab.checking.marks import Marks
from npulab.errors import SetupError
from npulab.executor.observer import Observer
from npulab.executor.time_limit import DEFAULT_SECONDS
from npulab.language import tr
from npulab.pytorch.tensors import copy_inputs, storage_key, tensors_in
from npulab.triton_ascend.diagnostics import require_not_interpreted
from npulab.usercode.introspection import Function


@dataclass(frozen=True)
class Outcome:
    outputs: list[torch.Tensor]
    inspection: Inspection
    inputs: Sequence[Any]
    """As the call left them."""
    effects: dict[object, torch.Tensor]
    """What else it left behind."""
    derived: Derived | None = None
    """With `backward=True`, which outputs are gradients."""


def effects(kept: Kept, inputs: Sequence[Any]) -> dict[object, torch.Tensor]:
    """Copies of the inputs' gradients, and of the user's tensors that a call has written, under lasting keys."""
    found: dict[object, Any] = {n: each.grad for n, each in enumerate(tensors_in(inputs)) if each.is_leaf}
    found |= {(storage_key(each), each.shape, each.stride()): each for each in kept.written()}
    dense = {key: each for key, each in found.items() if each is not None and not each.is_sparse}
    return {key: as_tensors(each, "")[0] for key, each in dense.items()}


@dataclass(frozen=True)
class Attempt:
    fn: Function
    inputs: Sequence[Any]
    time_limit: float = DEFAULT_SECONDS
    call: Callable[[Function, Sequence[Any]], Any] = field(default=lambda fn, inputs: fn(*inputs))
    """How to call `fn`. An exercise puts its guard here."""
    policy: Policy = field(default_factory=Policy)
    tolerance: Tolerance = field(default_factory=Tolerance)
    compares_inputs: bool = True
    as_compiled: bool = True
    """Whether to run the compiled code too."""
    keep: Form | None = None
    """The form whose values each launch leaves in its tensors, in place of the back end's own."""
    retune: bool = True
    second_mark: bool = False
    observers: Sequence[Observer] = ()

    def run(self) -> Outcome:
        require_not_interpreted(self.fn)
        copies, marks = copy_inputs(self.inputs), Marks(self.second_mark)
        inspection = Inspection(backends.active(), self.time_limit, self.policy)
        if self.as_compiled:
            inspection.check_compiled(self.tolerance.for_any_tensor(), self.keep)
        try:
            with (
                preserved(self.fn, *copies, leave=copies) as kept,
                inspection.watching(*self.observers, marks, retune=self.retune),
                marks.applied(self.fn),
            ):
                outputs = as_tensors(returned := self.call(self.fn, copies), tr("Your function"))
                derived = returned if isinstance(returned, Derived) else None
                outcome = Outcome(outputs, inspection, copies, effects(kept, copies), derived)
        except Exception as error:
            if not isinstance(error, SetupError):
                self.policy.enforce(inspection.stopped)
            raise inspection.explained(error) from None
        self.policy.enforce(inspection.stopped)
        return outcome

    def again(self, **changes: Any) -> Outcome:
        """The same call with something changed, and without repeating its prints."""
        with contextlib.redirect_stdout(io.StringIO()):
            return replace(self, **{"as_compiled": False, **changes}).run()
