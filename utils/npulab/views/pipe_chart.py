"""A core's pipes as columns, with the compiler's operations in program order and its flags as arrows."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import get_args

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Rectangle

from npulab.language import tr, translate
from npulab.npuir.compiled import Compiled
from npulab.npuir.pipes import Pipe, Program, Step
from npulab.views.listing import UNIT_COLOURS
from npulab.views.panels import CORES, heading, stacked, tint
from npulab.views.style import GREY, INK, MONOSPACE, ORANGE, PALE, png

_HEADINGS: dict[Pipe, str] = {
    "MTE2": tr("MTE2\ncopies in"),
    "scalar": tr("Scalar"),
    "vector": tr("Vector"),
    "cube": tr("Cube\nfed by MTE1"),
    "FIX": tr("FIX\ncopies out"),
    "MTE3": tr("MTE3\ncopies out"),
}
_NAMES = {"load": tr("load"), "store": tr("store")}
_MOST_ROWS = 40
_ROW = 0.33  # Inches.
_LANES = 0.58  # The share of the width that the pipes take. The source has the rest.
_HALF = 0.37  # Half a box's width, in lanes.


@dataclass(frozen=True)
class _Chart:
    program: Program
    rows: list[list[Step]]
    row_of: list[int]
    lanes: list[Pipe]

    @property
    def shown(self) -> int:
        return min(len(self.rows), _MOST_ROWS)

    def place(self, step: int) -> tuple[int, int]:
        return self.lanes.index(self.program.steps[step].pipe), self.row_of[step]


def draw(kernel: Compiled) -> bytes:
    charts = [_lay_out(program) for program in kernel.programs]
    heights = [_ROW * (chart.shown + 2.4) for chart in charts]
    with stacked(heights, above=0.28, between=0, below=0.2, left=0.08) as (picture, panels):
        for axes, chart in zip(panels, charts, strict=True):
            _panel(axes, chart)
        title = tr("Pipes of {kernel.name}, compiled by ascendnpu-ir {kernel.version} (order, not time)")
        heading(picture, title.format(kernel=kernel))
        key = [Line2D([], [], color=INK, lw=1, label=tr("flag: the arrow's head waits for its tail"))]
        if any(flag.later_iteration for program in kernel.programs for flag in program.flags):
            later = tr("a later iteration waits until its buffer is free")
            key.append(Line2D([], [], color=ORANGE, ls="--", label=later))
        picture.legend(handles=key, loc="lower left", ncols=2, fontsize=8)
        return png(picture)


def _lay_out(program: Program) -> _Chart:
    """A row a step, except that one line's run of steps on one pipe shares a row."""
    edges = {edge for loop in program.loops for edge in (loop.steps.start, loop.steps.stop)}
    rows: list[list[Step]] = []
    row_of = []
    for index, step in enumerate(program.steps):
        last = rows[-1][-1] if rows and index not in edges else None
        if last and (last.pipe, last.location, last.unit) == (step.pipe, step.location, step.unit):
            rows[-1].append(step)
        else:
            rows.append([step])
        row_of.append(len(rows) - 1)
    used = {step.pipe for step in program.steps} | {program.core}
    return _Chart(program, rows, row_of, [pipe for pipe in get_args(Pipe) if pipe in used])


def _panel(axes: Axes, chart: _Chart) -> None:
    lanes = len(chart.lanes)
    axes.set(xlim=(-0.62, lanes / _LANES - 0.5), ylim=(chart.shown + 0.3, -2.1))
    axes.set_axis_off()
    for lane, pipe in enumerate(chart.lanes):
        axes.plot([lane, lane], [-0.6, chart.shown - 0.4], color="#CCCCCC", lw=1, zorder=1)
        axes.text(lane, -1.3, _HEADINGS[pipe], ha="center", va="center", fontsize=9, fontweight="bold")
    where = tr("on a {core}").format(core=CORES[chart.program.core])
    axes.text(lanes - 0.4, -1.3, where, va="center", fontsize=9, color=GREY)
    for row, steps in enumerate(chart.rows[: chart.shown]):
        _box(axes, steps, chart.lanes.index(steps[0].pipe), row, lanes)
        line = steps[0].location
        if line and (row == 0 or chart.rows[row - 1][0].location != line):
            code = f"{line.line:>3} {line.text}"
            code = code if len(code) <= 54 else f"{code[:53]}…"
            axes.text(lanes - 0.45, row, code, va="center", fontsize=7.5, family=MONOSPACE)
    if len(chart.rows) > chart.shown:
        rest = sum(map(len, chart.rows[chart.shown :]))
        more = tr("… and {rest} more operations, which the HIVM lists").format(rest=rest)
        axes.text(0, chart.shown, more, va="center", fontsize=9)
    _loops(axes, chart)
    _flags(axes, chart)


def _box(axes: Axes, steps: list[Step], lane: int, row: int, lanes: int) -> None:
    colour = UNIT_COLOURS.get(steps[0].unit or "", GREY)
    fill = tint(colour, 0.35) if steps[0].unit else "white"
    axes.add_patch(Rectangle((lane - _HALF, row - 0.39), 2 * _HALF, 0.78, fc=fill, ec=colour, zorder=3))
    counts = Counter(translate(_NAMES.get(step.name, step.name)) for step in steps)
    label = ", ".join(name if count == 1 else f"{name} ×{count}" for name, count in counts.items())
    size = 8.0
    if len(label) > 58 // lanes:
        label, size = textwrap.fill(label, 66 // lanes, max_lines=2, placeholder=" …"), 6.5
    axes.text(lane, row, label, ha="center", va="center", fontsize=size, linespacing=1, zorder=5)


def _loops(axes: Axes, chart: _Chart) -> None:
    for loop in chart.program.loops:
        first, last = chart.row_of[loop.steps[0]], min(chart.row_of[loop.steps[-1]], chart.shown - 1)
        depth = sum(other != loop and set(loop.steps) <= set(other.steps) for other in chart.program.loops)
        if first <= last:
            left = -0.6 + 0.03 * len(chart.lanes) * depth
            size = len(chart.lanes) - 0.5 - left, last - first + 0.94
            axes.add_patch(
                Rectangle((left, first - 0.47), *size, fc=PALE, ec="#BBBBBB", lw=0.7, alpha=0.6, zorder=0)
            )
            axes.text(
                left + 0.02,
                (first + last) / 2,
                tr("loop"),
                rotation=90,
                va="center",
                fontsize=7.5,
                color=GREY,
            )


def _flags(axes: Axes, chart: _Chart) -> None:
    arrows = {
        (chart.place(flag.setter), chart.place(flag.waiter), flag.later_iteration)
        for flag in chart.program.flags
    }
    for (x0, y0), (x1, y1), later in sorted(arrows):
        if max(y0, y1) < chart.shown:
            inset = _HALF if x1 > x0 else -_HALF
            # Forward flags run along the lower half of a box and backward ones along the upper, so both show.
            start, end = (
                (x0 + inset, y0 + (-0.15 if later else 0.15)),
                (x1 - inset, y1 + (-0.15 if later else 0.15)),
            )
            colour, dashes = (ORANGE, "--") if later else (INK, "-")
            arrow = FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=9, shrinkA=0, shrinkB=0)
            arrow.set(color=colour, linestyle=dashes, linewidth=1.1, zorder=2)
            axes.add_patch(arrow)
