"""What to change in a kernel, read from its simulated timeline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from npulab.language import join, tr
from npulab.npuir.compiled import Compiled
from npulab.npuir.instructions import BLOCK
from npulab.timing import constants, pipes
from npulab.timing.prediction import Prediction, Span
from npulab.usercode.location import Location

Kind = Literal[
    "idle-cores", "many-programs", "single-buffered", "scalar-loop", "small-transfers", "read-twice"
]
_WORTH_SAYING = 0.1
"""A smaller share of the time is within the model's error."""
_Found = Iterator[tuple[Kind, float, Location | None, str]]
"""With the cycles that are lost on the busiest core."""


@dataclass(frozen=True)
class Advice:
    kind: Kind
    text: str
    """What takes the time, and the change to try."""
    line: Location | None
    gain_us: float
    """The most simulated time that the change can save. The gains of several changes do not add up."""
    share: float = 0
    """The same as a share of the whole function's time."""

    def __str__(self) -> str:
        gain = tr("Up to {share:.0%} of the simulated time: {text}").format(share=self.share, text=self.text)
        return join("\n", [gain, self.line.quote() if self.line else ""])


def ranked(advice: Iterable[Advice], total_us: float) -> list[Advice]:
    """One item for all launches of a kernel, largest gain first."""
    merged: dict[object, Advice] = {}
    for each in sorted(advice, key=lambda each: -each.gain_us):
        first = merged.get(key := (each.kind, each.line), replace(each, gain_us=0))
        merged[key] = replace(first, gain_us=first.gain_us + each.gain_us)
    shares = (replace(each, share=each.gain_us / total_us) for each in merged.values())
    return sorted((each for each in shares if each.share >= _WORTH_SAYING), key=lambda each: -each.share)


def advise(prediction: Prediction, compiled: Compiled) -> list[Advice]:
    """No change takes a launch below its roofline, and a launch that is mostly its own start gets no advice."""
    least = constants.LAUNCH + constants.PROGRAM_START + 2 * constants.TRANSFER_LATENCY
    room = prediction.cycles - least - max(least, prediction.roofline.cycles)
    launch = _Launch(prediction, compiled)
    found = (
        *launch.grid(),
        *launch.buffering(),
        *launch.scalar_loops(),
        *launch.transfers(),
        *launch.rereads(),
    )
    return [
        Advice(kind, text, line or compiled.lines[0], min(float(lost), room) / prediction.chip.megahertz)
        for kind, lost, line, text in found
        if min(lost, room) > 0
    ]


def _time(spans: Iterable[Span]) -> float:
    return sum(span.weight * (span.end - span.start) for span in spans)


class _Launch:
    def __init__(self, prediction: Prediction, compiled: Compiled) -> None:
        assert prediction.programs is not None
        self.prediction, self.compiled = prediction, compiled
        self.durations, self.cycles = (
            np.diff(prediction.programs[:, 1:]).ravel(),
            prediction.programs[:, 2].max(),
        )
        self.is_cube = any(span.core == "cube" for span in prediction.spans)
        self.start = max(span.end for span in prediction.spans if span.what == pipes.START)
        self.program = max(span.end for span in prediction.spans)
        # The second vector core of a mixed kernel works beside the first.
        self.spans = [
            each for each in prediction.spans if each.what != pipes.START and each.core != "vector 2"
        ]
        self.busy: Counter[tuple[str, str]] = Counter()
        for span in self.spans:
            self.busy[span.core, span.pipe] += _time([span])  # type: ignore[assignment]

    def saved(self, lost: float, *freed: str) -> float:
        """Of the launch, if each program loses less time on the `freed` pipes. The other pipes keep their work."""
        others = max((time for (_, pipe), time in self.busy.items() if pipe not in freed), default=0)
        return min(lost, self.program - self.start - others) * self.cycles / self.program

    def grid(self) -> _Found:
        chip, count = self.prediction.chip, len(self.durations)
        cores = chip.cube_cores if self.is_cube else chip.vector_cores
        if count < cores:
            text = tr(
                "{idle} of the {cores} cores have no program. Split the work into {cores} programs, or as many "
                "independent parts as it has."
            ).format(idle=cores - count, cores=cores)
        elif count % cores:
            text = tr(
                "In the last round only {left} of the {cores} cores have a program. Start {cores} programs, "
                "and let each loop over a share of smaller tiles."
            ).format(left=count % cores, cores=cores)
        else:
            text = tr(
                "Some programs have more work than others, and their cores finish last. Use smaller tiles, or give "
                "each program both long and short ones."
            )
        # The cores of a full grid read their arguments in turn, and each then waits for a load and a store.
        fixed = constants.PROGRAM_START + cores * constants.ARGUMENT_LINE + 2 * constants.TRANSFER_LATENCY
        evenly = fixed + max(self.durations.sum() - self.start * min(count, cores), 0) / cores
        yield "idle-cores", self.cycles - evenly, None, text
        text = tr(
            "Each core starts {rounds:,} programs, one after another. Start {cores} programs, and let each "
            "loop over its tiles."
        ).format(rounds=-(-count // cores), cores=cores)
        # In a loop, the next tile's transfers would also overlap with this one's work.
        waiting = 1 - max(self.busy.values(), default=0) / self.program
        if count >= 2 * cores and self.start > _WORTH_SAYING * self.program:
            yield "many-programs", self.cycles * waiting * (1 - cores / count), None, text

    def buffering(self) -> _Found:
        texts = {
            "dropped": tr(
                "The compiler dropped double buffering to make the kernel fit, so transfers and arithmetic take "
                "turns. Halve the tile."
            ),
            "off": tr(
                "Double buffering is off, so transfers and arithmetic take turns. Remove multibuffer=False."
            ),
        }
        if text := texts.get(self.compiled.buffering or ""):
            loops = (loop.location for program in self.compiled.programs for loop in program.loops)
            yield "single-buffered", self.saved(self.program), next(loops, None), text

    def scalar_loops(self) -> _Found:
        text = tr(
            "The scalar unit does this line one element at a time. Try int32 or float32 values, a slice that "
            "starts at a multiple of 32 bytes, contiguous offsets, or a scan along the first axis (lesson 07)."
        )
        for line, spans in _by_line(span for span in self.spans if span.scalar_loop).items():
            yield "scalar-loop", self.saved(_time(spans), "scalar"), line, text

    def transfers(self) -> _Found:
        moves = [span for span in self.spans if span.bursts]
        link = constants.L1_LINK if self.is_cube else constants.UB_LINK
        short = [
            span for span in moves if span.bursts > 1 and span.nbytes < span.bursts * constants.BURST * link
        ]
        small = [
            span
            for span in moves
            if span not in short and span.nbytes < constants.TRANSFER_LATENCY * link / 4
        ]
        for spans in filter(None, (short, small)):
            line, worst = max(_by_line(spans).items(), key=lambda each: _time(each[1]))
            size = max(span.nbytes // (span.bursts if spans is short else 1) for span in worst)
            if spans is small and len(worst) == 1 and len(self.durations) <= self.prediction.cores:
                continue  # Each core does it once, so there is nothing to merge it with.
            if spans is small:
                text = tr(
                    "This line moves {size:,} bytes at a time, so it mostly waits for the memory. Use a larger "
                    "tile."
                )
            elif size % BLOCK:
                text = tr(
                    "This line moves runs of {size:,} bytes, and the chip pads each to a multiple of 32. Make the "
                    "tile's last axis contiguous and longer, or treat the tensor as one row."
                )
            else:
                text = tr(
                    "This line moves runs of only {size:,} bytes. Make the tile longer along its contiguous axis."
                )
            lost = _time(spans) - sum(span.weight * span.nbytes for span in spans) / link
            # One change usually mends the loads and the stores, and larger steps also cost the other pipes less.
            freed = ("mte2", "mte3", "fixpipe", "scalar")
            yield "small-transfers", self.saved(lost, *freed), line, text.format(size=size)

    def rereads(self) -> _Found:
        loading = _time(span for span in self.spans if span.pipe == "mte2")
        change = (
            tr(
                "If L0C has room, use a larger tile of the result: each loaded tile then serves more products."
            )
            if self.is_cube
            else tr("Load them once, and keep them in a variable.")
        )
        for line, nbytes in self.prediction.reread.items():
            share = nbytes / self.prediction.bytes_read
            text = tr(
                "{share:.0%} of the bytes that the kernel loads are of this tensor, and were loaded before."
            )
            yield (
                "read-twice",
                self.saved(loading * share, "mte2"),
                line,
                join(" ", [text.format(share=share), change]),
            )


def _by_line(spans: Iterable[Span]) -> dict[Location | None, list[Span]]:
    found: dict[Location | None, list[Span]] = {}
    for span in spans:
        found.setdefault(span.line, []).append(span)
    return found
