"""The plot of `lab.profile`: a row for each case, and a colour for each function."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from npulab.language import join, listed, tr, translate
from npulab.msprof.pipes import summarise
from npulab.profiling.profile import Profile
from npulab.views import style, units
from npulab.views.capture import draw_ratios, recorded_pipes

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)
from matplotlib.patches import Patch  # isort: skip
from matplotlib.ticker import LogLocator  # isort: skip


def picture(profile: Profile) -> bytes:
    simulated = _lay_out(profile.simulated)
    measured = _lay_out(profile.table) if profile.on_device or profile.clock == "host" else None
    recorded = pd.DataFrame() if measured is None else profile.kernels
    ratios, ratios_title = _pipe_ratios(recorded), tr("The longest kernel of each, measured")
    if not len(ratios) and profile.clock == "chip":
        ratios, ratios_title = _simulated_ratios(simulated), tr("The longest kernel of each, simulated")
    heights = [1.5 + 0.2 * (simulated["y"].max() + 1) + 0.3 * _grouped(simulated)]
    if len(ratios):
        heights.append(1.25 + 0.22 * len(ratios))
    # A name may have letters that the font lacks.
    with warnings.catch_warnings(action="ignore"), style.figure(8.6, sum(heights)) as figure:
        panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        left, right = panels[0].subplots(1, 2, sharey=True, width_ratios=(3, 2) if measured is None else None)
        sources = listed(dict.fromkeys(filter(None, simulated["source"])))
        if measured is None:
            title = tr("Time {sources}; not measured").format(sources=sources or tr("simulated"))
            _simulated_times(left, simulated)
            _bytes(right, simulated)
        elif profile.clock == "chip":
            title = tr("Measured on {device}; {sources}").format(
                device=profile.device_name, sources=sources or tr("not simulated")
            )
            _device_times(left, measured)
            _simulated_times(right, simulated)
        else:
            title = _host_panels(left, right, measured, profile.device_name)
        panels[0].suptitle(title)
        _name_rows(left, simulated)
        if _grouped(simulated):
            keys = [Patch(color=row.colour) for row in simulated.drop_duplicates("name").itertuples()]
            names = [units.shorten(name, 28) for name in simulated["name"].unique()]
            panels[0].legend(keys, names, loc="outside lower center", ncols=min(len(keys), 4))
        if len(ratios):
            axes = panels[1].subplots()
            draw_ratios(axes, ratios, recorded_pipes(ratios))
            axes.set_yticks(range(len(ratios)), list(ratios["name"]), fontsize=8)
            panels[1].suptitle(ratios_title, size=10)
        return style.png(figure)


def _host_panels(left: Axes, right: Axes, rows: pd.DataFrame, device_name: str) -> str:
    """Returns their title."""
    on_device = (rows["clock"] == "device").any()
    host = right if on_device else left
    if on_device:
        _device_times(left, rows)
        _times(right, rows, "host_us", (rows["host_us"], rows["host_us"]))
        right.set_title(tr("Host time, with launch and wait (median)"))
    else:
        _times(left, rows, "duration_us", (rows["low_us"], rows["high_us"]))
        left.set_title(tr("Host time (median, middle half)"))
        _bytes(right, rows)
    if rows["includes_compiling"].any():
        _footnote(host, tr("PyPTO's includes compiling, on every call"))
    if on_device:
        return tr("Measured on {device}").format(device=device_name)
    return tr("Measured on this machine's CPU: host time is no guide to NPU speed")


def _footnote(axes: Axes, text: str) -> None:
    axes.set_xlabel(join("\n", [axes.get_xlabel(), text]))


def _remark(axes: Axes, y: float, text: str) -> None:
    short = units.shorten(translate(text).splitlines()[0], 60)
    axes.text(0.02, y, short, transform=axes.get_yaxis_transform(), va="center", fontsize=8)


def _device_times(axes: Axes, rows: pd.DataFrame) -> None:
    on_device = rows["clock"] == "device"
    if len(timed := rows[on_device]):
        _times(axes, timed, "duration_us", (timed["low_us"], timed["high_us"]))
    for y in rows["y"][~on_device]:
        _remark(axes, y, tr("ran on the host"))
    axes.set_title(tr("Measured device time (median, middle half)"))


def _simulated_times(axes: Axes, rows: pd.DataFrame) -> None:
    known = rows.dropna(subset="duration_us")
    for row in rows.drop(index=known.index).itertuples():
        _remark(axes, row.y, tr("not simulated: {note}").format(note=row.why))
    axes.set_title(tr("Simulated time, and the roofline bound (|)"))
    if known.empty:
        return
    marks = [tr(" or more") if row.why else " *" * (not row.calibrated) for row in known.itertuples()]
    for why in dict.fromkeys(filter(None, known["why"])):
        _footnote(axes, tr("or more: {note}").format(note=units.shorten(translate(why), 70)))
    _times(
        axes, known, "duration_us", (known["duration_us"], known["duration_us"]), marks, known["roofline_us"]
    )
    axes.scatter(known["roofline_us"], known["y"], marker="|", color=style.INK, s=110, zorder=3)
    if not known["calibrated"].all():
        _footnote(axes, tr("* an estimate: no measurement of this kind of operator"))


def _simulated_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    if not (pipes := recorded_pipes(rows)):
        return pd.DataFrame()
    rows = rows.dropna(subset=[pipe.column for pipe in pipes], how="all")
    names = [_entry_name(row.case, row.name, row.kernel) for row in rows.itertuples()]
    return rows.assign(name=names)


def _entry_name(case: str, function: str, kernel: str) -> str:
    return f"{units.shorten(f'{case} {function}'.strip(), 30)}: {units.shorten(kernel, 22)}"


def _grouped(rows: pd.DataFrame) -> bool:
    return bool((rows["case"] != "").any())


def _lay_out(table: pd.DataFrame) -> pd.DataFrame:
    case, _ = pd.factorize(table["case"])
    function, _ = pd.factorize(table["name"])
    spacing = 1 if _grouped(table) else 1.5
    colours = [style.PALETTE[index % len(style.PALETTE)] for index in function]
    return table.assign(y=np.arange(len(table)) * spacing + 0.7 * case, colour=colours)


def _name_rows(axes: Axes, rows: pd.DataFrame) -> None:
    places = rows.groupby("case" if _grouped(rows) else "name", sort=False)["y"].mean()
    axes.set_yticks(places.to_numpy(), [units.shorten(label, 28) for label in places.index])
    axes.set_ylim(rows["y"].max() + 0.9, -0.9)


def _times(
    axes: Axes,
    rows: pd.DataFrame,
    column: str,
    spread: tuple[pd.Series, pd.Series],
    marks: Sequence[str] = (),
    bounds: pd.Series | None = None,
) -> None:
    low, high = spread
    least = low.min() if bounds is None else max(min(low.min(), bounds.min()), low.min() / 10)
    # The length of a bar means nothing on a logarithmic axis, so that one gets dots.
    if 0 < 30 * low.min() < high.max():
        axes.hlines(rows["y"], 0, rows[column], color=style.PALE, zorder=0)
        axes.scatter(rows[column], rows["y"], c=list(rows["colour"]), s=50)
        room = (high.max() / low.min()) ** 0.35
        axes.set(xscale="log", xlim=(least / 2, high.max() * room), xlabel=tr("time of a call (log scale)"))
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.minorticks_off()
    else:
        axes.barh(rows["y"], rows[column], color=list(rows["colour"]), height=0.85)
        axes.set(xlim=(0, high.max() * 1.3 or 1), xlabel=tr("time of a call"))
        axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(lambda value, _: units.duration(value))
    axes.hlines(rows["y"], low, high, color=style.INK, linewidth=1.2)
    _label(axes, rows["y"], high, rows[column], units.duration, marks)


def _bytes(axes: Axes, rows: pd.DataFrame) -> None:
    moved = rows["bytes_read"] + rows["bytes_written"]
    most = moved.fillna(0).max() or 1
    unit, per = ("MiB", 2**20) if most >= 2**21 else ("KiB", 2**10)
    axes.barh(rows["y"], moved.fillna(0) / per, color=list(rows["colour"]), height=0.85)
    axes.set_title(tr("Bytes read and written (counted)"))
    axes.set(xlabel=tr("{unit} a call").format(unit=unit), xlim=(0, 1.3 * most / per))
    least = rows.reindex(columns=["bytes_are_least"])["bytes_are_least"].eq(True)
    _label(axes, rows["y"], moved.fillna(0) / per, moved, units.size, [" †" * each for each in least])
    if least.any():
        _footnote(axes, tr("† a lower bound"))


def _label(
    axes: Axes,
    ys: pd.Series,
    xs: pd.Series,
    values: pd.Series,
    show: Callable[[float], str],
    marks: Sequence[str] = (),
) -> None:
    for y, x, value, mark in zip(ys, xs, values, marks or [""] * len(ys), strict=True):
        text = tr("cannot be counted") if np.isnan(value) else show(value) + mark
        axes.annotate(text, (x, y), xytext=(6, 0), textcoords="offset points", va="center", fontsize=8)


def _pipe_ratios(kernels: pd.DataFrame) -> pd.DataFrame:
    """On an NPU, the longest kernel of each entry."""
    if not recorded_pipes(kernels):
        return pd.DataFrame()
    longest = []
    for (case, function), entry in kernels.groupby(["case", "function"], sort=False):
        top = summarise(entry).head(1)
        longest.append(top.assign(name=_entry_name(case, function, top["name"][0])))
    ratios = pd.concat(longest, ignore_index=True)
    return ratios if recorded_pipes(ratios) else pd.DataFrame()
