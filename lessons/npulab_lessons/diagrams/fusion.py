"""SwiGLU's moves to and from global memory, as torch's two kernels and as one fused kernel."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_CORE, _MEMORY = 2.0, 4.6  # The lower edge of the kernels, and the upper edge of the tensors.


def _tensor(axes: Axes, middle: float, name: str, colour: str = style.BLUE, width: float = 2.2) -> None:
    cell(axes, (middle - width / 2, _MEMORY, width, 1.2), colour, name)


def _moves(axes: Axes, loads: list[float], stores: list[float], colour: str = style.INK) -> None:
    for x in loads:
        arrow(axes, (x, _MEMORY), (x, _CORE), colour)
    for x in stores:
        arrow(axes, (x, _CORE), (x, _MEMORY), colour)


def draw() -> bytes:
    with style.figure(8.6, 2.4) as picture:
        eager, fused = picture.subplots(1, 2, width_ratios=(14, 10))
        for axes, width, title in (
            (eager, 13, tr("torch: two kernels, five moves")),
            (fused, 9, tr("Fused: one kernel, three moves")),
        ):
            blank(axes, width + 1, 7.2, title)
            cell(axes, (0, 4.2, width, 2.8), style.GREY, strength=0.08)
            axes.text(width / 2, 6.45, tr("global memory"), ha="center", va="center", color=style.GREY)
        cell(eager, (0.4, 0.4, 4.4, 1.6), style.GREEN, "silu(gate)")
        cell(eager, (5.4, 0.4, 7.2, 1.6), style.GREEN, tr("temporary * up"))
        for middle, name in ((1.5, "gate"), (8.8, "up"), (11.5, "out")):
            _tensor(eager, middle, name)
        _tensor(eager, 5.1, tr("temporary"), style.ORANGE, 3.6)
        _moves(eager, [1.5, 8.8], [11.5])
        _moves(eager, [6.2], [4.0], style.RED)
        cell(fused, (0.4, 0.4, 8.2, 1.6), style.GREEN, "silu(gate) * up")
        for middle, name in ((1.5, "gate"), (4.5, "up"), (7.5, "out")):
            _tensor(fused, middle, name)
        _moves(fused, [1.5, 4.5], [7.5])
        return style.png(picture)
