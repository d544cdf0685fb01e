"""`lab.trace`: which program touched which element."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from npulab import backends, chips
from npulab.backends.base import Inspected
from npulab.capture.kept import preserved
from npulab.capture.kernels import KernelCall, Language, Proceed, intercept
from npulab.capture.operators import recording
from npulab.checking.lowering import Explainer
from npulab.checking.races import Collisions
from npulab.errors import KernelError
from npulab.executor.evaluate import MissingOperation
from npulab.executor.hivm.launcher import execute
from npulab.executor.hivm.transfers import StrayWrite
from npulab.executor.memory import Buffer, Memory
from npulab.executor.observer import Access, Observer, Traffic
from npulab.executor.time_limit import TimeLimit
from npulab.language import tr
from npulab.launch import Launch, require_launches
from npulab.npuir.verdict import require_accepted
from npulab.pytorch import tracing
from npulab.pytorch.tensors import copy_inputs
from npulab.triton_ascend.diagnostics import explained
from npulab.usercode.introspection import Function, name_of, require_launcher

MAX_ELEMENTS = 1 << 24
MAX_PANELS = 12
MAX_STEPS = 128
"""How many programs of a launch the slider steps through."""
NOBODY, SEVERAL = -1, -2


@dataclass(eq=False)
class Panel:
    """The reads, or the writes, of one argument in one launch. Its arrays have the tensor's shape."""

    launch: int
    kernel: str
    grid: tuple[int, int, int]
    argument: str
    writes: bool
    program: np.ndarray
    """The program that touched each element, or NOBODY, or SEVERAL."""
    atomic: np.ndarray
    collided: np.ndarray
    masked: np.ndarray
    """Where a switched-off lane pointed."""
    offset: np.ndarray
    """Each element's distance from the first in memory."""
    masked_outside: list[np.ndarray] = field(default_factory=list)
    faults: list[np.ndarray] = field(default_factory=list)
    steps: dict[int, list[np.ndarray]] = field(default_factory=dict)
    """The offsets that each of the first programs touched."""
    masked_steps: dict[int, list[np.ndarray]] = field(default_factory=dict)
    """Where the switched-off lanes of each of them pointed."""


@dataclass(frozen=True, repr=False)
class Trace:
    name: str
    panels: tuple[Panel, ...]
    bytes_read: int
    bytes_written: int
    atomics: int
    error: KernelError | None
    """The faulty access that ended the run, if one did."""
    left_out: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<trace of {self.name}>"

    def __str__(self) -> str:
        moved = (
            f"{self.bytes_read:,} bytes read, {self.bytes_written:,} written, {self.atomics:,} atomic updates"
        )
        lines = [f"{self.name}: {moved} (counted)"]
        for panel in self.panels:
            touched, shared = (panel.program != NOBODY).sum(), (panel.program == SEVERAL).sum()
            lines.append(
                f"  {panel.kernel} {'writes' if panel.writes else 'reads'} {touched:,} of {panel.program.size:,} "
                f"elements of {panel.argument}, {shared:,} of them in several programs"
            )
        lines += [f"Left out: {what}" for what in self.left_out]
        return "\n".join([*lines, *([str(self.error)] if self.error else [])])


class _Tracer(Collisions):
    def __init__(self) -> None:
        self.launches = 0
        self.panels: list[Panel] = []
        self.left_out: dict[str, None] = {}

    def unobserved(self, kernel: str, reason: str) -> None:
        self.left_out[tr("{kernel}, because {reason}").format(kernel=kernel, reason=reason)] = None

    def ended(self, call: KernelCall) -> None:
        if not call.language.on_executor:
            self.unobserved(call.name, tr("it is a {language} kernel").format(language=call.language.name))

    def start(self, launch: Launch, memory: Memory) -> None:
        super().start(launch, memory)
        self.current = launch
        self.launches += not launch.tuning
        self.open: dict[tuple[Buffer, bool], tuple[Panel, np.ndarray, np.ndarray]] = {}

    def _panel(self, access: Access) -> tuple[Panel, np.ndarray, np.ndarray] | None:
        """The panel for an access, with its programs and its three kinds of flag by offset."""
        buffer, launch, writes = access.buffer, self.current, access.kind != "load"
        if launch.tuning or (buffer, writes) in self.open:
            return self.open.get((buffer, writes))
        if buffer.extent > MAX_ELEMENTS or len(self.panels) == MAX_PANELS:
            limit = tr("{elements:,} elements") if buffer.extent > MAX_ELEMENTS else tr("{panels} panels")
            limit = limit.format(elements=MAX_ELEMENTS, panels=MAX_PANELS)
            self.left_out[tr("what is past the limit of {limit}").format(limit=limit)] = None
            return None
        programs, flags = np.full(buffer.extent, NOBODY, np.int32), np.zeros((3, buffer.extent), bool)
        shaped = map(buffer.shaped, (programs, *flags, np.arange(buffer.extent, dtype=np.int32)))
        self.panels.append(Panel(self.launches, launch.name, launch.grid, buffer.name, writes, *shaped))  # type: ignore[arg-type]
        self.open[buffer, writes] = self.panels[-1], programs, flags
        return self.open[buffer, writes]

    def access(self, access: Access) -> None:
        if not (found := self._panel(access)):
            return
        panel, programs, (atomic, collided, _) = found
        before = programs[access.index]
        programs[access.index] = np.where(
            (before == NOBODY) | (before == access.program), access.program, SEVERAL
        )
        atomic[access.index] |= access.kind == "atomic"
        if collision := self.record(access):
            collided[collision.offsets] = True
        if access.program < MAX_STEPS:
            panel.steps.setdefault(access.program, []).append(access.offsets.astype(np.int32))

    def masked(self, access: Callable[[], list[Access]]) -> None:
        for off in access():
            if found := self._panel(off):
                panel, _, (_, _, masked) = found
                inside = off.buffer.holds(off.offsets)
                masked[off.offsets[inside]] = True
                panel.masked_outside.append(off.offsets[~inside])
                if off.program < MAX_STEPS:
                    panel.masked_steps.setdefault(off.program, []).append(off.offsets)

    def fault(self, access: Access) -> None:
        if found := self._panel(access):
            found[0].faults.append(access.offsets)


class _AsCompiled(Observer):
    """Shows the compiled code's run to `observers`. The source then runs too, to give the launch its values."""

    def __init__(self, tracer: _Tracer, *observers: Observer) -> None:
        self.tracer, self.observers = tracer, (tracer, *observers)

    def unobserved(self, kernel: str, reason: str) -> None:
        self.tracer.unobserved(kernel, reason)

    def ended(self, call: KernelCall) -> None:
        self.tracer.ended(call)

    def start(self, launch: Launch, memory: Memory) -> None:
        if launch.tuning:
            return
        backend = backends.active()
        kernel = require_accepted(launch, backend.chip, backend.compiler)
        try:
            execute(launch, kernel.module, memory.snapshot(), self.observers)
        except StrayWrite as stray:
            raise Explainer(launch, kernel).stray(stray.args[0]) from None
        except MissingOperation as gap:
            self.tracer.unobserved(launch.name, tr("its compiled code has {what}").format(what=gap.what))


def record(fn: Function, inputs: Sequence[Any], *, quietly: bool = False, compiled: bool = False) -> Trace:
    tracer, traffic, fault = _Tracer(), Traffic(), None
    silence = contextlib.redirect_stdout(io.StringIO()) if quietly else contextlib.nullcontext()
    observers: list[Observer] = [_AsCompiled(tracer, traffic, TimeLimit())] if compiled else [tracer, traffic]
    try:
        with (
            preserved(fn, *(copies := copy_inputs(inputs)), leave=copies, recorded=True) as kept,
            backends.active().observe(*observers, TimeLimit(), Inspected(), alone=True),
            tracing.eagerly(),
            recording(kept),
            silence,
        ):
            fn(*copies)
    except Exception as error:
        fault = explained(error)
        if fault.kind != "out-of-bounds" and not quietly:
            raise fault.with_traceback(None) from None
    panels = sorted(tracer.panels, key=lambda panel: (panel.launch, panel.writes))
    counts = traffic.bytes_read, traffic.bytes_written, traffic.atomics
    return Trace(
        tr("{name}, as compiled").format(name=name_of(fn)) if compiled else name_of(fn),
        tuple(panels),
        *counts,
        fault,
        tuple(tracer.left_out),
    )


def trace(fn: Function, *inputs: Any, compiled: bool = False, chip: str | None = None) -> Trace:
    """Runs `fn` on copies of `inputs`, and records which program read and wrote which element.

    With `compiled`, it follows the code that Huawei's compiler emits, in place of the source. `chip` is by
    default this host's NPU, or else an Ascend 910B3.
    """
    require_launcher(fn, "The first argument")
    languages = set[Language]()

    def note(call: KernelCall, proceed: Proceed) -> Any:
        languages.add(call.language)
        return proceed()

    with intercept(note), chips.targeting(chip):
        result = record(fn, inputs, compiled=compiled)
    if languages and not any(each.on_executor for each in languages):
        raise TypeError(
            "lab.trace follows Triton kernels. For PyPTO, lab.simulate shows what each core does."
        )
    if result.error and not result.panels:
        raise result.error
    require_launches(result.panels or result.left_out, result.name, tr("Triton kernel that touches memory"))
    return result
