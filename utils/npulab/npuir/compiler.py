"""Compiles a launch with Huawei's compiler, and caches the result."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from npulab import chips, versions
from npulab.errors import Unavailable
from npulab.language import tr
from npulab.launch import KernelIR, Launch
from npulab.mlir.ir import LOOPS
from npulab.mlir.origins import Origins
from npulab.mlir.parser import parse
from npulab.npuir import memory, pipes, toolchain
from npulab.npuir.compiled import Buffering, Compiled, Complaint
from npulab.system import paths

_CACHE_FORMAT = "v5"
_DROPPED = re.compile(r"enable-auto-multi-buffer to false.*compilation then succeeded")
_ERROR = re.compile(
    r"^(.*?)\b(?:error|ERROR\]?):? (.*)|^.*: ((?:Unknown command line|for the --).*)", re.MULTILINE
)
# Before it aborts, the adapter prints the operation and its reason.
_ABORT = re.compile(r"^(.*)\n(.*)\nUNREACHABLE executed", re.MULTILINE)
_ASSERTION = re.compile(r"Assertion `.*' failed")
# These follow every failure, or only say that CANN is not here.
_NOISE = re.compile(r"hivmc|Failed to run (?:BiSheng|build)\w+ pipeline")


def validate(chip: str, compiler: str) -> str:
    """The chip's full name, which may be given without "Ascend" and in any case."""
    if compiler not in versions.COMPILERS:
        raise ValueError(f"There is no compiler {compiler!r}. Choose from: {', '.join(versions.COMPILERS)}.")
    if compiler not in (found := chips.find(chip)).series.compilers:
        known = " and ".join(found.series.compilers)
        raise ValueError(f"The compiler {compiler} does not know the {found.name}. Only {known} does.")
    return found.name


def compile_launch(
    launch: Launch, chip: str = chips.DEFAULT.name, compiler: str = versions.DEFAULT_COMPILER
) -> Compiled:
    """What the compiler makes of a launch. A refusal is a result; a crash or a hang raises `KernelError`."""
    if launch.options.get("force_simt_only"):
        raise Unavailable(
            tr('npulab cannot inspect compile_mode="simt_only": that code does not pass through HIVM.')
        )
    target = chips.find(chip)
    compiler = target.series.compiler_for(compiler)
    ir, single = launch.for_chip(target).ir, launch.options["multibuffer"] is False
    return _compile(launch.name, ir, validate(chip, compiler), compiler, single)


@functools.lru_cache(maxsize=64)
def _compile(name: str, ir: KernelIR, chip: str, version: str, single: bool) -> Compiled:
    ttir, origins, target = ir.ttir, ir.origins, chips.CHIPS[chip]
    toolchain.require_installed(target, version)
    key = _digest(ttir, ir.front_end, ir.compiler_flags, ir.adapter_options, target.target, version)
    entry = paths.cache() / "compiler" / _CACHE_FORMAT / f"{key}.json"
    output = (saved := _read(entry)) or _lower(ir, target, version)
    functions = parse(output.hivm, origins).entries if output.hivm else []
    memories = memory.memories(output.memory_plans, functions, output.log, target.series.buffers, origins)
    # Any other refusal is quick to repeat, and may have come from a fault of the machine that we did not see.
    if not saved and (output.accepted or any(each.overflows for each in memories)):
        with suppress(OSError):  # With a cache that is full or read-only, the answer is still right.
            paths.write_whole(entry, json.dumps({"digest": _digest(key, output), "output": asdict(output)}))
    programs = tuple(pipes.program(function) for function in functions)
    if target.series.has_registers:
        programs = tuple(pipes.with_fused_lines(each, parse(ir.generic, origins)) for each in programs)
    loops = _loops_over_memory(ttir, programs)
    return Compiled(
        name=name,
        chip=chip,
        version=version,
        ok=output.accepted,
        buffering=_buffering(output.log, memories, loops, single) if output.accepted else None,
        complaints=() if output.accepted else _complaints(output.log, origins),
        # A plan left behind by an attempt that failed for another reason says nothing about the kernel.
        memories=tuple(found for found in memories if output.accepted or found.overflows),
        programs=programs,
        lines=tuple(dict.fromkeys(origins.find_all(ttir))),
        ttir=ttir,
        linalg=output.linalg,
        hivm=output.hivm,
        origins=origins,
    )


def _lower(ir: KernelIR, target: chips.Chip, version: str) -> toolchain.Output:
    linalg = ir.linalg()
    if not linalg.text:
        return toolchain.Output(False, linalg.log)
    return toolchain.lower(linalg.text, target, version, ir.compiler_flags)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _read(entry: Path) -> toolchain.Output | None:
    """None if the entry is absent, or is not exactly what was written."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        saved = json.loads(entry.read_bytes())
        if _digest(entry.stem, output := toolchain.Output(**saved["output"])) == saved["digest"]:
            return output
    return None


def _loops_over_memory(ttir: str, programs: Sequence[pipes.Program]) -> bool:
    """Whether a loop that the kernel itself has survives, with a transfer in it."""
    looped = (program.steps[i] for program in programs for loop in program.loops for i in loop.steps)
    return any(loop in ttir for loop in LOOPS) and any(step.unit == "transfer" for step in looped)


def _buffering(log: str, memories: Sequence[memory.Memory], loops: bool, single: bool) -> Buffering:
    if not loops:
        return "no loop"
    if any(len(buffer.addresses) > 1 for found in memories for buffer in found.buffers):
        return "kept"
    if single:
        return "off"
    return "dropped" if _DROPPED.search(log) else "unused"


def _complaints(log: str, origins: Origins) -> tuple[Complaint, ...]:
    found = [
        Complaint(message or bad_flag, origins.find(where))
        for where, message, bad_flag in _ERROR.findall(log)
        if not _NOISE.search(message)
    ]
    found += [Complaint(message, origins.find(where)) for where, message in _ABORT.findall(log)]
    found += [Complaint(message, None) for message in _ASSERTION.findall(log)]
    return tuple(dict.fromkeys(found))
