"""What `lab.simulate` gives for a chip that has no timing model: counts from the compiled code, and a roofline."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from npulab import backends, chips
from npulab.errors import Unavailable
from npulab.executor.dtypes import scalar
from npulab.executor.hivm import launcher
from npulab.executor.hivm.core import Shared
from npulab.executor.hivm.instances import Inputs, Instances, NeedsRecording, origin
from npulab.executor.hivm.operations import entry
from npulab.language import tr
from npulab.launch import Launch, require_launches
from npulab.mlir.ir import Op, Value
from npulab.npuir.verdict import require_accepted
from npulab.profiling import dry_run
from npulab.timing.kernels import tensor_parameters
from npulab.timing.prediction import Roofline
from npulab.triton_ascend.diagnostics import explained
from npulab.usercode.introspection import Function, name_of

NO_DURATION = tr(
    "No duration: we know of no kernel's measured time on this chip, so we could not state a model's error. The "
    "roofline is from Huawei's published figures, for data that comes from memory and not from the L2."
)
# These two follow from the TFLOPS in Huawei's white paper. docs/ascend-950.md has the method.
_CUBE_BYTES_A_CYCLE = 8192
"""Multiply-adds, times the bytes of an operand's element."""
_VECTOR_INSTRUCTIONS_A_CYCLE = 2
_ARITHMETIC = re.compile(r"ave\.hir\.(reduction|mull|v(?!load|ector|gather|scatter))")


@dataclass(frozen=True)
class Counts:
    """Of one launch, over all its programs."""

    name: str
    roofline_us: float
    limit: str
    bytes_read: int
    bytes_written: int
    multiply_adds: int
    vector_instructions: int
    """Arithmetic on registers."""
    scalar_accesses: int


@dataclass(frozen=True, repr=False)
class Bound:
    subject: str
    chip: str
    launches: tuple[Counts, ...]
    uncosted: tuple[str, ...]
    """Operators and library routines that are not counted."""
    duration_us = None

    @property
    def roofline_us(self) -> float:
        return sum(each.roofline_us for each in self.launches)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.launches))

    def __repr__(self) -> str:
        return f"<roofline: {self.subject}>"

    def __str__(self) -> str:
        left_out = f"\nNot counted: {', '.join(self.uncosted)}." if self.uncosted else ""
        return (
            f"{self.subject} on the {self.chip}\n{self.table.to_string(index=False)}\n{NO_DURATION}{left_out}"
        )


def bound(fn: Function, inputs: Sequence[Any], chip: chips.Chip) -> Bound:
    counter = _Counter(chip)
    try:
        with chips.targeting(chip.name):
            dry_run.call(fn, inputs, counter)
    except Exception as error:
        raise explained(error) from None
    require_launches(counter.found, name_of(fn), tr("Triton kernel to compile"))
    return Bound(name_of(fn), chip.name, tuple(counter.found), tuple(counter.uncosted))


def _unknown(tensor: Value) -> np.ndarray:
    raise NeedsRecording


class _Counter(dry_run.Listener):
    def __init__(self, chip: chips.Chip) -> None:
        self.chip = chip
        self.found: list[Counts] = []
        self.uncosted: dict[str, None] = {}

    def operator(self, name: str, pointwise: bool, args: Any, kwargs: Any, result: Any) -> None:
        self.uncosted[name] = None

    def launch(self, launch: Launch, reading: dry_run.Reading) -> None:
        if launch.tuning or not launch.programs:
            return
        module = require_accepted(launch, self.chip.name, backends.active().compiler).module
        shared = Shared(launcher.blocks_of(launch, module), vector_cores=len(module.entries))
        self.totals = Counter[Any]()
        self.tensors: dict[Value, Any] = {}
        for function, sub_block in launcher.cores_of(module):
            self.tensors |= tensor_parameters(launch, function)
            given = launcher.parameters(function, launch)
            scalars = {
                each: scalar(value, each.type.dtype) for each, _, value in given if not each.type.space
            }
            core = SimpleNamespace(shared=shared, number=np.arange(len(shared.blocks)), sub_block=sub_block)
            try:
                self._count(Instances.of(function, Inputs(core, scalars, _unknown)))
            except NeedsRecording:
                message = tr(
                    "The work of {kernel} depends on its data, so it cannot be counted for the {chip}."
                )
                raise Unavailable(message.format(kernel=launch.name, chip=self.chip.name)) from None
        totals, sizes = self.totals, {(each.data_ptr(), each.nbytes) for each in self.tensors.values()}
        self.tensors = {}  # A result that is still held would pass for one that the user keeps, and be computed.
        # A byte that is moved again comes from the L2.
        read, written = (
            sum(min(totals[*size, writes], size[1]) for size in sizes) for writes in (False, True)
        )
        cycles = totals["cube"] / _CUBE_BYTES_A_CYCLE, totals["vector"] / _VECTOR_INSTRUCTIONS_A_CYCLE
        roofline = Roofline.of(self.chip, read + written, 0, *cycles)  # Both share the memory's one rate.
        counts = (totals[key] for key in (False, True, "products", "vector", "scalar"))
        self.found.append(Counts(launch.name, roofline.cycles / self.chip.megahertz, roofline.limit, *counts))

    def _count(self, block: Instances) -> None:
        def total(*factors: Any) -> int:
            return int(np.broadcast_to(math.prod(map(np.int64, factors)), block.count).sum())

        for op in block.block.ops if block.count else ():
            if op.name == "func.call" and op.regions:
                body = op.regions[0][0]
                given = zip(body.arguments, op.operands, strict=True)
                numbers = {
                    inner: block.value(outer)
                    for inner, outer in given
                    if outer.type.element == "index" and not outer.type.space
                }
                self._count(Instances(body, replace(block.inputs, arguments=numbers), block, 1))
            elif op.regions:
                for region in (number for number, blocks in enumerate(op.regions) if blocks):
                    self._count(block.inside(op, region))
            elif _ARITHMETIC.match(op.name):
                self.totals["vector"] += block.count
            elif op.name == "hivm.hir.mmadL1":
                products = total(*map(block.value, op.operands[3:6]))
                self.totals.update(products=products, cube=products * op.operands[0].type.dtype.itemsize)
            elif op.name.startswith("hivm.hir.v"):
                self.uncosted[op.name.removeprefix("hivm.hir.")] = None
            for buffer, writes in entry(op).accessed(op):
                is_element = op.name in ("memref.load", "memref.store")
                self.totals["scalar"] += block.count * (is_element and buffer.type.space != "stack")
                if (tensor := self.tensors.get(origin(buffer))) is not None:
                    moved = total(
                        buffer.type.dtype.itemsize,
                        *(() if is_element else block.view(_tile(op, buffer)).sizes),
                    )
                    self.totals.update({writes: moved, (tensor.data_ptr(), tensor.nbytes, writes): moved})


def _tile(op: Op, buffer: Value) -> Value:
    """The operand that has one element for each that is moved."""
    return op.operands[1] if "indirect" in op.name else buffer
