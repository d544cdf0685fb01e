"""Two tokens of different sizes, quantised with one scale and with a scale for each."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label, number

_X = np.array([[50.8, -12.5, 3.3, 30.1], [0.11, -0.254, 0.05, 0.19]])
_LANE, _LEFTS = 1.5, (0, 10, 18.4)


def draw() -> bytes:
    peaks = np.abs(_X).max(axis=1, keepdims=True)
    choices = {
        tr("One scale for the matrix"): np.full_like(peaks, peaks.max()),
        tr("One scale for each token"): peaks,
    }
    with style.figure(8.6, 3.3) as picture:
        picture.suptitle(tr("Two tokens of four values, quantised to int8 and restored (computed)"))
        for axes, (title, peak) in zip(picture.subplots(2), choices.items(), strict=True):
            blank(axes, 24.6, 3.1, title)
            scales = peak / 127
            codes = np.round(_X / scales) + 0  # Adding 0 turns −0 into 0.
            tables = {"x": _X, tr("codes = round(x / scale)"): codes, tr("codes × scale"): codes * scales}
            colours = style.BLUE, style.ORANGE, style.GREEN
            for left, colour, (name, table) in zip(_LEFTS, colours, tables.items(), strict=True):
                label(axes, left + 2 * _LANE, 0.45, name, "center")
                for (row, col), value in np.ndenumerate(table):
                    cell(axes, (left + col * _LANE, 1 + row, _LANE, 1), colour, number(round(value, 3)), 0.25)
            for row, scale in enumerate(scales[:, 0]):
                label(axes, 8, 1.3 + row, tr("scale {scale:g}").format(scale=scale), "center")
                arrow(axes, (6.2, 1.7 + row), (9.8, 1.7 + row))
                arrow(axes, (16.2, 1.5 + row), (18.2, 1.5 + row))
        return style.png(picture)
