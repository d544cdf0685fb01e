"""The two reductions of RMSNorm's backward pass: along a row, and down the columns by way of partial totals."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_COLOURS = (style.BLUE, style.ORANGE, style.GREEN)
_ROWS, _COLS, _LEFT = 6, 5, 3.2


def draw() -> bytes:
    with style.figure(8.6, 2.9) as picture:
        along, down = picture.subplots(1, 2, width_ratios=(11, 19))
        blank(along, 11, 7.6, tr("For grad_x: along each row"))
        _matrix(along, "grad_unit * unit")
        for row in range(_ROWS):
            arrow(along, (_LEFT + _COLS, row + 0.5), (_LEFT + _COLS + 1.2, row + 0.5))
            cell(along, (_LEFT + _COLS + 1.2, row, 1, 1), _COLOURS[row % len(_COLOURS)], strength=0.7)
        along.text(_LEFT + _COLS + 1.7, _ROWS + 0.3, "mean", ha="center", va="top", size=9)

        blank(down, 19, 7.6, tr("For grad_weight: down the columns, in two stages"))
        _matrix(down, "grad * unit")
        _totals(down, left=_LEFT + _COLS + 3)
        return style.png(picture)


def _strip(axes: Axes, left: float, top: float, colour: str, strength: float) -> None:
    for col in range(_COLS):
        cell(axes, (left + col, top, 1, 1), colour, strength=strength)


def _matrix(axes: Axes, name: str) -> None:
    for row in range(_ROWS):
        program = row % len(_COLOURS)
        _strip(axes, _LEFT, row, _COLOURS[program], 0.25)
        axes.text(
            _LEFT - 0.2,
            row + 0.5,
            tr("program {program}").format(program=program),
            ha="right",
            va="center",
            size=9,
        )
    axes.text(_LEFT + _COLS / 2, _ROWS + 0.3, name, ha="center", va="top", size=9)


def _totals(axes: Axes, left: float) -> None:
    programs, right = len(_COLOURS), left + _COLS + 0.2
    for program, colour in enumerate(_COLOURS):
        _strip(axes, left, program, colour, 0.7)
        for row in range(program, _ROWS, programs):
            arrow(axes, (_LEFT + _COLS, row + 0.5), (left, program + 0.5), colour)
    axes.text(right, programs / 2, tr("one total\nfor each\nprogram"), va="center", size=9)
    arrow(axes, (left + _COLS / 2, programs), (left + _COLS / 2, _ROWS - 1))
    axes.text(left + _COLS / 2 + 0.3, programs + 1, tr("torch adds them"), va="center", size=9)
    _strip(axes, left, _ROWS - 1, style.GREY, 0.5)
    axes.text(left + _COLS / 2, _ROWS + 0.3, "grad_weight", ha="center", va="top", size=9)
