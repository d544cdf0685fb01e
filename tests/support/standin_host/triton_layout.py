"""Makes each release of Triton-Ascend from the one that can be installed, 3.2.0.

The passes stay those of 3.2.0. So does the Python side's design, which 3.6.0 has replaced: of that, only the
names that 3.6.0 lacks are taken away.
"""

import sys
from pathlib import Path

from standin_host import sources

HERE = Path(__file__).parent
_JIT, _TUNER = "runtime/jit.py", "runtime/autotuner.py"
_GENERATOR, _BACKEND = "compiler/code_generator.py", "backends/ascend/compiler.py"

_NOT_IN_3_6 = {"_builder": "_semantic"} | {
    name: f"{name}_3_2"
    for name in [
        "AttrsDescriptor",
        "AscendAttrsDescriptor",
        "binder",
        "constexpr_indices",
        "_constexpr_to_value",
    ]
}
_UNDOCUMENTED = [
    "ASTSource",
    "CodeGenerator",
    "NPUOptions",
    "NPUUtils",
    "NPULauncher",
    "AscendBackend",
    "MLIRCompilationError",
    "add_stages",
    "make_ir",
    "make_ttir",
    "ttir_to_linalg",
    "parse_options",
    "make_backend",
    "ast_to_ttir",
    "params",
    "is_constexpr",
    "set_active",
    "jit_fn",
    "error_message",
]
"""With the names that start with an underscore, these are gone from `future`. What torch imports stays."""


def lay_out(real, target, host, chip):
    release = tuple(map(int, host.triton_ascend.split(".")))
    facts = f"\nRELEASE, CHIP, REAL = {release}, {chip!r}, {str(real)!r}\n"

    def append(file, *ours):
        text = facts + "".join((HERE / name).read_text() for name in ours)
        return file, r"\Z", lambda end: text

    edits = [
        append(_BACKEND, "triton_dialects.py", "triton_backend.py"),
        append("backends/ascend/driver.py", "triton_device.py"),
        # Each process would read the whole installation for it.
        ("compiler/compiler.py", r"def triton_key\(\):\n", r"\g<0>    return ''\n"),
    ]
    names, without = {}, ["backends/ascend/remote_driver.py"]
    if release >= (3, 2, 1):
        edits += [
            append("__init__.py", "triton_language.py"),
            (_GENERATOR, r"language\.parallel", "language.extra.cann.extension.parallel"),
            (_TUNER, r",\s+\*\*bishengir_options\s+\):", ", ):\n        bishengir_options = {}"),
            (_TUNER, r' *\("(enable_linearize|force_simt_template)", self.*\n', ""),
            (_JIT, r"if len\(not_work_params\) != 0", "if False"),
            (_JIT, r"if grid_all_size > 65535", "if False"),
            (_BACKEND, r"is_compile_on_910_95 = False", f"is_compile_on_910_95 = {'950' in chip}"),
        ]
        names["triton_patch"] = "_ascend_patch"
        without.append("backends/ascend/triton-adapter-opt")
    if release >= (3, 2, 2):
        edits.append(("backends/ascend/utils.py", r'(?<="TRITON_ALL_BLOCKS_PARALLEL", )"false"', '"true"'))
        edits.append(append("backends/ascend/utils.py", "triton_grid.py"))
    if release >= (3, 6):
        edits += [
            ("__init__.py", r"__version__ = '3.2.0'", f"__version__ = {host.triton_ascend!r}"),
            (_TUNER, r' *\("(num_buffers_warp_spec|num_consumer_groups|reg_\w+)", self.*\n', ""),
            (_BACKEND, r"def add_stages\(self, stages, options", r"\g<0>, language"),
            ("compiler/compiler.py", r"add_stages\(stages, options", r"\g<0>, None"),
            ("compiler/compiler.py", r"def make_ir\(self, ", r"\g<0>target, "),
            ("compiler/compiler.py", r"src\.make_ir\(", r"\g<0>target, "),
            # It has moved, and torch imports it.
            ("compiler/compiler.py", r"\btriton_key\b", "installation_key"),
            ("runtime/cache.py", r"\Z", "\n\ndef triton_key():\n    return ''\n"),
            (_JIT, r"self\.cache\b", "self.device_caches"),
        ]
        names |= _NOT_IN_3_6
    if not host.private_names:
        # `_C` is a folder that the extension module names itself.
        hidden = {*sources.underscored(real), *_UNDOCUMENTED} - {"_C"}
        names |= {name: f"{name}_next" for name in hidden}
        edits += [
            (_JIT, r"self\.signature\b", "self.parameters"),
            ("compiler/compiler.py", r"self\.src\b", "self.source"),
        ]
    sources.mirror(real, target, edits=edits, names=names, without=without)
    if release >= (3, 6) and host.private_names:
        _write_printer(target / "_C/triton-opt", facts)


def _write_printer(file, facts):
    """Only 3.6.0's wheel has a program that reads its IR."""
    main = """
import subprocess, sys
done = subprocess.run([OPT, *sys.argv[1:]], input=as_3_2_0(sys.stdin.read()), stdout=subprocess.PIPE, text=True)
print(as_released(done.stdout), end="")
sys.exit(done.returncode)
"""
    file.write_text(f"#!{sys.executable} -IS\n{facts}{(HERE / 'triton_dialects.py').read_text()}{main}")
    file.chmod(0o755)
