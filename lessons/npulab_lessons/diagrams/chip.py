"""An Ascend 910B3: all of its cores above, and one of each kind in detail below."""

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Patch, Polygon

from npulab.language import tr
from npulab.views import style

AI_CORES = 20
KIB = {"UB": 192, "L1": 512, "L0A": 64, "L0B": 64, "L0C": 128}
MEMORY, COMPUTE, CONTROL = "#CDE6F7", "#FBDFA6", "#E4E4E4"
CUBE, VECTOR = style.PURPLE, style.GREEN

Box = tuple[float, float, float, float]
Point = tuple[float, float]


def draw() -> bytes:
    with style.figure(8.6, 6.0) as picture:
        axes = picture.add_subplot(xlim=(0, 100), ylim=(0, 66))
        axes.set_axis_off()
        axes.set_title(
            tr("An Ascend 910B3, simplified (core counts and buffer sizes from Huawei's compiler)")
        )
        _all_cores(axes)
        _cube_core(axes)
        _vector_core(axes)
        _part(
            axes,
            (1, 1, 98, 7),
            tr("Global memory"),
            tr("tens of GB, shared by all cores: your tensors are here"),
        )
        kinds = {
            tr("holds data"): MEMORY,
            tr("computes on whole tiles"): COMPUTE,
            tr("controls the other units"): CONTROL,
        }
        handles = [Patch(facecolor=fill, edgecolor=style.GREY, label=kind) for kind, fill in kinds.items()]
        picture.legend(handles=handles, loc="outside lower center", ncols=3)
        return style.png(picture)


def _all_cores(axes: Axes) -> None:
    for index in range(AI_CORES):
        left = 1.1 + index * 4.93
        _box(axes, (left, 56, 2.4, 5), CUBE, CUBE)
        for bottom in (56, 58.75):
            _box(axes, (left + 2.75, bottom, 1.3, 2.25), VECTOR, VECTOR)
    caption = tr("{count} AI Cores, each made of one cube core and two vector cores").format(count=AI_CORES)
    axes.text(50, 63.2, caption, ha="center", va="center", weight="bold")
    # Each wedge opens one small core of the row into the large one below.
    axes.add_patch(Polygon([(25.75, 56), (28.15, 56), (56, 50), (1, 50)], fc=CUBE, alpha=0.2, zorder=0))
    axes.add_patch(Polygon([(77.8, 56), (79.1, 56), (99, 50), (60, 50)], fc=VECTOR, alpha=0.2, zorder=0))


def _cube_core(axes: Axes) -> None:
    _core(axes, (1, 14, 55, 36), tr("One cube core"), CUBE)
    _part(axes, (4, 16.5, 27, 6), tr("L1 buffer"), f"{KIB['L1']} KiB")
    _part(axes, (4, 27, 12.5, 6), "L0A", f"{KIB['L0A']} KiB")
    _part(axes, (18.5, 27, 12.5, 6), "L0B", f"{KIB['L0B']} KiB")
    _part(axes, (39, 27, 14, 6), "L0C", f"{KIB['L0C']} KiB")
    _part(axes, (4, 37, 49, 6), tr("Cube unit"), tr("multiplies matrices: C += A @ B"), COMPUTE)
    _part(axes, (38, 44.7, 15, 3.8), tr("Scalar unit"), "", CONTROL)
    _arrow(axes, (17.5, 8), (17.5, 16.5), tr("load (MTE2)"), 11)
    _arrow(axes, (10.25, 22.5), (10.25, 27), "MTE1", 24.6)
    _arrow(axes, (24.75, 22.5), (24.75, 27), "MTE1", 24.6)
    _arrow(axes, (10.25, 33), (10.25, 37), "A", 34.8)
    _arrow(axes, (24.75, 33), (24.75, 37), "B", 34.8)
    _arrow(axes, (46, 37), (46, 33), "C", 35.1)
    _arrow(axes, (46, 27), (46, 8), tr("store (FixPipe)"), 11)


def _vector_core(axes: Axes) -> None:
    _core(axes, (60, 14, 39, 36), tr("One vector core"), VECTOR)
    _part(axes, (63, 20, 33, 9), tr("Unified Buffer (UB)"), f"{KIB['UB']} KiB")
    _part(axes, (63, 37, 33, 6), tr("Vector unit"), tr("add, exp, max, sum, ..."), COMPUTE)
    _part(axes, (81, 44.7, 15, 3.8), tr("Scalar unit"), "", CONTROL)
    _arrow(axes, (69, 8), (69, 20), tr("load (MTE2)"), 11)
    _arrow(axes, (85, 20), (85, 8), tr("store (MTE3)"), 11)
    _arrow(axes, (69, 29), (69, 37), tr("inputs"), 33)
    _arrow(axes, (85, 37), (85, 29), tr("results"), 33)


def _box(axes: Axes, box: Box, fill: str, edge: str, line: float = 0.8) -> None:
    left, bottom, width, height = box
    shape = "round,pad=0,rounding_size=0.5"
    axes.add_patch(FancyBboxPatch((left, bottom), width, height, boxstyle=shape, fc=fill, ec=edge, lw=line))


def _core(axes: Axes, box: Box, name: str, colour: str) -> None:
    left, bottom, _, height = box
    _box(axes, box, "white", colour, line=2)
    axes.text(left + 3, bottom + height - 3.4, name, va="center", weight="bold")


def _part(axes: Axes, box: Box, name: str, detail: str, fill: str = MEMORY) -> None:
    left, bottom, width, height = box
    x, y = left + width / 2, bottom + height / 2
    _box(axes, box, fill, style.GREY)
    axes.text(x, y + (1.15 if detail else 0), name, ha="center", va="center", weight="bold")
    axes.text(x, y - 1.35, detail, ha="center", va="center", size=9)


def _arrow(axes: Axes, start: Point, end: Point, label: str, label_height: float) -> None:
    look = {"arrowstyle": "-|>", "color": style.INK, "lw": 1.4, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=look)
    axes.text(start[0] + 1, label_height, label, va="center", size=9)
