"""Two groupings of four elements, which differ for a combine function that is not associative."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import number

_LEAVES, _WIDTH, _LEVEL = 4, 1.5, 1.6


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        left, right = picture.subplots(1, 2)
        _tree(left, tr("Left to right: three steps"), [(0, 1), (4, 2), (5, 3)])
        _tree(right, tr("In pairs: two steps, and a different result"), [(0, 1), (2, 3), (4, 5)])
        picture.suptitle(tr("Combining 1, 1, 1, 1 with 0.9 × a + b"))
        return style.png(picture)


def _tree(axes: Axes, title: str, joins: Sequence[tuple[int, int]]) -> None:
    """Each join names two earlier boxes by the order in which they were made, the leaves first."""
    blank(axes, 9, 6, title)
    boxes = [(1.0, 2.0 * place + _WIDTH / 2, 0.0) for place in range(_LEAVES)]
    for earlier, later in joins:
        (a, a_x, a_top), (b, b_x, b_top) = boxes[earlier], boxes[later]
        x, top = (a_x + b_x) / 2, max(a_top, b_top) + _LEVEL
        arrow(axes, (a_x, a_top + 0.9), (x - 0.3, top))
        arrow(axes, (b_x, b_top + 0.9), (x + 0.3, top))
        boxes.append((0.9 * a + b, x, top))
    for order, (value, x, top) in enumerate(boxes):
        colour = style.BLUE if order < _LEAVES else style.GREEN
        strength = 0.12 if _LEAVES <= order < len(boxes) - 1 else 0.45
        cell(axes, (x - _WIDTH / 2, top, _WIDTH, 0.9), colour, number(value), strength)
