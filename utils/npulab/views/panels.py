"""Panels of known heights, one above the other. matplotlib's own layout would double the time to draw."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from npulab.language import tr
from npulab.views.style import figure

CORES = {"cube": tr("cube core"), "vector": tr("vector core")}
_WIDTH, _RIGHT = 8.6, 0.15


@contextmanager
def stacked(
    heights: Sequence[float], *, above: float, between: float, below: float, left: float
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure and its panels, from the top down. Every length is in inches."""
    total = above + sum(heights) + between * (len(heights) - 1) + below
    with figure(_WIDTH, total) as picture:
        picture.set_layout_engine(None)
        panels, top = [], total - above
        for height in heights:
            box = (left / _WIDTH, (top - height) / total, 1 - (left + _RIGHT) / _WIDTH, height / total)
            panels.append(picture.add_axes(box))
            top -= height + between
        yield picture, panels


def heading(picture: Figure, text: str) -> None:
    picture.suptitle(text, y=1 - 0.07 / picture.get_figheight())


def tint(colour: str, strength: float = 1) -> tuple[float, float, float]:
    """The colour mixed with white: all of it at a strength of 1."""
    red, green, blue = (1 - (1 - channel) * strength for channel in to_rgb(colour))
    return red, green, blue
