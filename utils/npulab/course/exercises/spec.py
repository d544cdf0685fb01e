"""How an exercise is described."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npulab.checking.compare import Setting
    from npulab.course.exercises.budgets import Budget, TimeToBeat


class Case:
    """One set of inputs, on the host, under a name that tells a learner what is awkward about it."""

    def __init__(self, name: str, *inputs: Any) -> None:
        self.name, self.inputs = name, inputs


@dataclass(frozen=True)
class Exercise:
    id: str
    """Such as "01-relu". Saved notebooks hold it, so it never changes."""
    title: str
    reference: Callable[..., Any]
    cases: Callable[[], Iterable[Case]]
    """Draws from torch's random generator, which is seeded anew for each check. Simplest case first."""
    budgets: "Sequence[Budget]" = ()
    timed: "TimeToBeat | None" = None
    rtol: "Setting" = None
    atol: "Setting" = None
    off_by_one: "Setting" = None
    """As in `lab.check`. Each of these three is one value for all results, or a list with one for each."""
    torch_allowed: Sequence[str] = ()
    """Torch functions that the answer may apply to data, such as "contiguous", beside views and allocation."""
    in_place: bool = False
    """Whether the answer may change its inputs."""
    on_host: bool = False
    """Whether the inputs stay on the host on every back end, as `pypto.function` needs them."""
    also_on: str | None = None
    """A second chip, for which each case is checked too."""
    ascend_only: str | None = None
    """A feature that the answer needs and upstream Triton lacks."""
    backward: bool = False
    """As in `lab.check`: the answer's gradients count too. Its cases have inputs that require one."""
