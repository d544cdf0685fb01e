"""One block's way through a vector core: into the Unified Buffer, through the vector unit, and out."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_TENSORS = (("x", style.BLUE), ("y", style.ORANGE), ("out", style.GREEN))


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            30.2,
            9,
            tr("A tensor may be any size, but the blocks that a program works on must fit in the UB"),
        )
        cell(axes, (0, 0, 12, 8.8), style.GREY, strength=0.08)
        cell(axes, (16, 0, 7, 8.8), style.GREY, strength=0.08)
        cell(axes, (26, 2, 4, 6), style.GREY, tr("Vector\nunit\n\nx + y"), 0.25)
        axes.text(6, 1, tr("Global memory: many GB"), ha="center", va="center", weight="bold")
        axes.text(19.5, 1, "UB: 192 KiB", ha="center", va="center", weight="bold")
        for row, (name, colour) in enumerate(_TENSORS):
            top, middle, outward = 2.1 + 2.1 * row, 2.85 + 2.1 * row, name == "out"
            axes.text(1.7, middle, name, ha="right", va="center", family=style.MONOSPACE)
            for block in range(8):
                cell(axes, (2 + 1.2 * block, top, 1.2, 1.5), colour, strength=0.7 if block == 5 else 0.12)
            cell(
                axes,
                (16.7, top, 5.6, 1.5),
                colour,
                tr("their sum") if outward else tr("one block of {name}").format(name=name),
                0.6,
            )
            for left, right in ((11.7, 16.6), (22.4, 25.9)):
                arrow(axes, (right if outward else left, middle), (left if outward else right, middle))
            axes.text(
                14,
                middle - 0.2,
                tr("MTE3 stores") if outward else tr("MTE2 loads"),
                ha="center",
                fontsize=8.5,
            )
        return style.png(picture)
