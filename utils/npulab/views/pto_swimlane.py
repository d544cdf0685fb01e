"""PyPTO's schedule: tasks by core, and the pipes of the busiest core."""

from collections.abc import Sequence

from npulab.language import tr
from npulab.profiling.simulation import Simulation
from npulab.pto.estimate import Core, Estimate, Span
from npulab.timing.prediction import Prediction
from npulab.views import style, units

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)
from matplotlib.figure import SubFigure  # isort: skip

MOST_KERNELS = 4
_UNITS = {"cube": style.PURPLE, "vector": style.GREEN}
_PIPES = {
    "MTE_IN": (tr("MTE2 (load)"), style.BLUE),
    "MTE1": (tr("MTE1 (L1 to L0)"), style.SKY),
    "CUBE": (tr("cube"), style.PURPLE),
    "VECTOR_ALU": (tr("vector"), style.GREEN),
    "MTE_OUT": (tr("MTE3 (store)"), style.ORANGE),
}
_IGNORES = tr("A model, not a measurement: it ignores whether memory is contiguous, and valid_shape.")


def draw(simulation: Simulation) -> bytes:
    kernels = simulation.kernels
    shown = kernels[:MOST_KERNELS]
    with style.figure(height=0.3 + 4.4 * len(shown)) as figure:
        panels = figure.subfigures(len(shown), squeeze=False).flat
        for panel, kernel, prediction in zip(panels, shown, simulation.of_pypto, strict=False):
            _kernel(panel, kernel, prediction)
        foot = _IGNORES
        if len(kernels) > len(shown):
            foot += " " + tr("The first {count} of {total} launches.").format(
                count=len(shown), total=len(kernels)
            )
        if len(simulation.predictions) > len(kernels):
            time = units.duration(simulation.duration_us)
            foot += "\n" + tr("With torch's operators, the whole takes {time}.").format(time=time)
        figure.supxlabel(foot, size=8.5, color=style.GREY)
        return style.png(figure)


def _kernel(panel: SubFigure, kernel: Estimate, prediction: Prediction) -> None:
    by_core, by_pipe = panel.subplots(2, sharex=True, height_ratios=(3, 1))
    used = sum(bool(core.tasks) for core in kernel.cores)
    title = tr("{kernel.name}: {kernel.cycles:,} cycles ({time}), simulated by PyPTO's cost model")
    panel.suptitle(title.format(kernel=kernel, time=units.duration(prediction.duration_us)))
    by_core.axvline(prediction.roofline.cycles, color=style.INK, ls="--", lw=1)
    bound = units.duration(prediction.roofline_us)
    title = tr("{tasks:,} tasks on {used} of the model's {cores} cores. Dashed: the roofline bound, {bound}.")
    by_core.set_title(
        title.format(tasks=kernel.tasks, used=used, cores=len(kernel.cores), bound=bound), loc="left"
    )
    _cores(by_core, kernel.cores)
    _pipes(by_pipe, max(kernel.cores, key=lambda core: core.busy))
    by_pipe.set(xlabel=tr("simulated cycles"), xlim=(0, kernel.cycles))
    by_pipe.xaxis.set_major_formatter("{x:,.0f}")


def _name(core: Core) -> str:
    return (tr("cube {number}") if core.unit == "cube" else tr("vector {number}")).format(number=core.number)


def _cores(plot: Axes, cores: Sequence[Core]) -> None:
    used = {core.unit for core in cores if core.tasks}
    lanes = [core for core in cores if core.unit in used]
    for row, core in enumerate(lanes):
        _lane(plot, row, core.tasks, _UNITS[core.unit])
    ticks = {row: _name(core) for row, core in enumerate(lanes) if core.number % 8 == 0}
    plot.set_yticks(list(ticks), ticks.values())
    plot.set(ylabel=tr("core"), ylim=(len(lanes), -1))


def _pipes(plot: Axes, core: Core) -> None:
    plot.set_title(tr("The pipes of the busiest core, {core}").format(core=_name(core)), loc="left")
    pipes = [pipe for pipe in _PIPES if pipe in core.pipes]
    for row, pipe in enumerate(pipes):
        _lane(plot, row, core.pipes[pipe], _PIPES[pipe][1])
    plot.set_yticks(range(len(pipes)), [_PIPES[pipe][0] for pipe in pipes])
    plot.set_ylim(len(pipes) - 0.4, -0.6)
    if not pipes:
        note = tr("The model records no pipes above 500,000 cycles.")
        plot.text(0.5, 0.5, note, ha="center", va="center", color=style.GREY, transform=plot.transAxes)


def _lane(plot: Axes, row: int, spans: Sequence[Span], colour: str) -> None:
    # The outline keeps a step of a few cycles visible on an axis of many thousands.
    bars = [(start, end - start) for start, end in spans]
    plot.broken_barh(bars, (row - 0.35, 0.7), facecolor=colour, edgecolor=colour, linewidth=0.3)
