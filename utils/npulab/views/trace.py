"""The picture of a trace."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from npulab.checking.trace import NOBODY, SEVERAL, Panel, Trace
from npulab.executor.evaluate import program_ids
from npulab.language import tr, translate
from npulab.views import style
from npulab.views.trace_sheet import OUTSIDE, Layout, Sheet

WIDTH, MARGIN, GUTTER, LINE = 860, 12, 24, 17
_INNER = WIDTH - 2 * MARGIN
_TALLEST = 260
_CHARACTER = 6.6
"""Pixels that a character of a caption takes, on average."""
_MAX_LABELS = 64
"""With more patches than this, ids would only clutter them."""


@dataclass(frozen=True)
class Placed:
    layout: Layout
    left: int
    top: int


@dataclass(frozen=True)
class Picture:
    png: bytes
    height: int
    sheets: list[Placed]


class _Page:
    """Collects text and images from the top down. The figure's height is known only at the end."""

    def __init__(self) -> None:
        self.y = MARGIN
        self.texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self.images: list[tuple[int, int, np.ndarray]] = []

    def paragraph(self, text: str, **look: Any) -> None:
        for line in style.wrap(text, 112):
            self.texts.append((MARGIN, self.y, line, look))
            self.y += LINE

    def png(self) -> bytes:
        height = self.y
        with style.figure(WIDTH / style.DPI, (height + 0.5) / style.DPI) as figure:
            figure.set_layout_engine("none")
            for left, top, pixels in self.images:
                figure.figimage(pixels, left, height - top - len(pixels), origin="upper")
            for x, y, text, look in self.texts:
                figure.text(
                    x / WIDTH, 1 - y / height, text, {"size": 9, "va": "top", "color": style.INK, **look}
                )
            return style.png(figure)


def draw(trace: Trace) -> Picture:
    page = _Page()
    atomics = tr(", with {atomics:,} atomic updates").format(atomics=trace.atomics) if trace.atomics else ""
    page.paragraph(tr("{trace}: which program touched which element").format(trace=trace.name), size=11)
    page.y += 2
    counted = tr("Counted from the executed kernel: {read:,} bytes read and {written:,} written{atomics}.")
    page.paragraph(
        counted.format(read=trace.bytes_read, written=trace.bytes_written, atomics=atomics), color=style.GREY
    )
    placed: list[Placed] = []
    for launch in dict.fromkeys(panel.launch for panel in trace.panels):
        panels = [panel for panel in trace.panels if panel.launch == launch]
        page.y += 6
        title = tr("Launch {number}: {call}").format(
            number=launch, call=f"{panels[0].kernel}[{_axes(panels[0].grid)}]"
        )
        page.paragraph(title, weight="bold")
        placed += _place(page, panels)
    page.y += 4
    _legend(page, [each.layout.sheet for each in placed])
    for reason in trace.left_out:
        page.paragraph(tr("Not shown: {reason}.").format(reason=reason), color=style.GREY)
    if trace.error:
        for line in translate(tr("The run stopped here. {error}").format(error=trace.error)).splitlines():
            page.paragraph(line, color=style.RED)
    page.y += MARGIN // 2
    return Picture(page.png(), page.y, placed)


def _axes(grid: tuple[int, int, int]) -> tuple[int, ...]:
    return grid if grid[2] > 1 else grid[:2] if grid[1] > 1 else grid[:1]


def _place(page: _Page, panels: list[Panel]) -> Iterator[Placed]:
    """Puts the panels side by side while they fit."""
    matrices = sum(panel.program.ndim == 2 for panel in panels)
    across = min(3, max(1, matrices))
    left, bottom = MARGIN, page.y
    for panel in panels:
        share = across if panel.program.ndim == 2 else 1
        layout = Layout(panel, _TALLEST, (_INNER - (share - 1) * GUTTER) // share)
        title, remarks = _caption(layout)
        height, width = layout.sheet.size
        room = int(max(width, *(_CHARACTER * style.width(translate(text)) for text in (title, *remarks))))
        if left > MARGIN and left + room > WIDTH - MARGIN:
            left, page.y = MARGIN, bottom
        page.texts.append((left, page.y + 3, title, {}))
        top = page.y + 3 + LINE
        page.images.append((left, top, layout.sheet.paint()))
        page.texts += _labels(layout, left, top)
        for number, remark in enumerate(remarks):
            page.texts.append(
                (left, top + height + 3 + 14 * number, remark, {"size": 8, "color": style.GREY})
            )
        yield Placed(layout, left, top)
        bottom = max(bottom, top + height + 14 * len(remarks) + 6)
        left += room + GUTTER
    page.y = bottom


def _caption(layout: Layout) -> tuple[str, list[str]]:
    panel, remarks = layout.panel, []
    shape = "×".join(map(str, panel.program.shape)) or "1"
    if panel.program.ndim == 1 and layout.rows > 1:
        remarks.append(tr("wrapped at {columns:,} elements a row").format(columns=layout.columns))
    if panel.program.ndim > 2:
        remarks.append(tr("[0], [1], … from left to right"))
    if layout.bins != (1, 1):
        remarks.append(tr("one cell is {bins[0]}×{bins[1]} elements").format(bins=layout.bins))
    if panel.faults and not layout.sheet.fault.any():
        remarks.append(
            tr("out of bounds at index {index:,}, off this picture").format(index=int(panel.faults[0][0]))
        )
    title = tr("{name} ({shape}), written") if panel.writes else tr("{name} ({shape}), read")
    return title.format(name=panel.argument, shape=shape), remarks


def _labels(layout: Layout, left: int, top: int) -> Iterator[tuple[float, float, str, dict[str, Any]]]:
    """Each program's id, at the top left corner of each patch that it owns."""
    sheet = layout.sheet
    program, (height, width) = sheet.program, sheet.cell
    padded = np.pad(program, ((1, 0), (1, 0)), constant_values=NOBODY)
    corners = (program >= 0) & (program != padded[1:, :-1]) & (program != padded[:-1, 1:]) & ~sheet.collided
    rows = -(-11 // height)
    for row, column in np.argwhere(corners) if corners.sum() <= _MAX_LABELS else ():
        number = program[row, column]
        text = ",".join(
            map(str, program_ids(int(number), layout.panel.grid)[: len(_axes(layout.panel.grid))])
        )
        columns = -(-(6 * len(text) + 2) // width)
        patch = program[row : row + rows, column : column + columns]
        if patch.shape == (rows, columns) and (patch == number).all():
            x, y = left + (column + columns / 2) * width, top + (row + rows / 2) * height
            yield x, y, text, {"size": 8, "ha": "center", "va": "center"}


def _swatch(*programs: int, **flags: bool) -> np.ndarray:
    names = ("partial", "atomic", "masked", "collided", "fault")
    arrays = {name: np.full((1, len(programs)), flags.get(name, False)) for name in names}
    return Sheet(np.array([programs]), cell=(14, 14), **arrays).paint()


def _legend(page: _Page, sheets: list[Sheet]) -> None:
    """Only what the picture holds."""

    def shows(state: int) -> bool:
        return any(((sheet.program == state) & ~sheet.collided).any() for sheet in sheets)

    def flags(name: str) -> bool:
        return any(getattr(sheet, name).any() for sheet in sheets)

    entries = [
        (True, _swatch(0, 1, 2), tr("one program (its id; colours repeat)")),
        (shows(SEVERAL), _swatch(SEVERAL), tr("several programs")),
        (shows(NOBODY), _swatch(NOBODY), tr("untouched")),
        (flags("partial"), _swatch(0, partial=True), tr("partly untouched")),
        (flags("atomic"), _swatch(NOBODY, atomic=True), tr("atomic")),
        (flags("masked"), _swatch(NOBODY, masked=True), tr("a masked-off lane pointed here")),
        (shows(OUTSIDE), _swatch(OUTSIDE), tr("past the end")),
        (flags("collided"), _swatch(0, collided=True), tr("collision (a race)")),
        (flags("fault"), _swatch(0, fault=True), tr("out of bounds")),
    ]
    left = MARGIN
    for _, swatch, words in (entry for entry in entries if entry[0]):
        room = swatch.shape[1] + int(_CHARACTER * style.width(translate(words))) + 24
        if left + room > WIDTH:
            left, page.y = MARGIN, page.y + LINE + 2
        page.images.append((left, page.y, swatch))
        page.texts.append((left + swatch.shape[1] + 4, page.y + 1, words, {}))
        left += room
    page.y += LINE + 4
