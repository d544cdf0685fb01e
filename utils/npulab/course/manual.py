"""The pages of the manual that a learner or a workshop needs, in another language: NAME.zh.md beside NAME.md."""

import re
from pathlib import Path

from npulab.course import translation
from npulab.system import paths

ROOT = paths.course().parent
_NAMES = ("install", "workshop", "kernel-engineers", "npu-hosts", "reference", "from-a-gpu", "back-ends")
PAGES = ("README.md", *(f"docs/{name}.md" for name in _NAMES))
CATALOG = "manual"


def paragraphs() -> list[str]:
    return translation.paragraphs(
        {"cell_type": "markdown", "source": (ROOT / page).read_text()} for page in PAGES
    )


def twin(page: str, language: str) -> Path:
    return (ROOT / page).with_suffix(f".{language}.md")


def translated(page: str, language: str) -> str:
    """A link to a page that has a twin leads to the twin, and a link to the page's own twin leads back."""
    file = ROOT / page
    text = translation.translate_markdown(file.read_text(), translation.read_catalog(CATALOG, language))
    names = "|".join(re.escape(Path(each).stem) for each in PAGES)
    text = re.sub(rf"(\]\((?:\.\./|docs/)?(?:{names}))\.md(?:#[^)]*)?\)", rf"\1.{language}.md)", text)
    text = re.sub(r"\[([^\]]+)\]\(#[^)]*\)", r"\1", text)  # A translated heading has another anchor.
    # A command that opens the course opens it in the page's language, whatever the locale.
    text = re.sub(r"(?m)^make lab$", rf'\g<0> ARGS="--lang {language}"', text)
    text = re.sub(r"(?m)^npulab start\b", rf"\g<0> --lang {language}", text)
    return text.replace(f"[English]({twin(page, language).name})", f"[English]({file.name})")
