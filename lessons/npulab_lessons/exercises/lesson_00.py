"""The exercises of 00_start_here. Its kernels have no mask, so every tile is a power of two."""

from collections.abc import Iterator

import torch

from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_PART = 16384
"""The elements that `to_kelvin` gives to one launch."""


def _temperatures() -> Iterator[Case]:
    yield Case(tr("a few temperatures"), torch.tensor([0.0, 10.0, 100.0, -40.0]))
    yield Case(tr("many temperatures"), 20 * torch.randn(1024))


def _days() -> Iterator[Case]:
    for name, n in {tr("a few temperatures"): 4, tr("many temperatures"): 1024}.items():
        low = torch.randint(-10, 20, (n,)).float() + torch.arange(n) / 2
        yield Case(name, low + torch.randint(1, 15, (n,)), low)


def _long_records() -> Iterator[Case]:
    yield Case(tr("a few temperatures"), 20 * torch.randn(4))
    yield Case(tr("too many for one tile"), 20 * torch.randn(4 * _PART))


EXERCISES = [
    Exercise("00-fahrenheit", tr("your first kernel"), lambda celsius: celsius * 1.8 + 32, _temperatures),
    Exercise("00-spread", tr("a second input"), torch.sub, _days),
    Exercise("00-kelvin", tr("make it fit"), lambda celsius: celsius + 273.15, _long_records),
]
