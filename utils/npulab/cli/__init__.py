"""The `npulab` command. Each module of this package is one subcommand.

A subcommand has a docstring (its help), `configure(parser)` and `run(args) -> int`. It imports what is
slow inside `run`, so that `--help`, `setup` and `doctor` work where torch itself is broken.
"""

import argparse
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Sequence

from npulab import backends
from npulab.course import records
from npulab.errors import Explained

INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="npulab", description="A course on kernels for Ascend NPUs.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(__path__):
        if found.name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{found.name}")
        text = inspect.getdoc(module) or ""
        command = commands.add_parser(
            found.name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(command)
        command.set_defaults(subcommand=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    backends.cancel_start()
    args = _parser().parse_args(argv)
    for kind in (records.BENCH, records.SOLVED):  # Now, before the user deletes the cache.
        records.bring_along(kind)
    try:
        return int(args.subcommand(args))
    except Explained as error:
        print(f"npulab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
