"""One embedding lookup, read an element at a time and a row at a time."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label

_IDS, _ROWS, _COLS = (3, 0, 4), 5, 6
_COLOURS = (style.BLUE, style.ORANGE, style.GREEN)
_TABLE, _OUT = 0.8, 9.6  # The left edges.


def _row(axes: Axes, left: float, top: float, colour: str, reads: range) -> None:
    """A row cut into one box for each read, with the read's number in it."""
    width = _COLS / len(reads)
    for place, read in enumerate(reads):
        cell(axes, (left + place * width, top, width, 0.85), colour, str(read))


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        picture.suptitle(
            tr("table[ids] for ids = {ids}. Each numbered box is one read of the table.").format(
                ids=list(_IDS)
            )
        )
        titles = (
            tr("An address for each element: {count} scalar reads").format(count=len(_IDS) * _COLS),
            tr("An address for each row: {count} transfers").format(count=len(_IDS)),
        )
        for axes, title, each in zip(picture.subplots(1, 2), titles, (_COLS, 1), strict=True):
            blank(axes, 16.4, 6.1, title)
            label(axes, _TABLE + _COLS / 2, 5.5, tr("table, in global memory"), "center")
            label(axes, _OUT + _COLS / 2, 4.5, tr("the rows, in the UB"), "center")
            for row in range(_ROWS):
                label(axes, _TABLE - 0.3, row + 0.45, str(row), "right")
                if row not in _IDS:
                    cell(axes, (_TABLE, row, _COLS, 0.85), style.GREY, strength=0.08)
            for token, (row, colour) in enumerate(zip(_IDS, _COLOURS, strict=True)):
                reads = range(token * each + 1, (token + 1) * each + 1)
                _row(axes, _TABLE, row, colour, reads)
                _row(axes, _OUT, token + 1, colour, reads)
                arrow(axes, (_TABLE + _COLS + 0.1, row + 0.42), (_OUT - 0.1, token + 1.42), colour)
        return style.png(picture)
