import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from npulab.system import paths


def test_a_new_file_gets_its_folders_and_the_usual_mode(tmp_path):
    (plain := tmp_path / "plain").write_text("")
    written = paths.write_whole(tmp_path / "a" / "b" / ("n" * 255), "核")
    assert (written.read_bytes(), written.stat().st_mode) == ("核".encode(), plain.stat().st_mode)
    assert list(written.parent.iterdir()) == [written]


def test_a_file_keeps_its_mode_and_a_link_to_it(tmp_path):
    (file := tmp_path / "file").write_text("old")
    file.chmod(0o600)
    (link := tmp_path / "link").symlink_to("file")
    paths.write_whole(link, b"new")
    assert (link.is_symlink(), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, "new", 0o600)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    (file := tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        paths.write_whole(file, "new")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    paths.write_whole(pipe, "through")
    assert (os.read(reader, 100), pipe.is_fifo()) == (b"through", True)
    os.close(reader)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_protected_file_is_refused(tmp_path):
    (file := tmp_path / "file").write_text("old")
    file.chmod(0o444)
    with pytest.raises(PermissionError):
        paths.write_whole(file, "new")
    assert file.read_text() == "old"


def test_writers_at_once_never_show_a_mixture(tmp_path):
    contents = [bytes([letter]) * 100_000 for letter in b"abcd"]
    with ThreadPoolExecutor(4) as pool:
        seen = pool.map(lambda each: paths.write_whole(tmp_path / "file", each).read_bytes(), contents * 10)
        assert set(seen) <= set(contents)


def test_the_data_folder_follows_its_variables(monkeypatch, tmp_path):
    monkeypatch.delenv("NPULAB_DATA", raising=False)
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    for name, folder in {"HOME": ".local/share/npulab", "XDG_DATA_HOME": "npulab", "NPULAB_DATA": ""}.items():
        monkeypatch.setenv(name, str(tmp_path / name))
        assert paths.data("bench") == tmp_path / name / folder / "bench"
