"""What a host timer and a profiler each see of a short kernel and of a long one. A sketch."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_START, _LAUNCH, _RETURN = 1.3, 3.4, 0.5


def draw() -> bytes:
    with style.figure(8.6, 4.2) as picture:
        short, long = picture.subplots(2)
        _call(short, 0.25, tr("A short kernel: the host timer measures mostly the launch"))
        _call(long, 6.2, tr("A long kernel: the same launch is a small part of the time"))
        picture.supxlabel(
            tr("time runs to the right (a sketch, not a measurement)"), size=9, color=style.GREY
        )
        return style.png(picture)


def _call(axes: Axes, kernel: float, title: str) -> None:
    blank(axes, 13.4, 3.75, title)
    queued = _START + _LAUNCH
    done = queued + 0.4 + kernel
    for row, name in ((0.8, tr("Host")), (2.1, tr("Device"))):
        axes.text(_START - 0.15, row + 0.4, name, ha="right", va="center", weight="bold")
    cell(axes, (_START, 0.8, _LAUNCH, 0.8), style.ORANGE, tr("Python, allocation, launch"))
    cell(axes, (queued, 0.8, done + _RETURN - queued, 0.8), style.GREY, tr("waits"), 0.15)
    cell(axes, (queued + 0.4, 2.1, kernel, 0.8), style.BLUE, tr("kernel") if kernel > 1 else "")
    axes.text(_START + _LAUNCH / 2, 2.5, tr("idle"), ha="center", va="center", size=9, color=style.GREY)
    arrow(axes, (queued, 1.6), (queued + 0.4, 2.1))
    arrow(axes, (done, 2.1), (done + _RETURN, 1.6))
    _span(axes, _START, done + _RETURN, 0.4, tr("host time"))
    _span(axes, queued + 0.4, done, 3.3, tr("device time"))


def _span(axes: Axes, start: float, end: float, row: float, label: str) -> None:
    axes.plot([start, end], [row, row], color=style.INK, marker="|", linewidth=1.2)
    axes.text(end + 0.12, row, label, va="center", size=9, weight="bold")
