"""The plot of one kernel's recorded times."""

from npulab.course.bench.recorded import Recorded
from npulab.course.bench.results import KERNEL, Result
from npulab.course.bench.suite import SUITE
from npulab.language import join, tr
from npulab.views import style
from npulab.views.notes import note


def html(recorded: Recorded) -> str:
    name, result, notes = recorded.name, recorded.result, recorded.notes
    if result is None:
        return note("note", tr("No recorded time to show."), join(" ", notes))
    about = tr("Bar chart of the times of {name}.").format(name=name)
    picture = style.img(png(name, result), about + " " + title(result))
    remark = SUITE[name].remark if result.backend != "npu" else ""
    return picture + "".join(note("note", "", text) for text in (remark, *notes) if text)


def title(result: Result) -> str:
    caveat = "" if result.backend == "npu" else tr(": a GPU, not an Ascend NPU")
    return tr("Recorded on {device}, {date}").format(device=result.device, date=result.date[:10]) + caveat


def png(name: str, result: Result) -> bytes:
    measurement = result.measurements[name]
    times = measurement.times
    floor = result.copy_us(measurement) or 0
    longest = max(time.high_us for time in times.values())
    with style.figure(height=1.35 + 0.33 * len(times)) as figure:
        axes = figure.subplots()
        for row, (who, time) in enumerate(times.items()):
            axes.barh(row, time.median_us, 0.62, color=style.PALETTE[row % len(style.PALETTE)])
            axes.plot([time.low_us, time.high_us], [row, row], color=style.INK, linewidth=1.2)
            label = f"{time.median_us:,.0f} µs" + (_rate(result, name) if who == KERNEL else "")
            axes.text(max(time.high_us, floor) + 0.015 * longest, row, label, va="center")
        if floor:
            label = tr("a plain copy of as many bytes: {floor:,.0f} µs at {speed:.2f} TB/s").format(
                floor=floor, speed=result.copy_bytes_per_us / 1e6
            )
            axes.axvline(floor, color=style.INK, linestyle="--", linewidth=1, label=label)
            figure.legend(loc="outside lower right", borderaxespad=0, borderpad=0.1)
        axes.set_yticks(
            range(len(times)),
            [f"{name} (Triton)" if who == KERNEL else who for who in times],
        )
        axes.invert_yaxis()
        axes.set_xlim(0, max(1.14 * longest, 1.55 * max(times[KERNEL].high_us, floor)))
        axes.set_xlabel(
            tr("median device time of a call (µs), on {inputs}").format(inputs=measurement.inputs)
        )
        axes.set_title(title(result), loc="left")
        return style.png(figure)


def _rate(result: Result, name: str) -> str:
    measurement = result.measurements[name]
    if share := result.share_of_copy(measurement):
        return tr(", {share:.0%} of the copy's speed").format(share=share)
    return f", {measurement.operations / measurement.times[KERNEL].median_us / 1e6:,.0f} TFLOP/s"
