"""Sphinx settings for `make site`: the README, the saved notebooks and the manual, with no network."""

import re
import shutil
from pathlib import Path

from sphinx.search.en import SearchEnglish

from npulab.course import copy, manual, translation
from npulab.system import paths

project = "Kernels for Ascend NPUs"
author = "the authors of npulab"
extensions = ["myst_nb"]

# The checkout is the source folder, so every relative link means here what it means on a code host.
root_doc = "README"
include_patterns = ["README*.md", "CHANGELOG.md", "docs/*.md", "notebooks/**.ipynb", "zh/**.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "npulab-course", "wheels"]

nb_execution_mode = "off"
nb_number_source_lines = True  # Errors and reports name lines by number.
myst_heading_anchors = 4
highlight_language = "text"

html_theme = "sphinx_book_theme"
html_title = project
html_theme_options = {"use_download_button": False, "use_fullscreen_button": False, "navbar_persistent": []}
html_show_copyright = False
html_copy_source = False
html_static_path = ["site.css", "site.js"]
html_js_files = ["site.js"]
html_css_files = ["site.css"]
templates_path = ["templates"]
html_additional_pages = {"index": "to-readme.html"}

# Each reader's page lists the pages that belong to it, in the first column of its tables.
READERS = {
    "For learners": "install",
    "For teachers": "workshop",
    "For kernel engineers": "kernel-engineers",
    "For maintainers": "maintaining",
}


class SearchBoth(SearchEnglish):
    """Chinese has no spaces, so pages and queries are both cut into pairs of characters."""

    js_splitter_code = r"""
        var splitQuery = (query) => [
          ...(query.replace(/\p{Script=Han}/gu, " ").match(/[\p{L}\p{N}_]+/gu) ?? []),
          ...(query.match(/\p{Script=Han}+/gu) ?? []).flatMap((run) =>
            run.length < 2 ? [run] : [...run.slice(1)].map((second, at) => run[at] + second)),
        ];
    """

    def split(self, input):
        han = r"[\u4e00-\u9fff]"
        pieces = [*re.findall(han, input), *re.findall(rf"(?=({han}{{2}}))", input)]
        return [*super().split(re.sub(han, " ", input)), *pieces]


def sections(root):
    """The site's contents: each caption and its files."""

    def notebooks(folder):
        return sorted(root.glob(f"{folder}/*.ipynb"))

    def pages_of(reader):
        first = root / "docs" / f"{reader}.md"
        listed = re.findall(r"(?m)^\| \[[^]]+\]\(([^)#]+\.md)\)", first.read_text())
        return [first, *((first.parent / name).resolve() for name in listed)]

    return {
        "Lessons": notebooks("notebooks"),
        **{caption: pages_of(reader) for caption, reader in READERS.items()},
        "Worked solutions": notebooks("notebooks/solutions"),
        "课程（中文）": notebooks("zh"),
        "手册（中文）": [(root / page).with_suffix(".zh.md") for page in manual.PAGES],
        "参考解答（中文）": notebooks("zh/solutions"),
    }


def add_navigation(app, name, source):
    """The README is also read on a code host, which would show these directives as text."""
    if name == "README.zh":
        source[0] = source[0].replace("](notebooks/", "](zh/")
    if name != root_doc:
        return
    root = Path(app.srcdir).resolve()
    for caption, files in sections(root).items():
        entries = "\n".join(file.relative_to(root).with_suffix("").as_posix() for file in files)
        source[0] += f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def write_chinese(app):
    """Beside the English notebooks, so that their relative links hold."""
    root = Path(app.srcdir)
    for name in copy.released_files(root / "notebooks"):
        paths.write_whole(root / "zh" / name, translation.translated(root / "notebooks" / name, "zh"))


def remove_chinese(app, error):
    shutil.rmtree(Path(app.srcdir, "zh"))


def add_language_switch(app, name, template, context, doctree):
    twins = {page[:-3]: f"{page[:-3]}.zh" for page in manual.PAGES} | {
        page: page.replace("notebooks/", "zh/")
        for page in app.env.found_docs
        if page.startswith("notebooks/")
    }
    english = {chinese: page for page, chinese in twins.items()}
    if name == root_doc:
        context["title"] = "Start"  # The theme adds the project's name, which is also the README's title.
    if name in english:
        context["language"] = "zh-CN"
    if twin := twins.get(name) or english.get(name):
        link = f'<a href="{context["pathto"](twin)}">{"English" if name in english else "中文"}</a>'
        context["body"] = f'<p class="language-switch">{link}</p>{context["body"]}'


def setup(app):
    app.add_search_language(SearchBoth)
    app.connect("builder-inited", write_chinese)
    app.connect("source-read", add_navigation)
    app.connect("html-page-context", add_language_switch)
    app.connect("build-finished", remove_chinese)
