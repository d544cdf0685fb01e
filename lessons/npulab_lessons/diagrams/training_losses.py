"""The loss at each step of two training runs: with the lesson's layer, and with torch's."""

from collections.abc import Sequence

from npulab.language import tr
from npulab.views import style


def draw(ours: Sequence[float], theirs: Sequence[float], backend: str) -> bytes:
    with style.figure(8.6, 2.8) as picture:
        axes = picture.add_subplot(xlabel=tr("training step"), ylabel=tr("loss (mean squared error)"))
        axes.set_title(
            tr("The same model trained twice (computed on the {backend} back end)").format(backend=backend)
        )
        axes.plot(theirs, color=style.ORANGE, label=tr("with torch's layer"))
        axes.plot(ours, "o", color=style.BLUE, markersize=4, label=tr("with our kernels"))
        axes.set_ylim(bottom=0)
        axes.legend()
        return style.png(picture)
