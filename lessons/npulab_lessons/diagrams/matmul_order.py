"""Which tiles of a product the cube cores work on together, in row order and in swizzled order."""

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from npulab.language import tr
from npulab.views import style

DOWN, ACROSS, CORES, GROUP = 10, 20, 20, 8


def draw() -> bytes:
    orders = {
        tr("Row by row"): [divmod(tile, ACROSS) for tile in range(CORES)],
        tr("In columns of {group}").format(group=GROUP): [
            (tile % GROUP, tile // GROUP) for tile in range(CORES)
        ],
    }
    with style.figure(8.6, 3.2) as picture:
        picture.suptitle(
            tr("The first {cores} tiles of a result, one for each cube core (a sketch)").format(cores=CORES)
        )
        for axes, (name, tiles) in zip(picture.subplots(1, 2), orders.items(), strict=True):
            _panel(axes, name, tiles)
        return style.png(picture)


def _panel(axes: Axes, name: str, tiles: list[tuple[int, int]]) -> None:
    rows, cols = {row for row, _ in tiles}, {col for _, col in tiles}
    for row in range(DOWN):
        for col in range(ACROSS):
            fill = style.GREEN if (row, col) in tiles else "white"
            axes.add_patch(Rectangle((col, row), 1, 1, fc=fill, ec="#BBBBBB", lw=0.5))
    for number, (row, col) in enumerate(tiles):
        axes.text(col + 0.5, row + 0.55, str(number), ha="center", va="center", size=7, color="white")
    for row in rows:
        axes.add_patch(Rectangle((-1, row + 0.1), 0.7, 0.8, fc=style.BLUE))
    for col in cols:
        axes.add_patch(Rectangle((col + 0.1, -1), 0.8, 0.7, fc=style.ORANGE))
    axes.set(xlim=(-1.2, ACROSS + 0.2), ylim=(DOWN + 0.2, -1.2), aspect="equal")
    axes.set_axis_off()
    axes.set_title(
        tr("{name}: {bands} bands are read\n{of_a} of a (at the left), {of_b} of b (on top)").format(
            name=name, bands=len(rows) + len(cols), of_a=len(rows), of_b=len(cols)
        )
    )
