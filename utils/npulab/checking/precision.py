"""A second opinion on floats that differ from the reference's: the reference itself may be the inexact one."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from npulab.checking.compare import Comparison, same
from npulab.pytorch.tensors import copy_inputs, map_tensors

PERTURBATION = 1e-6
"""Eight units in the last place of a float32, which is the precision that kernels accumulate in."""
_SPAN = 256
"""How many perturbations long the line is along which a slope is measured."""
_DIRECTIONS, _MARGIN = 3, 2
_SHAKE = 0.01
"""A change of the inputs after which the reference's rounding errors are other ones, and any other error is alike."""

Reference = Callable[[Sequence[Any]], list[torch.Tensor]]


@dataclass(frozen=True)
class Precise:
    values: list[torch.Tensor]
    """The reference's results, computed on the host in float64 if it can be."""
    noise: list[torch.Tensor]
    """How far each element moves when the inputs are perturbed. It is large where terms cancel."""
    other_errors: list[torch.Tensor]
    """How far the reference is from its own run in float64, on slightly other inputs."""

    def excuse(self, comparison: Comparison, position: int) -> Comparison:
        exact, wrong, expected = self.values[position], comparison.wrong, comparison.expected.double()
        if exact.shape != expected.shape:
            return comparison
        errors = (expected - exact)[wrong].nan_to_num(0, 0, 0)
        change = (self.other_errors[position][wrong] - errors).nan_to_num(0, 0, 0)
        if change.abs().sum() < 10 * _SHAKE * errors.abs().sum():
            exact = expected  # This is no rounding. In float64 it is another function, as with finfo(x.dtype).eps.
        allowed = comparison.allowed(exact) + _MARGIN * self.noise[position]
        return replace(comparison, wrong=wrong & ~((comparison.actual.double() - exact).abs() <= allowed))


def evaluate(reference: Reference, inputs: Sequence[Any]) -> Precise | None:
    """None, which excuses nothing, if the reference cannot run on the host, or has a state."""
    # A reference that holds float32 weights of its own cannot take float64.
    for dtype in (torch.float64, None):
        with (
            contextlib.suppress(Exception),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            return _evaluate(reference, copy_inputs(inputs, "cpu"), dtype)
    return None


def _evaluate(reference: Reference, inputs: Sequence[Any], dtype: torch.dtype | None) -> Precise | None:
    def run(inputs: Sequence[Any]) -> list[torch.Tensor]:
        with torch.random.fork_rng(devices=[]):
            return [result.double() for result in reference(copy_inputs(inputs))]

    values = run(_perturbed(inputs, dtype))
    noise = [torch.zeros_like(value) for value in values]
    for direction in range(_DIRECTIONS):
        # Both ends of the line lie on one side of an input that is exactly at a threshold or a tie, so that
        # jump does not count. A jump between them is divided by the length of the line.
        near, far = (run(_perturbed(inputs, dtype, n * PERTURBATION, direction)) for n in (1, 1 + _SPAN))
        slopes = (((b - a) / _SPAN).abs_().nan_to_num_(0, 0) for a, b in zip(near, far, strict=True))
        noise = list(map(torch.maximum, noise, slopes))
    shaken = _perturbed(inputs, None, _SHAKE)
    other_errors = list(map(torch.sub, run(shaken), run(_perturbed(shaken, dtype))))
    has_no_state = all(same(*pair).all() for pair in zip(values, run(_perturbed(inputs, dtype)), strict=True))
    return Precise(values, noise, other_errors) if has_no_state else None


def _perturbed(inputs: Sequence[Any], dtype: torch.dtype | None, size: float = 0, direction: int = 0) -> Any:
    """Each float changed by about the share `size`, and then in `dtype` or in its own."""
    generator = torch.Generator().manual_seed(direction)

    def perturb(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_floating_point():
            return tensor
        wide = tensor.detach().double()
        if size:
            # No step is near 0, where a reference that converts to float32 would round it away.
            steps = torch.rand(tensor.shape, generator=generator, device="cpu").mul_(2).sub_(1)
            wide = wide.addcmul(wide, steps + steps.sign() / 2, value=size)
        return wide.to(dtype or tensor.dtype).requires_grad_(tensor.requires_grad)

    return map_tensors(perturb, inputs)
