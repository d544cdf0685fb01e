"""The two backward kernels of attention: one sums along the rows of the table, and one down its columns."""

from matplotlib.axes import Axes

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_TILES, _ROW, _COL = 5, 3, 1


def draw() -> bytes:
    with style.figure(8.6, 3.1) as picture:
        along, down = picture.subplots(1, 2)
        _table(along, tr("grad_q_kernel: a task loops over the keys"))
        for col in range(_ROW + 1):
            cell(along, (1 + col, 0.6 + _ROW, 1, 1), style.BLUE)
        arrow(along, (1.3, _ROW + 1.1), (_TILES + 1.6, _ROW + 1.1))
        cell(along, (_TILES + 1.6, 0.6 + _ROW, 2, 1), style.BLUE, "grad_q")

        _table(down, tr("grad_kv_kernel: a task loops over the queries"))
        for row in range(_COL, _TILES):
            cell(down, (1 + _COL, 0.6 + row, 1, 1), style.ORANGE)
        arrow(down, (_COL + 1.5, _COL + 0.9), (_COL + 1.5, _TILES + 1.1))
        cell(down, (_COL - 0.3, _TILES + 1.1, 3.6, 0.8), style.ORANGE, "grad_k, grad_v")
        picture.suptitle(
            tr("The visible tiles of one head's weights, and one task of each kernel (a sketch)")
        )
        return style.png(picture)


def _table(axes: Axes, title: str) -> None:
    blank(axes, 10, _TILES + 2, title)
    axes.text(1 + _TILES / 2, 0.3, tr("keys"), ha="center", size=9)
    axes.text(0.6, 0.6 + _TILES / 2, tr("queries"), ha="center", va="center", rotation=90, size=9)
    for row in range(_TILES):
        for col in range(_TILES):
            cell(axes, (1 + col, 0.6 + row, 1, 1), style.GREY, strength=0.2 if col <= row else 0)
