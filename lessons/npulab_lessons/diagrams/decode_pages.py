"""A page table, and the slots of the cache that three sequences use."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import blank, cell
from npulab_lessons.diagrams._numbers import label, row

_PAGES, _SLOTS = 8, 4
_SEQUENCES = ((10, (5, 0, 3), style.BLUE), (3, (6,), style.ORANGE), (8, (2, 7), style.GREEN))
_CACHE, _STEP = 10.5, 1.6  # The left edge of the cache, and the distance between its pages.


def draw() -> bytes:
    with style.figure(8.6, 2.7) as picture:
        axes = picture.add_subplot()
        title = tr(
            "Three sequences in pages of {slots} slots. A slot shows its token's position, or ? if unused."
        ).format(slots=_SLOTS)
        blank(axes, _CACHE + _PAGES * _STEP, 6.2, title)
        label(axes, 3.5, 1.4, tr("lengths"), "center")
        label(axes, 6.5, 1.4, tr("page table"), "center")
        label(axes, _CACHE - 0.3, 0.5, tr("page"), "right")
        label(axes, _CACHE + _PAGES * _STEP / 2, 5.6, tr("the cache, for one KV head"), "center")
        tokens: dict[tuple[int, int], tuple[str, str]] = {}
        for number, (length, pages, colour) in enumerate(_SEQUENCES):
            label(axes, 2.7, 2.4 + number, tr("sequence {number}").format(number=number), "right")
            row(axes, [length], 3, 1.9 + number, colour)
            row(axes, pages, 5, 1.9 + number, colour)
            tokens |= {(pages[at // _SLOTS], at % _SLOTS): (colour, str(at)) for at in range(length)}
        for page in range(_PAGES):
            left = _CACHE + page * _STEP
            label(axes, left + 0.6, 0.5, str(page), "center")
            for slot in range(_SLOTS):
                colour, text = tokens.get((page, slot), (style.GREY, "?"))
                cell(axes, (left, 1 + slot, 1.2, 1), colour, text, 0.08 if text == "?" else 0.4)
        return style.png(picture)
