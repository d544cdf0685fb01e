"""A tensor cut into views, and one view cut into tiles."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.patches import ConnectionPatch, Patch, Rectangle

from npulab.language import plural, tr
from npulab.views import style

Size = tuple[int, int]
MOST_ELEMENTS = 4096


def draw(shape: Size = (16, 16), view: Size = (8, 8), tile: Size = (8, 8)) -> bytes:
    sizes = (shape, view, tile)
    if any(min(size) < 1 or size[0] * size[1] > MOST_ELEMENTS for size in sizes):
        raise ValueError(f"This picture shows sizes of 1 to {MOST_ELEMENTS:,} elements.")
    views = list(_pieces(shape, view))
    with style.figure(height=4.3) as figure:
        whole, part = figure.subplots(1, 2, width_ratios=(3, 2))
        for (top, left), valid in views:
            last = (top, left) == views[-1][0]
            _box(whole, (top, left), view, valid, style.ORANGE if last else style.BLUE)
            label = tr("at [{top}, {left}]").format(top=top, left=left) + (
                "\n" + tr("valid {shape}").format(shape=_times(valid)) if valid != view else ""
            )
            _label(whole, (top, left), valid, label)
        _frame(whole, shape, (views[-1][0][0] + view[0], views[-1][0][1] + view[1]))
        whole.set_title(
            tr("Your loops cut a {shape} tensor into {count} views of {view}").format(
                shape=_times(shape), count=len(views), view=_times(view)
            )
        )

        (top, left), valid = views[-1]
        tiles = list(_pieces(view, tile))
        for number, (corner, size) in enumerate(tiles):
            inside = (max(0, min(size[0], valid[0] - corner[0])), max(0, min(size[1], valid[1] - corner[1])))
            _box(part, corner, size, inside, style.ORANGE)
            _label(part, corner, size, tr("tile {number}").format(number=number))
        _frame(part, valid, view)
        count = plural("{count} tile", "{count} tiles", len(tiles))
        part.set_title(
            tr("PyPTO cuts each view into {count} of {shape}").format(count=count, shape=_times(tile))
        )

        ends = ((left + view[1], top + view[0] / 2), (-0.15 * view[1], view[0] / 2))
        figure.add_artist(ConnectionPatch(*ends, whole.transData, part.transData, arrowstyle="-|>"))
        if valid != view:
            outside = Patch(
                fc="white", ec=style.GREY, hatch="///", label=tr("past the edge: not read or written")
            )
            figure.legend(handles=[outside], loc="outside lower center")
        return style.png(figure)


def _pieces(whole: Size, piece: Size) -> Iterator[tuple[Size, Size]]:
    """The corner of each piece, and how much of it lies inside."""
    for top in range(0, whole[0], piece[0]):
        for left in range(0, whole[1], piece[1]):
            yield (top, left), (min(piece[0], whole[0] - top), min(piece[1], whole[1] - left))


def _box(axes: Axes, corner: Size, size: Size, valid: Size, colour: str) -> None:
    origin = corner[::-1]
    axes.add_patch(Rectangle(origin, size[1], size[0], fc="white", ec="#BBBBBB", hatch="///", lw=0))
    axes.add_patch(Rectangle(origin, valid[1], valid[0], fc="white"))
    axes.add_patch(Rectangle(origin, valid[1], valid[0], fc=colour, alpha=0.35))
    axes.add_patch(
        Rectangle(origin, size[1], size[0], fill=False, ec=style.INK, lw=1.3, zorder=3, clip_on=False)
    )


def _label(axes: Axes, corner: Size, size: Size, text: str) -> None:
    axes.text(
        corner[1] + size[1] / 2, corner[0] + size[0] / 2, text, ha="center", va="center", size=8, zorder=4
    )


def _frame(axes: Axes, data: Size, extent: Size) -> None:
    axes.hlines(range(data[0]), 0, data[1], color="white", lw=0.5)
    axes.vlines(range(data[1]), 0, data[0], color="white", lw=0.5)
    axes.set(xlim=(0, extent[1]), ylim=(extent[0], 0), aspect="equal", xlabel=tr("column"), ylabel=tr("row"))
    axes.set(xticks=sorted({0, data[1], extent[1]}), yticks=sorted({0, data[0], extent[0]}))


def _times(size: Size) -> str:
    return f"{size[0]}×{size[1]}"
