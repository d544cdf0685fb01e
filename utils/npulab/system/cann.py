"""Reads which CANN and which chip a host has, and finds the packages that go with them.

Set-up uses it before anything is installed, so it imports only the standard library.
"""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from npulab import versions
from npulab.errors import SetupError
from npulab.language import tr

ROOTS = (Path("/usr/local/Ascend"), Path.home() / "Ascend")
HOME_VARIABLE = "ASCEND_HOME_PATH"
WITHOUT_NPU = "To take the course without the NPU, run `export NPULAB_BACKEND=cpu`."

_ASK_CHIP = """
import ctypes
name = ctypes.CDLL("libascendcl.so").aclrtGetSocName
name.restype = ctypes.c_char_p
print("chip:", name().decode())
"""


def environment_script() -> Path | None:
    """CANN's `set_env.sh`, if CANN is in one of its usual places."""
    scripts = (root / name / "set_env.sh" for root in ROOTS for name in ("cann", "ascend-toolkit"))
    return next((script for script in scripts if os.access(script, os.R_OK)), None)


def is_wanted() -> bool:
    """Whether this host has CANN, and the user has not chosen another back end."""
    if os.environ.get("NPULAB_BACKEND", "").strip().lower() in ("cpu", "cuda"):
        return False
    return bool(os.environ.get(HOME_VARIABLE) or environment_script())


def home() -> Path:
    if not os.environ.get(HOME_VARIABLE):
        script = environment_script() or "/path/to/cann/set_env.sh"
        raise SetupError(
            f"CANN is not loaded in this shell. Run `source {script}` and try again. {WITHOUT_NPU}"
        )
    return Path(os.environ[HOME_VARIABLE])


def version() -> str | None:
    """CANN's version, such as 8.5.0 or 8.3.RC1, from the files that Huawei's own tools read."""
    for name in ("ascend_toolkit_install.info", "ascend_all_cann_install.info"):
        with suppress(OSError):
            text = (home() / f"{platform.machine()}-linux" / name).read_text(errors="replace")
            if found := re.search(r"^version=(\S+)", text, re.MULTILINE):
                return found[1]
    return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def stack() -> versions.Stack:
    """The row of the version table for this host's CANN, or else the nearest. An unknown version counts as new."""
    found = _release(version() or "")
    reached = [row for row in versions.STACKS if not found or _release(row.cann) <= found]
    return reached[-1] if reached else versions.STACKS[0]


def novelty() -> str:
    """A line about a CANN that is not in the version table. Empty for one that is."""
    found, nearest = version(), stack().cann
    if not found:
        return tr("CANN's version cannot be read, so it is taken to be {nearest}").format(nearest=nearest)
    if _release(found) != _release(nearest):
        return tr("npulab does not know CANN {found}, and treats it as {nearest}").format(
            found=found, nearest=nearest
        )
    return ""


def chip() -> str | None:
    """The name of the chip, from CANN's runtime in a child process. None if that sees no device."""
    try:
        asked = subprocess.run(
            [sys.executable, "-I", "-c", _ASK_CHIP], capture_output=True, text=True, timeout=60
        )
    except subprocess.TimeoutExpired:
        return None
    found = re.search(r"^chip: (\S+)", asked.stdout, re.MULTILINE)
    return found[1] if found else None
