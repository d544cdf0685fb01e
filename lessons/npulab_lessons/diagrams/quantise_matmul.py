"""A product of int8 codes, and the two scales that each element of the result takes."""

import numpy as np
from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell
from npulab_lessons.diagrams._numbers import label, number

_X, _X_SCALES = np.array([[127, -30, 8], [20, 127, -60]]), np.array([[0.1], [0.02]])
_W, _W_SCALES = np.array([[10, 127, 40], [127, 5, -90]]), np.array([[0.01], [0.05]])
_LANE = 1.7


def draw() -> bytes:
    sums = _X @ _W.T
    with style.figure(8.6, 2.9) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            22,
            7,
            tr("Two tokens and two channels: multiply the codes, then apply the scales (computed)"),
        )
        _table(axes, _X, 0, 1, style.BLUE, tr("x codes (int8)"))
        _table(axes, _W.T, 7, 0.5, style.ORANGE, "")
        label(axes, 7 + _LANE, 0.1, tr("w codes, transposed (int8)"), "center")
        _table(axes, sums, 12.4, 1, style.GREY, tr("sums (int32, exact)"))
        _table(axes, sums, 0, 4.9, style.GREY, tr("sums"))
        _table(axes, _X_SCALES, 5.3, 4.9, style.BLUE, tr("a scale for each token"))
        _table(axes, _W_SCALES.T, 8.9, 5.4, style.ORANGE, tr("one for each channel"))
        _table(axes, sums * _X_SCALES * _W_SCALES.T, 14.2, 4.9, style.GREEN, tr("the result (float)"))
        for x, y, sign in (
            (6.05, 2, "@"),
            (11.4, 2, "="),
            (4.35, 5.9, "×"),
            (7.95, 5.9, "×"),
            (13.25, 5.9, "="),
        ):
            axes.text(x, y, sign, ha="center", va="center", size=13)
        label(axes, 18.4, 2, tr("on the cube core"))
        label(axes, 18.4, 5.9, tr("on the vector cores"))
        return style.png(picture)


def _table(axes: Axes, values: np.ndarray, left: float, top: float, colour: str, name: str) -> None:
    label(axes, left + _LANE * values.shape[1] / 2, top - 0.4, name, "center")
    for (row, col), value in np.ndenumerate(values):
        cell(axes, (left + col * _LANE, top + row, _LANE, 1), colour, number(round(value, 2)), 0.25)
