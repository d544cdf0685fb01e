"""The path of one tile through a matrix product with an epilogue."""

from npulab.language import tr
from npulab_lessons.diagrams._lanes import CUBE, MEMORY, VECTOR, lanes


def draw() -> bytes:
    steps = [
        (MEMORY, tr("x and w")),
        (CUBE, tr("loop along K,\nwith the total in L0C")),
        (MEMORY, tr("workspace:\nthe total, in fp32")),
        (VECTOR, tr("add the bias and\napply SiLU, in the UB")),
        (MEMORY, tr("the result, in fp16")),
    ]
    return lanes(
        tr("The path of one tile through the fused kernel on a 910B (a sketch, not to scale)"), steps
    )
