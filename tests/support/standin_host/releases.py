"""What each host has, as read from the vendors' sources. It shares nothing with the package's own tables.

Triton-Ascend was read at its tag v3.2.0, and at the commits 8763c3161 (3.2.1), b79d1371d (3.2.2) and
e2076573a (3.6.0). PyPTO was read at r0.2.0, v9.1.0 and 9.2.0-beta.2. The host `future` is made up.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    cann: str
    torch_npu: str
    triton_ascend: str
    pypto: str
    chip: str
    compiler: str = "1.2.0"
    """The release of ascendnpu-ir that stands for CANN's own."""
    install_info: str = "ascend_toolkit_install.info"
    wheel: str | None = None
    """The release of torch_npu that says which operators there are, if `torch_npu` does not exist."""
    checks_owner: bool = True
    """Whether torch_npu warns that another user has installed CANN."""
    private_names: bool = True
    """Whether Triton and PyPTO still have the undocumented names of today's releases."""


HOSTS = {
    "8.5": Host("8.5.0", "2.7.1.post2", "3.2.0", "0.1.2", "Ascend910B4", compiler="1.0.0"),
    "9.0": Host("9.0.0", "2.10.0", "3.2.1", "0.2.0", "Ascend910B3"),
    "9.1": Host(
        "9.1.0",
        "2.10.0.post4",
        "3.2.2",
        "0.2.1",
        "Ascend910_9363",
        install_info="ascend_all_cann_install.info",
    ),
    "9.2": Host("9.2.0", "2.10.0.post7", "3.6.0", "0.2.1", "Ascend950PR_9599", checks_owner=False),
    "future": Host(
        "11.4.0", "2.31.0", "5.1.0", "1.3.0", "Ascend990X7", wheel="2.10.0.post7", private_names=False
    ),
}


def cube_cores(chip):
    """Each chip has two vector cores for each of these."""
    counts = {
        ("Ascend910B3", "Ascend910B4", "Ascend910_936", "Ascend910_937"): 20,
        "Ascend950": 36,
        "Ascend990": 28,
    }
    return next((count for names, count in counts.items() if chip.startswith(names)), 24)


def _unset(names):
    return dict.fromkeys(names.split())


def _off(names):
    return dict.fromkeys(names.split(), False)


GONE = object()
OPTIONS = {
    (3, 2, 1): {
        **_unset("""enable_ubuf_saving enable_auto_bind_sub_block enable_cce_vf_auto_sync enable_flatten
            enable_cce_vf_remove_membar enable_drop_unit_dims enable_auto_vectorize_v2 enable_mixed_cv
            auto_vectorize_v2_max_fused_ops_num prevec_max_fused_ops_num disable_size_align_for_cast
            simt_stack_limit"""),
        **_off("""optimize_dynamic_offset enable_mask_fallback_conversion disable_tightly_coupled_buffer_reuse
            enable_vf_fusion add_auto_scheduling hfusion_enable_multiple_consumer_fusion enable_sync_block_lock
            enable_simt_reorder_instruction disable_fma"""),
        "arch": "",
        "num_warps": 32,
        "auto_blockify_size": 1,
        "auto_tile_and_bind_subblock": True,
        "vf_merge_level": 1,
        "default_dot_input_precision": "ieee",
        "max_num_imprecise_acc_default": 0,
        "enable_select_analysis": True,
        "shared_mem_dynamic_size": 221184,
        "enable_bishengir_simt_optimization": 0,
        "mix_mode": "",
        "enable_linearize": GONE,
    },
    (3, 2, 2): {
        **_unset("""storage_align ops_reorder code_motion vf_fusion_mode enable_preload enable_vf_fusion
            limit_auto_multi_buffer_buffer has_auto_blockify_blacklist_op intra_cache_num inter_cache_num
            load_cache_num"""),
        **_off("enable_dynamic_cv_pipeline enable_costmodel_backend"),
        "num_stages": 2,
        "multibuffer": True,
        "compile_mode": "unstructured_in_simt",
        "superblock_factor": 0,
        "add_auto_scheduling": GONE,
    },
    (3, 6, 0): {
        **_unset("ir_override enable_auto_blockify"),
        **_off("""add_auto_scheduling launch_cooperative_grid enable_cube_block_merge enable_ub_refine_opt
            enable_buffer_insert_optimization enable_cross_if_fusion"""),
        "backend_name": "cann",
        "instrumentation_mode": "",
        "use_bytecode": True,
        **dict.fromkeys(
            ("num_buffers_warp_spec", "num_consumer_groups", "reg_dec_producer", "reg_inc_consumer"), GONE
        ),
    },
}
"""The launch options that each release of Triton-Ascend added, changed or dropped, with their defaults."""

PYPTO_HOST_OPTIONS = {
    "9.0.0": {"compile_monitor_enable": False},
    "9.1.0": {"compile_monitor_enable": 0, "compile_timeout": 600, "compile_timeout_stage": -1},
    "9.2.0": {"compile_monitor_enable": 1, "compile_timeout": 600, "compile_timeout_stage": 0},
    "11.4.0": {"compile_monitor": "quiet"},
}
"""By CANN's version: what a kernel's first launch writes into its own options."""
