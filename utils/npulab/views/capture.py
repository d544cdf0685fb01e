"""A capture of Ascend's profiler: time by kernel, pipe ratios, and what bounds each kernel."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from npulab.language import join, plural, tr
from npulab.msprof.pipes import COMMUNICATION, PIPES, Pipe, ranked
from npulab.profiling.reader import Capture
from npulab.views import style, units

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)

SHOWN = 12
_NO_RATIOS = tr(
    "No pipe ratios were recorded. They need ProfilerLevel.Level1 and AiCMetrics.PipeUtilization."
)


def picture(capture: Capture) -> bytes:
    summary, file_name, notes = capture.by_kernel, capture.file.name, capture.notes
    top = ranked(summary).head(SHOWN)
    pipes = recorded_pipes(top)
    footer = "\n".join(style.wrap(join(" ", _footer(summary, top, notes)), 150))
    height = 1.7 + 0.3 * len(top) + 0.15 * footer.count("\n")
    # A name may have letters that the font lacks.
    with warnings.catch_warnings(action="ignore"), style.figure(10, height) as figure:
        widths = [3, 0.62 * len(pipes)] if pipes else [1]
        axes = figure.subplots(1, len(widths), sharey=True, squeeze=False, width_ratios=widths)[0]
        _totals(axes[0], top)
        if pipes:
            draw_ratios(axes[1], top, pipes)
        figure.suptitle(tr("Time by kernel, as recorded in {file}").format(file=units.shorten(file_name, 60)))
        figure.supxlabel(footer, fontsize=8, color=style.INK)
        return style.png(figure)


def recorded_pipes(summary: pd.DataFrame) -> list[Pipe]:
    return [pipe for pipe in PIPES if pipe.column in summary and summary[pipe.column].notna().any()]


def _totals(axes: Axes, top: pd.DataFrame) -> None:
    bars = axes.barh(range(len(top)), top["total_us"], color=style.BLUE, height=0.7)
    labels = [f"{units.duration(us)} ({n:,}×)" for us, n in zip(top["total_us"], top["calls"], strict=True)]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(top)), [units.shorten(name, 32) for name in top["name"]], fontsize=8)
    axes.set(xlabel=tr("total time (µs)"), xlim=(0, 1.8 * top["total_us"].max() or 1))
    axes.set_ylim(len(top) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=3)


def draw_ratios(axes: Axes, summary: pd.DataFrame, pipes: Sequence[Pipe]) -> None:
    """A grid and not stacked bars: the pipes work at the same time, so their shares add up to nothing."""
    ratios = summary[[pipe.column for pipe in pipes]].to_numpy(dtype=float)
    axes.imshow(ratios, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in np.argwhere(~np.isnan(ratios)):
        ratio = ratios[row, column]
        colour = "white" if ratio > 0.6 else style.INK
        axes.text(column, row, f"{ratio:.2f}", ha="center", va="center", fontsize=8, color=colour)
    for row, bound in enumerate(summary["bound"]):
        axes.text(len(pipes) - 0.35, row, bound, va="center", fontsize=8)
    axes.text(len(pipes) - 0.35, -0.6, tr("bound by"), fontsize=9, weight="bold")
    for core in dict.fromkeys(pipe.core for pipe in pipes):
        columns = [i for i, pipe in enumerate(pipes) if pipe.core == core]
        axes.text(float(np.mean(columns)), -0.6, core, ha="center", fontsize=9, weight="bold")
        axes.axvline(columns[-1] + 0.5, color=style.GREY, linewidth=0.8)
    axes.set_xticks(range(len(pipes)), [pipe.label for pipe in pipes], fontsize=8)
    axes.set_xlabel(tr("share of the core's time that each pipe works"))


def text(summary: pd.DataFrame, top: int, notes: Sequence[str]) -> str:
    """The same for a terminal. The first column of `summary` names its rows."""
    shown = ranked(summary).head(top)
    table = pd.DataFrame(
        {
            "calls": shown["calls"].map("{:,}".format),
            "total(us)": shown["total_us"].map("{:,.2f}".format),
            "median(us)": shown["median_us"].map("{:,.2f}".format),
        }
    )
    if pipes := recorded_pipes(shown):
        for pipe in pipes:
            table[pipe.column.removesuffix("_ratio")] = shown[pipe.column]
        table["bound by"] = shown["bound"]
    table.index = pd.Index([units.shorten(name or "(not recorded)", 44) for name in shown.iloc[:, 0]])
    body = table.to_string(na_rep="-", float_format="{:.2f}".format)
    return "\n".join([body, "", *_footer(summary, shown, notes)])


def _footer(summary: pd.DataFrame, shown: pd.DataFrame, notes: Sequence[str]) -> list[str]:
    talk = summary["core"].isin(COMMUNICATION)
    lines = [tr("In all, {total}.").format(total=_total(summary))]
    if talk.any():
        lines.append(tr("Computation: {total}.").format(total=_total(summary[~talk])))
        lines.append(tr("Communication, which can overlap it: {total}.").format(total=_total(summary[talk])))
    if len(hidden := ranked(summary).drop(index=shown.index)):
        lines.append(tr("Not shown: {total}.").format(total=_total(hidden)))
    return [*lines, *([] if recorded_pipes(summary) else [_NO_RATIOS]), *notes]


def _total(summary: pd.DataFrame) -> str:
    calls, us = summary["calls"].sum(), summary["total_us"].sum()
    return plural("{count:,} kernel in {us:,.2f} us", "{count:,} kernels in {us:,.2f} us", calls, us=us)
