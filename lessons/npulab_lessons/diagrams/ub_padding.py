"""Rows of three float32 numbers in the Unified Buffer, where each row starts at a multiple of 32 bytes."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_POINTS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE)
_PLACES = 8  # float32 numbers in 32 bytes.


def draw() -> bytes:
    with style.figure(8.6, 2.1) as picture:
        rows, flat = picture.subplots(1, 2)
        blank(rows, _PLACES + 0.6, 5, tr("A tile with one point in each row: 12 bytes in 32 are data"))
        blank(flat, _PLACES + 0.6, 5, tr("The same memory as one long row: all are data"))
        for row in range(4):
            for place in range(_PLACES):
                box = (place, row, 1, 0.9)
                if place < 3:
                    cell(rows, box, _POINTS[row], f"{'xyz'[place]}{row}")
                else:
                    cell(rows, box, style.GREY, "mask" if place == 3 else tr("pad"), 0.1)
                point, axis = divmod(row * _PLACES + place, 3)
                cell(flat, box, _POINTS[point % 4], f"{'xyz'[axis]}{point}")
        for axes in (rows, flat):
            axes.annotate("", (0, 4.3), (_PLACES, 4.3), arrowprops={"arrowstyle": "<->", "color": style.GREY})
            axes.text(_PLACES / 2, 4.85, tr("32 bytes of the UB"), ha="center", va="center", fontsize=9)
        return style.png(picture)
