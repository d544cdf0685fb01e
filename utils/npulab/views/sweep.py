"""The simulated times of a sweep or a search, as bars or a heat map."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.language import tr
from npulab.profiling.search import Search
from npulab.profiling.sweep import Sweep
from npulab.views import style, units

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)
from matplotlib.colors import LogNorm  # isort: skip
from matplotlib.figure import Figure  # isort: skip
from matplotlib.patches import Rectangle  # isort: skip

Outcome = float | KernelError
_SEARCH_ROWS = 7
_WHY = {
    "ub-overflow": tr("does not fit"),
    "limit": tr("too slow to simulate"),
    "mismatch": tr("changes the result"),
}


def draw(sweep: Sweep) -> bytes:
    axes = sweep.axes
    outcomes: list[Outcome] = [trial.error or trial.duration_us or 0.0 for trial in sweep.trials]
    times = [outcome for outcome in outcomes if isinstance(outcome, float)]
    rows = len(next(iter(axes.values())))
    with style.figure(height=min(1.3 + (0.36 if len(axes) == 1 else 0.55) * rows, 14)) as figure:
        plot = figure.subplots()
        (_bars if len(axes) == 1 else _heat_map)(plot, axes, outcomes, min(times))
        name, values = next(iter(axes.items()))
        plot.set_yticks(range(rows), map(_label, values))
        plot.set(ylabel=name, ylim=(rows - 0.5, -0.5))
        title = tr("Time {source}: the best is {ratio:.1f} times as fast as the worst")
        figure.suptitle(title.format(source=sweep.best.source, ratio=max(times) / min(times)))
        _say_if_unchecked(figure, sweep)
        return style.png(figure)


def draw_search(search: Search) -> bytes:
    """The fastest trials, and the first."""
    first, best = search.trials[0], search.best
    ranked = sorted((trial for trial in search.trials if trial.cycles), key=lambda trial: trial.cycles or 0)
    shown = [trial for trial in ranked[:_SEARCH_ROWS] if trial is not first] + [first]
    shown.sort(key=lambda trial: trial.cycles or math.inf)
    with style.figure(height=1.3 + 0.32 * len(shown)) as figure:
        plot = figure.subplots()
        _bars(plot, {}, [trial.error or trial.duration_us or 0.0 for trial in shown], best.duration_us or 0.0)
        names = [
            (tr("start: ") if trial is first else "")
            + ", ".join(f"{k}={_label(v)}" for k, v in trial.settings.items())
            for trial in shown
        ]
        plot.set_yticks(range(len(shown)), names, size=9)
        plot.set_ylim(len(shown) - 0.5, -0.5)
        title = tr("Time {source}: the best of {count} trials, and the start")
        figure.suptitle(title.format(source=best.source, count=len(search.trials)))
        _say_if_unchecked(figure, search)
        return style.png(figure)


def _say_if_unchecked(figure: Figure, result: Sweep | Search) -> None:
    if result.unchecked:
        figure.supxlabel(tr("The results were not compared."), size=9, color=style.RED)


def _bars(plot: Axes, axes: Mapping[str, Sequence[Any]], outcomes: Sequence[Outcome], best: float) -> None:
    widths = [outcome if isinstance(outcome, float) else 0 for outcome in outcomes]
    colours = [style.GREEN if width == best else style.BLUE for width in widths]
    bars = plot.barh(range(len(widths)), widths, 0.65, color=colours)
    plot.bar_label(bars, [_text(outcome, best, " ") for outcome in outcomes], padding=4)
    plot.set(xlabel=tr("simulated time (µs)"), xlim=(0, max(widths) * 1.25))


def _heat_map(
    plot: Axes, axes: Mapping[str, Sequence[Any]], outcomes: Sequence[Outcome], best: float
) -> None:
    name, values = list(axes.items())[1]
    grid = np.array([x if isinstance(x, float) else np.nan for x in outcomes]).reshape(-1, len(values))
    scale = LogNorm(best, max(np.nanmax(grid), best * 1.1))
    image = plot.imshow(grid, cmap="cividis_r", norm=scale, aspect="auto")
    for index, outcome in enumerate(outcomes):
        row, column = divmod(index, len(values))
        if not isinstance(outcome, float):
            plot.add_patch(
                Rectangle((column - 0.5, row - 0.5), 1, 1, fc=style.PALE, ec="#CCCCCC", hatch="//")
            )
        dark = isinstance(outcome, float) and scale(outcome) > 0.4
        colour, weight = "white" if dark else style.INK, "bold" if outcome == best else "normal"
        plot.text(column, row, _text(outcome, best, "\n"), ha="center", va="center", c=colour, weight=weight)
    plot.set_xticks(range(len(values)), map(_label, values))
    plot.set_xlabel(name)
    bar = plot.figure.colorbar(image, label=tr("simulated time"))
    bar.set_ticks([best, np.nanmax(grid)], labels=[units.duration(best), units.duration(np.nanmax(grid))])
    bar.minorticks_off()


def _text(outcome: Outcome, best: float, gap: str) -> str:
    if isinstance(outcome, KernelError):
        return _WHY.get(outcome.kind, tr("refused"))
    return units.duration(outcome) + (gap + tr("(best)") if outcome == best else "")


def _label(value: Any) -> str:
    """A tuple is taken for a shape."""
    return "×".join(map(str, value)) if isinstance(value, tuple) else str(value)
