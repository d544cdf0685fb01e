"""A simulation: its launches in order, the programs on each core, and the pipes of the longest program."""

import warnings
from collections.abc import Sequence

import numpy as np

from npulab.language import join, plural, tr, translate
from npulab.profiling.simulation import Simulation
from npulab.timing.prediction import PIPE_NAMES, Prediction, Span
from npulab.views import pto_swimlane, style, units
from npulab.views.panels import CORES, tint

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)
from matplotlib.collections import PolyCollection  # isort: skip
from matplotlib.figure import SubFigure  # isort: skip

MOST_KERNELS, MOST_ROWS = 2, 14
_TRANSFERS_SHOWN = 16
_COLOURS = {
    "mte2": style.BLUE,
    "mte1": style.SKY,
    "mac": style.PURPLE,
    "vec": style.GREEN,
    "mte3": style.ORANGE,
    "fixpipe": style.ORANGE,
    "scalar": style.RED,
}


def draw(simulation: Simulation) -> bytes:
    if simulation.is_pypto_only:
        return pto_swimlane.draw(simulation)
    launches = [each for each in simulation.predictions if each.programs is not None]
    longest = {each.name: each for each in sorted(launches, key=lambda each: each.cycles)}
    detailed = sorted(longest.values(), key=lambda each: -each.cycles)[:MOST_KERNELS]
    totals = _totals(simulation.predictions) if len(simulation.predictions) > 1 or not launches else []
    heights = [1.0 + 0.27 * len(totals)] if totals else []
    heights += [3.2 + 0.24 * len(_lanes(each.spans)) for each in detailed]
    with warnings.catch_warnings(action="ignore"), style.figure(height=0.4 + sum(heights)) as figure:
        panels = list(figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat)
        figure.suptitle(_title(simulation))
        if totals:
            _overview(panels.pop(0).subplots(), totals)
        for panel, prediction in zip(panels, detailed, strict=True):
            _launch(panel, prediction)
        if simulation.uncosted:
            gaps = tr("The model has no cost for: {names}.").format(names=", ".join(simulation.uncosted))
            figure.supxlabel(gaps, size=9, color=style.RED)
        return style.png(figure)


def _title(simulation: Simulation) -> str:
    time = units.duration(simulation.duration_us)
    return tr("{subject}: {time}, {source} (roofline bound {bound})").format(
        subject=units.shorten(simulation.subject, 30),
        time=tr("at least {time}").format(time=time) if simulation.uncosted else time,
        source=simulation.source,
        bound=units.duration(simulation.roofline_us),
    )


def _totals(predictions: Sequence[Prediction]) -> list[tuple[str, list[Prediction]]]:
    """The launches of each name, longest first. The last row takes all that do not fit."""
    named: dict[str, list[Prediction]] = {}
    for each in predictions:
        named.setdefault(each.name, []).append(each)
    rows = sorted(named.items(), key=lambda row: -sum(each.cycles for each in row[1]))
    if len(rows) > MOST_ROWS:
        rows[MOST_ROWS - 1 :] = [
            (tr("all others"), [each for _, group in rows[MOST_ROWS - 1 :] for each in group])
        ]
    return rows


def _overview(axes: Axes, totals: Sequence[tuple[str, list[Prediction]]]) -> None:
    times = [sum(each.duration_us for each in group) for _, group in totals]
    is_kernel = [group[0].programs is not None for _, group in totals]
    bars = axes.barh(
        range(len(totals)), times, 0.7, color=[style.BLUE if k else style.ORANGE for k in is_kernel]
    )
    causes = (max(group, key=lambda each: each.cycles).bottleneck.brief for _, group in totals)
    labels = [
        f"{units.duration(time)}: {units.shorten(translate(cause), 40)}"
        for time, cause in zip(times, causes, strict=True)
    ]
    axes.bar_label(bars, labels, padding=4, size=8)
    names = [
        f"{'' if kernel else 'torch '}{units.shorten(name, 26)}{f' ×{len(group)}' * (len(group) > 1)}"
        for (name, group), kernel in zip(totals, is_kernel, strict=True)
    ]
    axes.set_yticks(range(len(totals)), names, size=9)
    axes.set(xlabel=tr("simulated time (µs), and the bottleneck"), xlim=(0, 1.7 * max(times)))
    axes.set_ylim(len(totals) - 0.5, -0.5)


def _launch(panel: SubFigure, prediction: Prediction) -> None:
    lanes = _lanes(prediction.spans)
    by_core, by_pipe = panel.subplots(2, height_ratios=(4.5, len(lanes)))
    cause, line = prediction.bottleneck.cause, prediction.bottleneck.line
    where = f"\n{line.function}, " + str(line) + f": {units.shorten(line.text, 72)}" if line else ""
    panel.suptitle(tr("Bottleneck: {cause}").format(cause=cause) + where, size=9.5, x=0.01, ha="left")
    _cores(by_core, prediction)
    _pipes(by_pipe, prediction, lanes)


def _bars(axes: Axes, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, colours: list[object]) -> None:
    # The outline keeps a step of a few cycles visible on an axis of many thousands.
    corners = np.stack(
        [(starts, rows - 0.38), (ends, rows - 0.38), (ends, rows + 0.38), (starts, rows + 0.38)]
    )
    axes.add_collection(PolyCollection(corners.transpose(2, 0, 1), color=colours, linewidth=0.3))  # type: ignore[arg-type]


def _cores(axes: Axes, prediction: Prediction) -> None:
    assert prediction.programs is not None
    chip, (cores, starts, ends) = prediction.chip, prediction.programs.T
    is_cube = any(span.core == "cube" for span in prediction.spans)
    total, colour = (chip.cube_cores, style.PURPLE) if is_cube else (chip.vector_cores, style.GREEN)
    shades, offset = (colour, tint(colour, 0.5)), prediction.cycles - ends.max()
    colours: list[object] = [shades[number // total % 2] for number in range(len(cores))]
    _bars(axes, cores, (offset + starts) / chip.megahertz, (offset + ends) / chip.megahertz, colours)
    axes.axvline(prediction.roofline_us, color=style.INK, ls="--", lw=1)
    programs = plural("{count:,} program", "{count:,} programs", len(cores))
    title = tr("{name}: {programs} on {used} of {total} {cores}. Dashed: the roofline bound.")
    name, kind = units.shorten(prediction.name, 28), tr("cube cores") if is_cube else tr("vector cores")
    title = title.format(name=name, programs=programs, used=prediction.cores, total=total, cores=kind)
    axes.set_title(title, loc="left", size=9)
    axes.set(xlabel=tr("simulated time (µs)"), ylabel=tr("core"))
    axes.set(xlim=(0, 1.01 * prediction.duration_us), ylim=(total, -1))


def _lanes(spans: Sequence[Span]) -> list[tuple[str, str]]:
    """The second vector core of a mixed kernel does the same as the first."""
    used = {(span.core, span.pipe) for span in spans}
    return [(core, pipe) for core in ("cube", "vector") for pipe in PIPE_NAMES if (core, pipe) in used]


def _pipes(axes: Axes, prediction: Prediction, lanes: list[tuple[str, str]]) -> None:
    end = max(span.end for span in prediction.spans)
    loads = [span.end for span in prediction.spans if (span.core, span.pipe) == lanes[0]]
    window = min(end, *loads[_TRANSFERS_SHOWN:][:1], *(start for start, _ in prediction.skipped), end)
    shown = [span for span in prediction.spans if span.start < window and (span.core, span.pipe) in lanes]
    rows, starts, ends = np.array([(lanes.index((s.core, s.pipe)), s.start, s.end) for s in shown]).T
    colours: list[object] = [
        tint(_COLOURS[s.pipe], 0.45) if s.iteration % 2 else _COLOURS[s.pipe] for s in shown
    ]
    megahertz, mixed = prediction.chip.megahertz, lanes[0][0] != lanes[-1][0]
    _bars(axes, rows, starts / megahertz, ends / megahertz, colours)
    ratios = (prediction.ratios[f"{'aic' if core == 'cube' else 'aiv'}_{pipe}"] for core, pipe in lanes)
    names = (join(tr(": "), [CORES[core] if mixed else "", PIPE_NAMES[pipe]]) for core, pipe in lanes)
    axes.set_yticks(
        range(len(lanes)),
        [name + f" {ratio:.0%}" for name, ratio in zip(names, ratios, strict=True)],
        size=8.5,
    )
    part = (
        tr("The pipes of the longest program.") if window == end else tr("The start of the longest program.")
    )
    shading = tr("Iterations alternate dark and light.") if any(span.iteration for span in shown) else ""
    axes.set_title(join(" ", [part, shading]), loc="left", size=9)
    axes.set(xlabel=tr("simulated time (µs)"), xlim=(0, window / megahertz), ylim=(len(lanes) - 0.4, -0.6))
