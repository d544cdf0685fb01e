"""The exercises of 10_profiling, and "10-decay" of 19_tuning."""

from collections.abc import Iterator

import torch

from npulab import backends
from npulab.course.exercises.budgets import Budget, BytesMoved, Evidence, Launches, Programs, TimeToBeat
from npulab.course.exercises.spec import Case, Exercise
from npulab.language import tr
from npulab.pytorch.tensors import storage_key
from npulab.triton_ascend.patches import Tuner
from npulab.usercode.introspection import reachable


class _TunedInPlace(Budget):
    def missed(self, evidence: Evidence) -> str | None:
        found = filter(None, map(Tuner.of, reachable(evidence.fn)))
        tuners = [tuner for tuner in found if len(set(map(str, tuner.configurations))) > 1]
        if not tuners:
            return tr("it launches no kernel that is autotuned over two or more block sizes")
        if not any("n" in tuner.key for tuner in tuners):
            return tr("`n` is not in the autotuner's key, so the first length would choose the block for all")
        average, x = (tensor.clone() for tensor in evidence.inputs)
        if storage_key(evidence.fn(average, x)) != storage_key(average):
            return tr("it returns a new tensor, and the task is to update `average` in place")
        return None


def _cores(*inputs: object) -> int:
    return backends.active().vector_cores


def _scaled_rows() -> Iterator[Case]:
    shapes = {
        tr("a few rows"): (3, 100),
        tr("one element"): (1, 1),
        tr("more rows than cores"): (_cores() + 7, 1024),
    }
    for name, (rows, cols) in shapes.items():
        yield Case(name, torch.randn(rows, cols), torch.randn(rows))


def _averages() -> Iterator[Case]:
    for name, n in {tr("ragged"): 5001, tr("one element"): 1, tr("many blocks"): 50_000}.items():
        yield Case(name, torch.randn(n), torch.randn(n))


def _affine() -> Iterator[Case]:
    shapes = {
        tr("a few rows"): (3, 100),
        tr("one element"): (1, 1),
        tr("rows longer than the UB allows"): (2, 40_000),
        tr("several rows for each core"): (3 * _cores() + 1, 2500),
    }
    for name, (rows, cols) in shapes.items():
        yield Case(name, torch.randn(rows, cols), torch.randn(cols), torch.randn(cols))


def _positions() -> Iterator[Case]:
    for name, n in {tr("ragged"): 5001, tr("one element"): 1}.items():
        yield Case(name, torch.randn(n), torch.randint(0, 5000, (n,)), 5000, 0.5)
    now = 99_999_999
    yield Case(tr("large positions"), torch.randn(3000), now - torch.randint(0, 100, (3000,)), now, 0.25)


_SIMULATE = tr("Run lab.simulate. Look at the bottleneck, the number of cores and the block size.")
_ONE_LAUNCH = Launches(1, advice=tr("Move the loop over rows into the kernel."))
_CORE_SIZED = Programs(_cores, advice=tr("Start one program for each vector core, and loop over the rows."))


def _fractions() -> Iterator[Case]:
    yield Case(tr("ragged"), torch.rand(5001) - 0.5)
    yield Case(tr("values near 1, where the high powers count"), 0.95 + torch.rand(100) / 25)


EXERCISES = [
    Exercise(
        "10-add-three",
        tr("one launch for two"),
        lambda x, y, z: x + y + z,
        lambda: [Case(tr("ragged"), *(torch.randn(5001) for _ in range(3)))],
        budgets=[Launches(1)],
    ),
    Exercise(
        "10-advice",
        tr("follow the advice"),
        torch.nn.functional.silu,
        lambda: [Case(tr("ragged"), torch.randn(5001))],
        timed=TimeToBeat(16, lambda: (torch.rand(2**22),), _SIMULATE),
    ),
    Exercise(
        "10-short-series",
        tr("less arithmetic"),
        lambda x: ((1 - x.double() ** 128) / (1 - x.double())).float(),
        _fractions,
        rtol=1e-4,
        atol=1e-5,
    ),
    Exercise(
        "10-scale-rows",
        tr("launch-bound"),
        lambda x, scales: x * scales[:, None],
        _scaled_rows,
        budgets=(_ONE_LAUNCH, _CORE_SIZED),
    ),
    Exercise(
        "10-decay",
        tr("tune an update in place"),
        lambda average, x: 0.9 * average + 0.1 * x,
        _averages,
        budgets=(_TunedInPlace(case=tr("ragged")),),
        torch_allowed=("clone", "copy_"),
        in_place=True,
    ),
    Exercise(
        "10-affine",
        tr("move fewer bytes"),
        lambda x, gain, bias: x * gain + bias,
        _affine,
        budgets=(
            _ONE_LAUNCH,
            _CORE_SIZED,
            BytesMoved(
                lambda x, gain, bias: 8 * (x.numel() + gain.numel() * _cores()),
                advice=tr("Load gain and bias outside the loop over rows."),
            ),
        ),
    ),
    Exercise(
        "10-penalise",
        tr("find the bottlenecks, and beat a time"),
        lambda scores, positions, now, slope: scores - slope * (now - positions),
        _positions,
        timed=TimeToBeat(
            650,
            lambda: (torch.rand(2**25), torch.randint(4000, (2**25,)), 5000, 0.5),
            _SIMULATE,
        ),
    ),
]
