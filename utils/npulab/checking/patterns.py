"""Plain patterns in wrong values: a factor, an offset, a shift, one value, or one end of an axis."""

from collections.abc import Iterator

import torch

from npulab.checking.compare import Comparison
from npulab.language import tr

_FEWEST = 3
"""Fewer different values than this can fit any pattern by chance."""
_SAMPLE, _SHIFTS_TRIED, _SHORTEST_START = 1 << 14, 8, 8


def patterns(comparison: Comparison) -> list[str]:
    """At most one for the values, and one for their places. Each holds for all of the wrong elements."""
    if int(comparison.wrong.sum()) < _FEWEST:
        return []
    return [*filter(None, [next(_of_values(comparison), ""), next(_of_places(comparison.wrong), "")])]


def _of_values(comparison: Comparison) -> Iterator[str]:
    wrong, expected = comparison.wrong, comparison.expected
    yours, right = comparison.actual[wrong].double(), expected[wrong].double()

    def fits(values: torch.Tensor, model: torch.Tensor) -> bool:
        return bool(((values - model).abs() <= comparison.allowed(model)).all())

    if (yours == yours[0]).all():
        yield tr("Every wrong value is {value:.7g}.").format(value=yours[0].item())
    if len(right[:_SAMPLE].unique()) < _FEWEST or not (yours.isfinite() & right.isfinite()).all():
        return
    # An error near the tolerance would fit a factor or an offset that means nothing.
    if ((yours - right).abs() > 4 * comparison.allowed(right)).double().mean() < 0.5:
        return
    factor, offset = (yours @ right / (right @ right)).item(), (yours - right).median().item()
    if fits(yours / factor, right):
        yield tr("Every wrong value is {factor:.4g} times torch's.").format(factor=factor)
    if fits(yours, right + offset):
        yield tr("Every wrong value is off by the same amount: {offset:+.4g}.").format(offset=offset)
    if wrong.dim() > 1 and wrong.shape[-1] == wrong.shape[-2] and fits(yours, expected.mT[wrong].double()):
        yield tr("Your result is the transpose of torch's.")
    where = wrong.nonzero()
    central = int(
        (where - where.double().mean(0)).abs().sum(1).argmin()
    )  # At an edge, any value may come in.
    middle = where[central].tolist()
    for axis, size in enumerate(wrong.shape):
        line = expected[(*middle[:axis], slice(None), *middle[axis + 1 :])].double()
        equal = (line - yours[central]).abs() <= comparison.allowed(line)
        for shift in sorted((equal.nonzero()[:, 0] - middle[axis]).tolist(), key=abs)[:_SHIFTS_TRIED]:
            inside = (where[:, axis] + shift >= 0) & (where[:, axis] + shift < size)
            shifted = expected.roll(-shift, axis)[wrong].double()[inside]
            is_most = inside.double().mean() > 0.5 and len(shifted[:_SAMPLE].unique()) >= _FEWEST
            if is_most and fits(yours[inside], shifted):
                yield tr("The values are shifted: where yours{here} is wrong, it is torch's{there}.").format(
                    here=_index(wrong.dim(), axis, "i"),
                    there=_index(wrong.dim(), axis, f"i {'+' if shift > 0 else '-'} {abs(shift)}"),
                )


def _of_places(wrong: torch.Tensor) -> Iterator[str]:
    for axis, size in enumerate(wrong.shape):
        start = int(wrong.movedim(axis, 0).reshape(size, -1).any(1).byte().argmax())
        rest = wrong.narrow(axis, start, size - start)
        if start < _SHORTEST_START or rest.sum() < 0.9 * rest.numel():
            continue
        if size - start < start:
            text = tr("Only the tail is wrong: {rest}, after {start:,} that are right.")
        else:
            text = tr("The first {start:,} are right, and {rest} is wrong.")
        yield text.format(start=start, rest=_index(wrong.dim(), axis, f"{start}:"))


def _index(rank: int, axis: int, text: str) -> str:
    return f"[{', '.join(text if each == axis else ':' for each in range(rank))}]"
