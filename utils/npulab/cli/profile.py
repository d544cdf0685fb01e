"""Summarise a capture of Ascend's profiler: time by kernel, pipe ratios, and what bounds each kernel."""

import argparse
from pathlib import Path

from npulab.cli._options import whole_number


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, help="kernel_details.csv, op_summary_*.csv, a .db file, or a result folder"
    )
    parser.add_argument("--by", choices=["name", "type"], default="name", help="what to add up (name)")
    parser.add_argument(
        "--top", type=whole_number(1, 10**9), default=20, metavar="N", help="rows to show (20)"
    )


def run(args: argparse.Namespace) -> int:
    from npulab.profiling.reader import read_profile
    from npulab.views.capture import text

    capture = read_profile(args.path)
    print(text(capture.by_kernel if args.by == "name" else capture.by_type, args.top, capture.notes))
    return 0
