"""A test double for Ascend's driver, in upstream Triton. `real_triton.device` adds the runtime."""

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase


class NPUUtils:
    def get_device_properties(self, device):
        cores = self.npu_utils_mod.get_aicore_num()
        return {"max_shared_mem": 1, "num_aicore": cores, "num_vectorcore": 2 * cores}


class NPULauncher:
    pass


class NPUDriver(DriverBase):
    launcher_cls = NPULauncher
    is_active = map_python_to_cpp_type = None

    def __init__(self):
        self.utils = NPUUtils()

    def get_current_target(self):
        return GPUTarget("npu", self.utils.npu_utils_mod.get_arch(), 0)

    def get_device_interface(self):
        import torch

        return torch.npu

    def get_current_device(self):
        return self.get_device_interface().current_device()

    def get_active_torch_device(self):
        import torch

        return torch.device("npu", self.get_current_device())

    def get_benchmarker(self):
        from triton.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self):
        return None

    def clear_cache(self, cache):
        """The stand-in has no cache."""
