"""Refuses an answer that torch computed in place of the kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from npulab.capture import kernels
from npulab.capture.operators import Listener, TorchCall, recording
from npulab.course.exercises.spec import Exercise
from npulab.errors import KernelError
from npulab.language import tr
from npulab.launch import require_launches
from npulab.pytorch.tensors import storage_key, tensors_in
from npulab.usercode.introspection import name_of
from npulab.usercode.location import quote_caller

_FACTS = (
    "__get__ __set__ __len__ __repr__ __format__ __hash__ data_ptr dim ndimension element_size is_contiguous "
    "is_floating_point is_complex numel nelement size storage_offset stride untyped_storage get_device"
)
_ALLOCATION = (
    "empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full zero_ fill_ requires_grad_ "
    "backward grad"
)
_ALWAYS = frozenset(f"{_FACTS} {_ALLOCATION}".split())
# These are harmless as long as they give a view of the same memory.
_VIEW_NAMES = (
    "__getitem__ view view_as reshape reshape_as flatten ravel unflatten squeeze unsqueeze expand expand_as "
    "t transpose permute movedim narrow select as_strided detach contiguous to cpu chunk split unbind"
)
_VIEWS = frozenset(_VIEW_NAMES.split())


class _NoTorchMath(Listener):
    def __init__(self, allowed: Sequence[str]) -> None:
        self.allowed = _ALWAYS.union(allowed)
        self.passed: list[torch.Tensor] = []
        """Every tensor that was passed to a kernel."""

    def kernel(self, call: kernels.KernelCall, proceed: kernels.Proceed) -> Any:
        self.passed += call.tensors
        return proceed()

    def function(self, call: TorchCall, proceed: kernels.Proceed) -> Any:
        result, name, operands = proceed(), call.name, call.tensors
        # An autotuner's own torch calls, such as its statistics, are not the learner's.
        if name in self.allowed or not operands or kernels.work.get() or _is_own_operator(call.func):
            return result
        if name in _VIEWS and all(
            storage_key(view) == storage_key(operands[0]) for view in tensors_in(result)
        ):
            return result
        raise KernelError(
            "no-kernel",
            tr(
                "Here torch works on the data ({name}), and in this exercise that is the kernel's job.\n{quote}\n"
                "Outside the kernel, use torch only to allocate, to take views, and to read shapes and strides."
            ).format(name=name.strip("_"), quote=quote_caller()),
        )


def _is_own_operator(func: Any) -> bool:
    """One that the learner registered with `torch.library`."""
    qualified = getattr(func, "_qualified_op_name", None) or getattr(func, "_name", "")
    return "::" in qualified and not qualified.startswith(("aten::", "prims::"))


def guarded_call(exercise: Exercise, fn: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    with recording(guard := _NoTorchMath(exercise.torch_allowed)):
        result = fn(*inputs)
    require_launches(guard.passed, name_of(fn), advice=tr("The result must come from one."))
    storages = {storage_key(tensor) for tensor in guard.passed}
    # Torch functions that the exercise allows may finish a kernel's partial results.
    for output in () if exercise.torch_allowed else tensors_in(result):
        if output.untyped_storage().nbytes() and storage_key(output) not in storages:
            raise KernelError(
                "no-kernel", tr("Your function returns a tensor that was never passed to a kernel.")
            )
    return result
