"""The tiles of queries for one KV head, with a task for each head and with a task for each group."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE)
_ROWS, _WIDTH, _CACHE = 16, 12, 21


def _task(axes: Axes, middle: float, heads: Sequence[int]) -> None:
    left, height = middle - 1.2, 2.2  # The used rows are drawn taller, to hold their names.
    for place, head in enumerate(heads):
        cell(axes, (left, place * height, 2.4, height), _COLOURS[head], tr("head {head}").format(head=head))
    used, padding = len(heads) * height, tr("{rows} rows of\npadding").format(rows=_ROWS - len(heads))
    cell(axes, (left, used, 2.4, _ROWS - used), style.GREY, padding, 0.08)
    arrow(axes, (middle, _CACHE), (middle, _ROWS))


def draw() -> bytes:
    with style.figure(8.6, 3.0) as picture:
        apart, together = picture.subplots(1, 2)
        for axes, title in (
            (apart, tr("A task for each head: each page is loaded 4 times")),
            (together, tr("A task for each group: each page is loaded once")),
        ):
            blank(axes, _WIDTH + 0.6, _CACHE + 3.3, title)
            cell(axes, (0, _CACHE, _WIDTH, 3), style.SKY, tr("the pages of one KV head"))
        for head in range(len(_COLOURS)):
            _task(apart, 1.5 + 3 * head, [head])
        _task(together, _WIDTH / 2, range(len(_COLOURS)))
        return style.png(picture)
