"""The simulated time of each kernel, in several versions of one decoding step."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from npulab.language import tr
from npulab.profiling.simulation import Simulation
from npulab.views import style, units


def draw(versions: Mapping[str, Simulation]) -> bytes:
    totals = [each.table.groupby("name")["duration_us"].agg(["sum", "count"]) for each in versions.values()]
    names = pd.concat(totals).groupby("name")["sum"].max().sort_values(ascending=False).index
    kernels = {p.name for each in versions.values() for p in each.predictions if p.programs is not None}
    rows, height = np.arange(len(names)), 0.8 / len(versions)
    with style.figure(8.6, 0.9 + 0.2 * len(names) * len(versions)) as picture:
        axes = picture.add_subplot(xlabel=tr("simulated time (µs), and the number of launches"))
        for number, (label, simulation) in enumerate(versions.items()):
            total = totals[number].reindex(names, fill_value=0)
            summary = tr("{label}: {duration}, {count} launches").format(
                label=label, duration=units.duration(simulation.duration_us), count=total["count"].sum()
            )
            bars = axes.barh(
                rows + number * height, total["sum"], height, color=style.PALETTE[number], label=summary
            )
            axes.bar_label(bars, [f"×{count}" for count in total["count"]], padding=3, size=8)
        axes.set_yticks(rows + 0.4 - height / 2, [n if n in kernels else f"torch {n}" for n in names], size=9)
        axes.invert_yaxis()
        axes.margins(x=0.08, y=0.02)
        axes.set_title(tr("One decoding step by kernel, {source}").format(source=simulation.source))
        axes.legend(loc="lower right")
        return style.png(picture)
