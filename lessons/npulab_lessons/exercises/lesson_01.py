"""The exercises of 01_elementwise."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import BytesMoved, Launches, Programs
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr

_GROUP = 1024
_ONE_A_CORE = tr("Start at most lab.vector_cores programs, and let each loop over its blocks.")


def _cores(*inputs: object) -> int:
    return backends.active().vector_cores


def _lengths(block: int) -> dict[str, int]:
    return {
        tr("one whole block"): block,
        tr("ragged"): 2 * block + 37,
        tr("one element"): 1,
        tr("more blocks than cores"): block * (_cores() + 1) + 5,
    }


def _activations() -> Iterator[Case]:
    yield Case(tr("one whole block"), torch.randn(1024))
    yield Case(tr("several whole blocks"), torch.randn(3072))
    yield Case(tr("ragged"), torch.randn(2500))
    yield Case(tr("one element"), 1 + torch.rand(1))
    yield Case(tr("all negative"), -1 - torch.rand(100))
    yield Case(tr("a matrix"), torch.randn(33, 50))


def _training_states() -> Iterator[Case]:
    for name, n in _lengths(2048).items():
        rate, beta = 0.1 + 0.2 * torch.rand(()).item(), 0.5 + 0.4 * torch.rand(()).item()
        yield Case(name, torch.randn(n), torch.randn(n), torch.randn(n), round(rate, 3), round(beta, 3))


def _momentum_step(
    weight: torch.Tensor, grad: torch.Tensor, velocity: torch.Tensor, rate: float, beta: float
) -> tuple[torch.Tensor, torch.Tensor]:
    velocity = beta * velocity + grad
    return weight - rate * velocity, velocity


def _quantized_weights() -> Iterator[Case]:
    for name, n in _lengths(_GROUP).items():
        yield Case(name, torch.randint(-128, 128, (n,), dtype=torch.int8), 0.01 + torch.rand(-(-n // _GROUP)))
    yield Case(tr("all negative"), torch.randint(-128, 0, (1500,), dtype=torch.int8), 0.01 + torch.rand(2))
    # These scales lose most of their digits in float16, while the products do not.
    codes = torch.randint(64, 128, (1500,), dtype=torch.int8)
    yield Case(tr("scales too small for float16"), codes, (16.4 + 0.2 * torch.rand(2)) * 2**-24)


def _dequantize(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return (codes.float() * scales.repeat_interleave(_GROUP)[: len(codes)]).half()


def _pictures() -> Iterator[Case]:
    yield Case(tr("two rows"), torch.arange(16.0).reshape(2, 8))
    yield Case(tr("five rows"), torch.randn(5, 8))


def _sentences() -> Iterator[Case]:
    for name, (n, length) in {tr("inside one block"): (3, 5), tr("several blocks, ragged"): (11, 29)}.items():
        yield Case(name, torch.randint(1, 1000, (n,), dtype=torch.int32), length)


def _short_vectors() -> Iterator[Case]:
    yield Case(tr("several whole blocks"), torch.randn(56))
    yield Case(tr("ragged"), torch.randn(61))


EXERCISES = [
    Exercise("01-flip", tr("turn a picture upside down"), torch.flipud, _pictures),
    Exercise(
        "01-pad",
        tr("pad a sentence"),
        lambda ids, length: torch.nn.functional.pad(ids, (0, length - len(ids)), value=-1),
        _sentences,
    ),
    Exercise(
        "01-square",
        tr("share the blocks"),
        torch.square,
        _short_vectors,
        budgets=(
            BytesMoved(
                lambda x: 2 * x.nbytes,
                advice=tr("Start at this program's id, and step by the number of programs."),
            ),
        ),
    ),
    Exercise("01-relu", "ReLU", torch.relu, _activations),
    Exercise(
        "01-momentum",
        tr("an optimizer step in one kernel"),
        _momentum_step,
        _training_states,
        budgets=(
            Launches(1, advice=tr("One kernel can store to two outputs.")),
            BytesMoved(
                lambda weight, *others: 5 * weight.nbytes,
                advice=tr(
                    "Load each input once. A tile that you have computed is still there after you store it."
                ),
            ),
        ),
    ),
    Exercise(
        "01-dequantize",
        tr("unpack 8-bit weights"),
        _dequantize,
        _quantized_weights,
        budgets=(
            Programs(_cores, advice=_ONE_A_CORE),
            BytesMoved(
                lambda codes, scales: 3 * len(codes) + scales.nbytes,
                advice=tr("Make a block one group, and load its scale once, through a single pointer."),
            ),
        ),
    ),
]
