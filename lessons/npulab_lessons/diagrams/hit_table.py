"""A block's histogram, as the row sums of a table of comparisons."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank
from npulab_lessons.diagrams._numbers import label, row

_IDS, _BINS = np.array([2, 0, 2, 3, 2, 0, 1, -1]), 4


def draw() -> bytes:
    with style.figure(8.6, 2.4) as picture:
        axes = picture.add_subplot()
        blank(axes, 21, 5.6, tr("Seven ids in a block of eight, counted into four bins"))
        hits = (np.arange(_BINS)[:, None] == _IDS[None, :]).astype(int)
        row(axes, _IDS[:-1], 4.4, 0, style.BLUE)
        row(axes, _IDS[-1:], 3.4 + len(_IDS), 0, style.GREY, 0.15)
        for (line, col), hit in np.ndenumerate(hits):
            row(axes, [hit], 4.4 + col, 1.4 + line, style.GREEN, 0.5 if hit else 0.05)
        for line, count in enumerate(hits.sum(axis=1)):
            row(axes, [line], 3, 1.4 + line, style.ORANGE)
            row(axes, [count], 17, 1.4 + line, style.GREEN, 0.5)
        label(axes, 4.1, 0.5, "ids[None, :]", "right")
        label(axes, 12.7, 0.5, tr("padding"))
        label(axes, 2.7, 3.4, "bins[:, None]", "right")
        label(axes, 14.7, 2.8, tr("sum along axis 1"), "center")
        label(axes, 18.3, 3.4, tr("counts"))
        arrow(axes, (12.7, 3.4), (16.7, 3.4))
        return style.png(picture)
