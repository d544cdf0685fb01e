"""Finds or fetches a given version of Python. Only the standard library is imported, for `bootstrap`."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from npulab.errors import SetupError

_CONDAS = ("micromamba", "mamba", "conda")


def obtain(version: str, uv: str, folder: Path, progress: Callable[[str], None]) -> Path:
    """A Python that uv finds on this machine, or else a new one in `folder`, from conda-forge or from uv."""
    if found := _find(version, uv, folder):
        return found
    fetches = [[uv, "python", "install", "--no-bin", "--install-dir", str(folder), version]]
    if conda := next(filter(None, map(shutil.which, _CONDAS)), None):
        package = "--override-channels", "-c", "conda-forge", f"python={version}"
        fetches.insert(0, [conda, "create", "-qy", "--prefix", str(folder / "conda"), *package])
    for command in fetches:
        progress(f"Fetching Python {version} with {Path(command[0]).name}")
        subprocess.run(command)
        if found := _find(version, uv, folder):
            return found
    raise SetupError(
        f"Python {version} is needed, and could not be fetched; the error is above. Install it in any way, "
        f"put `python{version}` on PATH, and try again."
    )


def _find(version: str, uv: str, folder: Path) -> Path | None:
    # uv sees the pyenv version that is active, and not the others.
    pyenv = sorted(Path.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    for request in (*folder.glob(f"*/bin/python{version}"), version, *pyenv):
        ran = subprocess.run(
            [uv, "python", "find", "--no-project", "--system", str(request)], capture_output=True, text=True
        )
        if ran.returncode == 0:
            return Path(ran.stdout.strip())
    return None
