"""One sequence's pages in three parts, and the weight that the merge gives each part."""

import numpy as np

from npulab.language import join, tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label

_LSE, _PAGES = np.array([6.0, 8.0, 7.0]), 4
_COLOURS = (style.BLUE, style.ORANGE, style.GREEN)
_LEFT, _STEP = 2.2, _PAGES + 0.3


def draw() -> bytes:
    weights = np.exp(_LSE) / np.exp(_LSE).sum()
    with style.figure(8.6, 2.9) as picture:
        axes = picture.add_subplot()
        blank(axes, _LEFT + len(_LSE) * _STEP, 7, tr("One sequence in three parts, for one query"))
        for y, text in ((0.5, tr("pages")), (2.9, tr("first kernel")), (6.3, tr("merge kernel"))):
            label(axes, _LEFT - 0.3, y, text, "right")
        for part, (lse, weight, colour) in enumerate(zip(_LSE, weights, _COLOURS, strict=True)):
            left = _LEFT + part * _STEP
            middle = left + _PAGES / 2
            for page in range(_PAGES):
                cell(axes, (left + page, 0, 1, 1), colour, str(part * _PAGES + page))
            arrow(axes, (middle, 1), (middle, 2))
            cell(
                axes,
                (left, 2, _PAGES, 1.8),
                colour,
                tr("core {part}\nresult {part}, and lse = {lse:.1f}").format(part=part, lse=lse),
                0.15,
            )
            arrow(axes, (middle, 3.8), (middle, 5.7))
            label(axes, middle + 0.15, 4.7, tr("weight {weight:.2f}").format(weight=weight))
        terms = join(
            " + ",
            (
                tr("{weight:.2f} × result {part}").format(weight=weight, part=part)
                for part, weight in enumerate(weights)
            ),
        )
        cell(axes, (_LEFT, 5.7, len(_LSE) * _STEP - 0.3, 1.2), style.GREY, terms, 0.12)
        return style.png(picture)
