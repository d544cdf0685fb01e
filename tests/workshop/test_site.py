"""The site that `make site` has built."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

CHECKOUT = Path(__file__).parents[2]
SITE = CHECKOUT / "build/site"


@pytest.fixture(scope="module")
def pages():
    files = [path for path in SITE.rglob("*.html") if "_static" not in path.parts]
    assert files, "Run `make site` first."
    return {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in files}


def test_the_navigation_lists_every_notebook_and_page_of_the_manual(pages):
    listed = {link["href"] for link in pages[SITE / "README.html"].select("nav.bd-links a")}
    sources = [
        *CHECKOUT.glob("notebooks/[0-9]*.ipynb"),
        *(page for page in CHECKOUT.glob("docs/*.md") if ".zh" not in page.suffixes),
        CHECKOUT / "CHANGELOG.md",
    ]
    assert {path.relative_to(CHECKOUT).with_suffix(".html").as_posix() for path in sources} <= listed


def test_no_link_or_picture_is_broken(pages):
    anchors = {path: {tag["id"] for tag in soup.select("[id]")} for path, soup in pages.items()}
    broken = []
    for path, soup in pages.items():
        for tag in soup.select("[href], [src]"):
            link = urlsplit(tag.get("href") or tag.get("src") or "")
            if link.scheme or link.netloc:
                continue
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            lost_anchor = link.fragment and unquote(link.fragment) not in anchors.get(target, ())
            if lost_anchor or not target.is_file():
                broken.append(f"{path.relative_to(SITE)}: {link.geturl()}")
    assert broken == []


def test_a_reader_finds_a_lesson_and_unfolds_a_solution(page):
    page.goto((SITE / "index.html").as_uri())
    page.locator("nav.bd-links a[href*='notebooks/01_elementwise']").click()
    solution = page.locator("article details", has=page.locator("summary", has_text="Solution")).first
    expect(solution.locator("pre").first).to_be_hidden()
    solution.locator("summary").first.click()
    expect(solution.locator("pre").first).to_contain_text("tl.store")
    expect(solution.locator("pre").first).to_be_visible()


def test_search_finds_a_word(page):
    page.goto((SITE / "search.html").as_uri() + "?q=fahrenheit")
    expect(page.locator("#search-results a[href*='00_start_here']").first).to_be_visible()


@pytest.mark.parametrize(("query", "text"), [("tl.cumsum", "tl.cumsum"), ("quantization", "quanti")])
def test_search_finds_the_pages_that_use_a_name_in_either_spelling(page, pages, query, text):
    page.goto((SITE / "search.html").as_uri() + f"?q={query}")
    expect(page.locator(".search-summary")).to_contain_text("finished")
    links = page.locator("#search-results li > a").evaluate_all("all => all.map(each => each.pathname)")
    assert len(links) > 2
    assert all(text in pages[Path(unquote(link))].article.get_text().lower() for link in links)


def test_formulas_are_typeset(pages):
    lessons = [soup.article for path, soup in pages.items() if path.parent.name == "notebooks"]
    assert all(lesson.select("math[display=block]") for lesson in lessons)
    for text in (each for lesson in lessons for each in lesson.select("p, li, math")):
        shown = "".join(part for part in text.strings if not part.find_parent(["code", "pre"]))
        assert "$" not in shown and "\\" not in shown, shown


def test_the_chinese_site_has_chinese_navigation(pages):
    soup = pages[SITE / "zh/notebooks/01_elementwise.html"]
    first = soup.select_one("nav.bd-links ul").select("a")
    for each in (*soup.select("nav.bd-links .caption, .prev-next-subtitle"), *first):
        assert any("\u4e00" <= letter <= "\u9fff" for letter in each.get_text()), each


def test_no_page_is_wider_than_a_phone(page, pages):
    page.set_viewport_size({"width": 390, "height": 800})
    wide = []
    # The solutions and the Chinese pages have the same layout.
    for path in (path for path in pages if path.parent in (SITE / "docs", SITE / "notebooks")):
        page.goto(path.as_uri())
        wide += [path.name] * (page.evaluate("document.documentElement.scrollWidth") > 390)
    assert wide == []


def test_a_reader_switches_a_lesson_to_chinese_and_back(page):
    page.goto((SITE / "notebooks/01_elementwise.html").as_uri())
    page.locator(".language-switch a").click()
    expect(page.locator("html")).to_have_attribute("lang", "zh-CN")
    expect(page.locator("article summary", has_text="提示 1").first).to_be_visible()
    page.locator(".language-switch a").click()
    expect(page.locator("html")).to_have_attribute("lang", "en")


def test_no_code_is_cut_off(page):
    page.goto((SITE / "notebooks/12_matmul.html").as_uri())
    hidden = page.locator(".cell_input pre").evaluate_all(
        "all => all.map(each => each.scrollWidth - each.clientWidth)"
    )
    assert max(hidden) == 0


@pytest.mark.parametrize(
    ("word", "lesson"), [("块指针", "notebooks/02_"), ("前缀", "notebooks/16_"), ("镜像", "install")]
)
def test_search_finds_a_chinese_word(page, word, lesson):
    page.goto((SITE / "zh/search.html").as_uri() + f"?q={word}")
    expect(page.locator(f"#search-results a[href*='{lesson}']").first).to_be_visible()


@pytest.mark.parametrize(("folder", "label"), [("notebooks", "program 0"), ("zh/notebooks", "程序实例 0")])
def test_a_trace_keeps_its_slider(page, folder, label):
    page.goto((SITE / folder / "01_elementwise.html").as_uri())
    page.locator(".npulab-slider").first.press("ArrowRight")
    expect(page.locator(".npulab-slider-label").first).to_contain_text(label)
    expect(page.locator(".npulab-no-slider")).to_have_count(0)


def test_on_a_phone_the_contents_close_and_a_picture_opens(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((SITE / "notebooks/06_unified_buffer.html").as_uri())
    page.locator(".secondary-toggle:visible").click()
    page.locator("dialog[open] a[href^='#']").last.click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    page.locator(".npulab-report img").first.click()
    assert page.locator("dialog.enlarged img").bounding_box()["width"] > 800
