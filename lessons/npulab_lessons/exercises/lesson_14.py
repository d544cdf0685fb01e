"""The exercises of 14_capstone."""

from collections.abc import Iterator

import torch
from torch import Tensor

from npulab import backends
from npulab.course.exercises.budgets import (
    Budget,
    BytesMoved,
    DoubleBuffered,
    NoScalarLoop,
    Programs,
    TimeToBeat,
    Uses,
)
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr
from npulab.versions import COMPILERS


def _cores(*_: object) -> int:
    return backends.active().vector_cores


def _states(gate: Tensor, x: Tensor, first: Tensor | None = None) -> Tensor:
    """The recurrence along axis 1."""
    state, states = torch.zeros_like(x[:, 0]) if first is None else first, []
    for keep, value in zip(gate.unbind(1), x.unbind(1), strict=True):
        state = keep * state + (1 - keep) * value
        states.append(state)
    return torch.stack(states, dim=1)


def _inputs(shapes: dict[str, tuple[int, ...]], extreme: tuple[int, ...]) -> Iterator[Case]:
    for name, shape in shapes.items():
        yield Case(name, torch.sigmoid(torch.randn(shape) + 2), torch.randn(shape))
    gate = torch.rand(extreme)
    gate[:, 2::7], gate[:, 4::7] = 0, 1
    yield Case(tr("gates of exactly 0 and 1"), gate, torch.randn(extreme))


def _sequences() -> Iterator[Case]:
    shapes: dict[str, tuple[int, ...]] = {
        tr("one sequence"): (1, 6, 256),
        tr("several sequences, and ragged channels"): (3, 5, 300),
        tr("one element"): (1, 1, 1),
        tr("more sequences than cores"): (_cores() + 3, 2, 20),
    }
    return _inputs(shapes, extreme=(2, 12, 20))


def _channels() -> Iterator[Case]:
    shapes: dict[str, tuple[int, ...]] = {tr("one sequence"): (1, 6, 5), tr("several sequences"): (4, 6, 12)}
    return _inputs(shapes, extreme=(4, 6, 12))


def _chunks() -> Iterator[Case]:
    # Gates near 1, so that the state of one chunk reaches far into the next.
    for name, tokens in {tr("one chunk"): 50, tr("several chunks"): 600}.items():
        yield Case(name, 1 - torch.rand(2, tokens, 2) / 100, torch.randn(2, tokens, 2) + 3)


def _resume(gate: Tensor, x: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    states = _states(gate, x, first)
    return states, states[:, -1]


def _with_first_state() -> Iterator[Case]:
    for case in _sequences():
        gate, x = case.inputs
        yield Case(case.name, gate, x, torch.randn(x.shape[0], x.shape[2]))


def _by_autograd(gate: Tensor, x: Tensor, states: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    gate, x = gate.detach().requires_grad_(), x.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(_states(gate, x), (gate, x), grad)


def _with_gradients() -> Iterator[Case]:
    for case in _sequences():
        gate, x = case.inputs
        yield Case(case.name, gate, x, _states(gate, x), torch.randn_like(x))


def _rows() -> Iterator[Case]:
    shapes: dict[str, tuple[int, ...]] = {
        tr("short rows"): (2, 50),
        tr("one element"): (1, 1),
        tr("more channels than cores"): (_cores() + 3, 20),
        tr("rows longer than a tile"): (2, 9001),
    }
    yield from _inputs(shapes, extreme=(2, 300))
    # With ordinary gates the state is forgotten within a chunk, which would hide a scan that stops short.
    yield Case(tr("a long memory"), 1 - torch.rand(2, 2500) / 100, torch.randn(2, 2500) + 3)


def _down_columns(gate: Tensor, x: Tensor) -> Tensor:
    return _states(gate[None], x[None])[0]


def _one_sequence() -> Iterator[Case]:
    # Gates near 1, so that a state depends on all the earlier segments.
    for name, shape in {
        tr("a few tokens"): (6, 256),
        tr("one element"): (1, 1),
        tr("a shorter last segment"): (101, 20),
        tr("more channels than a strip"): (3, 4100),
    }.items():
        yield Case(name, 1 - torch.rand(shape) / 10, torch.randn(shape))
    gate = torch.rand(50, 20)
    gate[2::7], gate[4::7] = 0, 1
    yield Case(tr("gates of exactly 0 and 1"), gate, torch.randn(50, 20))


def _ported(advice: str) -> list[Budget]:
    return [
        budget
        for version in COMPILERS
        for budget in (
            NoScalarLoop(compiler=version, advice=advice),
            DoubleBuffered(compiler=version, advice=tr("Use a smaller tile.")),
        )
    ]


_LOOP = tr("Loop over the tokens, with a strip of channels as the tile.")
# The terms are near 1, and a state near 0 keeps their rounding errors.
_ATOL = 2e-5

EXERCISES = [
    Exercise("14-looped", tr("a loop in place of the grid"), _states, _channels, atol=_ATOL),
    Exercise("14-chunked", tr("carry the state"), _states, _chunks, atol=_ATOL),
    Exercise(
        "14-resume",
        tr("resume from a saved state"),
        _resume,
        _with_first_state,
        atol=_ATOL,
        budgets=_ported(_LOOP),
    ),
    Exercise(
        "14-backward",
        tr("the backward pass"),
        _by_autograd,
        _with_gradients,
        atol=_ATOL,
        budgets=[
            BytesMoved(
                lambda gate, *_: 6 * gate.nbytes, advice=tr("Carry gate * whole to the next iteration.")
            ),
            *_ported(_LOOP),
        ],
    ),
    Exercise(
        "14-along-rows",
        tr("few channels, many tokens"),
        _states,
        _rows,
        atol=_ATOL,
        budgets=[
            *_ported(tr("Build the scan from tl.gather, and compare positions in float32.")),
            Uses("tt.gather", tr("a log-step scan with tl.gather")),
            BytesMoved(lambda gate, x: 3 * x.nbytes, advice=tr("Carry the state in a variable.")),
            Programs(_cores, advice=tr("Start one program for each core, and loop over the channels.")),
        ],
    ),
    Exercise(
        "14-long-sequence",
        tr("one long sequence"),
        _down_columns,
        _one_sequence,
        atol=_ATOL,
        budgets=[*_ported(_LOOP)],
        timed=TimeToBeat(
            2000,
            lambda: (torch.empty(65536, 1024).uniform_(0.9, 1), torch.rand(65536, 1024)),
            tr("Use wide strips, and get a segment's first state from the pairs of the earlier segments."),
        ),
    ),
]
