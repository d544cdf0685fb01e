"""Stands in for what two projects import and their Triton kernels do not need: vLLM, and libraries built with CANN.

A test that takes its reference from one of them fails here.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType


class _AnyName(type):
    """A class that can be a base class, a decorator or an annotation, and has every attribute."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _AnyName(name, (Absent,), {})

    def __getitem__(cls, key):
        return cls

    def __setitem__(cls, key, value):
        pass


class Absent(metaclass=_AnyName):
    def __init__(self, *args, **kwargs):
        pass

    def __call__(self, decorated=None, *args, **kwargs):
        return decorated

    def __getattr__(self, name):
        return getattr(Absent, name)


class _Vllm:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "vllm" else None

    def create_module(self, spec):
        return ModuleType(spec.name)

    def exec_module(self, module):
        import triton
        import triton.language as tl

        names = {"triton": triton, "tl": tl, "tldevice": tl.extra.cann.libdevice, "HAS_TRITON": True}
        names |= {"cdiv": triton.cdiv, "next_power_of_2": triton.next_power_of_2, "PAD_SLOT_ID": -1}
        vars(module).update(
            names, direct_register_custom_op=_register, SUPPRESS_LEVEL=0, __version__="0.23.0"
        )
        module.__getattr__ = lambda name: getattr(Absent, name)


def _register(op_name, op_func, **options):
    import torch

    setattr(torch.ops.vllm, op_name, op_func)


def import_without_running(package):
    """Its submodules can then be imported."""
    sys.modules[package] = module_from_spec(find_spec(package))


def stand_in_for_vllm():
    sys.meta_path.insert(0, _Vllm())
    # These two packages start the whole server when they are imported.
    import_without_running("vllm_ascend")
    import_without_running("vllm_ascend.ops")
    built = sys.modules["vllm_ascend._build_info"] = ModuleType("vllm_ascend._build_info")
    built.__device_type__ = "A2"
    # vLLM's worker does this when it starts.
    importlib.import_module("vllm_ascend.ops.triton.triton_utils").init_device_properties_triton()
    for operator in ("split_qkv_rmsnorm_rope", "split_qkv_rmsnorm_mrope", "split_qkv_tp_rmsnorm_rope"):
        importlib.import_module(f"vllm_ascend.ops.triton.linearnorm.{operator}")  # Its tests use torch.ops.
