"""Steps that pass between a cube core and its vector cores, drawn as three lanes."""

from collections.abc import Sequence
from itertools import pairwise

from matplotlib.patches import FancyBboxPatch

from npulab.language import tr
from npulab.views import style

CUBE, MEMORY, VECTOR = range(3)
_NAMES = (tr("Cube core"), tr("Global\nmemory"), tr("Vector\ncores"))
_FILLS = ("#F0D3E3", "#CDE6F7", "#BFE8DC")
_WIDTH, _HEIGHT = 1.24, 0.6


def lanes(title: str, steps: Sequence[tuple[int, str]]) -> bytes:
    """Each step is a lane and a label, and has an arrow to the next."""
    with style.figure(8.6, 3.1) as picture:
        axes = picture.add_subplot(xlim=(-0.75, len(steps) - 0.25), ylim=(2.5, -0.5))
        axes.set_title(title)
        axes.set_xticks([])
        axes.set_yticks(range(3), _NAMES, weight="bold")
        axes.tick_params(length=0)
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.axhspan(MEMORY - 0.42, MEMORY + 0.42, color=style.PALE, lw=0)
        for x, (lane, label) in enumerate(steps):
            corner = (x - _WIDTH / 2, lane - _HEIGHT / 2)
            shape = "round,pad=0,rounding_size=0.05"
            axes.add_patch(FancyBboxPatch(corner, _WIDTH, _HEIGHT, shape, fc=_FILLS[lane], ec=style.GREY))
            axes.text(x, lane, label, ha="center", va="center", size=9)
        for x, ((start, _), (end, _)) in enumerate(pairwise(steps)):
            edge = (end - start) * _HEIGHT / 2
            look = {"arrowstyle": "-|>", "color": style.INK, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (x + 0.6, end - edge), (x + 0.4, start + edge), arrowprops=look)
        return style.png(picture)
