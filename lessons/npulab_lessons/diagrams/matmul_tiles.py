"""One tile of a matrix product, and the two bands of tiles that it is summed from."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from npulab.language import tr
from npulab.views import style

DOWN, ACROSS, STEPS = 3, 4, 4
ROW, COL, STEP = 1, 2, 1
BAND_A, BAND_B = "#CDE6F7", "#FBDFA6"


def draw() -> bytes:
    with style.figure(8.6, 4.4) as picture:
        axes = picture.add_subplot(xlim=(-6.4, 11), ylim=(3.7, -5.1), aspect="equal")
        axes.set_axis_off()
        axes.set_title(tr("One tile of a @ b is the sum of the products along two bands (a sketch)"))
        a_left, b_top = -STEPS - 0.5, -STEPS - 0.5
        _matrix(axes, a_left, 0, DOWN, STEPS)
        _matrix(axes, 0, b_top, STEPS, ACROSS)
        _matrix(axes, 0, 0, DOWN, ACROSS)
        for step in range(STEPS):
            now = step == STEP
            _tile(axes, a_left + step, ROW, style.BLUE if now else BAND_A, f"a{step}", now)
            _tile(axes, COL, b_top + step, style.RED if now else BAND_B, f"b{step}", now)
        _tile(axes, COL, ROW, style.GREEN, "total", True)
        for x, y, text in [
            (a_left + STEPS / 2, 3.45, tr("a: M rows, K columns")),
            (ACROSS / 2, 3.45, tr("result: M rows, N columns")),
            (-2.4, b_top + STEPS / 2, tr("b: K rows, N columns")),
        ]:
            axes.text(x, y, text, ha="center", va="center", size=9)
        _steps(axes)
        return style.png(picture)


def _matrix(axes: Axes, left: float, top: float, down: int, across: int) -> None:
    for row in range(down):
        for col in range(across):
            _tile(axes, left + col, top + row, "white")


def _tile(axes: Axes, x: float, y: float, fill: str, label: str = "", dark: bool = False) -> None:
    axes.add_patch(Rectangle((x, y), 1, 1, fc=fill, ec=style.GREY, lw=0.8))
    axes.text(x + 0.5, y + 0.5, label, ha="center", va="center", size=9, color="white" if dark else style.INK)


def _steps(axes: Axes) -> None:
    lines = ["total = 0", *(f"total += a{step} @ b{step}" for step in range(STEPS)), tr("store total")]
    for number, line in enumerate(lines):
        now = number == STEP + 1
        axes.text(5, -2.6 + 0.7 * number, line, family=style.MONOSPACE, weight="bold" if now else "normal")
    axes.text(5, 2.4, tr("Each iteration needs only the\nthree dark tiles in the core."), va="center")
