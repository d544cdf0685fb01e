"""`lab.fetch_model`, against a mirror on the loopback interface.

Each call runs in a process of its own, because huggingface_hub reads its settings when it is imported.
"""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

from npulab.course import weights
from npulab.system import paths

NAME = "tests/tiny"
CONTENT = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": bytes(1_500_000)}
FETCH = f"""
from npulab.course.weights import SetupError, fetch_model
try:
    print(fetch_model({NAME!r}))
except SetupError as error:
    print("SetupError:", error)
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        file = self.path.rpartition("/")[2]
        body = self.server.files.get(file)
        refused = body is None or (self.command == "GET" and file == self.server.refuses)
        self.send_response(404 if refused else 200)
        body = b"" if refused else body
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("X-HF-Warning", "unauthenticated; Please set a token.")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *args):
        pass


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.refuses = {**CONTENT, "pytorch_model.bin": b"large"}, [], None
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def env(mirror, tmp_path):
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "NPULAB_CACHE": str(tmp_path / "cache"),
        "NPULAB_TOOLS": str(tmp_path / "tools"),
        "HF_ENDPOINT": mirror.address,
    }


def python(env, *arguments):
    return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)


def fetch(env, **settings):
    done = python(env | settings, "-c", FETCH)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def downloads(mirror):
    return [path for method, path in mirror.requests if method == "GET" and "/resolve/" in path]


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def fill(folder, files=CONTENT):
    folder.mkdir(parents=True)
    for file in files:
        (folder / file).write_bytes(CONTENT[file])


def test_it_says_the_size_and_downloads_only_the_needed_files_once(mirror, env, tmp_path):
    folder = tmp_path / "cache/models" / NAME
    assert fetch(env) == f"Downloading {NAME} (1.5 MB) from {mirror.address}\n{folder}\n"
    assert contents(folder) == CONTENT
    mirror.requests.clear()
    assert fetch(env) == fetch(env, HF_HUB_OFFLINE="1") == f"{folder}\n"
    assert mirror.requests == []


def test_a_failed_download_is_explained_and_the_next_call_gets_the_rest(mirror, env):
    mirror.refuses = "model.safetensors"
    assert f"SetupError: The model {NAME} is not on this machine" in fetch(env)
    mirror.refuses, mirror.requests = None, []
    assert contents(fetch(env).splitlines()[-1]) == CONTENT
    assert downloads(mirror) == [f"/{NAME}/resolve/main/model.safetensors"]


def test_nothing_is_downloaded_if_a_file_is_not_there(mirror, env):
    del mirror.files["model.safetensors"]
    said = fetch(env, HF_ENDPOINT=mirror.address.replace("//", "//user:secret@"))
    assert said.startswith("SetupError") and "404" in said and "secret" not in said
    assert downloads(mirror) == []


def test_a_mirror_that_does_not_answer_is_named(mirror, env):
    mirror.shutdown()
    mirror.server_close()
    said = fetch(env)
    assert f"The download from {mirror.address} failed" in said
    assert "HF_ENDPOINT" in said and "NPULAB_MODELS" in said


def test_offline_it_sends_no_request_and_takes_no_incomplete_folder(mirror, env, tmp_path):
    fill(tmp_path / "chosen" / NAME, ["config.json"])
    said = fetch(env, HF_HUB_OFFLINE="1", NPULAB_MODELS=str(tmp_path / "chosen"))
    assert said.startswith("SetupError") and "HF_HUB_OFFLINE" in said and "make wheels" in said
    assert mirror.requests == []


@pytest.mark.parametrize("place", ["chosen", "checkout/wheels/models", "tools/models"])
def test_a_prepared_folder_is_used_where_it_is(place, tmp_path, monkeypatch):
    monkeypatch.setenv("NPULAB_MODELS", str(tmp_path / "chosen"))
    monkeypatch.setenv("NPULAB_TOOLS", str(tmp_path / "tools"))
    monkeypatch.setenv("NPULAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(paths, "course", lambda: tmp_path / "checkout/notebooks")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(weights.SetupError, match="pip install huggingface_hub"):
        weights.fetch_model(NAME)
    fill(tmp_path / place / NAME)
    assert weights.fetch_model(NAME) == tmp_path / place / NAME


@pytest.mark.parametrize("name", ["", "tiny", "../tiny", "tests/..", "/tests/tiny", "a/b/c", None])
def test_a_wrong_name_is_refused(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ValueError, match="A model is named like"):
        weights.fetch_model(name)


def test_the_command_saves_the_pinned_revision_of_each_model(mirror, env, tmp_path):
    command = "-m", "npulab.course.weights"
    failed = python(env | {"HF_HUB_OFFLINE": "1"}, *command)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr
    assert python(env, *command, tmp_path / "saved").returncode == 0
    for name, revision in weights.REVISIONS.items():
        assert contents(tmp_path / "saved" / name) == CONTENT
        assert f"/{name}/resolve/{revision}/config.json" in downloads(mirror)


def test_a_cell_has_the_same_outputs_with_and_without_a_download(env, tmp_path):
    def outputs(client):
        messages = []
        code = f"from npulab.course.weights import fetch_model\nfolder = fetch_model({NAME!r})"
        client.execute_interactive(code, output_hook=messages.append, timeout=300)
        kinds = ("stream", "error", "display_data")
        kept = [each["content"].get("data") for each in messages if each["msg_type"] in kinds]
        return kept, "1.5 MB" in str(messages)

    same = [{"text/plain": "<progress>", "text/html": "<span></span>"}]
    with run_kernel(cwd=tmp_path, env=env) as client:
        assert [outputs(client), outputs(client)] == [(same, True), (same, False)]
