"""Where npulab keeps things, and how it writes them: shared tools, and each user's cache and data."""

import os
import shutil
import sys
import uuid
from pathlib import Path

from npulab.errors import SetupError


def cache_home() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("NPULAB_CACHE") or home / "npulab")


def cache(*parts: str) -> Path:
    """A folder in this user's cache, created if it is missing. Deleting it loses none of their work."""
    folder = cache_home().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"{folder} cannot be made ({error.strerror}). Set NPULAB_CACHE to a folder that you can write to."
        ) from None
    return folder


def data(*parts: str) -> Path:
    """A place in this user's data folder, for what cannot be made again. `write_whole` creates it."""
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return Path(os.environ.get("NPULAB_DATA") or home / "npulab", *parts)


def write_whole(path: Path, content: bytes | str) -> Path:
    """Writes a file, and its folders. A reader, a second writer or a crash never meets a part of it.

    As with a plain write, an existing file keeps its mode and the symbolic links to it, and a failure is
    an OSError. Text is written in UTF-8.
    """
    content = content.encode() if isinstance(content, str) else content
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        path.write_bytes(content)  # A pipe or /dev/null must not be replaced, and a protected file refuses.
        return path
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".npulab-{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return path


def tool(name: str) -> Path:
    """The folder of something that `npulab setup` installs or builds. It exists only once complete.

    Tools live in the Python environment, so that everyone who shares it shares them. Where the
    environment is read-only and lacks one, it goes in the user's cache.
    """
    if chosen := os.environ.get("NPULAB_TOOLS"):
        return Path(chosen, name)
    shared = Path(sys.prefix, "share", "npulab", name)
    if shared.exists() or os.access(sys.prefix, os.W_OK):
        return shared
    return cache("tools") / name


def course() -> Path:
    """The notebooks as released: inside an installed wheel, or in the checkout."""
    package = Path(__file__).parents[1]
    bundled = package / "notebooks"
    return bundled if bundled.is_dir() else package.parents[1] / "notebooks"
