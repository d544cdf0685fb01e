"""Run a program written for an NPU, unchanged, on this machine.

npulab run FILE [ARGS]
npulab run -m MODULE [ARGS]     such as: npulab run -m pytest -q test_add.py
"""

import argparse
import runpy
import sys
from pathlib import Path

from npulab.errors import KernelError

USAGE_ERROR = 2


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.PARSER, metavar="PROGRAM", help="and its own arguments")


def run(args: argparse.Namespace) -> int:
    from npulab.pretend import for_program

    program = args.program[0]
    if not args.is_module and not Path(program).exists():
        print(f"npulab: There is no file {program}.", file=sys.stderr)
        return USAGE_ERROR
    for_program()
    sys.argv = args.program
    try:
        # As Python does, so that the program finds the modules beside it.
        if args.is_module:
            sys.path.insert(0, str(Path.cwd()))
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, str(Path(program).resolve().parent))
            runpy.run_path(str(Path(program).absolute()), run_name="__main__")
    except Exception as error:
        _report(error)
        return 1
    return 0


def _report(error: Exception) -> None:
    """The program's own frames, without those that started it or, for a kernel's mistake, that found it."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    hidden: tuple[str, ...] = ("<frozen runpy>", __file__)
    if isinstance(error, KernelError):
        hidden += (str(Path(__file__).parents[1]), *getattr(sys.modules.get("triton"), "__path__", ()))
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(hidden)]
    print("".join(summary.format()), end="", file=sys.stderr)
