"""PyPTO as a kernel language."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from npulab.capture import kernels
from npulab.language import tr

PYPTO = kernels.Language(
    "PyPTO",
    on_executor=False,
    rehearsed=tr("tried first in PyPTO's verifier"),
    unwritten_advice=tr(
        "Check that the loops cover the whole tensor, the ragged edge too (pypto.ceildiv), and that each "
        "result reaches its own place in the output, through pypto.assemble or out[...] = value."
    ),
)
VERIFIER = tr("computed by PyPTO's verifier")


def dispatch(call: kernels.KernelCall, launch: Callable[[], None]) -> None:
    """What PyPTO does during a launch is part of it, and is not announced again."""
    if kernels.work.get() == "launch":
        launch()
    else:
        kernels.dispatch(call, lambda: None if kernels.skipping.get() else launch())


def is_block_watched() -> bool:
    """Whether a `with pypto.function` block that starts now is the user's own, and somebody listens."""
    return kernels.is_watched() and kernels.work.get() != "launch"


@contextmanager
def reporting_failure(name: str) -> Iterator[None]:
    """A function that fails while it is recorded never gets to its launch, so it is announced as a failed one."""
    try:
        yield
    except Exception as error:
        if is_block_watched():
            failing = functools.partial(fail, error)
            kernels.dispatch(kernels.KernelCall(name, PYPTO, (), failing, estimate=failing), failing)
        raise


def fail(error: Exception, *_: object) -> NoReturn:
    raise error
