"""One range of memory, seen as a matrix and as that matrix's transpose."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_ROWS, _COLS = 3, 4
_COLOURS = (style.BLUE, style.ORANGE, style.GREEN)


def _view(axes: Axes, left: float, name: str, shape: tuple[int, int], strides: tuple[int, int]) -> None:
    axes.text(left, 0.4, name, va="center", family=style.MONOSPACE, weight="bold")
    axes.text(left, 1.05, tr("strides {strides}").format(strides=strides), va="center")
    for row in range(shape[0]):
        for col in range(shape[1]):
            offset = row * strides[0] + col * strides[1]
            cell(axes, (left + col, 1.6 + row, 1, 1), _COLOURS[offset // _COLS], str(offset))


def draw() -> bytes:
    with style.figure(8.6, 2.5) as picture:
        axes = picture.add_subplot()
        blank(axes, 22.1, 5.7, tr("Two views of the same twelve elements. Each cell shows its offset."))
        axes.text(0, 0.4, tr("In memory"), va="center", weight="bold")
        axes.text(0, 1.05, tr("one line, row after row"), va="center")
        for offset in range(_ROWS * _COLS):
            cell(axes, (offset, 1.6, 1, 1), _COLOURS[offset // _COLS], str(offset))
        _view(axes, 13.5, "x", (_ROWS, _COLS), (_COLS, 1))
        _view(axes, 19, "x.t()", (_COLS, _ROWS), (1, _COLS))
        return style.png(picture)
