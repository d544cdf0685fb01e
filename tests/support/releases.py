"""Earlier releases, from the git history."""

import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
LATEST = "98c8a1a"

# The package's own `__init__` would start a back end, which takes seconds and needs that release's tools.
_BARE_PACKAGE = """\
import sys, types
sys.modules["npulab"] = package = types.ModuleType("npulab")
package.__path__ = ["utils/npulab"]
"""


def unpack(commit, folder, *parts):
    archive = subprocess.check_output(["git", "archive", commit, *parts], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def run(release, code, *arguments, **options):
    """Runs Python code against the modules of an unpacked release."""
    subprocess.run(
        [sys.executable, "-c", _BARE_PACKAGE + code, *arguments], cwd=release, check=True, **options
    )
