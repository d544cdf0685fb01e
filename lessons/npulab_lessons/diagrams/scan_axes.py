"""The running maximum of one tile, along each axis and in reverse."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank
from npulab_lessons.diagrams._numbers import row

_TILE = np.array([[3, 1, 6, 2], [2, 7, 1, 4], [5, 0, 8, 1]])
_SCANS = (
    ("axis=0", np.maximum.accumulate(_TILE, 0), (4.35, 0), (4.35, 3)),
    ("axis=1", np.maximum.accumulate(_TILE, 1), (0, 3.35), (4, 3.35)),
    ("axis=1, reverse=True", np.maximum.accumulate(_TILE[:, ::-1], 1)[:, ::-1], (4, 3.35), (0, 3.35)),
)


def draw() -> bytes:
    with style.figure(8.6, 2.1) as picture:
        first, *others = picture.subplots(1, 4)
        blank(first, 4.8, 3.6, tr("the tile"))
        for line, values in enumerate(_TILE):
            row(first, values, 0, line, style.BLUE)
        for axes, (title, results, start, end) in zip(others, _SCANS, strict=True):
            blank(axes, 4.8, 3.6, title)
            for (line, col), value in np.ndenumerate(results):
                row(axes, [value], col, line, style.GREEN, 0.55 if value == _TILE[line, col] else 0.1)
            arrow(axes, start, end)
        picture.suptitle(tr("A running maximum, three ways. Each darker value is a new maximum."))
        return style.png(picture)
