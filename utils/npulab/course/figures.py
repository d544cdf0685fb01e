"""Holds each figure that a lesson's prose quotes to the run that it comes from."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from npulab.views.display import notebook_shell

_NUMBER = re.compile(r"(?<![\w.])\d+(?:,\d{3})*(?:\.\d+)?")


def calls(text: Path) -> dict[int, str]:
    """Code for the notebook's kernel, by the number of the code cell that it follows. Run it silently."""
    from npulab.course import (
        source,
    )  # The kernel imports this module too, and would wait seconds for jupytext.

    prose = " ".join(cell.source for cell in source.read(text) if cell.cell_type == "markdown")
    hold = f"__import__('importlib').import_module({__name__!r}).hold"
    return {number: f"{hold}({code!r}, {prose!r})" for number, code in source.figures(text).items()}


def hold(code: str, prose: str) -> None:
    shell, found = notebook_shell(), list[str]()

    def quoted(phrase: str, *values: float, within: float = 0.05) -> None:
        found.extend(faults(prose, phrase, values, within))

    # IPython's own `_` stops following the results once a cell has assigned it.
    names = shell.user_ns | {"_": shell.last_execution_result.result, "quoted": quoted}
    exec(code, names)
    if found:
        raise AssertionError("\n".join(found))


def faults(prose: str, phrase: str, values: tuple[float, ...], within: float) -> Iterator[str]:
    """`values` are one truth value, or a value for each number of the phrase, in its unit: 80 for "80%"."""
    numbers = [float(number.replace(",", "")) for number in _NUMBER.findall(phrase)]
    if " ".join(phrase.split()) not in " ".join(prose.split()):
        yield f"The lesson does not say {phrase!r}."
    if len(values) == 1 and str(values[0]) in ("True", "False", "tensor(True)", "tensor(False)"):
        if not values[0]:
            yield f"{phrase!r} is not true of this run."
    elif not values or len(values) != len(numbers):
        yield f"{phrase!r} has {len(numbers)} numbers, and was given {len(values)} values."
    elif not all(math.isclose(a, b, rel_tol=within) for a, b in zip(numbers, values, strict=True)):
        yield f"{phrase!r}: this run gives {', '.join(f'{float(value):.4g}' for value in values)}."
