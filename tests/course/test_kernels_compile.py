"""Every Triton kernel that a lesson recommends holds on both chips, with both of Huawei's compilers.

A kernel is recommended if a `lab.check` without `expect=` launches it, or an exercise's solution does. It
must fit, be double buffered if it loops, and have no scalar loop. Where a lesson says otherwise, the cell
with that call carries one of the tags below.
"""

import functools
import linecache
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
import torch

import npulab as lab
from exercise_cells import SHOWS
from lesson_marks import long_unless_first
from npulab import backends
from npulab.checking.gradients import with_backward
from npulab.course import source
from npulab.course.exercises import catalog
from npulab.npuir.compiler import compile_launch
from npulab.npuir.verdict import refusal
from npulab.pytorch.tensors import copy_inputs
from npulab.system import isolate
from npulab.versions import COMPILERS
from pypto_detection import uses_pypto

CHIPS = ("Ascend910B1", "Ascend910B3")
TAGS = {"scalar", "single-buffered", "newer-compiler"}
LESSONS = [
    lesson
    for lesson in sorted((Path(__file__).parents[2] / "lessons").glob("[0-9]*.py"))
    if "@triton.jit" in lesson.read_text()
]

pytestmark = pytest.mark.skipif(lab.backend != "cpu", reason="needs the cpu back end")


class StandInChecker:
    """Takes the place of `lab.check` and `lab.exercise`, and only notes what they would launch."""

    def __init__(self):
        self.launches = {}

    def check(self, fn, reference, *inputs, expect=None, backward=False, **settings):
        by_inductor = hasattr(fn, "_torchdynamo_orig_callable")
        if not (expect or by_inductor or uses_pypto(fn)):
            self._run(with_backward(fn, reference)[0] if backward else fn, inputs)

    def exercise(self, id, fn):
        if not uses_pypto(fn):
            task = catalog.find(id)
            for case in task.cases():
                self._run(with_backward(fn, task.reference)[0] if task.backward else fn, case.inputs)

    def _run(self, fn, inputs):
        with backends.active().launches() as launches:
            fn(*copy_inputs(inputs))
        for launch in (launch for launch in launches if not launch.tuning):
            dtypes = [value.dtype for value in launch.arguments.values() if isinstance(value, torch.Tensor)]
            key = repr((launch.name, launch.constants, launch.options, dtypes))
            # A size of 1 is folded into the kernel, so the longest IR is the most general.
            self.launches[key] = max(self.launches.get(key, launch), launch, key=lambda x: len(x.ir.ttir))


def recommended(lesson):
    """Runs the lesson's cells, and yields the tags and the recommended launches of each."""
    names = {"__name__": "__main__", "display": mock.Mock()}
    vars(lab).update({name: mock.MagicMock() for name in SHOWS})
    for number, cell in enumerate(source.read(lesson)):
        if cell.cell_type == "code":
            checker = StandInChecker()
            vars(lab).update(check=checker.check, exercise=checker.exercise)
            code, file = source.solution(cell.source) + "\n", f"<{lesson.stem}, cell {number}>"
            linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
            exec(compile(code, file, "exec"), names)
            yield file, TAGS & set(source.tags(cell)), list(checker.launches.values())


def shortfalls(launch):
    """Yields the tag that would excuse each way in which a launch falls short (None if none can), and why."""
    for chip in CHIPS:
        for version in COMPILERS:
            kernel = compile_launch(launch, chip, version)
            where = f"{launch.name} {dict(launch.constants)} on {chip} with {version}"
            if not kernel.ok:
                yield "newer-compiler" if version == "1.0.0" else None, f"{where}: {refusal(launch, kernel)}"
            elif kernel.buffering not in ("kept", "no loop"):
                yield "single-buffered", f"{where}: double buffering is {kernel.buffering}"
            for line in kernel.scalar_lines:
                yield "scalar", f"{where}: scalar loop at `{line.text}`"


def examine(lesson):
    """How many launches the lesson recommends, and what is wrong with them."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    count, faults = 0, []
    for cell, tags, launches in recommended(lesson):
        count += len(launches)
        found = defaultdict(list)
        for launch in launches:
            for tag, why in shortfalls(launch):
                found[tag].append(why)
        faults += [f"{cell}: {why}" for tag in found.keys() - tags for why in found[tag]]
        faults += [f'{cell}: no kernel needs the tag "{tag}"' for tag in tags - found.keys()]
    return count, faults


def examine_apart(lesson):
    # A lesson may register operators or pretend an NPU, and we replace parts of `lab`. A fork forgets it all.
    return isolate.run(functools.partial(examine, lesson), isolate.Limits(seconds=600))


@pytest.mark.parametrize(
    "lesson",
    [pytest.param(lesson, id=lesson.stem, marks=long_unless_first(lesson.stem)) for lesson in LESSONS],
)
def test_recommended_kernels_suit_the_chip(lesson):
    count, faults = examine_apart(lesson)
    assert count > 0
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("tags", "call", "faults"),
    [
        ("[]", "looped(dtype=torch.int64)", ["scalar loop at `total = x + y`"] * 4),
        ('["scalar"]', "looped(dtype=torch.int64)", []),
        ('["scalar"]', "looped()", ['no kernel needs the tag "scalar"']),
        ('["newer-compiler"]', "looped(16384)", ["double buffering is dropped"] * 2),
        ('["single-buffered"]', "looped(16384)", ["with 1.0.0: looped_kernel does not fit"] * 2),
    ],
)
def test_a_lesson_that_falls_short_is_caught(tags, call, faults, tmp_path):
    lesson = tmp_path / "made_up.py"
    lesson.write_text(f"# %% tags={tags}\nfrom compiler_kernels import *\nlab.check(lambda: {call}, None)\n")
    count, found = examine_apart(lesson)
    assert (count, len(found)) == (1, len(faults))
    assert all(words in fault for words, fault in zip(faults, found, strict=True))
