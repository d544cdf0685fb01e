"""The files that Ascend's profilers write: finding them, reading them, and what their numbers mean."""

from npulab.errors import Explained
from npulab.language import tr

PIPE_NAMES = {
    "mte2": tr("loads (MTE2)"),
    "mte1": tr("L1 to L0 (MTE1)"),
    "mac": tr("cube unit"),
    "vec": tr("vector unit"),
    "mte3": tr("stores (MTE3)"),
    "fixpipe": tr("stores (FixPipe)"),
    "scalar": tr("scalar unit"),
}
"""By the name that Ascend's profiler has for each pipe."""


class ProfileError(Explained, ValueError):
    """A file or folder cannot be read as a profile. The message names the cause."""
