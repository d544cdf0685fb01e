"""The Unified Buffer that two kernels need, with each way to turn a float into an int8."""

from collections.abc import Mapping

from npulab import versions
from npulab.language import tr
from npulab.views import style

_KERNELS = (tr("quantise"), tr("add, RMSNorm and quantise"))
_UB_KIB = 192


def draw(ub_bytes: Mapping[str, tuple[int, int]]) -> bytes:
    """`ub_bytes` has a figure for each of the two kernels, under the name of each way."""
    with style.figure(8.6, 2.8) as picture:
        picture.suptitle(
            tr("UB for rows of 7,168 (compiled with ascendnpu-ir {version})").format(
                version=versions.DEFAULT_COMPILER
            )
        )
        for kernel, axes in enumerate(picture.subplots(1, 2, sharex=True, sharey=True)):
            sizes = [each[kernel] / 1024 for each in ub_bytes.values()]
            colours = [style.RED if size > _UB_KIB else style.BLUE for size in sizes]
            bars = axes.barh(list(ub_bytes), sizes, 0.6, color=colours)
            axes.bar_label(bars, fmt="{:.0f}", padding=-26, color="white", weight="bold")
            axes.axvline(_UB_KIB, color=style.INK, linestyle="--", linewidth=1)
            axes.text(_UB_KIB + 5, 0, tr("the UB: {size} KiB").format(size=_UB_KIB), va="center", size=9)
            axes.set(title=_KERNELS[kernel], xlabel="KiB", xlim=(0, 400), ylim=(len(sizes) - 0.5, -0.5))
        return style.png(picture)
