# Part of a test double: turns the IR of Triton-Ascend 3.2.0 into that of RELEASE, and back.
# ruff: noqa: F821
import re

OPT = f"{REAL}/backends/ascend/triton-adapter-opt"
_MOVED = "flip|sort|index_put|gather_out_to_ub|scatter_ub_to_out|index_select_simd"
_TARGET = f'hacc.target = #hacc.target<"{CHIP}">'
_SPELLINGS = {"tt.annotation": "annotation.mark", "{multi_buffer =": "{hivm.multi_buffer ="}
if RELEASE > (3, 6, 0):
    _SPELLINGS |= {"tt.splat": "tile.fill", "tt.get_program_id": "grid.index"}


def as_released(text, target=_TARGET):
    if RELEASE == (3, 2, 0):
        return text
    for old, new in _SPELLINGS.items():
        text = text.replace(old, new)
    text = re.sub(rf"\btt\.({_MOVED})\b", r"ascend.\1", text)
    text = re.sub(r"^module \{", f"module attributes {{{target}}} {{", text, flags=re.MULTILINE)
    return re.sub(r"^\}\) : \(\) -> \(\)", f"}}) {{{target}}} : () -> ()", text, flags=re.MULTILINE)


def as_3_2_0(text):
    for old, new in _SPELLINGS.items():
        text = text.replace(new, old)
    return without_target(re.sub(rf"\bascend\.({_MOVED})\b", r"tt.\1", text))


def without_target(text):
    return re.sub(r"(attributes )?\{hacc\.target = [^}]*\} ", "", text)
