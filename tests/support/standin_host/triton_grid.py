# A test double, appended to backends/ascend/utils.py of Triton-Ascend 3.2.2 and later: the kernels whose grid it
# does not map onto the cores.
import re


def _get_auto_blockify_blacklist_reasons(ir_text):
    signs = {
        "atomic operations": r"\btt\.atomic_",
        "inline elementwise assembly": r"\btt\.elementwise_inline_asm\b",
        "loads with volatile": r"\bisVolatile = true\b",
        "loads or stores with cache modifiers": r"\bcacheModifier =",
    }
    return [reason for reason, sign in signs.items() if re.search(sign, ir_text)]


def _warn_auto_blockify_disabled(kernel_name, reasons):
    print(
        f"[WARNING] AutoBlockify disabled for kernel '{kernel_name}'. Unsafe ops: {', '.join(reasons)}. "
        "Enabling may cause correctness issues. To force enable: set has_auto_blockify_blacklist_op=False."
    )
