"""An Ascend NPU, through torch_npu and the host's Triton-Ascend.

It uses only their documented calls, so it refuses no release and no chip. It is written against their source,
and tested against a stand-in. It has not run on a device.
"""

import functools
import os

import torch
import torch_npu

from npulab import chips
from npulab.backends import trial
from npulab.backends.device import DeviceBackend
from npulab.errors import SetupError
from npulab.language import tr
from npulab.system import cann
from npulab.triton_ascend import installation, patches
from npulab.triton_ascend.frontend import FrontEnd

DEVICE_VARIABLE = "TILE_FWK_DEVICE_ID"
"""PyPTO's own name for the choice of device. Triton and torch follow it here, so that all agree."""


class NpuBackend(DeviceBackend):
    name = "npu"

    def __init__(self) -> None:
        super().__init__()
        stack, index = cann.stack(), _chosen_device()
        torch_npu.npu.set_device(index)
        os.environ[DEVICE_VARIABLE] = str(index)
        self.device = torch.device("npu", index)
        self.device_name = torch_npu.npu.get_device_name(index)
        self.compiler = stack.compiler
        self.triton = installation.load_hosts(stack.triton_ascend)
        self.blind = patches.install()
        self.cube_cores, self.vector_cores = patches.core_counts(index)
        self.own_chip = chips.of_device(self.device_name, self.cube_cores)
        chips.choose(self.own_chip)

    @property
    def compiles_for_ascend(self) -> bool:  # type: ignore[override]
        """The host's compiler can say nothing of a chip of another series."""
        return chips.target().series == self.own_chip.series

    @functools.cached_property
    def front_end(self) -> FrontEnd:
        """The host's if it passes the trial, since the device runs what that makes. Otherwise ours."""
        hosts = FrontEnd(self.triton)
        self.front_end_decides = not trial.remembered_failure(hosts, self.compiler)
        if self.front_end_decides:
            return hosts
        hosts.worker.stop()
        return FrontEnd(installation.ours())

    @property
    def remarks(self) -> tuple[str, ...]:
        found = [cann.novelty()]
        if front_end := vars(self).get("front_end"):
            hosts = tr("IR from the host's Triton-Ascend {version}")
            ours = tr("IR from npulab's Triton-Ascend {version}, and not from the host's")
            found.append((hosts if self.front_end_decides else ours).format(version=front_end.source.version))
        if self.chip == self.own_chip.name != self.device_name:
            found.append(
                tr("inspected for the {chip}, the nearest chip that npulab knows").format(chip=self.chip)
            )
        return tuple(filter(None, found))

    def synchronize(self) -> None:
        torch_npu.npu.synchronize(self.device)


def _chosen_device() -> int:
    count = torch_npu.npu.device_count()
    chosen = os.environ.get(DEVICE_VARIABLE, "").strip()
    if not chosen:
        return torch_npu.npu.current_device() if torch_npu.npu.is_initialized() else 0
    if not chosen.isdecimal() or int(chosen) >= count:
        problem = tr("{variable} is {chosen!r}, and this process sees NPUs 0 to {last}.")
        raise SetupError(problem.format(variable=DEVICE_VARIABLE, chosen=chosen, last=count - 1))
    return int(chosen)
