"""A scan keeps every partial result, of which a reduction keeps only the last."""

import numpy as np

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label, number, row

_DATA = np.array([3, 1, 4, 2, 5, 1])
_STEP = 1.6


def draw() -> bytes:
    with style.figure(8.6, 1.7) as picture:
        scans = {tr("Running sum"): _DATA.cumsum(), tr("Running maximum"): np.maximum.accumulate(_DATA)}
        for axes, (title, results) in zip(picture.subplots(1, 2), scans.items(), strict=True):
            blank(axes, 11.4, 3.9, title)
            label(axes, 1.4, 0.5, tr("input"), "right")
            label(axes, 1.4, 2.4, tr("output"), "right")
            for place, (value, result) in enumerate(zip(_DATA, results, strict=True)):
                left, last = 1.7 + _STEP * place, place == len(_DATA) - 1
                row(axes, [value], left, 0, style.BLUE)
                cell(axes, (left, 1.9, 1, 1), style.GREEN, number(result), 0.55 if last else 0.15)
                arrow(axes, (left + 0.5, 1), (left + 0.5, 1.9))
                if last:
                    label(axes, left + 1, 3.5, tr("a reduction keeps only the last"), "right")
                else:
                    arrow(axes, (left + 1, 2.4), (left + _STEP, 2.4))
        return style.png(picture)
