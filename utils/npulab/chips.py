"""Every chip that kernels are compiled and simulated for. A new chip of a known series is one row of `CHIPS`.

docs/npu-hosts.md gives the source of each figure.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Series:
    """What the chips with one design of core share."""

    buffers: Mapping[str, int] = field(hash=False)
    """The bytes in each memory of a core."""


@dataclass(frozen=True)
class Bandwidth:
    """Of all cores together, in GB/s."""

    read: int
    """For data that fits the L2. Writes have a path of their own."""
    write: int
    memory: int
    """Reads and writes together, for data that does not fit the L2."""


@dataclass(frozen=True)
class Chip:
    name: str
    series: Series
    cube_cores: int
    megahertz: int
    l2_mib: int
    gbps: Bandwidth
    compiled_as: str = ""
    """The chip with the same cores that stands for it, if the compilers do not know its name."""

    @property
    def vector_cores(self) -> int:
        return 2 * self.cube_cores

    @property
    def target(self) -> str:
        """The name that Huawei's compiler is given."""
        return self.compiled_as or self.name

    def memory_cycles(self, read: float, written: float) -> float:
        """The least time for this many distinct bytes. No byte misses the L2 if all fit, and all do at twice that."""
        missed = min(max((read + written) / (self.l2_mib << 20) - 1, 0), 1)
        cached = max(read / self.gbps.read, written / self.gbps.write)
        nanoseconds = (1 - missed) * cached + missed * (read + written) / self.gbps.memory
        return nanoseconds * self.megahertz / 1000


_A2_A3 = Series({"UB": 192 << 10, "L1": 512 << 10, "L0A": 64 << 10, "L0B": 64 << 10, "L0C": 128 << 10})
# Huawei's tables give the L2's rates for these two chips, and the rate beyond it is fitted.
_OF_910B1, _OF_910B4 = Bandwidth(1660, 1700, 1080), Bandwidth(1060, 1190, 800)

# Where CANN's platform files say 1,500 MHz, npu-smi and the profiler report 1,650 on the device.
CHIPS = {
    chip.name: chip
    for chip in (
        Chip("Ascend910B1", _A2_A3, 24, 1850, 192, _OF_910B1),
        Chip("Ascend910B2", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910B2C", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910B3", _A2_A3, 20, 1800, 192, _OF_910B1),
        Chip("Ascend910B4", _A2_A3, 20, 1650, 96, _OF_910B4),
        Chip("Ascend910B4-1", _A2_A3, 20, 1650, 168, _OF_910B1),
        Chip("Ascend910_9362", _A2_A3, 20, 1650, 168, _OF_910B1),
        Chip("Ascend910_9363", _A2_A3, 20, 1650, 168, _OF_910B4, compiled_as="Ascend910_9362"),
        Chip("Ascend910_9372", _A2_A3, 20, 1800, 192, _OF_910B1),
        Chip("Ascend910_9381", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910_9382", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910_9391", _A2_A3, 24, 1850, 192, _OF_910B1),
        Chip("Ascend910_9392", _A2_A3, 24, 1850, 192, _OF_910B1),
    )
}
DEFAULT = CHIPS["Ascend910B3"]


def find(name: str) -> Chip:
    """The name may be given without "Ascend", and in any case."""
    for chip in CHIPS.values():
        if str(name).lower().removeprefix("ascend") == chip.name.lower().removeprefix("ascend"):
            return chip
    raise ValueError(f"npulab knows no chip {name!r}. Choose from: {', '.join(CHIPS)}.")


def nearest(name: str, cube_cores: int) -> Chip:
    """This chip if we know it, and otherwise the first whose number of cores is nearest."""
    return CHIPS.get(name) or min(CHIPS.values(), key=lambda chip: abs(chip.cube_cores - cube_cores))
