"""Makes the checkout's `.venv`, for `make setup`. Quick when repeated, and safe to interrupt.

It runs as a script under any Python from 3.9, before anything is installed. uv finds a suitable Python, and
pip installs: uv would not count a host's torch as installed, and does not read pip's mirror settings.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

if __name__ == "__main__":
    # The package's own __init__ needs Python 3.11.
    sys.modules["npulab"] = types.ModuleType("npulab")
    sys.modules["npulab"].__path__ = [str(Path(__file__).resolve().parents[1])]

from npulab import versions
from npulab.errors import SetupError
from npulab.install import announce, machine, pip, python

# What a working Ascend installation is made of. CANN's own Python code depends on NumPy's version.
HOST_PACKAGES = ("torch", "torch_npu", "triton", "triton-ascend", "pypto", "numpy")


@dataclass(frozen=True)
class Plan:
    """What goes into the environment on this host."""

    summary: str
    pip_arguments: tuple[str, ...]
    pythons: tuple[tuple[int, int], ...]
    """The versions of Python that it suits, unless the user names another."""
    constraints: tuple[str, ...] = ()
    """The host's packages. They make pip stop, where it would otherwise put another version over one."""
    host_folders: tuple[str, ...] = ()


def _host_packages() -> dict[str, metadata.Distribution]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in HOST_PACKAGES}
    return {name: distribution for name, distribution in found.items() if distribution is not None}


def plan() -> Plan:
    usual = (versions.MINIMUM_PYTHON, versions.PYPTO_PYTHON)
    stack = machine.stack()
    if stack is None:
        return Plan("the tested versions", ("-r", "requirements.txt"), usual)
    found = _host_packages() if sys.version_info >= versions.MINIMUM_PYTHON else {}
    wanted = (
        () if "torch_npu" in found else ("-r", "requirements-npu.txt", *machine.torch_npu_requirements(stack))
    )
    if "torch" in found and ("torch_npu" in found or found["torch"].version.partition("+")[0] == stack.torch):
        kept = tuple(f"{name}=={distribution.version}" for name, distribution in found.items())
        folders = tuple(dict.fromkeys(str(distribution.locate_file("")) for distribution in found.values()))
        summary = f"the course for CANN {stack.cann}, keeping this host's {', '.join(kept)}"
        return Plan(summary, wanted, (sys.version_info[:2],), kept, folders)
    pythons = (versions.TRITON_ASCEND_PYTHON,) if stack.triton_ascend == versions.TRITON_ASCEND else usual
    return Plan(f"torch_npu {stack.torch_npu}, which goes with CANN {stack.cann}", wanted, pythons)


def _fingerprint(checkout: Path, chosen: Plan) -> str:
    files = ("pyproject.toml", "requirements.txt", "requirements-npu.txt")
    parts = [str(checkout), repr(chosen), *((checkout / name).read_text() for name in files)]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _run(command: Sequence[str | Path], folder: Path) -> None:
    if subprocess.run(command, cwd=folder).returncode:
        raise SetupError("Set-up stopped at the error above. Run the same command again to resume.")


def _create(venv: Path) -> None:
    """Makes the environment, or finishes one that was interrupted before it had pip."""
    site = _site_packages(venv)
    if not site.parent.exists() and any(venv.glob("lib/python3.*")):
        raise SetupError(f"{venv} was made with another version of Python. Delete it and try again.")
    if not ((venv / "bin/python").exists() and any(site.glob("pip-*.dist-info"))):
        announce(f"Making {venv.name} with Python {platform.python_version()}")
        _run([sys.executable, "-m", "venv", venv], venv.parent)


def _site_packages(venv: Path) -> Path:
    return venv / f"lib/python3.{sys.version_info.minor}/site-packages"


def _share_host_packages(venv: Path, folders: Sequence[str]) -> None:
    """`--system-site-packages` would miss a host stack that is itself in a virtual environment."""
    site = _site_packages(venv)
    outside = [folder for folder in folders if Path(folder).resolve() != site.resolve()]
    link = site / "npulab-host.pth"
    if outside:
        link.write_text("".join(f"import site; site.addsitedir({folder!r})\n" for folder in outside))
    elif not folders:
        link.unlink(missing_ok=True)


def _log(venv: Path) -> Path:
    return venv / "npulab-setup.log"


def _install(venv: Path, *arguments: str | Path) -> str | None:
    """Python compiles a module when it is first imported, and most of the installed ones never are."""
    lazily = () if sys.dont_write_bytecode else ("--no-compile",)
    return pip.run(venv / "bin/python", ("install", *lazily, *arguments), _log(venv), announce)


def _require(failure: str | None) -> None:
    if failure:
        raise SetupError(f"{failure}\nSet-up stopped at this error. Run the same command again to resume.")


def _install_cpu_torch(venv: Path, requirements: Path) -> None:
    """From the user's mirror if it has that build, and otherwise from PyTorch's own index."""
    version = re.findall(r"(?m)^torch==(\S+)", requirements.read_text())[0]
    if any(_site_packages(venv).glob(f"torch-{version}*.dist-info")):
        return
    for index in ((), ("--index-url", machine.TORCH_CPU_INDEX, "--retries", "1")):
        if not _install(venv, "--no-deps", f"torch=={version}+cpu", *index):
            return
    announce("No CPU build of torch was found. The CUDA build is used, which is several GB larger.")


def prepare(checkout: Path, chosen: Plan) -> None:
    venv = checkout / ".venv"
    stamp, fingerprint = venv / "npulab-installed", _fingerprint(checkout, chosen)
    if (venv / "bin/python").exists() and stamp.exists() and stamp.read_text() == fingerprint:
        return
    _create(venv)
    _share_host_packages(venv, chosen.host_folders)
    announce(f"Installing {chosen.summary}. The log is {_log(venv).relative_to(checkout)}.")
    if "requirements.txt" in chosen.pip_arguments and not shutil.which("nvidia-smi"):
        _install_cpu_torch(venv, checkout / "requirements.txt")
    (venv / "npulab-constraints.txt").write_text("\n".join(chosen.constraints))
    _require(_install(venv, "-c", venv / "npulab-constraints.txt", *chosen.pip_arguments, "-e", checkout))
    announce(f"{venv.name} holds {pip.size(venv)}")
    (venv / "npulab-python").write_text(sys.executable)
    stamp.write_text(fingerprint)


def _other_python(venv: Path, chosen: Plan) -> Path:
    tools = venv / "npulab-bootstrap"
    if not (tools / "uv/bin/uv").exists():
        _run([sys.executable, "-m", "venv", tools / "uv"], venv.parent)
        _require(pip.run(tools / "uv/bin/python", ("install", "uv"), _log(venv), announce))
    return python.obtain(
        "{}.{}".format(*chosen.pythons[0]), str(tools / "uv/bin/uv"), tools / "python", announce
    )


def _restart_with(interpreter: str | Path) -> None:
    os.execve(interpreter, [str(interpreter), __file__], {**os.environ, "PYTHON": str(interpreter)})


def main() -> None:
    machine.require_supported_system()
    import fcntl  # Windows has none, and must get the message above.

    venv, named = Path.cwd() / ".venv", bool(os.environ.get("PYTHON"))
    venv.mkdir(exist_ok=True)
    # Stay with the Python that made .venv, and so with its packages, even in a shell where it is not active.
    record = venv / "npulab-python"
    if not named and record.exists() and os.access(record.read_text(), os.X_OK):
        _restart_with(record.read_text())
    # `make lab` in one terminal and `make test` in another must not run two pips on one environment.
    with (venv / "npulab.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        chosen = plan()
        if not (
            sys.version_info[:2] in chosen.pythons or (named and sys.version_info >= versions.MINIMUM_PYTHON)
        ):
            _restart_with(_other_python(venv, chosen))
        prepare(Path.cwd(), chosen)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command again to resume.")
