"""Sphinx settings for `make site`: the README, the saved notebooks and the manual, with no network.

The Chinese site is a second build of the same pages, in the folder `zh` of the first.
"""

import os
import re
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.search.en import SearchEnglish

from npulab.course import cells, manual, translation

IS_CHINESE = os.environ.get("SITE_LANGUAGE") == "zh"


def worded(english, chinese):
    return chinese if IS_CHINESE else english


language = worded("en", "zh_CN")
project = worded("Kernels for Ascend NPUs", "昇腾 NPU 算子开发教程")
author = worded("the authors of npulab", "npulab 的作者")
extensions = ["myst_nb"]

# The checkout is the source folder, so every relative link means here what it means on a code host.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/**.ipynb"]
exclude_patterns = [".*", "**/.*", "build", "npulab-course", "wheels", "docs/*.zh.md"]

nb_execution_mode = "off"
nb_number_source_lines = True  # Errors and reports name lines by number.
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
html_math_renderer = "mathml"  # A browser draws it with no script and no download.
html_search_language = "en"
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
    worded("For learners", "学习者"): "install",
    worded("For teachers", "教师"): "workshop",
    worded("For kernel engineers", "算子工程师"): "kernel-engineers",
    worded("For maintainers", "维护者（英文）"): "maintaining",
}


class SearchBoth(SearchEnglish):
    """Chinese has no spaces, so pages and queries are both cut into pairs of characters.

    A dotted name is one word in a query. A word in -ise is also found by its spelling in -ize.
    """

    js_splitter_code = r"""
        var splitQuery = (query) => [
          ...(query.replace(/\p{Script=Han}/gu, " ").match(/[\p{L}\p{N}_]+(\.[\p{L}\p{N}_]+)*/gu) ?? []),
          ...(query.match(/\p{Script=Han}+/gu) ?? []).flatMap((run) =>
            run.length < 2 ? [run] : [...run.slice(1)].map((second, at) => run[at] + second)),
        ];
    """

    def split(self, input):
        han = r"[\u4e00-\u9fff]"
        pieces = [*re.findall(han, input), *re.findall(rf"(?=({han}{{2}}))", input)]
        words = super().split(text := re.sub(han, " ", input))
        dotted = re.findall(r"\b(?=(\w+(?:\.\w+)+))", text) + re.findall(r"\b(?=(\w+\.\w+))", text)
        respelled = (re.sub(r"(?<=\w{3})is(?=e[drs]?$|ation|ing$)", "iz", word) for word in words)
        return [*words, *respelled, *dotted, *pieces]


def sections(root):
    """The site's contents: each caption and its files."""

    lessons = [root / "notebooks" / file.name for file in cells.lessons()]

    def pages_of(reader):
        first = root / "docs" / f"{reader}.md"
        listed = re.findall(r"(?m)^\| \[[^]]+\]\(([^)#]+\.md)\)", first.read_text())
        return [first, *((first.parent / name).resolve() for name in listed)]

    return {
        worded("Lessons", "课程"): lessons,
        **{caption: pages_of(reader) for caption, reader in READERS.items()},
        worded("Worked solutions", "参考解答"): [file.parent / "solutions" / file.name for file in lessons],
    }


def in_other_language(name):
    return f"{'../' * name.count('/')}{worded('zh/', '../')}{name}.html"


def read_page(app, name, source):
    root = Path(app.srcdir).resolve()
    if IS_CHINESE and name.startswith("notebooks/"):
        source[0] = translation.translated(root / f"{name}.ipynb", "zh").decode()
    elif IS_CHINESE and f"{name}.md" in manual.PAGES:
        source[0] = manual.translated(f"{name}.md", "zh").replace(".zh.md)", ".md)")
    if IS_CHINESE:  # A translated heading has another anchor.
        translated = "|".join([*(Path(page).name for page in manual.PAGES), r"\.ipynb"])
        source[0] = re.sub(rf"({translated})#[\w-]+\)", r"\1)", source[0])
    if f"{name}.md" in manual.PAGES:
        link = rf'<a href="{in_other_language(name)}">\1</a>'
        source[0] = re.sub(r"\[(中文|English)\]\([^)]*\)", link, source[0])
    # The README is also read on a code host, which would show these directives as text.
    for caption, files in sections(root).items() if name == root_doc else ():
        entries = "\n".join(file.relative_to(root).with_suffix("").as_posix() for file in files)
        source[0] += f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def add_language_switch(app, name, template, context, doctree):
    if name == root_doc:  # The theme adds the project's name, which is also the README's title.
        context["title"] = worded("Start", "首页")
    if doctree:
        link = f'<a href="{in_other_language(name)}">{worded("中文", "English")}</a>'
        context["body"] = f'<p class="language-switch">{link}</p>{context["body"]}'


def write_math(writer, node):
    writer.body.append(convert(node.astext(), display="inline" if isinstance(node, nodes.math) else "block"))
    raise nodes.SkipNode


def setup(app):
    app.add_search_language(SearchBoth)
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
    app.connect("source-read", read_page)
    app.connect("html-page-context", add_language_switch)
