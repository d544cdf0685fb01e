"""What the arguments of `tl.make_block_ptr` describe: a matrix, and a window on it."""

from matplotlib.patches import Rectangle

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_SHAPE, _CORNER, _WINDOW = (8, 12), (3, 6), (2, 4)
_ARGUMENTS = (
    ("base", tr("the address of element 0"), style.INK),
    (f"shape={_SHAPE}", tr("the size of the whole matrix"), style.INK),
    (f"strides=({_SHAPE[1]}, 1)", tr("a step down, and a step across"), style.INK),
    (f"offsets={_CORNER}", tr("the window's first row and column"), style.BLUE),
    (f"block_shape={_WINDOW}", tr("the size of the window"), style.BLUE),
    ("order=(1, 0)", tr("the axes, smallest stride first"), style.INK),
)


def draw() -> bytes:
    rows, cols = _SHAPE
    top, left = _CORNER
    with style.figure(8.6, 3.0) as picture:
        axes = picture.add_subplot()
        blank(
            axes,
            28,
            rows + 0.2,
            tr("A block pointer describes a whole matrix (grey) and a window on it (blue)"),
        )
        for row in range(rows):
            for col in range(cols):
                inside = 0 <= row - top < _WINDOW[0] and 0 <= col - left < _WINDOW[1]
                colour, strength = (style.BLUE, 0.4) if inside else (style.GREY, 0.08)
                cell(axes, (col, row, 1, 1), colour, str(row * cols + col), strength)
        axes.add_patch(Rectangle((left, top), _WINDOW[1], _WINDOW[0], fill=False, ec=style.BLUE, lw=2.5))
        for line, (argument, meaning, colour) in enumerate(_ARGUMENTS):
            y = 0.7 + 1.3 * line
            axes.text(12.8, y, argument, va="center", family=style.MONOSPACE, color=colour, fontsize=9.5)
            axes.text(19.6, y, meaning, va="center", color=colour, fontsize=9.5)
        return style.png(picture)
