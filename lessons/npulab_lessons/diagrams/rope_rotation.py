"""One pair of a query and of a key, rotated for three pairs of positions."""

import numpy as np
from matplotlib.patches import Circle, Wedge

from npulab.language import tr
from npulab.views import style

_FREQUENCY = 20  # Degrees for each position.
_POSITIONS = ((3, 1), (8, 6), (8, 1))


def draw() -> bytes:
    with style.figure(8.6, 3.0) as picture:
        picture.suptitle(
            tr("The pair (1, 0) in a query and in a key, rotated by {frequency}° for each position").format(
                frequency=_FREQUENCY
            )
        )
        for axes, (query, key) in zip(picture.subplots(1, 3), _POSITIONS, strict=True):
            axes.set(xlim=(-1.9, 1.9), ylim=(-1.1, 1.45), aspect="equal")
            axes.set_axis_off()
            axes.add_patch(Circle((0, 0), 1, fill=False, ec=style.GREY, ls=":"))
            axes.add_patch(
                Wedge((0, 0), 0.5, key * _FREQUENCY, query * _FREQUENCY, fc=style.PALE, ec=style.GREY)
            )
            axes.plot([0, 1], [0, 0], color=style.GREY, lw=0.8)
            tips = []
            for name, position, colour in (("query", query, style.BLUE), ("key", key, style.RED)):
                angle = np.radians(position * _FREQUENCY)
                tips.append(tip := np.array([np.cos(angle), np.sin(angle)]))
                look = {"arrowstyle": "-|>", "color": colour, "lw": 2, "shrinkA": 0, "shrinkB": 0}
                axes.annotate("", tuple(tip), (0, 0), arrowprops=look)
                axes.text(*1.1 * tip, name, color=colour, ha="left" if tip[0] > 0 else "right")
            product = f"{tips[0] @ tips[1]:.2f}".replace("-", "−")
            axes.set_title(
                tr("positions {query} and {key}: distance {distance}\ndot product {product}").format(
                    query=query, key=key, distance=query - key, product=product
                )
            )
        return style.png(picture)
