# A test double, appended to Triton-Ascend's backends/ascend/driver.py. It replaces only what calls CANN's runtime.
# ruff: noqa: F821


def _initialise(launcher, source, metadata):
    launcher.source, launcher.metadata = source, metadata


def _launch(launcher, x, y, z, stream, function, *rest):
    import torch
    from torch_npu import _chip

    given = dict(zip(launcher.source.signature, rest[4:], strict=True))
    arguments = {name: value for name, value in given.items() if name not in launcher.source.constants}
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
        for index, value in enumerate(given.values()):
            if isinstance(value, torch.Tensor) and value.device.type != "npu":
                if RELEASE == (3, 2, 0):
                    raise RuntimeError("The AI Core raised an exception: a pointer is to the host's memory.")
                raise ValueError(
                    f"Pointer argument (at {index}) cannot be accessed from Triton (cpu tensor?)"
                )
        if x * y * z == 0 or (x * y * z > 65535 and not launcher.metadata.stand_in_maps_grid):
            raise RuntimeError(f"The runtime refuses a launch of {x * y * z} programs.")
        if _chip.launch(launcher.source.name, tensors) and not _chip.profiling:
            _chip.run_triton(launcher.source.name, function, (x, y, z), arguments)


def _runtime(utils):
    from types import SimpleNamespace

    from standin_host import releases

    utils.npu_utils_mod = SimpleNamespace(
        get_arch=lambda: CHIP,
        get_aicore_num=lambda: releases.cube_cores(CHIP),
        load_kernel_binary=lambda name, binary, *rest: (1, binary.decode(), 0, 0),
    )


NPUUtils.__init__, NPULauncher.__init__, NPULauncher.__call__ = _runtime, _initialise, _launch
NPUDriver.is_active = classmethod(lambda driver: "ASCEND_HOME_PATH" in os.environ)
NPUDriver.get_current_stream = lambda driver, device=None: 0
