"""What `npu` and `cuda` share: a device cannot be watched, so an observed launch is rehearsed first."""

import functools
import math
import os
from dataclasses import replace
from typing import Any

import torch

from npulab.backends.base import Backend
from npulab.capture import kernels
from npulab.errors import Explained, Unavailable
from npulab.executor.evaluate import MissingOperation
from npulab.executor.observer import Observer
from npulab.executor.ttir.launcher import execute
from npulab.language import tr
from npulab.launch import BLOCKIFY, Launch, OwnFault, own_stage
from npulab.pytorch.tensors import tensors_in
from npulab.triton_ascend import diagnostics, installation, patches
from npulab.triton_ascend.frontend import FrontEnd
from npulab.usercode.location import quote_caller

MAX_REHEARSED_BYTES = 128 << 20


class DeviceBackend(Backend):
    rehearses = True
    front_end_decides = True
    """Whether a kernel that our front end refuses is wrong. False where it stands in for the host's."""

    def __init__(self) -> None:
        super().__init__()
        patches.on_call.insert(0, self._intercept)

    @functools.cached_property
    def front_end(self) -> FrontEnd:
        """The Triton-Ascend that describes each launch to the observers."""
        return FrontEnd(installation.ours())

    def _intercept(self, call: patches.Call, proceed: kernels.Proceed) -> Any:
        if not self.observers:
            return proceed()
        if not call.warmup:
            # An autotuner repeats each configuration hundreds of times.
            if not call.repeated:
                with torch._C.DisableTorchFunction():
                    self._show(call)
            if self.skipping:
                return None
        if not self.speaks_ascend:
            call.kwargs.pop("multibuffer", None)  # It is there for Huawei's compiler, which has now seen it.
        return proceed()

    def _show(self, call: patches.Call) -> None:
        """Shows the observers the launch, or tells those who miss some of it why. Either may stop it."""
        watchers = self.observers
        try:
            launch = self._describe(call)
            with own_stage():
                for observer in self.observers:
                    observer.launch(launch)
                watchers = [observer for observer in self.observers if observer.reads_memory]
                if watchers and not self.skipping:
                    _rehearse(launch, watchers)
        except (Unavailable, MissingOperation, OwnFault) as gap:
            for observer in watchers:
                observer.unobserved(call.name, str(gap))

    def _describe(self, call: patches.Call) -> Launch:
        sizes, bound = call.grid_size(), {**call.kwargs, **call.arguments()}
        x, y, z, *_ = *sizes, 1, 1
        try:
            launch = self.front_end.describe(call.kernel, (x, y, z), bound)
        except Explained as gap:
            raise Unavailable(str(gap)) from gap
        except Exception as refusal:
            if self.front_end_decides or diagnostics.could_abort(refusal) or not call.compiles():
                raise
            reason = tr("the host's Triton compiles it, and npulab's Triton-Ascend {version} does not")
            raise Unavailable(reason.format(version=self.front_end.source.version)) from refusal
        # Releases differ in whether they map a large grid onto the cores unless they are told.
        is_known = self.front_end_decides or "TRITON_ALL_BLOCKS_PARALLEL" in os.environ
        is_mapped = BLOCKIFY in launch.ir.compiler_flags
        if math.prod(sizes) > diagnostics.MAX_PROGRAMS and is_known and not is_mapped:
            raise diagnostics.grid_limit(sizes, quote_caller())
        return replace(launch, tuning=call.tuning)


def _rehearse(launch: Launch, observers: list[Observer]) -> None:
    storages = {tensor.untyped_storage() for tensor in tensors_in(dict(launch.arguments))}
    if sum(storage.nbytes() for storage in storages) > MAX_REHEARSED_BYTES:
        raise Unavailable(tr("its tensors take more than {mib} MiB").format(mib=MAX_REHEARSED_BYTES >> 20))
    execute(launch, observers, rehearsal=True)
