"""One tile of a transpose: read along rows, transposed in the Unified Buffer, written along rows."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_TILE = ("abcd", "efgh")
_COLOURS = (style.BLUE, style.ORANGE)


def _tile(axes: Axes, left: float, top: float, turned: bool) -> None:
    for row, letters in enumerate(_TILE):
        for col, letter in enumerate(letters):
            across, down = (row, col) if turned else (col, row)
            cell(axes, (left + across, top + down, 1, 1), _COLOURS[row], letter)


def _matrix(axes: Axes, left: float, top: float, tile: tuple[int, int], tiles: tuple[int, int]) -> None:
    height, width = tile
    for row in range(tiles[0]):
        for col in range(tiles[1]):
            cell(axes, (left + col * width, top + row * height, width, height), style.GREY, strength=0.08)


def draw() -> bytes:
    with style.figure(8.6, 2.9) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            32.2,
            9.6,
            tr("The tile at (row 0, column 4) of x becomes the tile at (row 4, column 0) of out"),
        )
        for middle, name in ((4, "x"), (17, tr("in the UB")), (29, "out")):
            axes.text(middle, 0.7, name, ha="center", va="center", weight="bold")
        _matrix(axes, 0, 1.4, (2, 4), (3, 2))
        _tile(axes, 4, 1.4, turned=False)
        cell(axes, (11, 1.4, 12, 6), style.GREEN, strength=0.08)
        _tile(axes, 11.8, 3.4, turned=False)
        _tile(axes, 20.2, 2.4, turned=True)
        _matrix(axes, 26, 1.4, (4, 2), (2, 3))
        _tile(axes, 26, 5.4, turned=True)
        for start, end, name, (x, y) in (
            ((8.1, 2.4), (11.7, 4.2), tr("load"), (9.5, 2.5)),
            ((16, 4.4), (20, 4.4), "tl.trans", (18, 4.0)),
            ((22.3, 4.6), (25.9, 7.2), tr("store"), (24.6, 5.2)),
        ):
            arrow(axes, start, end)
            axes.text(x, y, name, ha="center", family=style.MONOSPACE, fontsize=9)
        return style.png(picture)
