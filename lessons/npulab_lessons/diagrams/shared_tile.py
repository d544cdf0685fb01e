"""Each program combines its rows of a matrix into one shared tile."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank
from npulab_lessons.diagrams._numbers import label, row

_FRAMES = np.array(
    [
        [[7, -2, 1, 0], [-5, 3, 2, 9]],
        [[2, -1, 8, -3], [-4, 1, 0, 4]],
        [[4, -6, 3, 5], [-8, 6, 7, 1]],
    ]
)


def draw() -> bytes:
    with style.figure(8.6, 2.6) as picture:
        axes = picture.add_subplot()
        blank(
            axes, 21, 6.7, tr("Six rows, three programs, one output tile. The darker values are the maxima.")
        )
        best, winners = _FRAMES.max(axis=0), _FRAMES.argmax(axis=0)
        for (program, line, col), value in np.ndenumerate(_FRAMES):
            colour, top = style.PALETTE[program], 2.25 * program + line
            won = winners[line, col] == program
            row(axes, [value], 3 + col, top, colour, 0.55 if won else 0.1)
            if won:
                row(axes, [best[line, col]], 13 + col, 2.25 + line, colour, 0.55)
        for program in range(len(_FRAMES)):
            label(axes, 2.7, 2.25 * program + 1, tr("program {program}").format(program=program), "right")
            arrow(axes, (7.2, 2.25 * program + 1), (12.8, 2.75 + 0.5 * program))
        label(axes, 10.4, 1, "atomic_max", "center")
        label(axes, 17.3, 3.25, tr("the maximum\nat each position"))
        return style.png(picture)
