"""Tries whether a launch gives the same values with smaller tiles, before a message advises them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from npulab.checking.compare import Tolerance, compare
from npulab.checking.padding import rehearse
from npulab.errors import KernelError
from npulab.executor.time_limit import TimeLimit
from npulab.launch import Launch

_SECONDS = 5
_MOST_GRIDS = 16


def keep_values(launch: Launch, smaller: Mapping[str, int]) -> bool | None:
    """None if that is not known: a run could not be made to its end, or there are too many grids to try."""
    try:
        if (expected := _run(launch)) is None:
            return None
        changed, grids = launch.with_constants(**smaller), list(dict.fromkeys(_grids(launch, smaller)))
        for grid in grids[:_MOST_GRIDS]:
            found = _run(replace(changed, grid=grid))
            if found and not any(each.wrong.any() for each in compare(found, expected, Tolerance())):
                return True
    except KernelError:
        return None
    return False if len(grids) <= _MOST_GRIDS else None


def _grids(launch: Launch, smaller: Mapping[str, int]) -> Iterator[tuple[int, int, int]]:
    """A launcher may compute any axis of its grid from a tile's size, or none."""
    factors = [math.ceil(launch.constants[name] / size) for name, size in smaller.items()]
    for axes in itertools.product((None, 0, 1, 2), repeat=len(factors)):
        x, y, z = (
            size * math.prod(factor for factor, chosen in zip(factors, axes, strict=True) if chosen == axis)
            for axis, size in enumerate(launch.grid)
        )
        yield x, y, z


def _run(launch: Launch) -> list[torch.Tensor] | None:
    if not (memory := rehearse(launch, [TimeLimit(_SECONDS)])):
        return None
    return [torch.from_numpy(each.bytes).view(each.tensor.dtype) for each in memory.buffers if each.extent]
