"""Every chip that kernels are compiled and simulated for. A new chip of a known series is one row of `CHIPS`.

docs/npu-hosts.md and docs/ascend-950.md give the source of each figure.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from npulab import versions


@dataclass(frozen=True)
class Series:
    """What the chips with one design of core share."""

    buffers: Mapping[str, int] = field(hash=False)
    """The bytes in each memory of a core."""
    compilers: tuple[str, ...] = versions.COMPILERS
    """The releases of ascendnpu-ir that know it."""
    suffix: str = ""
    """Of the names of its programs in that package. Those with a suffix are installed on first request."""
    has_registers: bool = False
    """Whether vector code works on registers, and not on whole buffers. Triton-Ascend calls that "910_95"."""
    is_timed: bool = True
    """Whether we have measurements of it, and so a timing model."""

    def compiler_for(self, wanted: str) -> str:
        """A host's compiler may be older than the chip that is asked for. One that knows it then stands in."""
        return self.compilers[0] if wanted in {*versions.COMPILERS} - {*self.compilers} else wanted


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

    def missed(self, nbytes: float) -> float:
        """The share of so many distinct bytes that misses the L2: none if all fit, and all at twice that."""
        return min(max(nbytes / (self.l2_mib << 20) - 1, 0), 1)

    def memory_cycles(self, read: float, written: float) -> float:
        """The least time for this many distinct bytes."""
        missed = self.missed(read + written)
        cached = max(read / self.gbps.read, written / self.gbps.write)
        nanoseconds = (1 - missed) * cached + missed * (read + written) / self.gbps.memory
        return nanoseconds * self.megahertz / 1000


_A2_A3 = Series({"UB": 192 << 10, "L1": 512 << 10, "L0A": 64 << 10, "L0B": 64 << 10, "L0C": 128 << 10})
# Huawei's tables give the 910B4's rates for the L2. The others are fitted.
_OF_910B1, _OF_910B4 = Bandwidth(1840, 1840, 1080), Bandwidth(1060, 1190, 800)
_OF_910B4_1 = Bandwidth(1840, 1840, 1200)

_A5 = Series(
    {**_A2_A3.buffers, "UB": 248 << 10, "L0C": 256 << 10},
    compilers=("1.2.0",),
    suffix="-a5",
    has_registers=True,
    is_timed=False,
)
# Huawei publishes no rate for their L2. Each row has the memory's rate, the cube cores and the chips' names.
_ROWS_OF_950 = (
    ("950PR", 1600, {4: "950z", 28: "9579 957a 957b 957c 957d", 32: "9589 958a 958b 958c 958d"}),
    ("950PR", 1600, {36: "9599 959a 959b"}),
    ("950DT", 4000, {8: "950x 950y", 28: "9571 9572 9573 9574 9575 9576 9577 9578"}),
    ("950DT", 4000, {32: "9581 9582 9583 9584 9585 9586 9587 9588", 36: "9591 9592 9595 9596 95A1 95A2"}),
    # The first names of the 950PR.
    ("910", 1600, {4: "950z", 28: "9579 957b 957d", 32: "9581 9589 958a 958b", 36: "9599"}),
)

# Where CANN's platform files say 1,500 MHz, npu-smi and the profiler report 1,650 on the device.
CHIPS = {
    chip.name: chip
    for chip in (
        Chip("Ascend910B1", _A2_A3, 24, 1850, 192, _OF_910B1),
        Chip("Ascend910B2", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910B2C", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910B3", _A2_A3, 20, 1800, 192, _OF_910B1),
        Chip("Ascend910B4", _A2_A3, 20, 1650, 96, _OF_910B4),
        Chip("Ascend910B4-1", _A2_A3, 20, 1650, 168, _OF_910B4_1),
        Chip("Ascend910_9362", _A2_A3, 20, 1650, 168, _OF_910B1),
        Chip("Ascend910_9363", _A2_A3, 20, 1650, 168, _OF_910B4, compiled_as="Ascend910_9362"),
        Chip("Ascend910_9372", _A2_A3, 20, 1800, 192, _OF_910B1),
        Chip("Ascend910_9381", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910_9382", _A2_A3, 24, 1800, 192, _OF_910B1),
        Chip("Ascend910_9391", _A2_A3, 24, 1850, 192, _OF_910B1),
        Chip("Ascend910_9392", _A2_A3, 24, 1850, 192, _OF_910B1),
        *(
            Chip(f"Ascend{model}_{number}", _A5, cores, 1650, 128, Bandwidth(gbps, gbps, gbps))
            for model, gbps, sizes in _ROWS_OF_950
            for cores, numbers in sizes.items()
            for number in numbers.split()
        ),
    )
}
DEFAULT = CHIPS["Ascend910B3"]
_targets = [DEFAULT]
"""No context variable, because a launch from another thread is for the same chip. Public calls take turns."""


def find(name: str) -> Chip:
    """The name may be given without "Ascend", and in any case."""
    for chip in CHIPS.values():
        if str(name).lower().removeprefix("ascend") == chip.name.lower().removeprefix("ascend"):
            return chip
    raise ValueError(f"npulab knows no chip {name!r}. Choose from: {', '.join(CHIPS)}.")


def nearest(name: str, cube_cores: int) -> Chip:
    """This chip if the timing model knows it, and otherwise the first such whose number of cores is nearest."""
    timed = [chip for chip in CHIPS.values() if chip.series.is_timed]
    return min(timed, key=lambda chip: (chip.name != name, abs(chip.cube_cores - cube_cores)))


def of_device(name: str, cube_cores: int) -> Chip:
    """The chip that stands for an NPU: itself, or else the nearest, and of the same model if we know that."""
    same_model = [
        chip for chip in CHIPS.values() if name.startswith("Ascend950") and chip.name[:11] == name[:11]
    ]
    closest = min(same_model, key=lambda chip: abs(chip.cube_cores - cube_cores), default=None)
    return CHIPS.get(name) or closest or nearest(name, cube_cores)


def target() -> Chip:
    """The chip that kernels are compiled for."""
    return _targets[-1]


def timed_target() -> Chip:
    """The nearest chip that has a timing model. The course's limits and broken kernels are for such a chip."""
    return nearest(target().name, target().cube_cores)


def choose(chip: Chip) -> None:
    """Makes it the target wherever no other is asked for."""
    _targets[0] = chip


@contextmanager
def targeting(name: str | None) -> Iterator[None]:
    """In the block, that chip is the target. None leaves the target as it is."""
    _targets.append(target() if name is None else find(name))
    try:
        yield
    finally:
        _targets.pop()
