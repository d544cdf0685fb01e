"""The weights of an online softmax after each of three tiles, computed as the kernel would."""

import numpy as np
from matplotlib.patches import Patch

from npulab.language import tr
from npulab.views import style

SCORES = np.array([[0.4, 1.0, -0.3, 0.7], [1.2, 0.1, 2.0, 1.5], [0.9, 1.7, 0.3, 1.1]])
EARLIER = style.BLUE


def draw() -> bytes:
    with style.figure(8.6, 3.3) as picture:
        picture.suptitle(tr("When the peak rises, all earlier weights shrink by one factor (computed)"))
        panels = picture.subplots(1, len(SCORES), sharey=True)
        peak, total, weights = -np.inf, 0.0, np.empty(0)
        for number, (axes, tile) in enumerate(zip(panels, SCORES, strict=True), 1):
            new_peak = max(peak, tile.max())
            shrink, new = np.exp(peak - new_peak), np.exp(tile - new_peak)
            sum_so_far = f"{total:.2f} × {shrink:.2f} + {new.sum():.2f} = " if weights.size else ""
            peak, total = new_peak, total * shrink + new.sum()
            seen = np.arange(weights.size)
            axes.bar(seen, weights, fill=False, ec=style.GREY, ls=":")
            axes.bar(seen, weights * shrink, color=EARLIER)
            axes.bar(weights.size + np.arange(tile.size), new, color=style.ORANGE)
            weights = np.concatenate([weights * shrink, new])
            axes.set_title(
                tr("Tile {number}: peak = {peak:.1f}\ntotal = {sum_so_far}{total:.2f}").format(
                    number=number, peak=peak, sum_so_far=sum_so_far, total=total
                ),
                size=9.5,
            )
            axes.set(xlim=(-0.7, SCORES.size - 0.3), xlabel=tr("score"))
            axes.set_xticks(range(weights.size), [f"{s:.1f}" for s in SCORES.flat[: weights.size]], size=7)
        panels[0].set_ylabel(tr("weight: exp(score − peak)"))
        kinds = [
            Patch(fc=style.ORANGE, label=tr("this tile")),
            Patch(fc=EARLIER, label=tr("earlier tiles, of which only the total is kept")),
            Patch(fill=False, ec=style.GREY, ls=":", label=tr("before shrinking")),
        ]
        picture.legend(handles=kinds, loc="outside lower center", ncols=3)
        return style.png(picture)
