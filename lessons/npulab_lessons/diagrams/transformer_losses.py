"""The losses of three training runs of one transformer, and how far two of them are from torch's."""

from collections.abc import Sequence

import numpy as np

from npulab.language import tr
from npulab.views import style


def draw(ours: Sequence[float], theirs: Sequence[float], wrong: Sequence[float], backend: str) -> bytes:
    with style.figure(8.6, 3.3) as picture:
        losses, gaps = picture.subplots(1, 2, width_ratios=(3, 2))
        losses.set(xlabel=tr("training step"), ylabel=tr("loss (cross-entropy)"))
        gaps.set(xlabel=tr("training step"), ylabel=tr("distance from torch's loss"), yscale="log")
        losses.plot(theirs, color=style.ORANGE, label=tr("with torch"))
        for run, form, colour, label in (
            (ours, "o", style.BLUE, tr("with our kernels")),
            (wrong, "--", style.GREY, tr("with no gradient for q and k")),
        ):
            losses.plot(run, form, color=colour, markersize=3, label=label)
            gaps.plot(
                np.ma.masked_equal(np.abs(np.subtract(run, theirs)), 0), form, color=colour, markersize=3
            )
        gaps.yaxis.set_major_formatter("{x:g}")
        losses.legend()
        title = tr("One transformer trained three times (computed on the {backend} back end)")
        picture.suptitle(title.format(backend=backend))
        return style.png(picture)
