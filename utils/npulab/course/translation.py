"""The notebooks in another language. A gettext catalog for each lesson holds its prose, a paragraph an entry.

The build of a notebook saves its outputs in the other language beside the catalog.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from babel.messages import Catalog, pofile

from npulab.language import ENGLISH, catalog_path
from npulab.system import paths

LOCALES = {ENGLISH: "en", "zh": "zh_CN"}
"""JupyterLab's name for each language."""

# Fenced code, displayed formulas and the tags of a folded hint are kept. So are the marks of a heading.
_PARAGRAPH = re.compile(
    r"^```.*?^```$|^\$\$$.*?^\$\$$|^</?details>$|^<summary>(?P<summary>[^\n]*)(?=</summary>)"
    r"|^(?:#+ )?(?P<text>\S(?:[^\n]|\n(?!\n|```|\Z))*)",
    re.MULTILINE | re.DOTALL,
)
_WRAP = re.compile(r"\n(?! *(?:[|\-*>] |\d+\. )) *")


def of_locale() -> str:
    """The user's language, by gettext's rules, if the course has it."""
    setting = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
    return setting[:2] if setting[:2] in LOCALES else ENGLISH


def read_catalog(notebook: str, language: str) -> Catalog:
    if not (path := catalog_path(notebook, language)).exists():
        return Catalog(LOCALES[language], fuzzy=False)
    with path.open("rb") as file:
        return pofile.read_po(file, LOCALES[language], abort_invalid=True)


def write_catalog(notebook: str, language: str, catalog: Catalog) -> None:
    pofile.write_po(text := io.BytesIO(), catalog, width=0, omit_header=True, ignore_obsolete=True)
    paths.write_whole(catalog_path(notebook, language), text.getvalue())


def replace_paragraphs(markdown: str, change: Callable[[str], str]) -> str:
    """`change` gets each paragraph with its lines joined, so that wrapping it anew changes no entry."""

    def replaced(match: re.Match[str]) -> str:
        if not (group := match.lastgroup):
            return match[0]
        return markdown[match.start() : match.start(group)] + change(_WRAP.sub(" ", match[group]))

    return _PARAGRAPH.sub(replaced, markdown)


def paragraphs(cells: Iterable[dict[str, str]]) -> list[str]:
    found: dict[str, str] = {}
    for cell in cells:
        if cell["cell_type"] == "markdown":
            replace_paragraphs("".join(cell["source"]), lambda text: found.setdefault(text, text))
    return list(found)


def lesson_paragraphs(notebook: str) -> list[str]:
    """Of a lesson and its solutions."""
    files = filter(Path.exists, (paths.course() / folder / notebook for folder in ("", "solutions")))
    return paragraphs(cell for file in files for cell in json.loads(file.read_bytes())["cells"])


def translate_markdown(markdown: str, catalog: Catalog) -> str:
    def current(text: str) -> str:
        entry = catalog.get(text)
        return str(entry.string) if entry and entry.string and not entry.fuzzy else text

    return replace_paragraphs(markdown, current)


def outputs_path(file: Path, language: str) -> Path:
    """The saved outputs of a notebook in `language`, each under the `output_key` of the English one."""
    folder = "solutions" if file.parent.name == "solutions" else ""
    return catalog_path(file.name, language).parent / "outputs" / folder / f"{file.stem}.json"


def output_key(data: dict[str, Any]) -> str:
    texts = ("".join(data.get(kind, "")) for kind in ("text/html", "image/png"))
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def translated(file: Path, language: str) -> bytes:
    """A file of the course. Code stays as it is, and so does the plain text of each output."""
    if language == ENGLISH or file.suffix != ".ipynb":
        return file.read_bytes()
    notebook = json.loads(file.read_bytes())
    catalog = read_catalog(file.name, language)
    saved = outputs_path(file, language)
    twins = json.loads(saved.read_bytes()) if saved.exists() else {}
    for cell in notebook["cells"]:
        for output in (each for each in cell.get("outputs", ()) if "data" in each):
            output["data"] |= twins.get(output_key(output["data"]), {})
        if cell["cell_type"] == "markdown":
            cell["source"] = translate_markdown("".join(cell["source"]), catalog).splitlines(keepends=True)
    return json.dumps(notebook, ensure_ascii=False, indent=1).encode()
