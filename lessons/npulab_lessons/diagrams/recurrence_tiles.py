"""Three ways to lay a tile over a sequence of tokens by channels."""

from itertools import product

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_TOKENS, _CHANNELS, _LEFT, _TOP = 6, 8, 1.2, 1.2


def draw() -> bytes:
    with style.figure(8.6, 3.4) as picture:
        column, block, strip = picture.subplots(1, 3)
        _panel(
            column, tr("One channel"), (3, 1), tr("The lanes are far apart, and\neach needs the one before.")
        )
        _panel(
            block,
            tr("A block of a strip"),
            (3, 4),
            tr("Each row is contiguous.\nA scan goes down the rows."),
        )
        _panel(
            strip,
            tr("One row of a strip"),
            (1, 4),
            tr("Contiguous, independent lanes.\nA loop goes down the tokens."),
        )
        picture.suptitle(tr("One task's work (pale), and the tile that it holds at one time (dark)"))
        return style.png(picture)


def _panel(axes: Axes, title: str, tile: tuple[int, int], caption: str) -> None:
    blank(axes, 10.2, 9.4, title)
    for token, channel in product(range(_TOKENS), reversed(range(_CHANNELS))):
        ours = channel < tile[1]
        colour, strength = (style.BLUE, 0.75 if token < tile[0] else 0.2) if ours else (style.GREY, 0.03)
        cell(axes, (_LEFT + channel, _TOP + token, 1, 1), colour, strength=strength)
    axes.text(_LEFT, _TOP - 0.3, tr("channels: neighbours in memory"), size=8.5)
    axes.text(0.2, _TOP + _TOKENS / 2, tr("tokens"), rotation=90, ha="center", va="center", size=8.5)
    arrow(axes, (_LEFT - 0.4, _TOP), (_LEFT - 0.4, _TOP + _TOKENS))
    axes.text(_LEFT, _TOP + _TOKENS + 0.4, caption, va="top", size=9)
