# A test double, appended to Triton-Ascend's backends/ascend/compiler.py: the options, IR and warnings of RELEASE.
# A kernel's "binary" is its IR in the generic form, which triton_device.py runs.
# ruff: noqa: F821
import dataclasses

from standin_host import releases

if RELEASE > (3, 2, 0):
    defaults = {field.name: field.default for field in dataclasses.fields(NPUOptions)}
    for since, changes in releases.OPTIONS.items():
        defaults |= changes if since <= RELEASE else {}
    NPUOptions = dataclasses.make_dataclass(
        "NPUOptions",
        [(name, object, value) for name, value in defaults.items() if value is not releases.GONE],
        namespace={"hash": NPUOptions.hash, "__post_init__": NPUOptions.__post_init__},
        frozen=True,
    )

if RELEASE >= (3, 2, 2):
    from triton.backends.ascend.utils import (
        _get_auto_blockify_blacklist_reasons,
        _warn_auto_blockify_disabled,
    )


class ReleasedModule:
    """A module of 3.2.0 that prints as RELEASE would print it."""

    def __init__(self, module, arch):
        self.module, self.target = module, f'hacc.target = #hacc.target<"{arch}">'

    def __getattr__(self, name):
        return getattr(self.module, name)

    def __str__(self):
        return as_released(str(self.module), self.target)

    def str(self):
        return str(self)


def _get_triton_adapter_opt_path():
    return OPT


def make_ttir(mod, metadata, opt, real=make_ttir):
    module = real(mod, metadata, opt)
    return module if RELEASE == (3, 2, 0) else ReleasedModule(module, opt.arch or metadata["target"].arch)


def ttir_to_linalg(mod, metadata, opt, *, named_ops=False, real=ttir_to_linalg):
    text = as_3_2_0(str(mod))
    if (
        RELEASE >= (3, 2, 2)
        and _is_auto_map_parallel_blocks_enabled()
        and opt.has_auto_blockify_blacklist_op is None
    ):
        reasons = _get_auto_blockify_blacklist_reasons(text)
        metadata["has_auto_blockify_blacklist_op"] = bool(reasons)
        if reasons:
            _warn_auto_blockify_disabled(re.search(r"tt\.func public @(\w+)", text)[1], reasons)
    # For an Ascend 950, the passes of 3.2.0 refuse a plain gather, which those of 3.6.0 are tested to take.
    on_950, metadata["compile_on_910_95"] = metadata["compile_on_910_95"], False
    linalg = real(text, metadata, opt, named_ops=named_ops)
    metadata["compile_on_910_95"] = on_950
    metadata["stand_in_ttir"] = text
    if RELEASE >= (3, 6):  # As MLIR 22 prints it, which Huawei's compiler refuses.
        linalg = re.sub(
            r"(bufferization\.to_tensor [^:]*: memref<([^,>]*)\S*( strided<[^>]*>>)?)",
            r"\1 to tensor<\2>",
            linalg,
        )
    return (
        linalg
        if RELEASE == (3, 2, 0)
        else linalg.replace("module {", f"module attributes {{{mod.target}}} {{", 1)
    )


def linalg_to_bin_enable_npu_compile_A2_A3(
    linalg, metadata, opt, real=linalg_to_bin_enable_npu_compile_A2_A3
):
    global _is_auto_map_parallel_blocks_enabled
    given = {name: metadata[name] for name in ("multibuffer", "enable_auto_bind_sub_block")}
    if RELEASE >= (3, 2, 2) and opt.num_stages == 1:
        metadata["multibuffer"] = False
    if opt.enable_auto_bind_sub_block is None:
        metadata["enable_auto_bind_sub_block"] = True
    enabled = _is_auto_map_parallel_blocks_enabled
    metadata["stand_in_maps_grid"] = enabled() and not metadata.get("has_auto_blockify_blacklist_op")
    _is_auto_map_parallel_blocks_enabled = lambda: metadata["stand_in_maps_grid"]  # noqa: E731
    try:
        real(without_target(linalg), metadata, opt)
    finally:
        _is_auto_map_parallel_blocks_enabled = enabled
        metadata.update(given)
    ttir = metadata.pop("stand_in_ttir").encode()
    return subprocess.run(
        [OPT, "--mlir-print-op-generic"], input=ttir, capture_output=True, check=True
    ).stdout


linalg_to_bin_enable_npu_compile_910_95 = linalg_to_bin_enable_npu_compile_A2_A3


if RELEASE >= (3, 6):

    def _through_bytecode(backend, stages, *rest, real=AscendBackend.add_stages):
        """Two more stages give the adapter's output the spelling that Huawei's compiler reads."""
        real(backend, stages, *rest)
        last = stages.pop("npubin")
        stages["mlirbc"] = lambda linalg, metadata: linalg.encode()
        stages["bcmlir"] = lambda code, metadata: re.sub(
            r"(bufferization\.to_tensor .*) to tensor<[^>]*>", r"\1", code.decode()
        )
        stages["npubin"] = last

    AscendBackend.add_stages = _through_bytecode
