"""Precompiles the C++ headers that take most of the time in which PyPTO compiles a kernel."""

import os
import platform
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from npulab.system import paths

_HEADERS = ("stdint.h", "atomic", "vector")
"""Each file of control flow that PyPTO generates starts with the first, and includes the others."""
_FLAGS = (
    "-fPIC",
    "-fno-stack-protector",
    "-O2",
    *("-mno-sse2", "-mno-sse") * (platform.machine() == "x86_64"),
)
"""PyPTO's own. With other flags, g++ ignores our file and reads the headers as usual."""


def precompile() -> None:
    """Makes every g++ that this process starts find them precompiled. Call it only in a child."""
    gxx = shutil.which("g++") or "g++"
    folder = paths.cache("headers", str(Path(gxx).stat().st_mtime_ns))
    target = folder / f"{_HEADERS[0]}.gch"
    if not target.exists():
        with (
            suppress(OSError, subprocess.CalledProcessError),
            tempfile.TemporaryDirectory(dir=folder) as work,
        ):
            source = Path(work, "all.h")
            source.write_text("".join(f"#include <{name}>\n" for name in _HEADERS))
            subprocess.run([gxx, *_FLAGS, "-x", "c++-header", source], check=True, capture_output=True)
            # g++ looks here for the header itself when it is included again.
            Path(work, "plain").write_text(f"#include_next <{_HEADERS[0]}>\n")
            Path(work, "plain").replace(folder / _HEADERS[0])
            Path(work, "all.h.gch").replace(target)
    earlier = os.environ.get("CPLUS_INCLUDE_PATH")
    os.environ["CPLUS_INCLUDE_PATH"] = os.pathsep.join(filter(None, [str(folder), earlier]))
