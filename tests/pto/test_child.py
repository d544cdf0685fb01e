import ctypes
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

from npulab import KernelError
from npulab.pto import child
from npulab.system.isolate import Limits


def test_a_tensor_and_the_prints_come_back_but_not_native_noise(capfd):
    def work():
        print("from the learner")
        os.write(2, b"from C++")
        return torch.arange(3, dtype=torch.bfloat16)

    assert child.run(work).tolist() == [0, 1, 2]
    assert capfd.readouterr() == ("from the learner\n", "")


def test_torch_works_after_the_parent_has_used_its_threads():
    square = torch.ones(512, 512)
    assert (square @ square).exp().isinf().all()
    assert child.run(lambda: float((square @ square + square).mean())) == 513


def test_a_python_error_keeps_its_type_and_line():
    with pytest.raises(ZeroDivisionError) as caught:
        child.run(lambda: 1 / 0)
    assert "test_child.py: child.run(lambda: 1 / 0)" in caught.value.__notes__[0]


def test_an_error_that_cannot_be_pickled_keeps_its_words():
    class Local(Exception):
        pass

    def work():
        raise Local("the cause")

    with pytest.raises(RuntimeError, match="Local: the cause"):
        child.run(work)


@pytest.mark.parametrize(
    ("work", "says"), [(lambda: ctypes.string_at(0), "Segmentation fault"), (lambda: os._exit(3), "status 3")]
)
def test_a_death_is_an_error(work, says):
    with pytest.raises(KernelError, match=says):
        child.run(work)


def test_a_hang_ends_at_the_stated_limit(monkeypatch):
    monkeypatch.setattr(child, "LIMITS", Limits(seconds=0.2))
    with pytest.raises(KernelError, match=r"0\.2 seconds") as caught:
        child.run(signal.pause)
    assert caught.value.kind == "limit"


def test_greed_ends_at_the_stated_limit(monkeypatch):
    monkeypatch.setattr(child, "LIMITS", Limits(seconds=60, memory_bytes=2**26))
    with pytest.raises(KernelError, match="GiB of memory"):
        child.run(lambda: (b"x" * 2**28, signal.pause()))


def test_an_interrupt_ends_the_child_and_its_own_child(tmp_path):
    note = tmp_path / "pid"

    def hang():
        (tmp_path / "draft").write_text(str(os.getpid()))
        (tmp_path / "draft").rename(note)
        signal.pause()

    def interrupt():
        while not note.exists():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        child.run(lambda: child.run(hang))
    signal.signal(signal.SIGUSR1, previous)
    assert any(_is_gone(note.read_text()) or time.sleep(0.05) for _ in range(200))


def _is_gone(pid):
    try:
        return "zombie" in Path("/proc", pid, "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
