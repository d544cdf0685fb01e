"""`lab.fetch_model`. As a command, it saves the lessons' models for a machine that has no network."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from npulab.backends.timers.quiet import quiet
from npulab.errors import SetupError
from npulab.language import tr
from npulab.system import paths
from npulab.views import progress_bar
from npulab.views.display import notebook_shell
from npulab.views.notes import text

FILES = ("config.json", "tokenizer.json", "model.safetensors")
REVISIONS = {"HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"}
"""The lessons' models. Each is pinned, because the saved notebooks hold the text that it generates."""


def fetch_model(name: str) -> Path:
    """The folder with the `config.json`, `tokenizer.json` and `model.safetensors` of a Hugging Face model.

    It downloads them into the course's cache, unless this machine already has them.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise ValueError(f'A model is named like "HuggingFaceTB/SmolLM2-135M", not {name!r}.')
    # A cell has the same plain text with or without a download, for nbval.
    with progress_bar.showing() as show:
        for folder in (place / name for place in _prepared_places()):
            if not _missing(folder):
                return folder
        say = (lambda step: show(f"<progress></progress> {text(step)}")) if notebook_shell() else _print
        return _complete(name, paths.cache("models") / name, say)


def _prepared_places() -> list[Path]:
    """The user's choice, what `make wheels` fills, and what the users of one installation share."""
    chosen = [Path(folder).absolute()] if (folder := os.environ.get("NPULAB_MODELS")) else []
    return [*chosen, paths.course().parent / "wheels" / "models", paths.tool("models")]


def _missing(folder: Path) -> list[str]:
    """huggingface_hub gives a file its name only when all of it has arrived."""
    return [file for file in FILES if not os.access(folder / file, os.R_OK)]


def _complete(name: str, folder: Path, say: Callable[[str], None]) -> Path:
    if not (files := _missing(folder)):
        return folder
    try:
        import huggingface_hub as hub
    except ImportError:
        raise SetupError(
            tr("To download {name}, run `pip install huggingface_hub`.").format(name=name)
        ) from None
    if hub.is_offline_mode():
        raise _unavailable(
            name, tr("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, which forbids a download.")
        )
    # huggingface_hub reads HF_ENDPOINT only on import, and a learner may set it after a failure.
    endpoint = (os.environ.get("HF_ENDPOINT") or hub.constants.ENDPOINT).rstrip("/")
    shown = re.sub(r"//[^/]*@", "//", endpoint)  # A mirror's address may hold a password.
    revision = REVISIONS.get(name)
    try:
        # Unlike a download, these requests are not retried, so a machine with no network fails quickly.
        with quiet():
            urls = [hub.hf_hub_url(name, file, revision=revision, endpoint=endpoint) for file in files]
            size = sum(hub.get_hf_file_metadata(url, endpoint=endpoint).size or 0 for url in urls)
        say(tr("Downloading {name} ({mb:,.1f} MB) from {url}").format(name=name, mb=size / 1e6, url=shown))
        with quiet():
            for file in files:
                hub.hf_hub_download(name, file, revision=revision, endpoint=endpoint, local_dir=folder)
    except Exception as error:  # The HTTP client and its errors differ between versions of huggingface_hub.
        reason = f"{type(error).__name__}: {error}".splitlines()[0].replace(endpoint, shown)
        raise _unavailable(
            name, tr("The download from {url} failed.").format(url=shown) + f"\n{reason}"
        ) from None
    return folder


def _unavailable(name: str, reason: str) -> SetupError:
    return SetupError(
        tr(
            "The model {name} is not on this machine. {reason}\nTo use a mirror of Hugging Face, set HF_ENDPOINT to "
            "its address.\nWith no network, put {files} in a folder DIR/{name}, and set NPULAB_MODELS to DIR. On a "
            "connected machine, `make wheels` saves the lessons' models in wheels/models."
        ).format(name=name, reason=reason, files=", ".join(FILES))
    )


def _print(message: str) -> None:
    print(message, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m npulab.course.weights", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="by default, inside this Python environment")
    place = parser.parse_args().folder or paths.tool("models")
    try:
        for name in REVISIONS:
            print(f"{name} is in {_complete(name, place / name, _print)}")
    except SetupError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
