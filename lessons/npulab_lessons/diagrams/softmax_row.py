"""One padded row in each step of a softmax, with the plain formula and with its maximum subtracted."""

import numpy as np
from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_SCORES = np.array([1.0, 3.0, 2.0, -np.inf])
_LEFT, _LANE, _STEP = 2.3, 1.1, 1.7
_RIGHT = _LEFT + _LANE * len(_SCORES)


def draw() -> bytes:
    with style.figure(8.6, 3.2) as picture:
        plain, stable = picture.subplots(1, 2)
        blank(plain, 10, 6.3, tr("The plain formula"))
        _tile(plain, 0, "x", _SCORES, style.BLUE)
        _finish(plain, _SCORES, came_from=0)

        blank(stable, 10, 6.3, tr("With the maximum subtracted"))
        _tile(stable, 0, "x", _SCORES, style.BLUE)
        _reduce(stable, 0, tr("max {max:g}").format(max=_SCORES.max()))
        shifted = _SCORES - _SCORES.max()
        _tile(stable, 1, "x − max", shifted, style.BLUE)
        _finish(stable, shifted, came_from=1)
        picture.suptitle(
            tr("A row of three scores in a tile of four lanes (computed; the grey lane is padding)")
        )
        return style.png(picture)


def _finish(axes: Axes, scores: np.ndarray, came_from: int) -> None:
    weights, middle = np.exp(scores), (_LEFT + _RIGHT) / 2
    arrow(axes, (middle, came_from * _STEP + 1), (middle, 2 * _STEP))
    _tile(axes, 2, "exp", weights, style.BLUE)
    _reduce(axes, 2, tr("sum {sum:.3g}").format(sum=weights.sum()))
    _tile(axes, 3, "exp / sum", weights / weights.sum(), style.GREEN)


def _tile(axes: Axes, level: int, name: str, values: np.ndarray, colour: str) -> None:
    axes.text(_LEFT - 0.2, level * _STEP + 0.5, name, ha="right", va="center", size=9)
    for lane, value in enumerate(values):
        text = f"{round(value, 2 if abs(value) < 10 else 1):g}".replace("-", "−").replace("inf", "∞")
        fill = colour if np.isfinite(_SCORES[lane]) else style.GREY
        cell(axes, (_LEFT + lane * _LANE, level * _STEP, _LANE, 1), fill, text, 0.25)


def _reduce(axes: Axes, level: int, text: str) -> None:
    """A tile becomes one number, which is applied to the tile below."""
    top = level * _STEP
    arrow(axes, (_RIGHT, top + 0.5), (_RIGHT + 1.2, top + 0.5))
    cell(axes, (_RIGHT + 1.2, top, 1.9, 1), style.ORANGE, text)
    arrow(axes, (_RIGHT + 1.6, top + 1), (_RIGHT, top + _STEP + 0.5))
    axes.text(_RIGHT + 0.6, top + 0.3, tr("reduce"), ha="center", size=7.5)
    axes.text(_RIGHT + 1, top + 1.9, tr("broadcast"), size=7.5)
