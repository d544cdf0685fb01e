"""The three back ends behind one interface."""

import functools
from typing import TYPE_CHECKING

from npulab.system.imports import ImportHook

if TYPE_CHECKING:
    from npulab.backends.base import Backend


@functools.cache
def active() -> "Backend":
    """This process's back end. The first call picks it and sets it up."""
    cancel_start()
    from npulab.backends.select import start

    return start()


_hook = ImportHook(("torch", "torch_npu", "triton", "pypto"), active)


def start_on_import() -> None:
    """Picks the back end as soon as a package that depends on the choice is imported, or now if one has been."""
    _hook.install()


def cancel_start() -> None:
    """For set-up and the doctor, which must run on a machine where no back end can."""
    _hook.remove()
