"""Why a second set of buffers lets a core's pipes work at once. A sketch: every stage takes one step."""

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from npulab.language import tr
from npulab.views import style
from npulab.views.panels import tint
from npulab_lessons.diagrams._cells import arrow, blank, cell

_PIPES = (tr("MTE2 loads"), tr("Vector adds"), tr("MTE3 stores"))
_SETS = {tr("first set of buffers"): style.BLUE, tr("second set"): style.ORANGE}
_BLOCKS = 5


def draw() -> bytes:
    with style.figure(8.6, 3.5) as picture:
        single, double = picture.subplots(2)
        _schedule(
            single, 1, tr("One set of buffers: a load must wait until the previous block has been used")
        )
        _schedule(double, 2, tr("Two sets: the next block is loaded while this one is being used"))
        arrow(double, (2, 3.35), (5, 3.35), style.GREY)
        double.text(
            5.1, 3.35, tr("later (a sketch, not a measurement)"), va="center", fontsize=9, color=style.GREY
        )
        key = [Patch(fc=tint(colour, 0.4), ec=colour, label=name) for name, colour in _SETS.items()]
        double.legend(handles=key, loc="center right")
        return style.png(picture)


def _schedule(axes: Axes, copies: int, title: str) -> None:
    blank(axes, 2 * _BLOCKS + 3.2, 3.6, title)
    for row, pipe in enumerate(_PIPES):
        axes.text(1.85, row + 0.45, pipe, ha="right", va="center", fontsize=9)
        for block in range(_BLOCKS):
            # An input buffer is busy for two steps: while it is filled, and while it is read.
            start = 2 + block * 2 // copies + row
            cell(
                axes,
                (start, row, 0.96, 0.88),
                list(_SETS.values())[block % copies],
                tr("block {block}").format(block=block + 1),
            )
