"""Times the same cases in this checkout and in an earlier one, taking turns, so that both meet the same machine."""

import contextlib
import ctypes
import json
import os
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).absolute().parents[1]
_ADOPT_ORPHANS = 36  # Linux's PR_SET_CHILD_SUBREAPER.


def add_option(parser):
    parser.add_argument(
        "--against", type=Path, metavar="CHECKOUT", help="another checkout, with its own .venv"
    )


def report(call):
    """In the child: prints the wall time of `call`, and its CPU time with that of the processes that it ended."""
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    call()
    wall = time.perf_counter() - wall
    time.sleep(0.5)  # A kernel's workers end after it.
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    print(json.dumps([wall, sum(os.times()[:4]) - cpu]))


def table(cases, against, arguments, environment=lambda checkout: {}):
    """Prints a row for each case, and returns the rows. `arguments(case, checkout)` starts a child that reports."""
    checkouts, rows = [HERE, *([against.absolute()] if against else [])], {}
    titles = ["wall", "CPU", *(["wall before", "CPU before", "wall ratio", "CPU ratio"] if against else [])]
    print(f"| | {' | '.join(titles)} |\n{'| --- ' * (len(titles) + 1)}|", flush=True)
    for number, case in enumerate(cases):
        times = {}
        for checkout in checkouts[:: -1 if number % 2 else 1]:
            command = [checkout / ".venv/bin/python", *arguments(case, checkout)]
            output = subprocess.check_output(command, env=os.environ | environment(checkout), text=True)
            times[checkout] = json.loads(output.splitlines()[-1])
        rows[case] = [seconds for checkout in checkouts for seconds in times[checkout]]
        print_row(case, rows[case])
    return rows


def print_row(name, times):
    ratios = [f"{now / before:.2f}" for now, before in zip(times, times[2:], strict=False)]
    print(f"| {name} | {' | '.join([*(f'{seconds:.1f} s' for seconds in times), *ratios])} |", flush=True)
