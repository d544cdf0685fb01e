"""A test double for torch_npu. tests/backends/test_stand_in.py compares it with the real wheels.

STANDIN_NPUS sets the number of devices (2), and STANDIN_FAULT one of the ways to fail: `no-cann`, `no-msprof`
or `no-steps`.
"""

import os
import sys
import warnings
from importlib import metadata

_AUTOLOAD = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1")
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"

import torch  # noqa: E402

if os.environ.get("STANDIN_FAULT") == "no-cann" or "ASCEND_HOME_PATH" not in os.environ:
    raise ImportError("libhccl.so: cannot open shared object file: No such file or directory")

torch.ops.load_library(os.environ["STANDIN_DEVICE"])
torch.utils.rename_privateuse1_backend("npu")

from . import _chip, _compile, _operators, npu, profiler  # noqa: E402, F401

__version__ = metadata.version("torch_npu")
torch._register_device_module("npu", npu)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

torch.version.cann = _chip.read_cann_version()

INTERACTIVE = "On the interactive interface, the value of TASK_QUEUE_ENABLE is set to 0 by default."
if hasattr(sys, "ps1"):
    warnings.warn(INTERACTIVE, stacklevel=1)


def _autoload():
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = _AUTOLOAD


def npu_fusion_attention(*args, **kwargs):
    """transformers imports this on every host with an NPU, also for a model that runs on the CPU."""
    raise NotImplementedError("The stand-in has none of torch_npu's own operators.")
