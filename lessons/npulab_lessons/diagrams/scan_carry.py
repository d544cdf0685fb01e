"""A row scanned block by block, with the total so far carried along."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank
from npulab_lessons.diagrams._numbers import label, row

_BLOCKS = np.array([[3, 1, 4, 2], [5, 1, 2, 6], [1, 3, 2, 2]])


def draw() -> bytes:
    with style.figure(8.6, 2.3) as picture:
        axes = picture.add_subplot()
        blank(axes, 21.5, 5.4, tr("A row of twelve, in blocks of four"))
        for top, name in (
            (0.5, tr("input")),
            (2.3, tr("cumsum of\nthe block")),
            (4.6, tr("plus the\ncarry")),
        ):
            label(axes, 2, top, name, "right")
        carry = 0
        for index, block in enumerate(_BLOCKS):
            left = 4.2 + 6.4 * index
            row(axes, block, left, 0, style.BLUE)
            row(axes, block.cumsum(), left, 1.8, style.GREEN, 0.12)
            row(axes, carry + block.cumsum(), left, 4.1, style.GREEN, 0.5)
            row(axes, [carry], left - 1.7, 4.1, style.ORANGE)
            label(axes, left - 1.2, 3.7, tr("carry"), "center")
            arrow(axes, (left + 2, 1), (left + 2, 1.8))
            arrow(axes, (left + 2, 2.8), (left + 2, 4.1))
            arrow(axes, (left - 0.7, 4.6), (left, 4.6))
            if index:
                arrow(axes, (left - 2.4, 4.6), (left - 1.7, 4.6))
            carry += block.sum()
        return style.png(picture)
