"""A test double for the device of the host's PyPTO: PyPTO's own verifier.

The verifier is driven by a second copy of npulab's offline code, so the notebook's npulab learns nothing from it.
As on an NPU, a mistake gets no explanation, and the process is lost after it.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import re
import sys
from pathlib import Path

import torch

from standin_host import sources

_COPY = "stand_in_npulab"


def _load_copy(names):
    """Makes `_COPY` importable: npulab's source, in which PyPTO's names are this host's."""
    root = Path(importlib.util.find_spec("npulab").origin).parent

    class Loader(importlib.machinery.SourceFileLoader):
        def get_code(self, fullname):
            text = re.sub(r"\b(from|import) npulab\b", rf"\1 {_COPY}", Path(self.path).read_text())
            return compile(sources.renamed(text.replace("_npulab_", "_stand_in_"), names), self.path, "exec")

    class Finder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            if name.startswith(f"{_COPY}."):
                spec = importlib.machinery.PathFinder.find_spec(name, path)
                return spec and importlib.util.spec_from_file_location(
                    name, spec.origin, loader=Loader(name, spec.origin)
                )
            return None

    package = importlib.machinery.ModuleSpec(_COPY, None, is_package=True)
    package.submodule_search_locations.append(str(root))
    sys.modules[_COPY] = importlib.util.module_from_spec(package)
    sys.meta_path.insert(0, Finder)


def attach(pypto, host_options):
    """A launch adds `host_options` to the kernel's own."""
    from torch_npu import _chip, npu

    names = json.loads(Path(pypto.__file__).with_name("renamed.json").read_text())
    _load_copy(names)
    importlib.import_module(f"{_COPY}.pto.offline").adapt()
    failure = importlib.import_module(f"{_COPY}.errors").KernelError
    lost = []

    def on_device(launch, name, tensors, kind):
        npu._lazy_init()
        if lost:
            raise RuntimeError("function nested is not allowed")
        if any(tensor.device.type != kind for tensor in tensors):
            raise RuntimeError(f"This launch takes tensors on the {kind}.")
        try:
            if (
                _chip.launch(f"PYPTO_{name}", sorted(tensors, key=torch.numel)[:1], 2**20)
                and not _chip.profiling
            ):
                launch()
        except failure:
            lost.append(name)
            raise RuntimeError("Run pass failed.") from None

    kernel_type = getattr(pypto.frontend.parser.entry, sources.renamed("JitCallableWrapper", names))
    call, options = kernel_type.__call__, sources.renamed("_host_options", names)
    run_once, from_torch = pypto.runtime._device_run_once_data_from_host, pypto.from_torch

    def call_kernel(kernel, *args, **kwargs):
        given = {k: v for k, v in (getattr(kernel, options) or {}).items() if k not in host_options}
        setattr(kernel, options, given)  # The PyPTO that computes knows only its own.
        try:
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
            on_device(lambda: call(kernel, *args, **kwargs), kernel.__name__, tensors, "npu")
        finally:
            setattr(kernel, options, given | host_options)

    def describe(tensor, *args, **kwargs):
        described = from_torch(tensor, *args, **kwargs)
        described.stand_in_memory = tensor
        return described

    def run_function(*args):
        on_device(lambda: run_once(*args), "function", [each.stand_in_memory for each in args], "cpu")

    kernel_type.__call__, pypto.from_torch = call_kernel, describe
    pypto.runtime._device_run_once_data_from_host = run_function
