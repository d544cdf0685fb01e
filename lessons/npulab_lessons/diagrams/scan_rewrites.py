"""Three ways to compute a running sum in which the lanes of one step do not wait for each other."""

import numpy as np
from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_ROWS = np.array([[3, 1, 4, 1], [2, 7, 1, 8], [1, 6, 1, 8]])


def draw() -> bytes:
    with style.figure(8.6, 2.9) as picture:
        transposed, doubled, cube = picture.subplots(1, 3, width_ratios=(8.4, 7.4, 8.4))
        _transposed(transposed)
        _doubled(doubled)
        _by_dot(cube)
        picture.suptitle(tr("The running sum of 3, 1, 4, 1 is 3, 4, 8, 9"))
        return style.png(picture)


def _grid(
    axes: Axes, values: np.ndarray, left: float, top: float, colour: str, strong: np.ndarray | bool
) -> None:
    for (row, col), value in np.ndenumerate(values):
        strength = 0.5 if np.broadcast_to(strong, values.shape)[row, col] else 0.08
        cell(axes, (left + col, top + row, 1, 1), colour, str(value), strength)


def _transposed(axes: Axes) -> None:
    blank(axes, 8.4, 7.3, tr("Transpose the tile"))
    ours = np.arange(len(_ROWS)) == 0
    _grid(axes, _ROWS.T, 0, 0.5, style.BLUE, ours)
    _grid(axes, _ROWS.T.cumsum(axis=0), 4.6, 0.5, style.GREEN, ours)
    for row in range(3):
        arrow(axes, (3.8, row + 1.1), (3.8, row + 1.9))
    axes.text(
        0,
        5.6,
        tr("Each row has become a column.\nOne step adds a whole line\nto the line below."),
        va="top",
        size=9,
    )


def _doubled(axes: Axes) -> None:
    blank(axes, 7.4, 7.3, tr("Double the distance"))
    sums = _ROWS[:1]
    _grid(axes, sums, 0, 0, style.BLUE, True)
    for step, distance in enumerate((1, 2)):
        sums = sums + np.pad(sums, ((0, 0), (distance, 0)))[:, :-distance]
        top = 2.1 * (step + 1)
        _grid(axes, sums, 0, top, style.GREEN, np.arange(4) < 2 * distance)
        axes.text(4.2, top - 0.55, tr("distance {distance}").format(distance=distance), va="center", size=9)
        for lane in range(distance, 4):
            arrow(axes, (lane - distance + 0.5, top - 1.1), (lane + 0.5, top))
    axes.text(
        0,
        5.6,
        tr("Every lane adds a neighbour.\nThe finished part (dark)\ndoubles at each step."),
        va="top",
        size=9,
    )


def _by_dot(axes: Axes) -> None:
    blank(axes, 8.4, 7.3, tr("Use the cube unit"))
    ones = np.triu(np.ones((4, 4), dtype=int))
    _grid(axes, _ROWS[:1], 0, 4.2, style.BLUE, True)
    _grid(axes, ones, 4.2, 0, style.PURPLE, ones == 1)
    _grid(axes, _ROWS[:1] @ ones, 4.2, 4.2, style.GREEN, True)
    axes.text(
        0,
        5.6,
        tr("The row (left) times a triangle\nof ones (above) gives\nall the sums at once."),
        va="top",
        size=9,
    )
