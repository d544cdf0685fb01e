"""The kernels of lesson 09 and of docs/pypto.md gain what that page says. The cost model is deterministic."""

import re

import pytest
import torch

import npulab as lab
from npulab.course import build, cells, source


@pytest.fixture(scope="module")
def lesson():
    read = source.read(build.LESSONS / "09_pypto_inside.py")
    names = cells.run([cell.source for cell in read if {"setup", "kernel"} & set(source.tags(cell))])
    page = (build.LESSONS.parent / "docs/pypto.md").read_text()
    return cells.run(re.findall(r"(?s)```python\n(@pypto.*?)```", page), names)


def test_the_vector_kernel(lesson):
    x = torch.ones(1024, 1024)
    sweep = lab.sweep(lambda x, side: lesson["minimum"](x, x, (side, side), (side, side)), x, side=[32, 128])
    assert [trial.cycles for trial in sweep.trials] == [219_292, 23_707]


def test_the_matmul(lesson):
    a = torch.ones(512, 512, dtype=torch.float16)
    sweep = lab.sweep(lesson["matmul"], a, a, tile=[(32, 32, 32), (128, 128, 128)])
    assert [trial.cycles for trial in sweep.trials] == [602_609, 21_508]


def test_the_unrolled_loop(lesson):
    sweep = lab.sweep(lesson["halve"], torch.ones(250, 64), sizes=[(1,), (64, 8, 1)])
    assert [trial.cycles for trial in sweep.trials] == [44_708, 7_903]


def test_the_merged_tasks(lesson):
    a, b = torch.ones(1024, 128).half(), torch.ones(128, 1024).half()
    sweep = lab.sweep(lesson["merged_matmul"], a, b, count=[1, 4])
    assert [trial.cycles for trial in sweep.trials] == [45_071, 28_829]
