"""The four places where a mistake can show, with what tells of it at each."""

from npulab.language import tr
from npulab.views import style
from npulab_lessons.diagrams._cells import arrow, blank, cell

_STAGES = (
    (
        tr("Triton reads\nyour Python"),
        style.SKY,
        tr("a typo, a wrong type,\na failed static_assert"),
        tr("An error names\nthe line."),
    ),
    (
        tr("Huawei's compiler\ncompiles for the core"),
        style.GREEN,
        tr("UB overflow, a dtype\nthat Ascend lacks"),
        tr("An error, often\nwith no line."),
    ),
    (
        tr("The programs\nrun"),
        style.ORANGE,
        tr("out of bounds, a race,\nundefined lanes"),
        tr("A device rarely\nreports an error."),
    ),
    (
        tr("You use\nthe result"),
        style.PURPLE,
        tr("wrong arithmetic,\nunwritten elements"),
        tr("No error,\nunless you compare."),
    ),
)


def draw() -> bytes:
    with style.figure(8.6, 2.3) as picture:
        axes = picture.subplots()
        blank(axes, 24, 7, tr("The later a bug appears, the less information you get (a sketch)"))
        for number, (stage, colour, mistakes, told) in enumerate(_STAGES):
            left = 6.1 * number
            cell(axes, (left, 0.2, 5.2, 2.2), colour, stage)
            axes.text(left + 2.6, 3.7, mistakes, ha="center", va="center", fontsize=9)
            axes.text(left + 2.6, 5.8, told, ha="center", va="center", fontsize=9, style="italic")
            if number:
                arrow(axes, (left - 0.9, 1.3), (left, 1.3))
        return style.png(picture)
