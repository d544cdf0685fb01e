import os
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import uv
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

import standin_host
from npulab.errors import SetupError
from npulab.install import bootstrap, machine, pip, python
from npulab.system import cann
from stand_in_wheels import stand_in_wheel

CHECKOUT = Path(__file__).parents[2]
STAND_IN_BUILD = """
import pathlib, shutil
def build_editable(folder, *_, **__):
    wheel = next(pathlib.Path().glob("*.whl"))
    shutil.copy(wheel, folder)
    return wheel.name
"""


@pytest.fixture(autouse=True)
def no_cann(tmp_path, monkeypatch):
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.delenv("NPULAB_BACKEND", raising=False)
    monkeypatch.delenv("PYTHON", raising=False)
    monkeypatch.setattr(cann, "ROOTS", (tmp_path / "Ascend",))


def test_a_plain_machine_gets_the_tested_versions():
    assert bootstrap.plan().pip_arguments == ("-r", "requirements.txt")


@pytest.fixture
def host(tmp_path, monkeypatch):
    def load(version, chip="Ascend910B4"):
        for name, value in standin_host.cann(tmp_path / "cann", version, chip).items():
            monkeypatch.setenv(name, value)

    return load


@pytest.mark.parametrize(
    ("version", "torch", "torch_npu", "pythons"),
    [
        ("8.5.0", "2.7.1", "2.7.1.post2", ((3, 11),)),
        ("8.5.0.alpha001", "2.7.1", "2.7.1.post2", ((3, 11),)),
        ("9.0.0", "2.10.0", "2.10.0", ((3, 11), (3, 12))),
        ("9.1.0-beta.1", "2.10.0", "2.10.0.post4", ((3, 11), (3, 12))),
    ],
)
def test_cann_with_no_torch_npu_gets_its_row_of_the_table(
    host, version, torch, torch_npu, pythons, monkeypatch
):
    host(version)
    monkeypatch.setattr(bootstrap, "HOST_PACKAGES", ())
    plan = bootstrap.plan()
    assert plan.pip_arguments[:4] == (
        "-r",
        "requirements-npu.txt",
        f"torch=={torch}",
        f"torch_npu=={torch_npu}",
    )
    assert plan.pythons == pythons


@pytest.mark.parametrize(
    ("version", "chip", "row", "says"),
    [
        ("8.3.RC1", "Ascend910B4", "8.5", "npulab does not know CANN 8.3.RC1, and treats it as 8.5"),
        ("9.10.0", "Ascend910B4", "9.2", "npulab does not know CANN 9.10.0, and treats it as 9.2"),
        ("", "Ascend910B4", "9.2", "CANN's version cannot be read, so it is taken to be 9.2"),
        ("9.2.1", "Ascend950PR_9599", "9.2", ""),
    ],
)
def test_any_cann_and_chip_gets_the_nearest_row(host, version, chip, row, says, monkeypatch):
    host(version, chip)
    monkeypatch.setattr(bootstrap, "HOST_PACKAGES", ())
    assert f"goes with CANN {row}" in bootstrap.plan().summary
    assert cann.novelty() == says


def test_the_version_is_also_read_from_the_file_of_a_full_installation(host, tmp_path):
    host("9.0.0")
    (file,) = tmp_path.glob("cann/*/*.info")
    file.rename(file.with_name("ascend_all_cann_install.info"))
    assert cann.version() == "9.0.0"


def test_cann_that_is_not_loaded_is_explained_unless_the_npu_is_not_wanted(tmp_path, monkeypatch):
    script = tmp_path / "Ascend/ascend-toolkit/set_env.sh"
    script.parent.mkdir(parents=True)
    script.touch()
    with pytest.raises(SetupError, match=f"source {script}"):
        bootstrap.plan()
    monkeypatch.setenv("NPULAB_BACKEND", "cpu")
    assert bootstrap.plan().pip_arguments == ("-r", "requirements.txt")


def test_a_hosts_torch_and_torch_npu_are_kept(tmp_path, wheels, host):
    host("9.0.0")
    checkout, site = tmp_path / "a checkout", tmp_path / "host"
    stand_in_wheel(checkout, "course", "1.0", requires=["torch"])
    (checkout / "build_it.py").write_text(STAND_IN_BUILD)
    (checkout / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "build_it"\nbackend-path = ["."]\n'
    )
    (checkout / "requirements.txt").write_text("torch==2.13.0\n")
    (checkout / "requirements-npu.txt").write_text("torch==2.7.1\n")
    for version in ("2.7.1", "2.13.0"):
        stand_in_wheel(wheels, "torch", version)
    for package, version in (("torch", "2.8.0+cpu"), ("torch_npu", "2.8.0.post2"), ("pypto", "0.2.1")):
        zipfile.ZipFile(stand_in_wheel(tmp_path, package, version)).extractall(site)

    # -S hides this environment's own torch, so the stand-ins are all that the host's Python has.
    command = [sys.executable, "-S", "-P", bootstrap.__file__]
    on_host = os.environ | {"PYTHONPATH": str(site), "PYTHON": sys.executable}
    first = subprocess.run(command, cwd=checkout, env=on_host, capture_output=True, text=True)
    assert "keeping this host's torch==2.8.0+cpu, torch_npu==2.8.0.post2, pypto==0.2.1" in first.stdout, (
        first.stderr
    )

    show = "import course, torch, torch_npu; print(torch.__version__, torch.__file__)"
    seen = subprocess.check_output([checkout / ".venv/bin/python", "-I", "-c", show], text=True)
    assert seen == f"2.8.0+cpu {site}/torch/__init__.py\n"
    assert subprocess.check_output(command, cwd=checkout, env=on_host) == b""


@pytest.mark.parametrize("where", ["mirror", "pytorch", None])
def test_the_cpu_build_of_torch_is_taken_wherever_it_is(where, tmp_path, wheels, monkeypatch, capsys):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "mirror").as_uri())
    monkeypatch.setattr(machine, "TORCH_CPU_INDEX", (tmp_path / "pytorch").as_uri())
    if where:
        wheel = stand_in_wheel(tmp_path / where / "torch", "torch", "2.13.0+cpu")
        wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">torch</a>')
    venv = tmp_path / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    monkeypatch.setenv("PIP_PYTHON", str(venv / "bin/python"))
    run = pip.run
    monkeypatch.setattr(pip, "run", lambda python, *rest: run(sys.executable, *rest))
    bootstrap._install_cpu_torch(venv, CHECKOUT / "requirements.txt")
    assert any(venv.glob("lib/*/site-packages/torch-2.13.0+cpu.dist-info")) == bool(where)
    assert ("No CPU build" in capsys.readouterr().out) == (not where)


def test_the_mirror_of_uv_is_used_unless_pip_has_its_own(tmp_path, monkeypatch):
    for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{tmp_path.as_uri()}/of-uv"\ndefault = true')
    pip.run(sys.executable, ("config", "list"), tmp_path / "first", print)
    monkeypatch.setenv("PIP_INDEX_URL", f"{tmp_path.as_uri()}/of-pip")
    pip.run(sys.executable, ("config", "list"), tmp_path / "second", print)
    assert "/of-uv" in (tmp_path / "first").read_text()
    assert "/of-uv" not in (tmp_path / "second").read_text()


def test_only_large_downloads_are_announced_and_all_is_logged(tmp_path):
    said = "  Downloading torch-2.13.0-any.whl (191.8 MB)\n  Downloading six-1.0-any.whl (1.1 MB)\n"
    stand_in = tmp_path / "python"
    stand_in.write_text(f"#!/bin/sh\nprintf '{said}'; exit 1")
    stand_in.chmod(0o755)
    steps = []
    assert pip.run(stand_in, (), tmp_path / "log", steps.append).endswith(f"{tmp_path / 'log'}.")
    assert steps == ["Downloading torch (191.8 MB)"]
    assert (tmp_path / "log").read_text() == said


def test_an_environment_of_another_python_is_left_alone(tmp_path):
    for name in ("pyproject.toml", "requirements.txt", "requirements-npu.txt"):
        (tmp_path / name).touch()
    (tmp_path / ".venv/lib/python3.9").mkdir(parents=True)
    with pytest.raises(SetupError, match="another version of Python"):
        bootstrap.prepare(tmp_path, bootstrap.plan())


def test_a_python_on_the_path_is_found_and_nothing_is_fetched(tmp_path):
    version = "{}.{}".format(*sys.version_info)
    found = python.obtain(version, uv.find_uv_bin(), tmp_path, pytest.fail)
    assert subprocess.check_output([found, "-V"], text=True).startswith(f"Python {version}.")


@pytest.fixture
def no_python(tmp_path, monkeypatch):
    """A machine whose only programs are those that the test writes, and with no network."""
    for name in ("PATH", "HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")


def test_a_missing_python_is_fetched_with_conda(tmp_path, no_python):
    version = "{}.{}".format(*sys.version_info)
    stand_in = tmp_path / "conda"
    stand_in.write_text(
        f'#!/bin/sh\n/bin/mkdir -p "$4/bin"; /bin/ln -s {Path(sys.executable).resolve()} "$4/bin/python{version}"\n'
    )
    stand_in.chmod(0o755)
    said = []
    assert python.obtain(version, uv.find_uv_bin(), tmp_path / "new", said.append).exists()
    assert said == [f"Fetching Python {version} with conda"]


def test_a_python_that_cannot_be_had_is_explained(tmp_path, no_python):
    with pytest.raises(SetupError, match=r"put `python3\.11` on PATH"):
        python.obtain("3.11", uv.find_uv_bin(), tmp_path, print)


def pins(*files):
    lines = (line for name in files for line in (CHECKOUT / name).read_text().splitlines())
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def test_every_dependency_is_pinned_to_a_version_that_the_package_allows():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    versions = {
        canonicalize_name(pin.name): str(pin.specifier)[2:]
        for pin in pins("requirements.txt", "requirements-dev.txt")
    }
    assert "torch-npu" not in versions
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        assert wanted.name == "pip" or versions[canonicalize_name(wanted.name)] in wanted.specifier


def test_no_pin_shuts_out_the_python_of_debian_12():
    """It is 3.11.2. One such pin sends pip searching for a quarter of an hour."""
    applying = {
        canonicalize_name(pin.name)
        for pin in pins("requirements.txt", "requirements-dev.txt", "requirements-workshop.txt")
        if pin.marker is None or pin.marker.evaluate({"python_full_version": "3.11.2"})
    }
    installed = [each for each in metadata.distributions() if canonicalize_name(each.name) in applying]
    needs = {each.name: SpecifierSet(each.metadata.get("Requires-Python", "")) for each in installed}
    assert "jupyterlab" in needs
    assert [name for name, pythons in needs.items() if "3.11.2" not in pythons] == []
