"""SmolLM2-135M from token ids to logits, with the two halves of one layer. A colour stands for one kernel."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_COLOURS = {
    "rms_norm": style.GREEN,
    "linear": style.BLUE,
    "rope": style.ORANGE,
    "attention": style.PURPLE,
    "swiglu": style.YELLOW,
}
_LEFT, _PITCH, _WIDTH, _HEIGHT = 1.6, 3.6, 2.9, 1.3
_MODEL = (
    tr("look up\nthe token ids"),
    tr("30 layers"),
    "rms_norm",
    tr("linear\nwith the table"),
    tr("largest of\n49,152 logits"),
)
_ATTENTION = ("rms_norm", "linear\nq, k, v", "rope\nq, k", "attention", "linear\no", tr("add x"))
_FEED_FORWARD = ("rms_norm", tr("linear\ngate, up"), "swiglu", "linear\ndown", tr("add x"))


def _middle(place: int) -> float:
    return _LEFT + place * _PITCH + _WIDTH / 2


def _row(axes: Axes, top: float, steps: Sequence[str], start: str, end: str) -> None:
    y = top + _HEIGHT / 2
    for place, text in enumerate(steps):
        left, colour = _LEFT + place * _PITCH, _COLOURS.get(text.split("\n")[0])
        cell(axes, (left, top, _WIDTH, _HEIGHT), colour or style.GREY, strength=0.4 if colour else 0.12)
        axes.text(_middle(place), y, text, ha="center", va="center", fontsize=8.5)
        arrow(axes, (left - _PITCH + _WIDTH, y), (left, y))
    right = _LEFT + len(steps) * _PITCH
    arrow(axes, (right - _PITCH + _WIDTH, y), (right, y))
    axes.text(0.8, y, start, ha="right", va="center")
    axes.text(right + 0.1, y, end, va="center")


def _half(axes: Axes, top: float, steps: Sequence[str], name: str) -> None:
    _row(axes, top, steps, "x", "x")
    above, last = top - 0.5, _middle(len(steps) - 1)
    axes.plot([1.1, 1.1, last], [top + _HEIGHT / 2, above, above], color=style.INK, lw=1)
    arrow(axes, (last, above), (last, top))
    axes.text(1.1, above - 0.15, name, va="bottom", fontsize=9, color=style.GREY)


def draw() -> bytes:
    with style.figure(8.6, 4.4) as picture:
        whole, layer = picture.subplots(2, height_ratios=(1.8, 7.6))
        blank(whole, 24, 1.7, tr("One step of the model"))
        _row(whole, 0.1, _MODEL, "ids", tr("next id"))
        blank(layer, 24, 7.5, tr("One layer. Each half has a residual connection."))
        _half(layer, 1.3, _ATTENTION, tr("attention half"))
        cell(
            layer, (_LEFT + 2 * _PITCH, 3.3, _PITCH + _WIDTH, 0.9), style.GREY, tr("KV cache"), strength=0.12
        )
        arrow(layer, (_middle(2), 1.3 + _HEIGHT), (_middle(2), 3.3))
        arrow(layer, (_middle(3), 3.3), (_middle(3), 1.3 + _HEIGHT))
        layer.text(_middle(2) - 0.2, 2.95, tr("new k, v"), ha="right", va="center", fontsize=8.5)
        layer.text(_middle(3) + 0.2, 2.95, tr("all k, v"), va="center", fontsize=8.5)
        _half(layer, 5.8, _FEED_FORWARD, tr("feed-forward half"))
        return style.png(picture)
