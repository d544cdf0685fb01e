"""Measures the verdicts of `lab.check` on the solutions and on long reductions: `make mutants`.

Each kernel must pass on 20 seeds. Each small change to it must be refused if it changes a result.
"""

import argparse
import ast
import collections
import copy
import dataclasses
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import npulab as lab  # isort: skip
import long_reductions
import torch

from npulab.checking.attempt import Attempt
from npulab.checking.compare import Tolerance, as_tensors, same
from npulab.checking.findings import STRICT, Policy
from npulab.checking.gradients import with_backward
from npulab.checking.verify import verify
from npulab.course import cells, source
from npulab.course.exercises import catalog
from npulab.pytorch.tensors import copy_inputs

SEEDS, TARGET = 20, 0.99
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult, ast.BitAnd: ast.BitOr}
BOUNDS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
FUNCTIONS = {
    "maximum": "minimum",
    "minimum": "maximum",
    "max": "min",
    "min": "max",
    "exp": "exp2",
    "sum": "max",
}
PYPTO_FUNCTIONS = {"maximum": "minimum", "minimum": "maximum", "amax": "amin", "is_loop_begin": "is_loop_end"}
QUICK = ("01-relu", "03-min-max", "05-leaky", "sum-threshold")
KNOWN_MISSES = ["sum-threshold, line 11: tl.float32 -> tl.float16"]
"""The quick part is too small for a share, so any other miss fails it. This one stays within the tolerance."""


def changes(node):
    """Yields the kind of each change to `node`, and what replaces it."""

    def edited(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    match node:
        case ast.BinOp(op=op) if type(op) in OPERATORS:
            yield "an operator", edited(op=OPERATORS[type(op)]())
        case ast.AugAssign(target=target, value=value):
            yield "an operator", ast.Assign([target], value, lineno=0)
        case ast.Attribute(value=ast.Name("tl"), attr=name) if name in FUNCTIONS:
            yield "an operator", edited(attr=FUNCTIONS[name])
        case ast.Attribute(value=ast.Name("pypto"), attr=name) if name in PYPTO_FUNCTIONS:
            yield "an operator", edited(attr=PYPTO_FUNCTIONS[name])
        case ast.Call(func=ast.Attribute(value=ast.Name("pypto"), attr="loop"), args=[start, stop, step]):
            yield "a dropped tail", edited(args=[start, ast.BinOp(stop, ast.Sub(), step), step])
            yield "a dropped tail", edited(args=[step, stop, step])
        case ast.Call(keywords=[ast.keyword(arg="valid_shape")]):
            yield "a mask", edited(keywords=[])
        case ast.List(elts=[ast.Name("row") as row, column]):
            yield "a bound", edited(elts=[ast.Constant(0), column])
            yield "a bound", edited(elts=[column, row])
        case ast.Attribute(value=ast.Name("tl"), attr="float32"):
            yield "a narrower type", edited(attr="float16")
            yield "a narrower type", edited(attr="bfloat16")
        case ast.Compare(ops=[op], comparators=[bound]) if type(op) in BOUNDS:
            yield "a bound", edited(ops=[BOUNDS[type(op)]()])
            yield "a dropped tail", edited(comparators=[ast.BinOp(bound, ast.Sub(), ast.Constant(1))])
        case ast.Call(func=ast.Attribute(attr="cdiv"), args=[length, block]):
            yield "a dropped tail", ast.BinOp(length, ast.FloorDiv(), block)
        case ast.Call(keywords=keywords) if any(each.arg in ("mask", "boundary_check") for each in keywords):
            dropped = ("mask", "other", "boundary_check", "padding_option")
            yield "a mask", edited(keywords=[each for each in keywords if each.arg not in dropped])
        case ast.keyword(arg="other"):
            yield "a mask", edited(value=ast.Constant(1))


class Replace(ast.NodeTransformer):
    def __init__(self, position, new):
        self.position, self.new = position, new

    def visit(self, node):
        return self.new if position_of(node) == self.position else self.generic_visit(node)


def position_of(node):
    return type(node), *(
        getattr(node, name, None) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")
    )


def mutants(code):
    for kernel in ast.walk(ast.parse(code)):
        heads = [*getattr(kernel, "decorator_list", ()), *getattr(kernel, "items", ())]
        if any(ast.unparse(head).startswith(("triton.jit", "pypto.f")) for head in heads):
            for node in (node for line in kernel.body for node in ast.walk(line)):
                for kind, new in changes(node):
                    mutant = ast.unparse(Replace(position_of(node), new).visit(ast.parse(code)))
                    yield kind, f"line {node.lineno}: {ast.unparse(node)} -> {ast.unparse(new)}", mutant


def load(setup, code):
    """The exercise that `code` answers, and the answer."""
    with mock.patch.object(lab, "exercise") as submitted:
        cells.run([*setup, code])
    id, fn = submitted.call_args.args
    task = next((task for task, _ in long_reductions.SUBJECTS if task.id == id), None) or catalog.find(id)
    if task.backward:
        fn, reference = with_backward(fn, task.reference)
        task = dataclasses.replace(task, reference=reference)
    return task, fn


def cases(task, seed):
    torch.manual_seed(seed)
    return [case.inputs for case in task.cases()]


def check(task, fn, inputs):
    tolerance = Tolerance(task.rtol, task.atol, task.off_by_one)
    attempt = Attempt(
        fn, inputs, policy=Policy(STRICT), tolerance=tolerance, compares_inputs=not task.in_place
    )
    verify(attempt, task.reference)


def results(fn, inputs):
    return as_tensors(fn(*copy_inputs(inputs)), "The answer")


def fate(task, original, mutant):
    try:
        for inputs in cases(task, 0):
            check(task, mutant, inputs)
    except lab.KernelError as error:
        return "refused" if error.kind in ("mismatch", "unwritten-output") else "stopped earlier"
    pairs = (
        zip(results(original, inputs), results(mutant, inputs), strict=True) for inputs in cases(task, 0)
    )
    return "same result" if all(same(a, b).all() for pair in pairs for a, b in pair) else "missed"


def group(code):
    return (
        "long reductions"
        if "'sum-" in code
        else "Triton solutions"
        if "@triton.jit" in code
        else "PyPTO solutions"
    )


def measure(setup, code, seeds):
    torch.set_num_threads(1)
    task, original = load(setup, code)
    tally, seconds = collections.Counter(), collections.defaultdict(list)
    for seed in range(seeds):
        for number, inputs in enumerate(cases(task, seed)):
            start, verdict = time.process_time(), "passed"
            try:
                check(task, original, inputs)
            except lab.KernelError as error:
                verdict = "false alarm"
                print(f"False alarm, {task.id}, seed {seed}: {error}", flush=True)
            seconds[task.id, number].append(time.process_time() - start)
            tally["right", verdict] += 1
    misses = []
    for kind, change, mutant in mutants(code):
        tally[kind, found := fate(task, original, load(setup, mutant)[1])] += 1
        if found == "missed":
            misses.append(f"{task.id}, {change}")
            print(f"Missed, {misses[-1]}", flush=True)
    return group(code), tally, misses, {case: statistics.median(times) for case, times in seconds.items()}


def subjects():
    for lesson in sorted(Path(__file__).parents[1].glob("lessons/[0-9]*.py")):
        code = [cell for cell in source.read(lesson) if cell.cell_type == "code"]
        setup = [cell.source for cell in code if "setup" in source.tags(cell)]
        for cell in code:
            if "exercise" in source.tags(cell) and re.search(r"@triton\.jit|pypto\.f", cell.source):
                yield setup, source.solution(cell.source)
    yield from (([long_reductions.SETUP], code) for _, code in long_reductions.SUBJECTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", help="how the chosen ids start, such as 11 or sum")
    parser.add_argument("--quick", action="store_true", help="a few kernels of each kind, on two seeds")
    options = parser.parse_args()
    chosen, seeds = (QUICK, 2) if options.quick else (tuple(options.ids) or ("",), SEEDS)
    jobs = [
        job for job in subjects() if re.search(r"lab\.exercise\(\s*.([\w-]+)", job[1])[1].startswith(chosen)
    ]
    groups, seconds, misses = collections.defaultdict(collections.Counter), {}, []
    with ProcessPoolExecutor() as pool:
        for job in [pool.submit(measure, *job, seeds) for job in jobs]:
            name, counts, new_misses, times = job.result()
            groups[name] += counts
            misses += new_misses
            seconds |= times
    tally = sum(groups.values(), collections.Counter())
    fates = ("refused", "missed", "same result", "stopped earlier")
    print("| change |", " | ".join(fates), "|\n" + "| --- " * 5 + "|")
    for kind in sorted({kind for kind, _ in tally} - {"right"}):
        print(f"| {kind} |", " | ".join(str(tally[kind, each]) for each in fates), "|")
    for name, counts in groups.items():
        sums = (sum(n for (_, found), n in counts.items() if found == each) for each in fates)
        print(f"| all, in {name} |", " | ".join(map(str, sums)), "|")
    refused, missed = (sum(n for (_, found), n in tally.items() if found == each) for each in fates[:2])
    print(
        f"Refused {refused} of the {refused + missed} that change a result: {refused / (refused + missed):.1%}."
    )
    print(
        f"{len(jobs)} kernels: {tally['right', 'passed']} passes, {tally['right', 'false alarm']} false alarms."
    )
    slowest = ", ".join(f"{id} {seconds[id, n]:.2f} s" for id, n in sorted(seconds, key=seconds.get)[-6:])
    print(
        f"A warm check takes {statistics.median(seconds.values()):.3f} s of CPU time. The slowest: {slowest}."
    )
    too_many = misses != KNOWN_MISSES if options.quick else refused < TARGET * (refused + missed)
    sys.exit(too_many or tally["right", "false alarm"] > 0)


if __name__ == "__main__":
    main()
