"""Install Triton-Ascend and Huawei's compiler, and build PyPTO's calculator.

It does only what is missing, so it is quick when repeated, and resumes after an interruption.
"""

import argparse
from pathlib import Path

from npulab.install import announce


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--download",
        type=Path,
        metavar="DIR",
        help="install nothing, but save Huawei's wheels in DIR for a machine that has no network",
    )


def run(args: argparse.Namespace) -> int:
    from npulab.install import machine, setup, tools

    if args.download:
        for tool in tools.needed(machine.stack()):
            announce(f"Downloading {tool}")
            tools.download(tool, args.download, announce)
    else:
        setup.complete(announce)
        announce("Set-up is complete. If anything seems wrong, run `npulab doctor`.")
    return 0
