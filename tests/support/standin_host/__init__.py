"""A test double for a whole Ascend host: CANN, a device, torch_npu, Triton-Ascend and PyPTO.

    python -m standin_host 8.5|9.0|9.1|9.2|future COMMAND...

`environment` gives the variables under which a new Python process finds it, and releases.py says what each
host has. What is real: torch's dispatch to a device of type `npu`, the front end and passes of Triton-Ascend 3.2.0,
PyPTO 0.2.0's front end, and Huawei's compiler up to its last step. Which operators the device has is read from
the real torch_npu wheel. Later releases are these, edited to have the options, language, IR and warnings that
their sources show. What is not real: kernels run on npulab's executor or PyPTO's verifier, every time is made up,
and nothing is computed while the profiler runs, nor on tensors of `torch_npu._chip.LARGE` elements or more, unless
one of them was copied straight from the host.
"""

import dataclasses
import functools
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from filelock import FileLock

from standin_host import sources, triton_layout
from standin_host.releases import HOSTS, PYPTO_HOST_OPTIONS

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "npulab-stand-in")
"""Apart from npulab's own, which tests replace with an empty one."""


def _installed(name):
    """The folder of something that `npulab setup` has installed."""
    return Path(os.environ.get("NPULAB_TOOLS") or Path(sys.prefix, "share", "npulab"), name)


def _made(name, make):
    """A folder in the cache, which `make(folder)` fills once."""
    folder, done = CACHE / name, CACHE / name / "complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def wheel(host):
    """The real torch_npu of a host, unpacked and never imported."""
    version = host.wheel or host.torch_npu
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command = [*pip, "--python-version", "3.11", f"torch_npu=={version}", "--target"]
    return _made(f"torch_npu-{version}", lambda folder: subprocess.run([*command, folder], check=True))


def device_library():
    """Builds device.cpp against the installed torch, once."""
    source = HERE / "device.cpp"

    def build(folder):
        os.environ.setdefault("TORCH_DEVICE_BACKEND_AUTOLOAD", "0")
        import torch
        from torch.utils.cpp_extension import include_paths, library_paths

        flags = [
            "-std=c++20",
            "-shared",
            "-fPIC",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        ]
        flags += [*(f"-isystem{x}" for x in include_paths()), *(f"-L{x}" for x in library_paths())]
        subprocess.run(
            ["g++", *flags, source, "-lc10", "-ltorch_cpu", "-o", folder / "device.so"], check=True
        )

    return _made(f"device-{_digest(source.read_text(), metadata.version('torch'))}", build) / "device.so"


def cann(folder, version, chip, compiler="1.2.0", install_info="ascend_toolkit_install.info"):
    """Lays out a CANN with only what the course touches. Returns the variables that set_env.sh would give."""
    _write(
        folder / f"{platform.machine()}-linux" / install_info,
        f"package_name=Ascend-cann-toolkit\nversion={version}\n",
    )
    real = _installed(f"ascendnpu-ir-{compiler}") / "ascendnpuir/bin/bishengir-compile"
    (accepted := CACHE / "accepted").mkdir(parents=True, exist_ok=True)
    script = (HERE / "bishengir-compile.sh").read_text()
    _write(
        folder / "bin/bishengir-compile", script.replace("REAL", str(real)).replace("ACCEPTED", str(accepted))
    )
    _write(folder / "bin/npu-smi", f"#!/bin/sh\necho 'stand-in npu-smi: {chip}'\n")
    (folder / "include/pto").mkdir(parents=True, exist_ok=True)
    (folder / "lib64").mkdir(exist_ok=True)
    code = f'const char *aclrtGetSocName(void) {{ return "{chip}"; }}'
    subprocess.run(
        ["g++", "-xc", "-shared", "-fPIC", "-o", folder / "lib64/libascendcl.so", "-"],
        input=code,
        text=True,
        check=True,
    )
    return _cann_variables(folder)


def _cann_variables(folder):
    return {
        "ASCEND_HOME_PATH": str(folder),
        "PATH": _prepended("PATH", folder / "bin"),
        "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", folder / "lib64"),
    }


def environment(folder, row, *, chip=None):
    """The variables of the host `row`. Triton's cache is in `folder`, so it warns as on a first run."""
    host = dataclasses.replace(HOSTS[row], chip=chip or HOSTS[row].chip)
    ours = [file.read_text() for file in sorted(HERE.glob("*.*"))]
    root = _made(f"host-{row}-{_digest(host, ours, HERE, sys.prefix)}", functools.partial(_lay_out, host))
    inherited = {
        k: v
        for k, v in os.environ.items()
        if k not in ("NPULAB_BACKEND", "TILE_FWK_DEVICE_ID", "TORCH_DEVICE_BACKEND_AUTOLOAD")
    }
    return {
        **inherited,
        **_cann_variables(root / "cann"),
        "PYTHONPATH": _prepended("PYTHONPATH", root / "site-packages", HERE.parent),
        "TRITON_CACHE_DIR": str(folder / "triton-cache"),
        "STANDIN_HOST": row,
        "STANDIN_CHIP": host.chip,
        "STANDIN_DEVICE": str(device_library()),
        "STANDIN_WHEEL": str(wheel(host)),
    }


def _lay_out(host, root):
    cann(root / "cann", host.cann, host.chip, host.compiler, host.install_info)
    site = root / "site-packages"
    for name in ("torch_npu", "triton_ascend", "pypto"):
        version = getattr(host, name)
        _write(site / f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    _write(
        site / f"torch_npu-{host.torch_npu}.dist-info/entry_points.txt",
        "[torch.backends]\ntorch_npu = torch_npu:_autoload\n",
    )
    (site / "torch_npu").symlink_to(HERE / "torch_npu")
    triton_layout.lay_out(_installed("triton-ascend-3.2.0") / "triton", site / "triton", host, host.chip)
    _lay_out_pypto(site / "pypto", host)


def _lay_out_pypto(target, host):
    if host.pypto.startswith("0.1"):
        _write(
            target / "__init__.py",
            'raise ImportError("This PyPTO has another interface than the lessons use.")',
        )
        return
    places = [str(_installed("pypto-0.2.0")), *sys.path]
    real = Path(next(iter(metadata.distributions(name="pypto", path=places))).locate_file("pypto"))
    names = {}
    if not host.private_names:
        # `pypto.runtime.__all__` has those that start with `_device`, and the lessons call them.
        # The parser puts the names of its `_visit` methods together.
        hidden = {name for name in sources.underscored(real) if not name.startswith(("_device_", "_visit_"))}
        names = {
            name: f"{name}_next"
            for name in (*hidden, "JitCallableWrapper", "DiagnosticContext", "ParserError")
        }
    # With CANN's variable set, PyPTO would link the device's runtime.
    before = 'import os as _os, sys as _sys, torch\n_cann = _os.environ.pop("ASCEND_HOME_PATH", None)\n'
    after = f"""
if _cann:
    _os.environ["ASCEND_HOME_PATH"] = _cann
    from standin_host import pypto_device as _device

    _device.attach(_sys.modules[__name__], {PYPTO_HOST_OPTIONS[host.cann]!r})
"""
    sources.mirror(real, target, names=names)
    (target / "renamed.json").write_text(json.dumps(names))
    start = target / "__init__.py"
    start.write_text(before + start.read_text() + after)


def _prepended(variable, *folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
