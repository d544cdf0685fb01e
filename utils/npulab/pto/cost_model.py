"""Runs PyPTO's cost model on one launch. It computes no values."""

import csv
import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

from npulab.errors import SetupError
from npulab.language import tr
from npulab.pto import estimate, graphs, headers, private, verifier
from npulab.pto.estimate import Estimate
from npulab.pto.kernel import Kernel
from npulab.system import cann, paths


def predict(kernel: Kernel, tensors: Sequence[torch.Tensor], inside: bool) -> Estimate:
    """With `inside`, the estimate also has the kernel's graphs, C++ and Perfetto trace."""
    if not shutil.which("g++"):
        raise SetupError(tr("PyPTO's cost model needs g++. Install it (on Debian: `apt install g++`)."))
    result = kernel.in_child(lambda: _estimate(kernel, tensors, inside))
    return replace(result, sources=kernel.in_child(lambda: _sources(kernel))) if inside else result


def save_trace(output: str, result: Estimate) -> None:
    """Writes the swimlane of one launch under `output`, as PyPTO's own simulator mode does."""
    name = f"output_{datetime.now():%Y%m%d_%H%M%S_%f}_{os.getpid()}"
    paths.write_whole(Path(output, name, "CostModelSimulationOutput/merged_swimlane.json"), result.perfetto)


def _estimate(kernel: Kernel, tensors: Sequence[torch.Tensor], inside: bool) -> Estimate:
    headers.precompile()
    recorded = private.tensor_graphs()
    output = kernel.compile("ALL_COMPLETE")
    read, written = verifier.require_writes(kernel, output)
    bytes_read, bytes_written = (sum(tensors[i].nbytes for i in used) for used in (read, written))
    _skip_scripts()
    private.run_cost_model(tensors)
    result = estimate.read(kernel.name, output / "CostModelSimulationOutput")
    result = replace(result, bytes_read=bytes_read, bytes_written=bytes_written, written=tuple(written))
    program = json.loads((output / "program.json").read_text())
    result = replace(result, cube_cycles=_cube_cycles(program, output))
    if not inside:
        return result
    bodies = graphs.read(recorded, program, {parameter.name for parameter in kernel.parameters})
    return replace(result, bodies=bodies, perfetto=_perfetto(output))


def _cube_cycles(program: dict[str, Any], output: Path) -> float:
    """In a cycle the unit multiplies 16 rows by 16 columns, 32 bytes deep. It needs two for float32."""
    import pypto

    with (output / "dyn_topo.txt").open() as tasks:
        runs = Counter(task["leafHash"] for task in csv.DictReader(tasks))
    total = 0.0
    for block in (each for each in program["functions"] if each["hash"] in runs):
        tensors = {tensor["magic"]: tensor for tensor in block["tensors"]}
        types = {raw["rawmagic"]: raw["datatype"] for raw in block["rawtensors"]}
        for product in (each for each in block["operations"] if "_MUL" in each["opcode"]):
            a, out = tensors[product["ioperands"][0]], tensors[product["ooperands"][0]]
            # At a ragged edge only a part of a tile is valid.
            rows, columns = (
                x["validshape"] if min(x["validshape"], default=-1) > 0 else x["shape"] for x in (a, out)
            )
            size = pypto.bytes_of(pypto.DataType(types[a["rawtensor"]]))
            total += runs[block["hash"]] * math.prod(rows) * columns[-1] * size * (1 + (size == 4)) / 8192
    return total


def _skip_scripts() -> None:
    """The model ends by drawing pictures with whichever `python3` is first on PATH, which takes seconds."""
    folder = Path(tempfile.mkdtemp())
    (folder / "python3").write_text("#!/bin/sh\n")
    (folder / "python3").chmod(0o700)
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def _perfetto(output: Path) -> bytes:
    folder = output / "CostModelSimulationOutput"
    files = (folder / "_simulate.swim.json", output / "dyn_topo.txt", output / "program.json")
    options = ("--label_type=1", f"--time_convert_denominator={estimate.MEGAHERTZ}")
    subprocess.run([*private.script("draw_swim_lane.py"), *files, *options], check=True)
    return (folder / "merged_swimlane.json").read_bytes()


def _sources(kernel: Kernel) -> tuple[str, ...]:
    headers.precompile()
    # PyPTO generates C++ only if it finds the folder of CANN's headers, though it reads none of them.
    home = Path(tempfile.mkdtemp())
    (home / "include/pto").mkdir(parents=True)
    os.environ[cann.HOME_VARIABLE] = str(home)
    files = kernel.compile("CODEGEN_INSTRUCTION").glob("kernel_aicore/*.cpp")
    # Each ends on a comment with a compiler command full of temporary paths.
    return tuple(re.split(r"\s*// kernel compilation command", file.read_text())[0] for file in sorted(files))
