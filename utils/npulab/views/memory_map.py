"""On-chip memory as a map: addresses across, program order down, and a box for each buffer."""

import math
import textwrap
from collections import Counter
from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MultipleLocator

from npulab.language import join, tr, translate
from npulab.npuir.compiled import Compiled
from npulab.npuir.memory import Buffer, Memory
from npulab.usercode.location import Location
from npulab.views.panels import heading, stacked, tint
from npulab.views.style import BLUE, GREEN, GREY, INK, MONOSPACE, ORANGE, PALE, PURPLE, RED, SKY, YELLOW, png

_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW)
_AXIS_CHARACTERS = 116  # How many of a label's characters span the address axis, with room between boxes.
_ROW = 0.17  # The height of a line of small text, in inches.


def kib(size: int) -> str:
    """Rounded up, so that a kernel that overflows by a few bytes never seems to fit."""
    steps = 100 if size < 1024 else 10
    return f"{math.ceil(size * steps / 1024) / steps:,.2f}".rstrip("0").removesuffix(".")


def use(memory: Memory) -> str:
    return tr("{needed} of {capacity} KiB").format(needed=kib(memory.needed), capacity=kib(memory.capacity))


def draw(kernel: Compiled) -> bytes:
    buffers = [buffer for memory in kernel.memories for buffer in _distinct(memory)]
    colours = _colours(buffers)
    key = _key(buffers, colours)
    heights = [min(3.0, 0.5 + 0.16 * len(_moments(memory))) for memory in kernel.memories]
    with stacked(heights, above=0.58, between=0.62, below=0.6 + _ROW * len(key), left=0.5) as (
        picture,
        panels,
    ):
        for axes, memory, height in zip(panels, kernel.memories, heights, strict=True):
            _panel(axes, memory, colours, height)
        panels[-1].set_xlabel(tr("address (KiB)"))
        title = tr("On-chip memory of {kernel.name}, compiled by ascendnpu-ir {kernel.version}")
        heading(picture, title.format(kernel=kernel))
        if key:
            font = {"family": MONOSPACE, "size": 8}
            picture.legend(handles=key, loc="lower left", prop=font, labelspacing=0.35)
        return png(picture)


def _colours(buffers: list[Buffer]) -> dict[Location | None, str]:
    """A colour for each of the lines that take the most room."""
    room: Counter[Location] = Counter()
    for buffer in buffers:
        if buffer.location:
            room[buffer.location] += buffer.size
    lines = sorted(line for line, _ in room.most_common(len(_COLOURS)))
    return dict(zip(lines, _COLOURS, strict=False))


def _place(line: Location, colours: Mapping[Location | None, str]) -> tuple[str, list[str]]:
    """Each cell counts its lines from 1, so where a kernel has helpers, a line needs its function's name.

    Returns the place as one line of text, and in parts for a narrow box.
    """
    several = len({each.function for each in (*colours, line) if each}) > 1
    number = tr("line {line}").format(line=line.line)
    whole = tr("line {line} of {function}").format(line=line.line, function=line.function)
    return (whole, [number, line.function]) if several else (number, [number])


def _key(buffers: list[Buffer], colours: Mapping[Location | None, str]) -> list[Patch]:
    def label(line: Location) -> str:
        return textwrap.shorten(f"{translate(_place(line, colours)[0])}: {line.text}", 112)

    key = [
        Patch(fc=tint(colour, 0.5), ec=colour, label=label(line)) for line, colour in colours.items() if line
    ]
    if any(buffer.location not in colours for buffer in buffers):
        key.append(Patch(fc=tint(GREY, 0.5), ec=GREY, label=tr("other lines")))
    if any(len(buffer.addresses) > 1 for buffer in buffers):
        key.append(
            Patch(fc=tint(GREY, 0.22), ec=GREY, ls="--", label=tr("second copy, for double buffering"))
        )
    return key


def _distinct(memory: Memory) -> list[Buffer]:
    """One buffer for each box: operations that work in place list the same one again."""
    by_line = sorted(memory.buffers, key=lambda buffer: -buffer.location.line if buffer.location else 0)
    boxes = {(buffer.addresses, buffer.size, buffer.lifetime): buffer for buffer in by_line}
    return sorted(boxes.values(), key=lambda buffer: buffer.lifetime)


def _moments(memory: Memory) -> list[int]:
    return sorted({moment for buffer in memory.buffers for moment in buffer.lifetime})


def _panel(axes: Axes, memory: Memory, colours: Mapping[Location | None, str], height: float) -> None:
    zoomed = memory.needed < memory.capacity / 3
    span = (memory.needed if zoomed else max(memory.needed, memory.capacity)) * 1.02
    moments = {moment: row for row, moment in enumerate(_moments(memory))}
    rows = max(len(moments), 1)
    axes.set(xlim=(0, span / 1024), ylim=(rows - 0.5, -0.5), yticks=[])
    axes.xaxis.set_major_locator(MultipleLocator(2.0 ** math.ceil(math.log2(span / 1024 / 13))))
    axes.set_ylabel(tr("← program\norder"), fontsize=8)
    share = (
        f"{memory.needed / memory.capacity:.0%}" if memory.needed * 100 >= memory.capacity else tr("under 1%")
    )
    title = tr("{memory}: {use} ({share})").format(memory=memory.name, use=use(memory), share=share)
    axes.set_title(title, loc="left", fontweight="bold", color=RED if memory.overflows else INK)
    if zoomed:
        _gauge(axes, memory)
    else:
        _capacity(axes, memory, span)
    handed_on = {(b.addresses, b.lifetime[1]) for b in memory.buffers if b.lifetime[0] < b.lifetime[1]}
    for buffer in _distinct(memory):
        first, last = buffer.lifetime
        # A result that overwrites its operand starts where that one ends.
        in_place = first < last and (buffer.addresses, first) in handed_on
        top, bottom = moments[first] + (0.3 if in_place else -0.3), moments[last] + 0.3
        room = (buffer.size / span * _AXIS_CHARACTERS, (bottom - top) / rows * height / _ROW)
        _boxes(axes, buffer, colours, (top, bottom), room)
    if not memory.buffers:
        axes.barh(0, memory.needed / 1024, height=0.7, color=tint(GREY, 0.3))
        words = tr("This version gives only the total.")
        axes.text(span / 1024 / 50, 0, words, va="center", fontsize=9, zorder=5, backgroundcolor="white")


def _capacity(axes: Axes, memory: Memory, span: float) -> None:
    edge = memory.capacity / 1024
    axes.axvline(edge, color=RED, lw=1.6, zorder=4)
    above = axes.get_xaxis_transform()
    if memory.capacity > span / 3:  # Any further left, it would run into the title.
        axes.text(edge, 1.03, tr("capacity"), transform=above, color=RED, ha="right", va="bottom", fontsize=9)
    if memory.overflows:
        axes.axvspan(edge, span / 1024, fc="none", ec=tint(RED, 0.7), hatch="//", lw=0, zorder=2)


def _gauge(axes: Axes, memory: Memory) -> None:
    """When the map shows only the start of the memory, a small bar shows how much of the whole that is."""
    left, width = 0.7, 0.3
    for fill, colour in ((1, PALE), (max(memory.needed / memory.capacity, 0.005), INK)):
        bar = Rectangle(
            (left, 1.04), width * fill, 0.07, fc=colour, ec=GREY, lw=0.5, transform=axes.transAxes
        )
        axes.add_patch(bar).set_clip_on(False)
    words = tr("zoomed in on this much of the {memory} ").format(memory=memory.name)
    axes.text(left, 1.03, words, transform=axes.transAxes, ha="right", va="bottom", fontsize=8, color=GREY)


def _boxes(
    axes: Axes,
    buffer: Buffer,
    colours: Mapping[Location | None, str],
    rows: tuple[float, float],
    room: tuple[float, float],
) -> None:
    """`room` is how many characters and lines of text fit in one box."""
    top, bottom = rows
    colour = colours.get(buffer.location, GREY)
    place, parts = _place(buffer.location, colours) if buffer.location else ("", [""])
    lines = [place] if len(place) <= room[0] else parts
    if max(map(len, lines)) > room[0] or len(lines) > room[1] + 0.3:
        lines = []  # A number alone could mean either function. The colour still tells.
    words = [word for word in (*lines, f"{kib(buffer.size)} KiB", buffer.holds) if 0 < len(word) <= room[0]]
    label = join("\n", words[: max(int(room[1] + 0.3), room[0] > _AXIS_CHARACTERS / 5)])
    for copy, address in enumerate(buffer.addresses):
        fill, edge = (tint(colour, 0.22), "--") if copy else (tint(colour, 0.5), "-")
        corner = (address / 1024, top)
        axes.add_patch(Rectangle(corner, buffer.size / 1024, bottom - top, ec=colour, fc=fill, ls=edge))
        middle = (address + buffer.size / 2) / 1024
        text = axes.text(middle, (top + bottom) / 2, label, ha="center", va="center", fontsize=8, zorder=5)
        text.set_bbox({"fc": fill, "ec": "none", "pad": 0})
