"""Copy the course to a folder of your own, and open it in JupyterLab.

Your edits are kept. When a lesson that you edited has changed, the new one is put beside yours.
To begin a lesson afresh, rename or delete your copy and start again.
"""

import argparse
import os
import sys
from pathlib import Path

from npulab.cli import _options
from npulab.course import copy, jupyter, translation
from npulab.install import announce
from npulab.system import paths


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=copy.DEFAULT_FOLDER,
        metavar="DIR",
        help="where your copy lives (default: %(default)s)",
    )
    _options.add_device(parser)
    parser.add_argument(
        "--lang",
        choices=translation.LOCALES,
        help="the language of the lessons and of JupyterLab (default: your copy's, or else the locale's)",
    )
    # Jupyter finds its port some time before it takes it, so two people who start together would both
    # find 8888 free. Port 0 has the system deal each a different one.
    parser.add_argument(
        "--port",
        type=_options.whole_number(0, 65535),
        default=0,
        help="JupyterLab's port (default: any free one)",
    )
    parser.add_argument(
        "--ip",
        default=jupyter.LOOPBACK,
        help="the address that JupyterLab listens on; a container needs 0.0.0.0 (default: %(default)s)",
    )
    parser.add_argument("--no-browser", action="store_true", help="print the address, and open no browser")
    parser.add_argument("--copy-only", action="store_true", help="stop before starting JupyterLab")


def _describe(changes: copy.Changes, folder: Path) -> None:
    announce(f"Your copy of the course is in {folder}")
    for path in changes.updated:
        print(f"    Updated {path.relative_to(folder)}, which you had not edited.")
    for path in changes.offered:
        print(f"    The course has changed: {path.relative_to(folder)} is now beside your own copy.")


def run(args: argparse.Namespace) -> int:
    from npulab.install import setup

    setup.complete(announce, with_calculator=False)
    changes = copy.refresh(paths.course(), args.folder, args.lang, trust=jupyter.trust)
    _describe(changes, args.folder)
    if args.copy_only:
        return 0
    announce("Starting JupyterLab. Open the address that it prints; press Ctrl-C twice to stop it.")
    sys.stdout.flush()
    command = jupyter.lab_command(args.folder, ip=args.ip, port=args.port, browser=not args.no_browser)
    return os.execve(command[0], command, os.environ | jupyter.environment(args.device, changes.language))
