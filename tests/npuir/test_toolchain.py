"""The children, their flags, and the cache in front of them."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from compiler_kernels import add, launch_of
from npulab.errors import KernelError, SetupError
from npulab.launch import Linalg
from npulab.mlir.origins import Origins
from npulab.npuir import compiler, toolchain
from npulab.triton_ascend import extension, worker


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """A launch that no cache has seen."""
    made = launch_of(add)
    monkeypatch.setenv("NPULAB_CACHE", str(tmp_path / "cache"))
    compiler._compile.cache_clear()
    return made


@pytest.fixture
def stand_in_compiler(monkeypatch, tmp_path):
    def install(script):
        program = tmp_path / "bishengir-compile"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(toolchain, "_bishengir", lambda chip, version, name: program)

    return install


def test_a_crash_is_a_clear_error_and_is_not_remembered(launch, stand_in_compiler, monkeypatch):
    real = toolchain._bishengir
    stand_in_compiler("echo 'LLVM ERROR: out of registers' >&2; kill -SEGV $$")
    with pytest.raises(
        KernelError, match=r"crashed: Segmentation fault.\n +LLVM ERROR: out of registers"
    ) as caught:
        compiler.compile_launch(launch)
    assert caught.value.kind == "compile"
    monkeypatch.setattr(toolchain, "_bishengir", real)
    assert compiler.compile_launch(launch).ok


def test_a_failure_with_no_message_is_a_crash_and_not_a_refusal(launch, stand_in_compiler):
    stand_in_compiler("echo '[ERROR] Cannot find hivmc' >&2; exit 1")
    with pytest.raises(KernelError, match="it gave no reason"):
        compiler.compile_launch(launch)


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("kill -KILL $$", "was killed"),
        ("kill -XFSZ $$", "was killed"),
        ("echo 'error: No space left on device' >&2; exit 1", "ran out of memory or disk space"),
        ("echo 'LLVM ERROR: out of memory' >&2; kill -ABRT $$", "ran out of memory or disk space"),
        ("exec /bin/sleep 100", "was stopped after 1 s"),
        ("exit 0", "printed no code"),
    ],
)
def test_a_fault_of_the_machine_is_no_verdict_on_the_kernel(
    script, says, launch, stand_in_compiler, monkeypatch
):
    real, limit = toolchain._bishengir, toolchain.TIME_LIMIT_S
    stand_in_compiler(script)
    monkeypatch.setattr(toolchain, "TIME_LIMIT_S", 1 if "sleep" in script else limit)
    with pytest.raises(KernelError, match=says) as caught:
        compiler.compile_launch(launch)
    assert caught.value.kind == "unchecked"
    monkeypatch.setattr(toolchain, "_bishengir", real)
    monkeypatch.setattr(toolchain, "TIME_LIMIT_S", limit)
    assert compiler.compile_launch(launch).ok


def test_with_no_room_for_temporary_files_there_is_no_verdict(launch, monkeypatch, tmp_path):
    linalg = launch.ir.linalg()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(KernelError, match="could not be run") as caught:
        compiler.compile_launch(replace(launch, ir=replace(launch.ir, linalg=lambda: linalg)))
    assert caught.value.kind == "unchecked"


def test_a_refusal_with_no_clear_cause_is_not_stored(launch):
    died = replace(launch.ir, linalg=lambda: Linalg("", "error: the adapter ended"))
    assert not compiler.compile_launch(replace(launch, ir=died)).ok
    compiler._compile.cache_clear()
    assert compiler.compile_launch(launch).ok


def test_a_cache_that_cannot_be_written_costs_only_time(launch, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/compiler").write_text("not a folder")
    assert compiler.compile_launch(launch).ok


def test_missing_tools_name_the_command_that_installs_them(launch, monkeypatch, tmp_path):
    monkeypatch.setenv("NPULAB_TOOLS", str(tmp_path))
    with pytest.raises(SetupError, match="npulab setup"):
        compiler.compile_launch(launch)


def test_another_session_reuses_the_answer_with_its_own_lines(launch, monkeypatch):
    first = compiler.compile_launch(launch)
    elsewhere = replace(launch.ir, origins=Origins(("cell.py",)))
    monkeypatch.setattr(subprocess, "run", None)
    again = compiler.compile_launch(replace(launch, ir=elsewhere))
    assert again.hivm == first.hivm
    assert all(line.file.endswith("cell.py") for line in again.units)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:20],
        lambda text: "[]",
        lambda text: "{}",
        lambda text: text.replace('"accepted": true', '"accepted": false'),
        lambda text: text.replace("vadd", "vsub"),
    ],
    ids=["cut short", "a list", "no fields", "another verdict", "other code"],
)
def test_a_damaged_cache_entry_is_made_again(damage, launch, tmp_path):
    first = compiler.compile_launch(launch)
    entries = list(tmp_path.glob("cache/compiler/*/*.json"))
    assert entries
    for entry in entries:
        assert damage(entry.read_text()) != entry.read_text()
        entry.write_text(damage(entry.read_text()))
    compiler._compile.cache_clear()
    assert compiler.compile_launch(launch) == first


def test_several_may_compile_one_kernel_at_once(launch, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(compiler.compile_launch, [launch] * 4))
    assert [answer.ub_bytes for answer in answers] == [8192] * 4
    assert [entry.suffix for entry in tmp_path.glob("cache/compiler/*/*")] == [".json"]


class Intercepted(Exception):
    """Carries the command line that Triton-Ascend was about to run."""


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {
            **dict.fromkeys(worker.OPTION_FLAGS.keys() - set(extension._LATER_OPTIONS), 2),
            "enable_linearize": True,
            "enable_select_analysis": True,
        },
    ],
    ids=["defaults", "all options"],
)
@pytest.mark.parametrize("all_blocks", ["0", "1"])
def test_our_flags_are_those_of_triton_ascend(chosen, all_blocks, monkeypatch):
    """Fails when another version of Triton-Ascend calls the tools differently."""
    from triton.backends.ascend import compiler as vendor

    linalg = 'func.func @k() attributes {a, mix_mode = "aiv", parallel_mode = "simd"}'

    def intercept(command, **settings):
        raise Intercepted([word for word in command if word.startswith("--")])

    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "0")
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", all_blocks)
    monkeypatch.setattr(vendor, "subprocess", SimpleNamespace(run=intercept))
    monkeypatch.setattr(vendor, "NPUUtils", lambda: SimpleNamespace(get_arch=lambda: "Ascend910B1"))
    monkeypatch.setattr(vendor, "_get_npucompiler_path", lambda: "bishengir-compile")
    monkeypatch.setattr(vendor, "_check_bishengir_api_change", lambda: True)
    monkeypatch.setattr(vendor, "_check_bishengir_is_regbased", lambda: False)
    options = vendor.NPUOptions(**chosen)
    with pytest.raises(Intercepted) as bishengir:
        vendor.linalg_to_bin_enable_npu_compile_A2_A3(linalg, dict(vars(options)), options)
    ours = ["--target=Ascend910B1", *worker._compiler_flags(vars(options), ""), *toolchain._FLAGS]
    assert sorted(bishengir.value.args[0]) == sorted(ours)
