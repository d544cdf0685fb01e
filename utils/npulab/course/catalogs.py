"""Brings the translations' catalogs up to date with the notebooks, the code and the manual: `make translations`."""

import sys
from collections.abc import Iterable
from importlib import resources

from babel.messages import Catalog
from babel.messages.extract import extract_from_dir

from npulab.course import manual
from npulab.course.translation import LOCALES, lesson_paragraphs, read_catalog, write_catalog
from npulab.language import ENGLISH, catalog_path
from npulab.system import paths

_Id = str | tuple[str, ...]


def message_ids() -> list[_Id]:
    """Of the library, the diagrams and the exercises. A plural has two forms."""
    folders = (str(resources.files(package)) for package in ("npulab", "npulab_lessons"))
    keywords = {"tr": None, "plural": (1, 2)}
    return [found[2] for folder in folders for found in extract_from_dir(folder, keywords=keywords)]


def _update(name: str, language: str, texts: Iterable[_Id]) -> None:
    template, catalog = Catalog(), read_catalog(name, language)
    for text in texts:
        template.add(text)
    catalog.update(template)
    write_catalog(name, language, catalog)
    if count := sum(entry.fuzzy or not entry.string for entry in catalog if entry.id):
        print(f"{catalog_path(name, language)}: {count} to translate")


def main() -> int:
    """A changed paragraph keeps its old translation, marked as fuzzy."""
    for language in LOCALES.keys() - {ENGLISH}:
        for file in sorted(paths.course().glob("*.ipynb")):
            _update(file.name, language, lesson_paragraphs(file.name))
        _update("messages", language, message_ids())
        _update(manual.CATALOG, language, manual.paragraphs())
        for page in manual.PAGES:
            paths.write_whole(manual.twin(page, language), manual.translated(page, language))
    return 0


if __name__ == "__main__":
    sys.exit(main())
