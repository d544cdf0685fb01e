"""Runs a command on a stand-in host."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from standin_host import HOSTS, environment

parser = argparse.ArgumentParser(prog="python -m standin_host", description=__doc__)
parser.add_argument("--chip", help="in place of the host's own")
parser.add_argument("host", choices=HOSTS)
parser.add_argument("command", nargs=argparse.REMAINDER)
args = parser.parse_args()
with tempfile.TemporaryDirectory(prefix="npulab-") as name:
    variables = environment(Path(name), args.host, chip=args.chip)
    sys.exit(subprocess.run(args.command, env=variables).returncode)
