"""The fastest that a kernel can compute, against its operations for each byte."""

from collections.abc import Mapping

import numpy as np

from npulab.language import tr
from npulab.views import style


def draw(bandwidth: float, peak: float, kernels: Mapping[str, float]) -> bytes:
    """`bandwidth` is in bytes a second, `peak` in operations a second, and `kernels` gives intensities."""
    ridge = peak / bandwidth
    low, high = min(ridge, *kernels.values()) / 3, max(ridge, *kernels.values()) * 3

    def roof(intensity: float) -> float:
        return min(peak, bandwidth * intensity) / 1e12

    with style.figure(8.6, 3.8) as picture:
        axes = picture.add_subplot(xscale="log", yscale="log", xlim=(low, high))
        axes.set_ylim(roof(low) / 1.5, roof(high) * 3)
        sides = (
            (
                [low, ridge],
                style.BLUE,
                tr("memory-bound: {bandwidth:g} TB/s × intensity").format(bandwidth=bandwidth / 1e12),
            ),
            (
                [ridge, high],
                style.ORANGE,
                tr("compute-bound: {peak:g} trillion operations/s").format(peak=peak / 1e12),
            ),
        )
        for ends, colour, label in sides:
            heights = [roof(end) for end in ends]
            axes.plot(ends, heights, color=colour, linewidth=2.5, label=label)
            axes.fill_between(ends, 1e-9, heights, color=colour, alpha=0.1, linewidth=0)
        axes.text(
            ridge, np.sqrt(roof(low) * roof(high)), tr(" ridge: {ridge:.1f}").format(ridge=ridge), size=9
        )
        for name, intensity in kernels.items():
            point = intensity, roof(intensity)
            axes.plot(*point, "o", color=style.INK)
            side = "right" if intensity < ridge else "center"
            axes.annotate(name, point, (0, 8), textcoords="offset points", ha=side, size=9)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.set_title(tr("The roofline: limits calculated from the two peak figures, not measurements"))
        axes.set_xlabel(tr("arithmetic intensity (operations for each byte moved)"))
        axes.set_ylabel(tr("trillion operations a second"))
        axes.legend(loc="lower right")
        return style.png(picture)
