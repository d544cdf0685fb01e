"""Prepares PyPTO whenever the learner imports it, before or after npulab."""

import atexit
import importlib
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack

from npulab import versions
from npulab.errors import SetupError
from npulab.language import tr
from npulab.pto import child, installation, trial
from npulab.system import cann, paths
from npulab.system.imports import ImportHook

_OUTPUT_VARIABLES = ("TILE_FWK_OUTPUT_DIR", "PYPTO_HOME", "ASCEND_PROCESS_LOG_PATH")
_CHOSEN_OUTPUT = os.environ.get("TILE_FWK_OUTPUT_DIR", "output")
"""Where PyPTO would write if we left it alone."""


def install(on_device: bool) -> None:
    """Makes `import pypto` give a PyPTO that works here: the host's if it runs on the NPU, or else ours."""
    ImportHook(["pypto"], lambda: _load(on_device)).install()


def _load(on_device: bool) -> None:
    _redirect_output(on_device)
    on_device = on_device and trial.obstacle() is None
    if not on_device:
        # Without it, PyPTO's examples print a note and exit with success.
        os.environ.setdefault("TILE_FWK_DEVICE_ID", "0")
    if "pypto" not in sys.modules:
        _import(on_device)
    elif not on_device and installation.host_version() != versions.PYPTO:
        raise SetupError(
            tr(
                "PyPTO {host_version} was loaded before npulab, which needs {pypto} here. Restart the kernel, and "
                "make `import npulab` the first import."
            ).format(host_version=installation.host_version(), pypto=versions.PYPTO)
        )
    if on_device:
        from npulab.pto import device

        device.adapt()
    else:
        # Only now that the version is known may this module import PyPTO's private names.
        from npulab.pto import offline

        offline.adapt(_CHOSEN_OUTPUT)


def _import(on_device: bool) -> None:
    found = installation.host_version()
    if found is None or (not on_device and found != versions.PYPTO):
        sys.path.insert(0, str(installation.package().parent))
    with ExitStack() as stack:
        stack.enter_context(child.without_logging())
        # With CANN's variable set, PyPTO links the device runtime, which needs a driver.
        if not on_device and cann.HOME_VARIABLE in os.environ:
            stack.callback(os.environ.update, {cann.HOME_VARIABLE: os.environ.pop(cann.HOME_VARIABLE)})
        importlib.import_module("pypto")


def _redirect_output(on_device: bool) -> None:
    """Left alone, PyPTO writes into the working folder and the home folder."""
    if on_device:
        # Logs and graphs from a real device are worth keeping.
        folder = str(paths.cache("pypto"))
    else:
        folder = tempfile.mkdtemp(prefix="npulab-pypto-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in _OUTPUT_VARIABLES:
        os.environ.setdefault(name, folder)
