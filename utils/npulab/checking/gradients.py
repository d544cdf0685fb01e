"""`backward=True`: a function and its backward pass as one function, so that every check covers both."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from npulab.capture.operators import paused
from npulab.checking.compare import as_tensors, output_name, same
from npulab.errors import KernelError
from npulab.language import tr
from npulab.pytorch.tensors import tensors_in
from npulab.usercode.introspection import Function, name_of, require_launcher

_SEED = 0x6AD1E27
"""With a common seed, the gradient could equal an input that the user drew. A norm's gradient is then 0."""


class Derived(tuple[torch.Tensor, ...]):
    """A function's results, and then the gradient of each input that requires one."""

    names: list[str]
    differentiable: list[bool]
    """For each result."""
    missing: list[str]
    """The names of the gradients that were None. They count as zeros, as they do for autograd."""
    overwritten: list[str]
    """What the backward pass changed, although autograd or the caller still needs it."""

    def require_same_graph(self, reference: "Derived") -> None:
        """Otherwise the two sets of gradients belong to different losses."""
        yours, right = self.differentiable, reference.differentiable
        if len(yours) != len(right):
            message = tr("Your function returned {count} tensors, and torch {expected}.")
            raise KernelError("mismatch", message.format(count=len(yours), expected=len(right)))
        if not any(right):
            raise ValueError("With backward=True, some result of the reference must require a gradient.")
        for name, has, should in zip(self.names, yours, right, strict=False):
            if has and not should:
                message = tr(
                    "Autograd can differentiate {name} of your function, and not of the reference. Pass it to "
                    "ctx.mark_non_differentiable, or return it detached."
                )
            elif should and not has:
                message = tr(
                    "Autograd cannot differentiate {name}: it has no grad_fn. Autograd does not see what a kernel "
                    "computes, so launch it from a torch.autograd.Function, and call that with .apply. If this "
                    "result needs no gradient, detach it in the reference too."
                )
            else:
                continue
            raise KernelError("mismatch", message.format(name=name))


class WithBackward:
    def __init__(self, fn: Function, named_by: Function, dtypes: dict[int, torch.dtype]) -> None:
        self.fn, self.__name__, self._named_by, self._dtypes = fn, name_of(fn), named_by, dtypes
        self.strided = False
        """Whether the results' gradients are not contiguous, as after a transpose or a slice."""

    def __call__(self, *inputs: Any) -> Derived:
        with paused():
            leaves = dict(_leaves(inputs, self.fn, self._named_by))
        if not leaves:
            raise ValueError(
                "With backward=True, some input must require a gradient. Call x.requires_grad_() on each input "
                "whose gradient you want compared."
            )
        # One thread, so that an error in the backward pass finds the user's lines and our context.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            returned = self.fn(*inputs)
            with paused():
                before, results = as_tensors(returned, self.__name__), list(tensors_in(returned))
                live = {n: each for n, each in enumerate(results) if each.requires_grad}
                given = {n: self._gradient(n, each) for n, each in live.items()}
                # Given tensors, `grad` would switch off torch's function modes, and so an exercise's guard.
                ends = [list(map(get_gradient_edge, each.values())) for each in (live, leaves)]
            found = _differentiate(ends[0], ends[1], list(given.values())) if live else ()
        with paused():
            names = [output_name(n, len(results)) for n in range(len(results))]
            overwritten = [
                tr("the gradient of {name}").format(name=names[n])
                for n, each in given.items()
                if not torch.equal(each, self._gradient(n, live[n]))
            ]
            for n, now in enumerate(as_tensors(results, "")):
                if not same(before[n], now).all():
                    results[n] = before[n]
                    overwritten.append(names[n])
            gradients = {name: each for name, each in zip(leaves, found, strict=False) if each is not None}
            dense = (
                gradients[n].to_dense() if n in gradients else torch.zeros_like(leaves[n]) for n in leaves
            )
            derived = Derived([*results, *dense])
        derived.names, derived.differentiable = [*names, *leaves], [n in live for n in range(len(results))]
        derived.missing, derived.overwritten = [n for n in leaves if n not in gradients], overwritten
        return derived

    def _gradient(self, position: int, result: torch.Tensor) -> torch.Tensor:
        """The same values for both functions, also when the reference runs again in float64."""
        if self.fn is not self._named_by:
            self._dtypes[position] = result.dtype
        generator = torch.Generator().manual_seed(_SEED + position)
        values = torch.randn(result.shape, generator=generator, dtype=torch.float32, device="cpu")
        values = values.to(self._dtypes.get(position, result.dtype)).to(result.device, result.dtype)
        if not self.strided:
            return values
        axes = list(reversed(range(values.dim())))
        transposed = values.permute(axes).contiguous().permute(axes)
        return torch.stack([values, -values], dim=-1)[..., 0] if transposed.is_contiguous() else transposed


def with_backward(fn: Function, reference: Function) -> tuple[WithBackward, WithBackward]:
    require_launcher(fn, "The first argument")
    require_launcher(reference, "The reference")
    dtypes: dict[int, torch.dtype] = {}
    return WithBackward(fn, reference, dtypes), WithBackward(reference, reference, dtypes)


def _differentiate(
    results: list[GradientEdge], leaves: list[GradientEdge], given: list[torch.Tensor]
) -> Sequence[torch.Tensor | None]:
    try:
        return torch.autograd.grad(results, leaves, given, allow_unused=True)
    except RuntimeError as error:
        if not re.match(r"[Ff]unction \S+ returned ", str(error)):
            raise
        message = tr(
            "Autograd refuses what the backward pass returned: {error}\nReturn one value for each argument of the "
            "forward pass, in the same order: a gradient of that argument's shape, or None if it has none."
        )
        raise KernelError("mismatch", message.format(error=str(error))) from None


def _leaves(inputs: Sequence[Any], *functions: Function) -> Iterator[tuple[str, torch.Tensor]]:
    """Each tensor that requires a gradient, with words for that gradient."""
    for position, value in enumerate(inputs):
        label = next(filter(None, (_parameter(each, position) for each in functions)), "")
        tensors = list(tensors_in(value))
        for number, tensor in enumerate(tensors):
            name = tr("input {position}").format(position=position) + (f" ({label})" if label else "")
            if len(tensors) > 1:
                name = tr("tensor {number} in {name}").format(number=number, name=name)
            if tensor.requires_grad:
                yield tr("the gradient of {name}").format(name=name), tensor


def _parameter(function: Function, position: int) -> str:
    with contextlib.suppress(ValueError, IndexError):  # A builtin has no signature.
        parameter = list(inspect.signature(function).parameters.values())[position]
        return parameter.name if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
    return ""
