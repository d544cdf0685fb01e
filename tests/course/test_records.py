"""Benchmark results and solved cells outlive the cache, also those that the last release put there."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import releases
from npulab.cli import main
from npulab.course import progress, records
from npulab.course.bench import measure, results
from npulab.system import paths

CELL = 'lab.exercise("01-relu", relu)'
H100 = results.read(results.SHIPPED / "h100.json")
STORE = f"""
import dataclasses, importlib.util
from npulab.course import progress
from npulab.course.bench import results
spec = importlib.util.spec_from_file_location("command", "utils/npulab/cli/bench.py")
spec.loader.exec_module(command := importlib.util.module_from_spec(spec))
result = dataclasses.replace(results.read(results.SHIPPED / "h100.json"), backend="npu")
results.write(result, command._kept(result))
progress.remember({CELL!r}, "01-relu", "solved")
"""


@pytest.fixture(scope="module")
def released_cache(tmp_path_factory):
    release = releases.unpack("98c8a1a", tmp_path_factory.mktemp("release"), "utils")
    releases.run(release, STORE, env=os.environ | {"NPULAB_CACHE": str(release / "cache")})
    return release / "cache"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NPULAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NPULAB_DATA", str(tmp_path / "home/data"))
    (tmp_path / "01.ipynb").write_text(json.dumps({"cells": [{"source": CELL, "outputs": []}]}))
    return tmp_path / "home"


@pytest.fixture
def stored(released_cache):
    """The bytes of the result in the cache, which also has a solved cell."""
    shutil.copytree(released_cache, paths.cache_home())
    (result,) = paths.cache("bench").iterdir()
    return result.read_bytes()


def found(home):
    return [file.read_bytes() for file in results.from_npus()], progress.read(home.parent).statuses


def test_new_records_do_not_need_the_cache(home):
    file = results.write(replace(H100, backend="npu"))
    progress.remember(CELL, "01-relu", "solved")
    assert not paths.cache_home().exists()
    assert found(home) == ([file.read_bytes()], {"01-relu": "solved"})


def test_two_runs_that_end_in_one_second_are_both_kept():
    runs = [replace(H100, device=device) for device in ("first", "second")]
    assert [results.read(file) for file in [results.write(run) for run in runs]] == runs


def test_any_command_brings_the_old_records_along(home, stored):
    assert main(["bench", "--show", str(results.SHIPPED / "h100.json")]) == 0
    shutil.rmtree(paths.cache_home())
    assert found(home) == ([stored], {"01-relu": "solved"})


def test_several_at_once_bring_them_along_whole(home, stored):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(found, [home] * 8)) == [([stored], {"01-relu": "solved"})] * 8


def test_a_temporary_data_folder_takes_nothing_away(home, stored, monkeypatch):
    found(home)
    shutil.rmtree(home)
    monkeypatch.setenv("NPULAB_DATA", str(home / "another"))
    assert found(home) == ([stored], {"01-relu": "solved"})


def test_what_was_deleted_or_has_failed_since_does_not_come_back(home, stored):
    results.from_npus()[0].unlink()
    progress.remember(CELL, "01-relu", "failed")
    assert found(home) == ([], {})


def test_an_old_record_replaces_no_new_one(home, stored):
    (old,) = paths.cache("bench").iterdir()
    records.write(records.BENCH, old.name, "newer")
    assert found(home)[0] == [b"newer"]


def test_a_home_that_cannot_be_written_loses_nothing(home, stored, monkeypatch, capsys):
    home.touch()  # A file in the way also stops root, which ignores permissions.
    monkeypatch.setattr(measure, "run", lambda *_, **__: replace(H100, backend="npu", device="new"))
    assert main(["bench"]) == 0
    assert "That is your cache" in capsys.readouterr().err
    before, solved = found(home)
    assert (len(before), stored in before, solved) == (2, True, {"01-relu": "solved"})

    home.unlink()
    found(home)
    shutil.rmtree(paths.cache_home())
    assert (sorted(found(home)[0]), found(home)[1]) == (sorted(before), solved)


def test_with_no_folder_to_write_to_the_named_file_is_still_saved(home, monkeypatch, capsys):
    home.touch()
    paths.cache_home().touch()
    monkeypatch.setattr(measure, "run", lambda *_, **__: H100)
    assert main(["bench", "--out", str(out := home.with_name("result.json"))]) == 1
    assert "NPULAB_DATA" in capsys.readouterr().err
    assert results.read(out) == H100
    progress.remember(CELL, "01-relu", "solved")
    assert found(home) == ([], {})
