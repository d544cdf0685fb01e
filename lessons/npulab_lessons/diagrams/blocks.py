"""A tensor split into blocks, with the offsets that each program computes."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_BLOCK = 8
_COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE)


def draw() -> bytes:
    with style.figure(8.6, 2.1) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            _BLOCK * len(_COLOURS) + 0.1,
            6.6,
            tr("32 elements in blocks of 8: one block for each program"),
        )
        for program, colour in enumerate(_COLOURS):
            start = program * _BLOCK
            middle = start + _BLOCK / 2
            for offset in range(start, start + _BLOCK):
                cell(axes, (offset, 0.2, 1, 1.3), colour, str(offset))
            axes.annotate("", (middle, 1.6), (middle, 2.9), arrowprops={"arrowstyle": "-|>", "color": colour})
            cell(axes, (start + 0.3, 2.9, _BLOCK - 0.6, 3.4), colour, strength=0.12)
            axes.text(
                middle,
                3.8,
                tr("program {program}").format(program=program),
                ha="center",
                va="center",
                weight="bold",
            )
            offsets = f"{program} × {_BLOCK} + [0, 1, …, {_BLOCK - 1}]"
            axes.text(middle, 5.3, offsets, ha="center", va="center")
        return style.png(picture)
