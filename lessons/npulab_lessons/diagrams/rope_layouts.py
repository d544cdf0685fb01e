"""Which elements of a head form a pair, in the two layouts of rotary embedding."""

from matplotlib.patches import Arc

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell
from npulab_lessons.diagrams._numbers import label

_DIM = 8
_COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE)
_LAYOUTS = {
    tr("Half-split: a and b are two runs"): [(pair, pair + _DIM // 2) for pair in range(_DIM // 2)],
    tr("Interleaved: a and b alternate"): [(2 * pair, 2 * pair + 1) for pair in range(_DIM // 2)],
}


def draw() -> bytes:
    with style.figure(8.6, 2.1) as picture:
        picture.suptitle(tr("The pairs in a head of {dim} elements").format(dim=_DIM))
        for axes, (title, pairs) in zip(picture.subplots(1, 2), _LAYOUTS.items(), strict=True):
            blank(axes, _DIM + 0.6, 2.9, title)
            for pair, ((a, b), colour) in enumerate(zip(pairs, _COLOURS, strict=True)):
                for name, offset in (("a", a), ("b", b)):
                    cell(axes, (offset, 1.2, 1, 1), colour, f"{name}{pair}")
                    label(axes, offset + 0.5, 2.55, str(offset), "center")
                centre, height = ((a + b + 1) / 2, 1.2), (b - a) ** 0.5
                axes.add_patch(Arc(centre, b - a, height, theta1=180, theta2=360, ec=colour, lw=1.6))
        return style.png(picture)
