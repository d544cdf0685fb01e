"""Triton as a kernel language."""

import functools
from typing import Any

from npulab.capture import kernels
from npulab.language import tr

TRITON = kernels.Language("Triton", on_executor=True, rehearsed=tr("bounds and races checked on the host"))


def dispatch(call: Any, proceed: kernels.Proceed) -> Any:
    """Announces a `patches.Call`. A warm-up only compiles, and so is no launch."""
    if call.warmup or not kernels.is_watched():
        return proceed()
    from npulab.pytorch.tensors import tensors_in  # Importing torch would pick the back end.

    # `triton.reinterpret` wraps a tensor.
    tensors = tensors_in([getattr(each, "base", each) for each in (*call.args, *call.kwargs.values())])

    def again() -> functools.partial[Any]:
        return functools.partial(call.kernel[call.grid_size()], *call.args, **call.kwargs)

    return kernels.dispatch(kernels.KernelCall(call.name, TRITON, [*tensors], again, call.tuning), proceed)
