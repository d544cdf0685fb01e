"""Runs the streams of one program through the pipes of its cores. Each pipe is a queue, and flags join them."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npulab.errors import KernelError
from npulab.language import tr
from npulab.mlir.ir import Op
from npulab.timing import constants
from npulab.timing.prediction import PIPE_NAMES, Span
from npulab.timing.streams import Issued, Skip

START = tr("program start")


@dataclass
class Timeline:
    cycles: float = 0
    spans: list[Span] = field(default_factory=list)
    skipped: list[tuple[float, float]] = field(default_factory=list)


class _Core:
    def __init__(self, name: str, timeline: Timeline, slowdown: float) -> None:
        self.name, self.timeline, self.slowdown = name, timeline, slowdown
        self.free: dict[str, float] = dict.fromkeys(PIPE_NAMES, constants.PROGRAM_START)
        """When each pipe can start its next instruction."""
        self.done = dict(self.free)
        """When each pipe has finished all that it was given."""
        self.flags: dict[object, deque[float]] = defaultdict(deque)
        self.peers: list[_Core] = []
        self.signals: dict[tuple[str, float], deque[float]] = defaultdict(deque)
        self.arrived: dict[float, float] = {}
        """When it reached the barrier with this flag."""
        self.progress = 0
        timeline.spans.append(Span(name, "scalar", 0, constants.PROGRAM_START, START))

    def run(self, stream: Sequence[Issued | Skip]) -> Iterator[None]:
        """Yields while it waits for a flag that another core has not yet set."""
        marks = []
        for issued in stream:
            if isinstance(issued, Issued):
                yield from self._issue(issued)
            elif issued.factor is None:
                marks.append(max(self.done.values()))
            else:
                self._skip(issued.factor * (max(self.done.values()) - marks.pop()))

    def _issue(self, issued: Issued) -> Iterator[None]:
        free, done, figures, self.issued = self.free, self.done, iter(issued.figures), issued
        for instruction, cycles, latency, number in zip(
            issued.instructions, figures, figures, figures, strict=True
        ):
            kind, pipe = instruction.kind, instruction.pipe
            if kind == "scalar":
                self._occupy(instruction.op, pipe, free[pipe], cycles)
            elif kind == "run":
                free["scalar"] = done["scalar"] = free["scalar"] + constants.ISSUE
                cycles *= self.slowdown if instruction.tensor else 1
                self._occupy(instruction.op, pipe, max(free[pipe], free["scalar"]), cycles, latency)
            elif kind == "multiply":
                self._multiply(instruction.op, cycles, latency, number)
            elif kind == "barrier":
                free[pipe if pipe in done else "scalar"] = done.get(pipe) or max(done.values())
            elif kind == "set" and number >= 0:
                self.flags[instruction.flag, number].append(max(done.get(pipe, 0), free["scalar"]))
            elif kind == "wait" and (waiting := self.flags[instruction.flag, number]):
                self._hold(pipe, waiting.popleft())
            elif kind in ("signal", "arrive"):
                # The programs are taken to reach a barrier together, so a core's own flag answers it.
                sent, self.progress = max(done.get(pipe, 0), free["scalar"]), self.progress + 1
                for peer in self.peers if kind == "signal" else ():
                    peer.signals[self.name, number].append(sent + constants.BETWEEN_CORES)
                if kind == "arrive":
                    self.arrived[number] = sent
            elif kind == "await" and number in self.arrived:
                self._hold(pipe, self.arrived.pop(number))
            elif kind == "await":
                for peer in self.peers:
                    while not self.signals[peer.name, number]:
                        yield
                    self._hold(pipe, self.signals[peer.name, number].popleft())
                    self.progress += 1

    def _hold(self, pipe: str, until: float) -> None:
        pipe = pipe if pipe in self.free else "scalar"
        self.free[pipe], self.done[pipe] = max(self.free[pipe], until), max(self.done[pipe], until)

    def _occupy(self, op: Op, pipe: str, start: float, cycles: float, latency: float = 0) -> None:
        """Latencies overlap, and a span starts where the one before it ends, as the profiler counts."""
        visible, end = max(start, self.done[pipe]), start + cycles + latency
        self.free[pipe], self.done[pipe] = start + cycles, max(visible, end)
        if end > visible:
            span = Span(
                self.name, pipe, visible, end, op.name, op.location, self.issued.weight, self.issued.iteration
            )
            self.timeline.spans.append(span)

    def _multiply(self, op: Op, product: float, feeding: float, parts: float) -> None:
        """MTE1 fills one half of L0 while the cube unit works on the other."""
        self.free["scalar"] = self.done["scalar"] = self.free["scalar"] + 3 * parts * constants.ISSUE
        start = max(self.free["scalar"], self.free["mte1"], self.free["mac"] - product / parts)
        end = max(max(self.free["mac"], start + feeding / parts) + product, start + feeding + product / parts)
        self._occupy(op, "mte1", start, feeding)
        self._occupy(op, "mac", end - product, product, constants.VECTOR_LATENCY)
        self._hold("mte1", end - 2 * product / parts)

    def _skip(self, cycles: float) -> None:
        if not self.peers or self.name == "cube":
            now = max(self.done.values())
            self.timeline.skipped.append((now, now + cycles))
        for times in (self.free, self.done):
            times.update({pipe: time + cycles for pipe, time in times.items()})
        self.flags.update(
            {flag: deque(time + cycles for time in times) for flag, times in self.flags.items()}
        )


def schedule(streams: Mapping[str, Sequence[Issued | Skip]], slowdown: float = 1) -> Timeline:
    """`streams` has one for each core. With `slowdown`, transfers take longer, because other cores load too."""
    timeline = Timeline()
    cores = [_Core(name, timeline, slowdown) for name in streams]
    for core in cores:
        core.peers = [other for other in cores if (other.name == "cube") != (core.name == "cube")]
    running = [core.run(streams[core.name]) for core in cores]
    while running:
        before = len(running), [core.progress for core in cores]
        running = [each for each in running if next(each, True) is None]
        if (len(running), [core.progress for core in cores]) == before:
            raise KernelError(
                "unchecked", tr("In the timing model, this kernel's cores all wait for each other.")
            )
    timeline.cycles = max(time for core in cores for time in core.done.values())
    return timeline
