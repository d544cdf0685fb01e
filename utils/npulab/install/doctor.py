"""Finds out what works on this machine. Whatever could crash is tried in a child process."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from npulab import versions
from npulab.errors import SetupError
from npulab.install import machine, tools
from npulab.pto import calculator
from npulab.pto import installation as pypto
from npulab.system import cann, isolate, paths
from npulab.triton_ascend import installation as triton

Status = Literal["ok", "note", "problem"]

PROBE = Path(__file__).with_name("probe.py")
PROBE_LIMIT_S = 300
GET_GXX = "Install it with `apt install g++` or `dnf install gcc-c++`."
RUN_SETUP = "Run `npulab setup`."
PACKAGES = ("npulab", "torch", "torch_npu", "triton", "triton-ascend", "pypto", "numpy", "jupyterlab")


@dataclass(frozen=True)
class Finding:
    status: Status
    subject: str
    detail: str


def examine() -> Iterator[Finding]:
    try:
        machine.require_supported_system()
        stack = machine.stack()
        needed = tools.needed(stack)
    except SetupError as error:
        yield Finding("problem", "system", str(error))
        yield from _packages()
        return
    yield Finding("ok", "system", machine.description())
    yield from _packages()
    if stack:
        yield from _cann(stack)
    yield from _build_tools()
    yield from _huawei_tools(needed)
    cache = _cache()
    yield cache
    if cache.status == "ok":
        yield from _trials()


def _packages() -> Iterator[Finding]:
    found = {name: version for name in PACKAGES if (version := versions.installed(name))}
    yield Finding("ok", "packages", ", ".join(f"{name} {version}" for name, version in found.items()))
    if "triton" in found and "triton-ascend" not in found:
        detail = (
            f"Upstream Triton {found['triton']} is installed too. That does no harm while `import npulab` "
            "is a notebook's first import. If Triton was loaded before it, restart the kernel."
        )
        yield Finding("note", "triton", detail)


def _cann(stack: versions.Stack) -> Iterator[Finding]:
    yield Finding(
        "ok",
        "CANN",
        f"{cann.version() or 'Unknown version'}, with {cann.chip() or 'no NPU that its runtime can name'}",
    )
    yield from (Finding("note", "NPU", mismatch) for mismatch in machine.mismatches(stack))


def _build_tools() -> Iterator[Finding]:
    if compiler := shutil.which("g++"):
        yield Finding("ok", "g++", compiler)
    else:
        yield Finding(
            "note", "g++", f"Not found. PyPTO and torch.compile need it, and Triton does not. {GET_GXX}"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        package = f"python3.{sys.version_info.minor}-dev"
        detail = f"Not found, and torch.compile needs it. Install it with `apt install {package}`."
        yield Finding("note", "Python.h", detail)


def _huawei_tools(needed: list[tools.Tool]) -> Iterator[Finding]:
    places = {str(tool): tool.folder for tool in needed}
    if not triton.is_native():
        places["Python {}.{}".format(*versions.TRITON_ASCEND_PYTHON)] = triton.python_link()
    for name, place in places.items():
        yield (
            Finding("ok", name, "installed")
            if place.exists()
            else Finding("problem", name, f"Not installed. {RUN_SETUP}")
        )
    if not pypto.has_wheel():
        yield Finding("note", "PyPTO", f"{tools.PYPTO} has no wheel for {machine.description()}.")
    elif calculator.is_built():
        yield Finding("ok", "PyPTO calculator", "built")
    else:
        yield Finding(
            "note", "PyPTO calculator", "Not built yet. The first PyPTO kernel or `npulab setup` builds it."
        )


def _cache() -> Finding:
    try:
        with tempfile.TemporaryFile(dir=paths.cache()):
            return Finding("ok", "cache", str(paths.cache()))
    except SetupError as error:
        return Finding("problem", "cache", str(error))
    except OSError as error:
        return Finding("problem", "cache", f"{error}. Set NPULAB_CACHE to a folder that you can write to.")


def _trials() -> Iterator[Finding]:
    """The probe writes to a file, because vendors' libraries print on both of its streams."""
    with tempfile.TemporaryDirectory(prefix="npulab-") as work:
        results = Path(work, "findings.jsonl")
        results.touch()
        failure = _run_probe(results)
        yield from (Finding(**json.loads(line)) for line in results.read_text().splitlines())
    if failure:
        yield Finding("problem", "trial run", failure)


def _run_probe(results: Path) -> str | None:
    command = [sys.executable, "-P", str(PROBE), str(results)]
    try:
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=PROBE_LIMIT_S)
    except subprocess.TimeoutExpired:
        return f"The next trial had not ended after {PROBE_LIMIT_S} s. Is someone else using the device?"
    if ran.returncode == 0:
        return None
    cause = isolate.describe_exit(ran.returncode)
    return "\n".join([f"In the next trial, Python {cause}.", *ran.stderr.splitlines()[-5:]])


def as_text(finding: Finding) -> str:
    """One row. Long lines are left to the terminal, so that a command in them can be copied whole."""
    label = f"{finding.status:<8} {finding.subject:<20} "
    return label + finding.detail.replace("\n", "\n" + " " * len(label))
