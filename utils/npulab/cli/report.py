"""Run the whole course on this machine, and write a report to send back.

The report is a zip file: a summary with the machine's versions and each failure, each kernel's time on the
device, and the notebooks as they ran here.
Nothing is sent anywhere. It exits with 1 if a notebook failed.
"""

import argparse
import functools
import os
from datetime import datetime
from pathlib import Path

from npulab.cli import _options
from npulab.system import paths


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="lesson numbers (default: all)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: npulab-report-DATE.zip")
    _options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from npulab.course import host_report, jupyter

    names = host_report.choose(paths.course(), args.lessons)
    target = args.output or Path(f"npulab-report-{datetime.now():%Y%m%d-%H%M%S}.zip")
    os.environ.update(jupyter.environment(args.device))
    passed = host_report.write(paths.course(), names, target, functools.partial(print, flush=True))
    print(f"\nWrote {target}. It names this machine's folders and devices, so read it before you send it.")
    return 0 if passed else 1
