"""A test double for Ascend's back end, in upstream Triton. Its adapter is that of Triton-Ascend 3.2.0."""

import dataclasses
import subprocess

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend

import standin_host

_ADAPTER = standin_host._installed("triton-ascend-3.2.0") / "triton/backends/ascend/triton-adapter-opt"
_TO_LINALG = (
    "--discrete-mask-access-conversion",
    "--triton-to-unstructure",
    "--bubble-up-operation",
    "--triton-to-linalg=global-kernel=false named-ops=true",
    "--mlir-print-debuginfo",
)


@dataclasses.dataclass(frozen=True)
class Options:
    """Only `multibuffer` is Ascend's. Triton's own code reads the others."""

    multibuffer: bool = True
    arch: str = ""
    backend_name: str = "cann"
    debug: bool = False
    sanitize_overflow: bool = True
    instrumentation_mode: str = ""
    num_warps: int = 32
    num_ctas: int = 1
    num_stages: int = 2
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple = ("ieee",)
    max_num_imprecise_acc_default: int = 0
    supported_fp8_dtypes: tuple = ()
    deprecated_fp8_dot_operand_dtypes: tuple = ()

    def hash(self):
        return repr(self)


def make_ttir(module, metadata, options):
    manager = ir.pass_manager(module.context)
    for add in (passes.common.add_inliner, passes.common.add_canonicalizer, passes.common.add_symbol_dce):
        add(manager)
    manager.run(module, "ttir")
    metadata.update(name=module.get_entry_func_name(), shared=0)
    return module


def _adapt(module, metadata):
    done = subprocess.run(
        [_ADAPTER, *_TO_LINALG], input=str(module).encode(), capture_output=True, check=True
    )
    return done.stdout.decode()


def linalg_to_bin_enable_npu_compile_A2_A3(linalg, metadata, options):
    """The real one calls Huawei's compiler."""


class AscendBackend(BaseBackend):
    binary_ext = "npubin"

    @staticmethod
    def supports_target(target):
        return target.backend == "npu"

    def hash(self):
        return repr(self.target)

    def parse_options(self, given):
        return Options(**{name: given[name] for name in vars(Options()) if name in given})

    def add_stages(self, stages, options, language):
        stages["ttir"] = lambda *both: make_ttir(*both, options)
        stages["ttadapter"] = _adapt
        stages["npubin"] = lambda *both: linalg_to_bin_enable_npu_compile_A2_A3(*both, options)

    def load_dialects(self, context):
        """Triton's own are enough."""

    def get_module_map(self):
        return {}

    def get_codegen_implementation(self, options):
        return {"min_dot_size": lambda left, right: (1, 1, 1)}

    def pack_metadata(self, metadata):
        return ()
