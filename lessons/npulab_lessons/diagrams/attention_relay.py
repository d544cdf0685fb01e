"""One iteration of flash attention, as it passes between the cube core and the vector cores."""

from npulab.language import tr
from npulab_lessons.diagrams._lanes import CUBE, MEMORY, VECTOR, lanes


def draw() -> bytes:
    steps = [
        (CUBE, "q @ k.T"),
        (MEMORY, tr("scores,\nfp32")),
        (VECTOR, tr("scale, mask,\npeak, exp, total")),
        (MEMORY, tr("weights,\nfp16")),
        (CUBE, "weights @ v"),
        (MEMORY, tr("product,\nfp32")),
        (VECTOR, tr("mix × shrink\n+ product")),
    ]
    return lanes(
        tr("One tile of keys on a 910B: three tiles pass through the workspace (a sketch, not to scale)"),
        steps,
    )
