"""A test double for the parts of Triton-Ascend that call CANN's runtime. A kernel's "binary" is its Triton IR."""

import os
import tempfile
from types import SimpleNamespace


def attach_compiler(names):
    optimise, finish = names["make_ttir"], names["linalg_to_bin_enable_npu_compile_A2_A3"]

    def make_ttir(module, metadata, options):
        module = optimise(module, metadata, options)
        metadata["stand_in_ttir"] = str(module), module.context
        return module

    def make_binary(linalg, metadata, options):
        from triton._C.libtriton import ir

        from npulab.triton_ascend import worker

        finish(linalg, metadata, options)
        text, context = metadata.pop("stand_in_ttir")
        with tempfile.NamedTemporaryFile("w") as file:
            print(text, file=file, flush=True)
            module = ir.parse_mlir_module(file.name, context)
        module.context = context
        return worker._generic(module).encode()

    names.update(make_ttir=make_ttir, linalg_to_bin_enable_npu_compile_A2_A3=make_binary)


def attach_driver(names):
    names["NPUUtils"].__init__, names["NPULauncher"].__init__ = _open_runtime, _keep_source
    names["NPULauncher"].__call__ = _launch
    names["NPUDriver"].is_active = classmethod(lambda driver: True)
    names["NPUDriver"].get_current_stream = lambda driver, device=None: 0


def _open_runtime(utils):
    from standin_host import releases

    chip = os.environ["STANDIN_CHIP"]
    utils.npu_utils_mod = SimpleNamespace(
        get_arch=lambda: chip, get_aicore_num=lambda: releases.cube_cores(chip)
    )
    utils.load_binary = _load_binary


def _load_binary(name, binary, *rest):
    import triton

    # Triton 3.3 added the largest number of threads.
    return (1, binary.decode(), 0, 0, 2**20)[: 4 if triton.__version__.startswith("3.2") else 5]


def _keep_source(launcher, source, metadata):
    launcher.source = source


def _launch(launcher, x, y, z, stream, function, *rest):
    import torch
    from torch_npu import _chip

    source = launcher.source
    # Before the arguments come two kinds of metadata and two hooks.
    given = dict(zip(source.signature, rest[4:], strict=True))
    folded = {
        name for name, kind in source.signature.items() if kind == "constexpr" or name in source.constants
    }
    arguments = {name: value for name, value in given.items() if name not in folded}
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
        if any(tensor.device.type != "npu" for tensor in tensors):
            raise ValueError("A pointer is to the host's memory.")
        if _chip.launch(source.name, tensors) and not _chip.profiling:
            _chip.run_triton(source.name, function, (x, y, z), arguments)
