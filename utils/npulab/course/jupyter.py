"""Starts Jupyter so that notebooks run in this Python environment, whatever else the user has installed."""

import hashlib
import json
import os
import sys
from pathlib import Path

from npulab.course.translation import LOCALES
from npulab.errors import SetupError
from npulab.language import ENGLISH, VARIABLE
from npulab.system import paths

FIRST_LESSON = "00_start_here.ipynb"
LOOPBACK = "127.0.0.1"


def environment(device: int | None = None, language: str = ENGLISH) -> dict[str, str]:
    """The variables under which the kernel `python3` is this Python, on the chosen device."""
    ours = _settings_folder(language)
    firsts = {"JUPYTER_PATH": ours, "JUPYTER_CONFIG_PATH": ours, "PATH": Path(sys.executable).parent}
    variables = {
        name: os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
        for name, first in firsts.items()
    }
    if device is not None:
        variables |= {"TILE_FWK_DEVICE_ID": str(device), "CUDA_VISIBLE_DEVICES": str(device)}
    return variables | {VARIABLE: language}


def _settings_folder(language: str) -> Path:
    from ipykernel.kernelspec import get_kernel_dict

    folder = paths.cache("jupyter", hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:16], language)
    files = {
        # Jupyter prefers the user's own `python3` kernel to that of an environment which they do not own.
        "kernels/python3/kernel.json": get_kernel_dict() | {"display_name": "Python (npulab)"},
        # Otherwise a question about Jupyter's news covers a corner of the first lesson.
        "labconfig/default_setting_overrides.json": {
            "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
            "@jupyterlab/translation-extension:plugin": {"locale": LOCALES[language]},
            # Errors and reports name lines by number.
            "@jupyterlab/notebook-extension:tracker": {"codeCellConfig": {"lineNumbers": True}},
        },
    }
    for name, content in files.items():
        paths.write_whole(folder / name, json.dumps(content))
    return folder


def trust(notebook: bytes) -> None:
    """JupyterLab strips styles and scripts from the saved outputs of a notebook that is not signed."""
    import nbformat
    from nbformat.sign import NotebookNotary

    try:
        NotebookNotary().sign(nbformat.reads(notebook.decode(), as_version=4))
    except OSError as error:
        raise SetupError(
            f"Jupyter cannot write {error.filename}. Set HOME to a folder that you can write to."
        ) from None


def lab_command(folder: Path, *, port: int, browser: bool, ip: str = LOOPBACK) -> list[str]:
    """Jupyter makes the token itself. On a command line, the host's other users could read it."""
    return [
        *(sys.executable, "-m", "jupyterlab"),
        f"--ServerApp.ip={ip}",
        f"--ServerApp.root_dir={folder.resolve()}",
        f"--LabApp.default_url=/lab/tree/{FIRST_LESSON}",
        # A kernel publishes its output on a local port, where the host's other users could listen.
        "--MappingKernelManager.transport_encryption=auto",
        # The default manager asks PyPI for extensions, and a workshop's room may have no network.
        "--LabApp.extension_manager=readonly",
        f"--port={port}",
        *([] if browser else ["--no-browser"]),
        # Ascend's container images run as root.
        *(["--allow-root"] if os.geteuid() == 0 else []),
    ]
