"""Launchers of measured kernels that are read from their projects' clones, at the commit that was measured.

Each takes the folder of the clones, and the settings of a row of timings/kernels.csv.
"""

import npulab as lab  # isort: skip

import functools
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from timing_kernels import new

GDN = ("megagdn-pto", "20b1b7cbcf3d", "kernels/triton_baseline/fla_vendor")
_FILES = tempfile.TemporaryDirectory()


@functools.cache
def module(clones, project, commit, folder, name):
    """Only the named file is imported. What it asks of vLLM and of its own package is given here."""
    sys.modules |= {
        "vllm.triton_utils": SimpleNamespace(tl=tl, triton=triton),
        "vllm_ascend.ops.triton.triton_utils": SimpleNamespace(get_vectorcore_num=lambda: 48),
        "sgl_kernel_npu.utils.triton_utils": SimpleNamespace(get_device_properties=lambda: (20, 40)),
    }
    package = Path(_FILES.name, f"at_{commit}")
    package.mkdir(exist_ok=True)
    for file in {name, "utils"} if project == GDN[0] else {name}:
        show = ["git", "-C", clones / project, "show", f"{commit}:{folder}/{file}.py"]
        (package / f"{file}.py").write_bytes(subprocess.check_output(show))
    sys.path.append(_FILES.name)
    importlib.invalidate_caches()
    return importlib.import_module(f"{package.name}.{name}")


def _sequences(tokens, heads):
    """Keys, values, gates and betas of 16 packed sequences, and where each starts."""
    n = 16 * tokens
    keys, values, betas = new((1, n, 16, 128), (1, n, heads, 128), (1, n, heads), dtype="bfloat16")
    return keys, values, *new((1, n, heads)), betas, torch.arange(17, device=lab.device) * tokens


def gdn_kkt(clones, tokens, heads, chunk):
    keys, _, gates, betas, starts = _sequences(tokens, heads)
    launch = module(clones, *GDN, "chunk_scaled_dot_kkt").chunk_scaled_dot_kkt_fwd
    launch(keys, betas, gates, starts, chunk_size=chunk)


def gdn_w_u(clones, tokens, heads, chunk):
    keys, values, gates, betas, starts = _sequences(tokens, heads)
    inverse = new((*betas.shape, chunk), dtype="bfloat16")[0]
    module(clones, *GDN, "wy_fast").recompute_w_u_fwd(keys, values, betas, gates, inverse, starts)


def gdn_state(clones, tokens, heads, chunk):
    keys, values, gates, _, starts = _sequences(tokens, heads)
    launch = module(clones, *GDN, "chunk_delta_h").chunk_gated_delta_rule_fwd_h
    launch(keys, torch.empty_like(values), values, gates, chunk_size=chunk, cu_seqlens=starts)


def gdn_output(clones, tokens, heads, chunk):
    keys, values, gates, _, starts = _sequences(tokens, heads)
    states = new((1, 16 * tokens // chunk, heads, 128, 128), dtype="bfloat16")[0]
    launch = module(clones, *GDN, "chunk_o").chunk_fwd_o
    launch(torch.empty_like(keys), keys, values, states, gates, cu_seqlens=starts, chunk_size=chunk)


def gdn_gating(clones, rows, heads):
    found = module(clones, "vllm-ascend", "4335bd2561bd", "vllm_ascend/ops/triton", "fused_gdn_gating")
    found.fused_gdn_gating_patch(*new(heads, (rows, heads), (rows, heads), heads, dtype="bfloat16"))


def rms_of_rows(clones, rows):
    found = module(clones, "vllm-ascend", "76d338a72252", "vllm_ascend/ops/triton", "rms_norm")
    x, out = new((rows, 512), (rows, 512), dtype="bfloat16")
    found.triton_rms_kernel[(48,)](x, 512, out, 1e-6, rows, 512, min(16, triton.cdiv(rows, 48)))


def split_norm_rope(clones, tokens, grid):
    name = "split_qkv_rmsnorm_rope_pos_cache_half_npu"
    found = module(
        clones, "sgl-kernel-npu", "39a952007425", "python/sgl_kernel_npu/sgl_kernel_npu/norm", name
    )
    x, *weights = new((tokens, 3072), 128, 128, dtype="bfloat16")
    positions, angles = torch.arange(tokens, device=lab.device), *new((tokens, 64))
    wide_from = 0 if grid == "wide" else tokens + 1
    getattr(found, name)(
        x, positions, angles, 2048, 512, 128, 1e-6, *weights, rope_dim=64, wide_grid_min_tokens=wide_from
    )
