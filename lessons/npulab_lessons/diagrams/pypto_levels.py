"""PyPTO's way from a loop body to tasks on cores."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_STEPS = (
    (tr("Tensor graph"), tr("your operations,\non whole views")),
    (tr("Tile graph"), tr("each operation,\nonce for each tile")),
    (tr("Block graph"), tr("steps grouped into\nprograms for one core")),
    (tr("Execute graph"), tr("one task for each\ncall of a block")),
    (tr("Cores"), tr("the AI CPU\ndistributes the tasks")),
)
_PITCH = 4.4


def draw() -> bytes:
    with style.figure(height=2.7) as figure:
        axes = figure.subplots()
        blank(
            axes, 5 * _PITCH - 1, 5.6, tr("From a loop body to the cores (a sketch, for a view of two tiles)")
        )
        for index, (name, what) in enumerate(_STEPS):
            left = index * _PITCH
            axes.text(left + 1.6, 0.4, name, ha="center", weight="bold")
            axes.text(left + 1.6, 4.4, what, ha="center", va="top", size=9)
            if index:
                arrow(axes, (left - 1.05, 2.4), (left - 0.15, 2.4))
        steps = (
            ("view", tr("load"), style.BLUE),
            ("minimum", "min", style.GREEN),
            ("assemble", tr("store"), style.BLUE),
        )
        for row, (written, tiled, colour) in enumerate(steps):
            top = 0.95 + row
            cell(axes, (0, top, 3.2, 0.85), colour, written)
            for column in range(2):
                cell(axes, (_PITCH + 1.7 * column, top, 1.5, 0.85), colour, tiled)
        cell(axes, (2 * _PITCH + 0.6, 0.8, 2, 3.15), style.ORANGE, strength=0.2)
        for row, (_, tiled, colour) in enumerate(steps):
            cell(axes, (2 * _PITCH + 0.85, 0.95 + row, 1.5, 0.85), colour, tiled)
        for task in range(2):
            cell(
                axes,
                (3 * _PITCH + 0.4, 1.3 + 1.3 * task, 2.4, 0.85),
                style.ORANGE,
                tr("task {task}").format(task=task),
            )
        for core in range(3):
            busy = core < 2
            label = tr("core {core}: ").format(core=core) + (
                tr("task {task}").format(task=core) if busy else tr("idle")
            )
            cell(
                axes, (4 * _PITCH, 0.95 + core, 3.3, 0.85), style.ORANGE if busy else style.GREY, label, 0.25
            )
        return style.png(figure)
