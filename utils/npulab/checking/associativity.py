"""Tests a scan's combine function on the values that it really gets."""

from collections import Counter
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from npulab.errors import KernelError
from npulab.executor.dtypes import is_float
from npulab.executor.observer import Combine, Observer
from npulab.language import tr
from npulab.mlir.ir import Op

_TRIPLES = 256
_TILES = 8
"""How many of a scan's tiles are tested. Made-up values could break a function that is right for real ones."""


class AssociativityCheck(Observer):
    def __init__(self) -> None:
        self.tested: Counter[Op] = Counter()

    def combine(self, op: Op, combine: Combine, tiles: Sequence[np.ndarray]) -> None:
        length = tiles[0].shape[-1]
        self.tested[op] += 1
        if length < 3 or self.tested[op] > _TILES:
            return
        rows = [tile.reshape(-1, length) for tile in tiles]
        count = len(rows[0]) * (length - 2)
        row, at = np.divmod(np.linspace(0, count - 1, min(count, _TRIPLES)).astype(int), length - 2)
        a, b, c = ([values[row, at + step] for values in rows] for step in range(3))
        ab, bc = combine(a, b), combine(b, c)
        left, right = combine(ab, c), combine(a, bc)
        gaps = np.max([_gap(*parts) for parts in zip(left, right, a, b, c, ab, bc, strict=True)], axis=0)
        # A NaN has no order, so a function that compares may group it either way.
        gaps[np.any([x != x for x in (*a, *b, *c)], axis=0)] = 0
        if gaps.max() > 1:
            a_, b_, c_, left_, right_ = (_show(state, int(gaps.argmax())) for state in (a, b, c, left, right))
            raise KernelError(
                "non-associative",
                tr(
                    "This scan's combine function f is not associative. With a = {a}, b = {b} and c = {c} from your "
                    "data, f(f(a, b), c) is {left} but f(a, f(b, c)) is {right}.\n{quote}\nA scan may group its "
                    "elements in any way. For a recurrence such as h = decay * h + x, scan pairs (decay, x), and "
                    "combine them as (d1 * d2, x1 * d2 + x2)."
                ).format(a=a_, b=b_, c=c_, left=left_, right=right_, quote=op.quote()),
            )


def _gap(left: np.ndarray, right: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """The difference between two groupings, as a multiple of what rounding could explain."""
    if not is_float(left.dtype):
        return 2.0 * (left != right)
    wide = [np.nan_to_num(x.astype(np.float64), nan=0, posinf=0, neginf=0) for x in (left, right, *others)]
    precision = ml_dtypes.finfo(left.dtype)
    # Rounding errors scale with the typical value too: log(exp(a) + exp(b)) is inexact near 0.
    size = np.max(np.abs(wide), axis=0)
    rounding = max(4 * float(precision.eps), 1e-4) * (size + np.median(size)) + float(precision.tiny)
    return np.where(np.isfinite(left) & np.isfinite(right), np.abs(wide[0] - wide[1]) / rounding, 0)


def _show(state: Sequence[np.ndarray], lane: int) -> str:
    parts = [f"{float(x[lane]):.4g}" if is_float(x.dtype) else str(x[lane]) for x in state]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
