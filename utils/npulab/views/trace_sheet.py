"""Lays one panel of a trace out flat, and paints it pixel by pixel."""

import math
from dataclasses import dataclass

import numpy as np

from npulab.checking.trace import NOBODY, SEVERAL, Panel
from npulab.views import style
from npulab.views.panels import tint

MAX_CELL = 26
OUTSIDE, GAP = -3, -4
"""Beside programs, a cell may show memory past the tensor's end, or the gap between two slices."""

# Red is kept for faults.
PROGRAMS = np.array(
    [tint(c, 0.6) for c in (style.SKY, style.ORANGE, style.GREEN, style.PURPLE, style.YELLOW)]
)
PLAIN = {
    NOBODY: tint(style.PALE),
    SEVERAL: tint(style.BLUE, 0.85),
    OUTSIDE: tint("white"),
    GAP: tint("white"),
}
INK, FAULT, RULE = tint(style.INK), tint(style.RED), tint("#BBBBBB")


@dataclass(frozen=True)
class Sheet:
    """Arrays with one entry for each cell. In a big tensor, a cell is a pixel and stands for many elements."""

    program: np.ndarray
    partial: np.ndarray
    atomic: np.ndarray
    masked: np.ndarray
    collided: np.ndarray
    fault: np.ndarray
    cell: tuple[int, int]
    """A cell's height and width in pixels."""

    @property
    def size(self) -> tuple[int, int]:
        return self.program.shape[0] * self.cell[0], self.program.shape[1] * self.cell[1]

    def paint(self) -> np.ndarray:
        colours = PROGRAMS[self.program % len(PROGRAMS)]
        for state, colour in PLAIN.items():
            colours[self.program == state] = colour
        colours[self.partial] = 1 - 0.45 * (1 - colours[self.partial])
        pixels = self._enlarged(colours)
        y, x = np.indices(self.size)
        pixels[self._enlarged(self.atomic) & ((x + y) % 6 == 0)] = INK
        height, width = self.cell
        if min(self.cell) >= 8:  # One dot in a corner leaves room for the program's number.
            dots = (np.abs(y % height - 2.5) < 2) & (np.abs(x % width - 2.5) < 2)
        else:
            dots = (y % 4 < 2) & (x % 4 < 2)
        pixels[self._enlarged(self.masked) & dots] = INK
        pixels[self._enlarged(self.collided, at_least=3)] = INK
        pixels[self._enlarged(self.fault, at_least=5)] = FAULT
        if min(self.cell) >= 5:
            edges = (y % height == height - 1) | (x % width == width - 1)
            pixels[edges] = 1
            frames = (y % height % (height - 2) == 0) | (x % width % (width - 2) == 0)
            pixels[
                frames
                & ~edges
                & self._enlarged((self.program == OUTSIDE) & ~self.fault)
                & (pixels[..., 0] == 1)
            ] = RULE
        return pixels

    def _enlarged(self, cells: np.ndarray, at_least: int = 1) -> np.ndarray:
        """Cells as pixels. A mark that must not be missed grows to `at_least` pixels a side."""
        pixels = cells.repeat(self.cell[0], 0).repeat(self.cell[1], 1)
        for axis, size in enumerate(self.cell):
            for _ in range(max(0, at_least - size) // 2):
                along = pixels.swapaxes(0, axis)
                along[1:] |= along[:-1].copy()
                along[:-1] |= along[1:].copy()
        return pixels


class Layout:
    """Where each element of a panel goes."""

    def __init__(self, panel: Panel, height: int, width: int) -> None:
        self.panel = panel
        self.offset = self._with_overhang(np.atleast_1d(panel.offset))
        flat = self._flatten(self.offset, -1)
        self.rows, self.columns = flat.shape
        fit = min(MAX_CELL, height // self.rows), min(MAX_CELL, width // self.columns)
        # Cells are square while they can be seen one by one; a long thin tensor is squeezed on one axis only.
        tall, wide = (min(fit), min(fit)) if min(fit) >= 3 else (max(1, min(size, 8)) for size in fit)
        self.bins = math.ceil(self.rows / height), math.ceil(self.columns / width)
        self.sheet = self._sheet((tall, wide))
        row, column = np.nonzero(flat >= 0)
        self.cell_of = np.zeros(flat.max() + 1, np.int64)
        """For each offset, its cell's position in the flattened sheet."""
        self.cell_of[flat[row, column]] = (
            row // self.bins[0] * self.sheet.program.shape[1] + column // self.bins[1]
        )

    def _with_overhang(self, offset: np.ndarray) -> np.ndarray:
        """Continues a contiguous tensor past its end, as far as lanes pointed there, within reason."""
        stray = np.concatenate([[-1], *self.panel.masked_outside, *self.panel.faults])
        if not offset.size or not np.array_equal(offset.ravel(), np.arange(offset.size)):
            return offset
        row = offset[0].size
        near = stray[stray < offset.size + max(offset.size, 64, 8 * row)]
        rows = max(len(offset), int(near.max()) // row + 1)
        return np.arange(rows * row).reshape(rows, *offset.shape[1:])

    def _flatten(self, array: np.ndarray, gap: int) -> np.ndarray:
        """A long vector wraps into rows. The slices of a 3-D tensor stand side by side."""
        if array.ndim == 1:
            width = (
                max(1, len(array))
                if len(array) <= 64
                else max(64, 2 ** math.ceil(math.log2(len(array) * 16) / 2))
            )
            return np.pad(array, (0, -len(array) % width if len(array) else 1), constant_values=gap).reshape(
                -1, width
            )
        if array.ndim == 2:
            return array
        slices = array.reshape(-1, *array.shape[-2:])
        count, rows, columns = slices.shape
        across = min(count, max(8, math.ceil(math.sqrt(3 * count * rows / columns))))
        margin = max(1, columns // 16)
        padded = np.pad(slices, ((0, -count % across), (0, margin), (0, margin)), constant_values=gap)
        return np.vstack([np.hstack(list(line)) for line in np.split(padded, len(padded) // across)])[
            :-margin, :-margin
        ]

    def _binned(self, array: np.ndarray, combine: np.ufunc) -> np.ndarray:
        for axis, step in enumerate(self.bins):
            array = combine.reduceat(array, np.arange(0, array.shape[axis], step), axis)
        return array

    def _sheet(self, cell: tuple[int, int]) -> Sheet:
        panel = self.panel

        def laid_out(array: np.ndarray, beyond: int = 0, gap: int = 0) -> np.ndarray:
            array = np.atleast_1d(array)
            extra = [(0, len(self.offset) - len(array))] + [(0, 0)] * (array.ndim - 1)
            return self._flatten(np.pad(array, extra, constant_values=beyond), gap)

        def pointed_at(offsets: list[np.ndarray]) -> np.ndarray:
            return self._flatten(np.isin(self.offset, np.concatenate([[-1], *offsets])), 0)

        program = laid_out(panel.program, OUTSIDE, GAP)
        touched = (program >= 0) | (program == SEVERAL)
        shown = self._binned(np.where(program == SEVERAL, np.iinfo(np.int32).max, program), np.maximum)
        flags = (
            laid_out(panel.atomic),
            laid_out(panel.masked) | pointed_at(panel.masked_outside),
            laid_out(panel.collided),
            pointed_at(panel.faults),
        )
        atomic, masked, collided, fault = (self._binned(flag, np.logical_or) for flag in flags)
        partial = self._binned(touched, np.logical_or) & self._binned(program == NOBODY, np.logical_or)
        shown[shown == np.iinfo(np.int32).max] = SEVERAL
        return Sheet(shown, partial, atomic, masked, collided, fault, cell)
