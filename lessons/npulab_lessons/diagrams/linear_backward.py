"""The three products of a linear layer, with the axis that each one sums over."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_TOKENS, _INPUTS, _OUTPUTS = 5.0, 3.6, 2.6
_MATRICES = {
    "x": (_TOKENS, _INPUTS, style.BLUE),
    "weight": (_OUTPUTS, _INPUTS, style.GREEN),
    "out": (_TOKENS, _OUTPUTS, style.ORANGE),
}
_MATRICES |= {"grad_x": _MATRICES["x"], "grad_weight": _MATRICES["weight"], "grad": _MATRICES["out"]}


def draw() -> bytes:
    products = {
        tr("Forward: a sum over the inputs"): ("x", "weight.T", "out"),
        tr("Backward: over the outputs"): ("grad", "weight", "grad_x"),
        tr("Backward: over the tokens"): ("grad.T", "x", "grad_weight"),
    }
    widths = [sum(_shape(name)[1] + 1.2 for name in names) for names in products.values()]
    with style.figure(8.6, 1.9) as picture:
        panels = picture.subplots(1, 3, width_ratios=widths)
        for axes, width, (title, names) in zip(panels, widths, products.items(), strict=True):
            blank(axes, width, _TOKENS + 1.4, title)
            left = 0.0
            for name, sign in zip(names, ("@", "=", ""), strict=True):
                rows, cols, colour = _shape(name)
                cell(axes, (left, (_TOKENS - rows) / 2, cols, rows), colour)
                axes.text(left + cols / 2, _TOKENS + 0.3, name, ha="center", va="top", size=9)
                axes.text(left + cols + 0.6, _TOKENS / 2, sign, ha="center", va="center")
                left += cols + 1.2
        picture.suptitle(tr("A gradient has the shape and the colour of its matrix (a sketch)"))
        return style.png(picture)


def _shape(name: str) -> tuple[float, float, str]:
    rows, cols, colour = _MATRICES[name.removesuffix(".T")]
    return (cols, rows, colour) if name.endswith(".T") else (rows, cols, colour)
