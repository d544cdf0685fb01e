"""Runs a `with pypto.function` block in a child first, because even recording can crash."""

import contextlib
import faulthandler
import io
import re

from npulab.capture import kernels
from npulab.errors import KernelError
from npulab.language import tr
from npulab.pto import child, portable
from npulab.system import isolate
from npulab.usercode.location import Location, is_library


def require_survival(line: Location) -> None:
    """Call it while the block on `line` is being entered. An exception in the child is left to happen again."""
    if isolate.in_child():
        return
    try:
        block = portable.statement()
    except KernelError:
        return  # Only the program itself can run such a block. The manual lists these cases.
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            child.run(lambda: _record(block))
    except child.Crashed as death:
        places = re.findall(r'File "(.*)", line (\d+)', death.output)
        line = next((Location(file, int(at)) for file, at in places if not is_library(file)), line)
        text = tr(
            "PyPTO {cause} while it recorded this line in a trial process. This process is unharmed.\n{line}\n"
            "Check that each tensor there has a shape, and that each axis and size suits it."
        )
        raise KernelError("compile", text.format(cause=death.cause, line=line.quote())) from None


def _record(block: portable.Block) -> None:
    faulthandler.enable(2, all_threads=False)
    # The observers hear of a failure when it happens again.
    with kernels.working("launch"), contextlib.suppress(BaseException):
        block()
