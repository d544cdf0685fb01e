"""The three ways to run a kernel, with this machine's highlighted, and the simulation that all of them share."""

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from npulab.language import tr
from npulab.views import style

ROUTES = {
    "npu": (tr("Triton-Ascend and CANN\ncompile it"), tr("an Ascend NPU runs it:\ntime is measured")),
    "cuda": (tr("upstream Triton\ncompiles it"), tr("an NVIDIA GPU runs it:\ntime is measured")),
    "cpu": (tr("Triton-Ascend's first stage\ntranslates it"), tr("npulab runs and checks\neach step")),
}


def draw(active: str) -> bytes:
    if active not in ROUTES:
        raise ValueError(f"There is no back end called {active!r}. The back ends are: {', '.join(ROUTES)}.")
    with style.figure(8.6, 3.3) as picture:
        axes = picture.add_subplot(xlim=(0, 100), ylim=(-11, 30))
        axes.set_axis_off()
        axes.set_title(
            tr("This notebook is running on the {active} back end").format(active=active), weight="bold"
        )
        _step(axes, 1, 15, 14, tr("the kernel\nyou write"), lit=True)
        for middle, (name, (compiled, run)) in zip((25, 15, 5), ROUTES.items(), strict=True):
            lit = name == active
            for start, end in (
                ((15, 15), (25, middle)),
                ((34, middle), (39, middle)),
                ((66, middle), (72, middle)),
            ):
                look = {"arrowstyle": "-|>", "color": style.BLUE if lit else "#BBBBBB", "lw": 2 if lit else 1}
                axes.annotate("", end, start, arrowprops=look)
            _step(axes, 25, middle, 9, name, lit=lit)
            _step(axes, 39, middle, 27, compiled, lit=lit)
            _step(axes, 72, middle, 27, run, lit=lit)
        arrow = {"arrowstyle": "-|>", "color": style.BLUE, "lw": 2}
        axes.annotate(
            "", (39, -6), (8, 11.2), arrowprops={**arrow, "connectionstyle": "angle,angleA=90,angleB=0"}
        )
        axes.annotate("", (72, -6), (66, -6), arrowprops=arrow)
        axes.text(22.5, -4.3, tr("on every back end"), ha="center", va="center")
        _step(axes, 39, -6, 27, tr("Huawei's compiler\ncompiles it"), lit=True)
        _step(axes, 72, -6, 27, tr("the timing model reads it:\ntime is simulated"), lit=True)
        return style.png(picture)


def _step(axes: Axes, left: float, middle: float, width: float, text: str, *, lit: bool) -> None:
    fill, edge, line = ("#CDE6F7", style.BLUE, 2) if lit else ("white", "#BBBBBB", 1)
    shape = "round,pad=0,rounding_size=0.6"
    axes.add_patch(
        FancyBboxPatch((left, middle - 3.8), width, 7.6, boxstyle=shape, fc=fill, ec=edge, lw=line)
    )
    axes.text(left + width / 2, middle, text, ha="center", va="center", color=style.INK if lit else "#666666")
