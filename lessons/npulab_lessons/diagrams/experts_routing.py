"""Four tokens choose two of four experts each, and their rows are sorted into groups."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label, number

_SCORES = np.array([[2.0, -1, 1, 0], [1, 0, -2, 3], [0.5, -1, 2, 0], [3, 1, 2.5, -1]])
_COLOURS = style.BLUE, style.PURPLE, style.ORANGE, style.GREEN
_TOP, _FIRST = 2, 3


def draw() -> bytes:
    ids = np.argsort(-_SCORES, axis=1)[:, :_TOP]
    weights = np.exp(np.take_along_axis(_SCORES, ids, axis=1))
    gates = weights / weights.sum(axis=1, keepdims=True)
    with style.figure(8.6, 3.3) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            27,
            9.5,
            tr("Top-2 routing of four tokens to four experts (computed; each colour is an expert)"),
        )
        for x, name in ((5.2, tr("scores of experts 0 to 3")), (10.8, "ids"), (14.1, tr("gates"))):
            label(axes, x, _FIRST - 0.5, name, "center")
        for (token, expert), score in np.ndenumerate(_SCORES):
            colour, strength = (_COLOURS[expert], 0.4) if expert in ids[token] else (style.GREY, 0.05)
            cell(axes, (2.6 + 1.3 * expert, _FIRST + token, 1.3, 1), colour, number(score), strength)
        for token in range(len(_SCORES)):
            label(axes, 2.3, _FIRST + token + 0.5, f"token {token}", "right")
        for (token, rank), expert in np.ndenumerate(ids):
            top, colour = _FIRST + token, _COLOURS[expert]
            cell(axes, (9.6 + 1.2 * rank, top, 1.2, 1), colour, str(expert))
            cell(axes, (12.6 + 1.5 * rank, top, 1.5, 1), colour, f"{gates[token, rank]:.2f}")
        for left, name in ((7.9, "top-2"), (16, tr("sort"))):
            arrow(axes, (left + 0.1, 5), (left + 1.6, 5))
            label(axes, left + 0.8, 4.5, name, "center")

        label(axes, 19.5, 0.4, tr("rows, sorted by expert"), "center")
        for place, pair in enumerate(np.argsort(ids.ravel(), kind="stable")):
            cell(axes, (18, 1 + place, 3, 1), _COLOURS[ids.flat[pair]], f"token {pair // _TOP}")
        starts = [int((ids < expert).sum()) for expert in range(len(_COLOURS) + 1)]
        for start in sorted(set(starts)):
            names = " = ".join(f"starts[{index}]" for index, each in enumerate(starts) if each == start)
            axes.plot([18, 21.4], [1 + start] * 2, color=style.INK, linewidth=1.2)
            label(axes, 21.6, 1 + start, f"{names} = {start}")
        return style.png(picture)
