"""Where the intermediate results of three steps lie, without registers and with them."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_VALUES = ("gate", "wide", "silu", "out")
_STEPS = ("to", "exp, /", "*, to")


def draw() -> bytes:
    titles = (
        tr("910B: each step reads and writes whole buffers"),
        tr("950: one vector function does all steps, 64 lanes at a time"),
    )
    with style.figure(8.6, 3.4) as picture:
        for has_registers, (axes, title) in enumerate(zip(picture.subplots(2), titles, strict=True)):
            blank(axes, 15.6, 2.6, title)
            axes.text(0, 0.4, tr("vector unit"), va="center")
            axes.text(0, 2.1, "UB", va="center")
            for place, name in enumerate(_VALUES):
                left, is_inner = 2.2 + 3.6 * place, has_registers and 0 < place < len(_STEPS)
                if is_inner:
                    cell(axes, (left + 0.5, 0.1, 1.2, 0.6), style.ORANGE, name)
                else:
                    cell(axes, (left, 1.7, 2.2, 0.8), style.BLUE, name)
                if place:
                    start = (left - 0.1, 0.4 if is_inner else 0.8)
                    arrow(axes, start, (left + 0.5, 0.4 if is_inner else 1.7))
                if place < len(_STEPS):
                    cell(axes, (left + 2.3, 0, 1.2, 0.8), style.GREEN, _STEPS[place])
                    arrow(
                        axes, (left + 1.7, 0.4 if is_inner else 1.7), (left + 2.3, 0.4 if is_inner else 0.8)
                    )
        picture.suptitle(tr("Blue: a buffer. Orange: a register. Green: a step. (A sketch.)"))
        return style.png(picture)
