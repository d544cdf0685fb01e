"""Two programs add to one total: with a load and a store each, and with an atomic each."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell
from npulab_lessons.diagrams._numbers import label

_SHARES = (3, 5)
_COLOURS = (style.BLUE, style.ORANGE)
_LEFTS = (0.0, 6.2)


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        left, right = picture.subplots(1, 2)
        unsafe = [(0, "load"), (1, "load"), (0, "store"), (1, "store")]
        _play(left, tr("Load, add, store: one update is lost"), unsafe)
        _play(right, tr("Atomic: no update is lost, in any order"), [(1, "atomic"), (0, "atomic")])
        picture.suptitle(tr("Program 0 adds 3 and program 1 adds 5. Time goes from top to bottom."))
        return style.png(picture)


def _play(axes: Axes, title: str, steps: Sequence[tuple[int, str]]) -> None:
    blank(axes, 10, 6.5, title)
    first, second = (tr("program {program}").format(program=program) for program in (0, 1))
    for x, name in ((1.6, first), (4.7, "total"), (7.8, second)):
        label(axes, x, 0.3, name, "center")
    total, loaded = 0, {}
    cell(axes, (4.2, 0.8, 1, 0.9), style.GREY, str(total), 0.15)
    for step, (program, action) in enumerate(steps, 1):
        top, share = 0.8 + 1.15 * step, _SHARES[program]
        if action == "load":
            loaded[program], text = total, tr("loads {total}").format(total=total)
        elif action == "store":
            total, text = (
                loaded[program] + share,
                tr("stores {loaded} + {share}").format(loaded=loaded[program], share=share),
            )
        else:
            total, text = total + share, f"atomic_add {share}"
        cell(axes, (_LEFTS[program], top, 3.2, 0.9), _COLOURS[program], text)
        verdict = style.GREEN if total == sum(_SHARES) else style.RED
        last = step == len(steps)
        cell(axes, (4.2, top, 1, 0.9), verdict if last else style.GREY, str(total), 0.5 if last else 0.15)
        own, shared = ((3.2, 4.2), (6.2, 5.2))[program]
        start, end = (shared, own) if action == "load" else (own, shared)
        arrow(axes, (start, top + 0.45), (end, top + 0.45))
