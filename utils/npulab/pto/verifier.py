"""A kernel's values, as PyPTO's verifier computes them from the graph before tiling."""

import functools
import json
import math
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

import pypto
import torch

from npulab.errors import KernelError
from npulab.language import tr
from npulab.pto import calculator, private, recording
from npulab.pto.kernel import Kernel
from npulab.usercode.location import Location

_SIGNED = {
    torch.uint8: torch.int8,
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}


class Values(NamedTuple):
    results: dict[int, bytes]
    """The new contents of each argument that the kernel writes, by position."""
    suspects: list[str]
    temporaries: list[tuple[torch.Tensor, Location]]


def evaluate(kernel: Kernel, tensors: Sequence[torch.Tensor]) -> Values:
    calculator.load()
    results = kernel.in_child(lambda: _evaluate(kernel, tensors))
    return Values(results, kernel.recording.suspects, kernel.recording.temporaries)


def require_defined(values: Values, evaluate_with: Callable[[list[torch.Tensor]], Values]) -> None:
    """The verifier starts a temporary as zeros, and a device does not. So no result may depend on its start."""

    def results(spoilt: Container[int], fill: int = 0) -> list[bytes | None]:
        spares = [torch.zeros(like.shape, dtype=like.dtype) for like, _ in values.temporaries]
        for spare in (each for at, each in enumerate(spares) if at in spoilt):
            spare.fill_(_fills(spare.dtype)[fill])
        try:
            return list(map(evaluate_with(spares).results.get, values.results))
        except KernelError as error:
            text = tr(
                "PyPTO's verifier could not run the kernel with other values in its temporaries: {reason}"
            )
            raise KernelError("unchecked", text.format(reason=str(error))) from None

    everyone, clean = range(len(values.temporaries)), functools.cache(lambda: results(()))
    for fill in range(3 if everyone else 0):
        # As an argument, a tensor may be rounded in other places. So a difference counts only between such runs.
        if (spoilt := results(everyone, fill)) == list(values.results.values()) or spoilt == clean():
            continue
        culprit = next((at for at in everyone[:-1] if results([at], fill) != clean()), everyone[-1])
        text = tr(
            "The result depends on a part of this temporary tensor that nothing has written. On a device, that part "
            "holds whatever was there before.\n{line}\n"
            "Write all of it before reading it, or read only the written part, with `pypto.view`."
        )
        raise KernelError("undefined-lanes", text.format(line=values.temporaries[culprit][1].quote()))


def _fills(dtype: torch.dtype) -> tuple[float, float, float]:
    """NaN spoils arithmetic, but a comparison or a maximum may treat it as it treats zero."""
    if dtype.is_floating_point:
        return math.nan, torch.finfo(dtype).min, torch.finfo(dtype).max
    return (1, 0, 1) if dtype == torch.bool else (1, torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _evaluate(kernel: Kernel, tensors: Sequence[torch.Tensor]) -> dict[int, bytes]:
    # Any goldens will do: they only make the verifier dump its results, and its verdict raises nothing.
    pypto.set_verify_golden_data(in_out_tensors=list(tensors), goldens=list(tensors))
    # The chip computes bfloat16 in float32, and does not round between two operations of one body.
    private.insert_casts()
    output = kernel.compile("EXECUTE_GRAPH", verify=True)
    read, written = require_writes(kernel, output)
    _refuse_large_unsigned(kernel, tensors, read)
    return {position: _dump(output, position) for position in written}


def _slots(output: Path) -> tuple[set[int], set[int]]:
    """The slots that loop bodies read and write. A slot is a tensor variable; the arguments come first."""
    functions = json.loads((output / "program.json").read_text())["functions"]
    bodies = [function for function in functions if "root_func_magic" in function]
    read, assigned = (
        {slot for body in bodies for _, slots in body[direction] for slot in slots}
        for direction in ("incasts", "outcasts")
    )
    return read, assigned


def _dump(output: Path, position: int) -> bytes:
    dumps = output.glob(f"verify_*/tensor_graph/tensor_graph~{position}~*.data")
    (dump,) = (file for file in dumps if "~golden~" not in file.name)
    return dump.read_bytes()


def require_writes(kernel: Kernel, output: Path) -> tuple[set[int], set[int]]:
    """Refuse a compiled kernel that loses a result. Returns the arguments that it reads, and writes."""
    read, written = (slots & set(range(len(kernel.parameters))) for slots in _slots(output))
    for position, line in kernel.recording.moved.items():
        # An operation with nothing to do, such as a cast to the same dtype, only hands back its input.
        if position not in written:
            raise recording.lost_move(line)
    for position, (name, line) in sorted(kernel.recording.rebound.items(), reverse=True):
        if position not in written and (position not in read or not written):
            raise KernelError(
                "unwritten-output",
                tr(
                    "`{name}` is never written. `{name} = ...` only points the Python name at another tensor, and "
                    "the argument stays as it was.\n{quote}\nWrite `{name}[:] = ...`."
                ).format(name=name, quote=line.quote()),
            )
    if not written:
        raise KernelError(
            "unwritten-output",
            tr(
                "`{kernel}` writes none of its arguments.\n{quote}\nInside a pypto.loop, store the result with "
                "`out[:] = ...` or `pypto.assemble`."
            ).format(kernel=kernel.name, quote=kernel.line.quote()),
        )
    return read, written


def _refuse_large_unsigned(kernel: Kernel, tensors: Sequence[torch.Tensor], read: set[int]) -> None:
    for position, tensor in enumerate(tensors):
        signed = _SIGNED.get(tensor.dtype)
        if signed and position in read and bool((tensor.view(signed) < 0).any()):
            raise KernelError(
                "unsupported",
                tr(
                    "PyPTO's verifier reads {dtype} as {signed}. `{name}` holds values above {max}, which would "
                    "turn negative.\n{quote}\nWithout an NPU, use smaller values or a wider signed dtype."
                ).format(
                    dtype=tensor.dtype,
                    signed=signed,
                    name=kernel.parameters[position].name,
                    max=torch.iinfo(signed).max,
                    quote=kernel.line.quote(),
                ),
            )
