"""`tl.device_print` and `tl.device_assert`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from npulab.errors import KernelError
from npulab.executor.dtypes import unsigned, widened
from npulab.executor.evaluate import Program, effect
from npulab.language import tr
from npulab.mlir.ir import Op

MAX_PRINTS = 200
"""Lines for each launch. A print in a long loop would otherwise freeze the browser."""


def _format(value: Any, signed: bool, in_hex: bool) -> str:
    if in_hex:
        return np.array2string(unsigned(value), formatter={"int": hex}, max_line_width=100)
    shown = unsigned(value) if value.dtype.kind == "i" and not signed else widened(value)
    return np.array2string(np.asarray(shown), max_line_width=100)


@effect("tt.print")
def _print(op: Op) -> Callable[..., None]:
    prefix, signs, in_hex = (op.attributes[name] for name in ("prefix", "isSigned", "hex"))

    def show(program: Program, *values: Any) -> None:
        if program.memory.copied:
            return
        program.prints += 1
        if program.prints <= MAX_PRINTS:
            texts = [_format(value, sign, in_hex) for value, sign in zip(values, signs, strict=True)]
            print(f"[{program}]", prefix.strip(), *texts)
        elif program.prints == MAX_PRINTS + 1:
            print(f"[{program}] device_print has printed {MAX_PRINTS} times; the rest is left out.")

    return show


@effect("tt.assert", batches=True)
def _assert(op: Op) -> Callable[..., None]:
    def require(program: Program, condition: Any) -> None:
        failed = np.argwhere(np.atleast_1d(condition) == 0)
        if len(failed):
            lanes = tr(" on {count} of {size} lanes, first lane {failed}").format(
                count=len(failed), size=condition.size, failed=failed[0].tolist()
            )
            raise KernelError(
                "assertion",
                tr("A device_assert failed in {program}{lanes}: {message}\n{quote}").format(
                    program=program,
                    lanes=lanes if condition.ndim else "",
                    message=op.attributes["message"],
                    quote=op.quote(),
                ),
            )

    return require
