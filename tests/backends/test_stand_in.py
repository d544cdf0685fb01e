"""The stand-in host is as strict as torch_npu, whose real wheels these tests read."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import standin_host

OURS = standin_host.HERE / "torch_npu"


@pytest.fixture(params=["8.5", "9.0", "9.1", "9.2"])
def host(request):
    return standin_host.HOSTS[request.param]


@pytest.fixture
def real(host):
    return standin_host.wheel(host) / "torch_npu"


def definitions(*files):
    nodes = (node for file in files for node in ast.parse(file.read_text()).body)
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def parameters(node):
    if isinstance(node, ast.ClassDef):
        node = next(each for each in node.body if getattr(each, "name", None) in ("__init__", "__new__"))
    positional = [arg.arg for arg in node.args.args if arg.arg not in ("self", "cls")]
    return positional, [arg.arg for arg in node.args.kwonlyargs]


@pytest.mark.parametrize("module", ["npu", "profiler"])
def test_it_has_only_functions_and_arguments_that_the_real_wheel_has(real, module):
    places = {
        "npu": ("autocast_utils", "random", "graphs", "streams", "utils", "__init__"),
        "profiler": ("profiler", "scheduler", "experimental_config"),
    }
    theirs = definitions(*(real / module / f"{name}.py" for name in places[module]))
    theirs["schedule"] = theirs.get("Schedule")
    for name, node in definitions(OURS / f"{module}.py").items():
        (positional, named), (real_positional, real_named) = parameters(node), parameters(theirs[name])
        assert positional == real_positional[: len(positional)], name
        assert set(named) <= {*real_positional, *real_named}, name


def test_its_messages_are_the_real_ones(host, real):
    assignments = (
        node
        for name in ("__init__", "_chip", "_operators")
        for node in ast.parse((OURS / f"{name}.py").read_text()).body
    )
    messages = {
        node.targets[0].id: node.value.value
        for node in assignments
        if isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.targets[0], ast.Name)
    }
    python = "".join(file.read_text() for file in (real / "__init__.py", *real.glob("_init/core/*.py")))
    assert messages["INTERACTIVE"] in python
    assert (messages["OWNER"] in (real / "utils/collect_env.py").read_text()) == host.checks_owner
    native = (real / "lib/libtorch_npu.so").read_bytes()
    assert messages["NO_DOUBLE"].encode() in native
    assert messages["MIXED_DEVICES"].encode() in native
    assert messages["FALLBACK"].removeprefix("is not currently supported ").encode() in native


def test_the_real_wheel_loads_its_inductor_back_end_by_itself(real):
    assert "register_inductor_npu()" in (real / "utils/_dynamo.py").read_text()


STRICTNESS = """
import os, warnings
import pytest

with pytest.warns(UserWarning, match="owner does not match"):
    import torch

x = torch.ones(4, device="npu")
assert x.device == torch.device("npu", 0) and x.is_npu
with pytest.raises(TypeError, match="cpu"):
    x.numpy()
for mixed in (lambda: x + torch.ones(4), lambda: torch.equal(x, torch.ones(4)), lambda: x * x.to("npu:1")):
    with pytest.raises(RuntimeError, match="same device|not on the expected device"):
        mixed()
with pytest.warns(UserWarning, match="do not support double"):
    assert x.double().dtype == torch.float32
with pytest.warns(UserWarning, match="'aten::digamma' is not currently supported"):
    x.digamma()
with warnings.catch_warnings(action="error"):
    assert (x.cumsum(0) * torch.tensor(2.0))[torch.tensor([1, 3])].tolist() == [4, 8]
for wait in (torch.npu.synchronize, x.sum().item, x.cpu):
    with pytest.raises(RuntimeError, match="being captured"), torch.npu.graph(torch.npu.NPUGraph()):
        wait()
if (child := os.fork()) == 0:
    with pytest.raises(RuntimeError, match="forked subprocess"):
        x + x
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0

from profiled_kernels import add
with pytest.raises(RuntimeError, match="host's memory"):
    add(x, x.cpu())
"""


def test_it_refuses_and_warns_as_a_device_does(tmp_path):
    env = standin_host.environment(tmp_path, "8.5")
    done = subprocess.run([sys.executable, "-c", STRICTNESS], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("package", "names"),
    [
        ("triton", "ASTSource CodeGenerator make_ir add_stages parse_options _builder _bench"),
        ("pypto", "JitCallableWrapper _original_func _host_options _base _controller _parse_call_args"),
    ],
)
def test_the_future_host_lacks_todays_private_names(tmp_path, package, names):
    def found(row):
        site = standin_host.environment(tmp_path, row)["PYTHONPATH"].split(os.pathsep)[0]
        text = "".join(file.read_text() for file in Path(site, package).rglob("*.py"))
        return set(re.findall(r"\w+", text)).intersection(names.split())

    assert (found("9.1"), found("future")) == (set(names.split()), set())


RELEASES = """
import json, torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, out_ptr):
    lanes = tl.arange(0, 16)
    tl.atomic_add(out_ptr + lanes, tl.sigmoid(tl.load(x_ptr + lanes, lanes < 8)), lanes < 8)

def compiled(dtype):
    x = torch.ones(16, dtype=dtype, device="npu")
    return kernel.warmup(x, x, grid=(1,)).asm["ttir"]

ir = compiled(torch.float16)
load, exp = (next(line for line in ir.splitlines() if op in line) for op in ("tt.load", "math.exp"))
seen = {"target": "hacc.target" in ir, "widens": "f32" in exp, "fills": load.count("%") == 4}
try:
    seen["bf16"] = bool(compiled(torch.bfloat16))
except triton.CompilationError:
    seen["bf16"] = False
print(json.dumps([name for name, true in seen.items() if true]))
"""


@pytest.mark.parametrize(
    ("row", "traits", "warns"),
    [
        ("8.5", ["widens", "fills", "bf16"], False),
        ("9.0", ["target", "fills", "bf16"], False),
        ("9.2", ["target"], True),
    ],
)
def test_its_triton_differs_as_the_releases_do(tmp_path, row, traits, warns):
    (script := tmp_path / "script.py").write_text(RELEASES)
    env = standin_host.environment(tmp_path, row)
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == traits
    assert ("AutoBlockify disabled for kernel 'kernel'" in done.stdout) == warns
