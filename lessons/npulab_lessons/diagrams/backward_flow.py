"""One operator in a training step: values go forward, and gradients come back."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell


def draw() -> bytes:
    with style.figure(8.6, 2.3) as picture:
        axes = picture.add_subplot()
        blank(axes, 20.2, 4.2, tr("One operator in a training step (a sketch)"))
        cell(axes, (0, 0, 3, 4), style.GREY, tr("earlier\nlayers"), 0.15)
        cell(axes, (14, 0, 3, 4), style.GREY, tr("later\nlayers"), 0.15)
        cell(axes, (18.2, 0, 1.8, 4), style.GREEN, tr("loss"))
        for top, colour, kernel, left, right in (
            (0, style.BLUE, tr("forward kernel"), "x", "out"),
            (2.8, style.ORANGE, tr("backward kernel"), "grad_x", "grad"),
        ):
            cell(axes, (6, top, 5, 1.2), colour, kernel)
            for start, end, name in ((3, 6, left), (11, 14, right), (17, 18.2, "")):
                ends = [(start, top + 0.75), (end, top + 0.75)]
                arrow(axes, ends[bool(top)], ends[not top], colour)
                axes.text((start + end) / 2, top + 0.55, name, ha="center", family=style.MONOSPACE, size=9)
        arrow(axes, (8.5, 1.2), (8.5, 2.8))
        axes.text(8.8, 2, tr("saved: x"), va="center", size=9)
        return style.png(picture)
