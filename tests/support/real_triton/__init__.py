"""Puts a real Triton on the stand-in host, in place of the one that is imitated there.

    python -m real_triton FOLDER COMMAND...

FOLDER is what `pip install --target` makes. With Triton-Ascend, all is real up to the launch. Upstream Triton has no
back end for an NPU, so it gets a test double: its front end, launch path and autotuner are then the real ones.
"""

import os
from importlib import metadata
from pathlib import Path

import standin_host
from standin_host import sources

HERE = Path(__file__).parent
_ASCEND = "backends/ascend"


def environment(folder, installed):
    """The variables of a stand-in host whose Triton is the one in `installed`. It is laid out in `folder`."""
    site, real = folder / "site-packages", installed / "triton"
    version = next(iter(metadata.distributions(path=[str(installed)]))).version
    sources.mirror(real, site / "triton", without=("backends/amd", "backends/nvidia"))
    backend = site / "triton" / _ASCEND
    if not backend.exists():
        backend.mkdir()
        (backend / "__init__.py").touch()
        for file in (HERE / "upstream").glob("*.py"):
            (backend / file.name).write_text(file.read_text())
    for name in ("compiler", "driver"):
        with (backend / f"{name}.py").open("a") as file:
            file.write(f"\n\nimport real_triton.device\n\nreal_triton.device.attach_{name}(globals())\n")
    (record := site / f"triton_ascend-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Name: triton_ascend\nVersion: {version}\n")
    (record / "entry_points.txt").write_text("[triton.backends]\nascend = triton.backends.ascend\n")
    variables = standin_host.environment(folder, "9.1", chip="Ascend910B3")
    return variables | {
        "PYTHONPATH": f"{site}{os.pathsep}{variables['PYTHONPATH']}",
        "STANDIN_TRITON": version,
    }
