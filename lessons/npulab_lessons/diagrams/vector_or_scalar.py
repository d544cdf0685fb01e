"""How much of a tile the vector unit and the scalar unit each take in one step."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell

_LANES, _TILE = 64, 256


def draw() -> bytes:
    units = ((tr("vector"), _LANES, style.GREEN), (tr("scalar"), 1, style.RED))
    with style.figure(8.6, 2.3) as picture:
        for axes, (name, taken, colour) in zip(picture.subplots(2), units, strict=True):
            title = tr("The {name} unit takes {taken} at a time, and needs {steps} steps").format(
                name=name, taken=taken, steps=_TILE // taken
            )
            blank(axes, _LANES + 0.1, _TILE // _LANES + 0.1, title)
            for element in range(_TILE):
                row, lane = divmod(element, _LANES)
                shade, strength = (colour, 0.8) if element < taken else ("#BBBBBB", 0.15)
                cell(axes, (lane, row, 0.85, 0.85), shade, strength=strength)
        picture.suptitle(
            tr("A tile of {tile} float32 numbers, with the first step coloured").format(tile=_TILE)
        )
        return style.png(picture)
