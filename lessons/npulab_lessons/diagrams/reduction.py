"""A reduction combines every lane of a tile, the padding too."""

import numpy as np
from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank
from npulab_lessons.diagrams._numbers import label, row

_DATA, _BLOCK = (3, 1, 4, 1, 5, 2), 8


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        left, right = picture.subplots(1, 2)
        _tree(left, "tl.sum(x, axis=0)", np.add, 0)
        _tree(right, "tl.max(x, axis=0)", np.maximum, -np.inf)
        picture.suptitle(tr("Six values in a block of eight"))
        return style.png(picture)


def _tree(axes: Axes, title: str, combine: np.ufunc, padding: float) -> None:
    blank(axes, 9, 6.6, title)
    values = np.array([*_DATA, *[padding] * (_BLOCK - len(_DATA))])
    row(axes, values[: len(_DATA)], 0, 0, style.BLUE)
    row(axes, values[len(_DATA) :], len(_DATA), 0, style.GREY, 0.15)
    label(axes, 7, -0.4, tr("padding"), "center")
    centres, top = np.arange(_BLOCK) + 0.5, 0.0
    while len(values) > 1:
        values, below = combine(values[::2], values[1::2]), (centres[::2] + centres[1::2]) / 2
        for start, end in zip(centres, below.repeat(2), strict=True):
            arrow(axes, (start, top + 1), (end + 0.2 * np.sign(start - end), top + 1.8))
        centres, top = below, top + 1.8
        for centre, value in zip(centres, values, strict=True):
            row(axes, [value], centre - 0.5, top, style.GREEN, 0.5 if len(values) == 1 else 0.12)
