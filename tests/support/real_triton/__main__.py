"""Runs a command on a stand-in host that has a real Triton."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from real_triton import environment

parser = argparse.ArgumentParser(prog="python -m real_triton", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("command", nargs=argparse.REMAINDER)
args = parser.parse_args()
with tempfile.TemporaryDirectory(prefix="npulab-") as name:
    sys.exit(subprocess.run(args.command, env=environment(Path(name), args.folder.resolve())).returncode)
