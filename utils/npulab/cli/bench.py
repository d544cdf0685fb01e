"""Check and time the lessons' kernels on this back end.

Each kernel is timed beside eager torch, torch.compile and a plain copy. The result is printed and saved
in your data folder. Once there is one from an NPU, the lessons plot it in place of the course's own, from an H100.
Exits with 1 if a kernel was wrong or did not run.
"""

import argparse
import os
import sys
from pathlib import Path

from npulab.course.bench import results
from npulab.course.bench.results import ResultError
from npulab.course.bench.suite import SUITE
from npulab.system import paths


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", type=_known, metavar="KERNEL", help=f"any of {', '.join(SUITE)}")
    parser.add_argument("--out", type=Path, metavar="FILE", help="also save the result in this new file")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, the slow part")
    parser.add_argument("--show", type=Path, metavar="FILE", help="print a saved result, and run nothing")


def run(args: argparse.Namespace) -> int:
    from npulab.course.bench.table import markdown

    if args.show:
        print(markdown(results.read(args.show)), end="")
        return 0
    if args.out:
        _require_new(args.out)

    from npulab.course.bench import measure

    result = measure.run(
        [SUITE[name] for name in dict.fromkeys(args.names or SUITE)],
        with_compile=not args.no_compile,
        announce=lambda name: print(f"Checking and timing {name} ...", file=sys.stderr, flush=True),
    )
    print(markdown(result), end="")
    try:
        kept = results.write(result)
        print(f"Saved in {kept}", file=sys.stderr)
        if not kept.is_relative_to(paths.data()):
            print(
                f"That is your cache, because {paths.data()} cannot be written. Before you delete the cache,"
                " set NPULAB_DATA to a folder that you can write to, and run `npulab doctor`.",
                file=sys.stderr,
            )
    finally:  # One place that refuses the result must not cost the other.
        if args.out:
            print(f"Saved in {results.write(result, args.out)}", file=sys.stderr)
    return 1 if result.failures else 0


def _known(name: str) -> str:
    if name not in SUITE:
        raise argparse.ArgumentTypeError(f"there is no kernel {name!r}; choose from {', '.join(SUITE)}")
    return name


def _require_new(path: Path) -> None:
    """Checked before the run, which takes minutes."""
    if path.exists():
        raise ResultError(f"{path} exists already. Give --out a new file.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ResultError(f"{path.parent} is not a folder that you can write to.")
