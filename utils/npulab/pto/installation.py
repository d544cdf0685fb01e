"""Finds PyPTO. A host's own is never replaced, so ours has a folder of its own where the two differ."""

import sys
from importlib import metadata
from pathlib import Path

from npulab import versions
from npulab.errors import SetupError, Unavailable
from npulab.language import tr
from npulab.system import paths


def folder() -> Path:
    return paths.tool(f"pypto-{versions.PYPTO}")


def has_wheel() -> bool:
    return sys.version_info[:2] <= versions.PYPTO_PYTHON


def host_version() -> str | None:
    """The version that `import pypto` would find by itself."""
    return versions.installed("pypto")


def package() -> Path:
    """The package folder of the PyPTO that works without a device."""
    for found in metadata.distributions(name="pypto", path=[*sys.path, str(folder())]):
        if found.version == versions.PYPTO:
            return Path(str(found.locate_file("pypto")))
    if not has_wheel():
        newest = "{}.{}".format(*versions.PYPTO_PYTHON)
        raise Unavailable(
            tr("PyPTO {pypto} has no wheel for a Python newer than {newest}.").format(
                pypto=versions.PYPTO, newest=newest
            )
        )
    raise SetupError(
        tr("PyPTO {pypto} is not installed in this environment yet. Run `npulab setup`.").format(
            pypto=versions.PYPTO
        )
    )
