"""A learner's first hour, in real JupyterLab."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect

from running_lab import running_lab

LESSON = "01_elementwise.ipynb"
NPULAB = [sys.executable, "-m", "npulab"]
RUN_LIMIT_MS = 300_000


@pytest.fixture
def course(tmp_path):
    return tmp_path / "my course"


@pytest.fixture
def folders(tmp_path):
    folders = {name: str(tmp_path / name) for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    # JupyterLab otherwise builds only the cells that are on the screen.
    settings = tmp_path / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    return folders


@pytest.fixture
def address(course, folders):
    with running_lab([*NPULAB, "start", course], env=os.environ | folders) as printed:
        yield printed


def menu(page, name, command):
    page.get_by_role("menuitem", name=name, exact=True).click()
    page.locator(f".lm-Menu-item[data-command='{command}']").click()


def tagged(path, tag):
    """The first cell with a tag, and its place in the notebook."""
    cells = nbformat.read(path, as_version=4).cells
    return next((at, cell) for at, cell in enumerate(cells) if tag in cell.metadata.get("tags", ()))


def test_a_learner_runs_a_lesson_and_solves_an_exercise(address, course, page):
    assert urlsplit(address).hostname == "127.0.0.1"
    page.goto(address)
    opening = page.get_by_role("tabpanel", name="00_start_here.ipynb")
    expect(opening.locator("h1")).to_contain_text("Start here")

    opening.locator(f"a[href*='{LESSON}']").first.click()
    notebook = page.get_by_role("tabpanel", name=LESSON)
    expect(notebook.locator(".jp-OutputArea-output").first).to_be_attached()
    expect(page.get_by_text("Python (npulab) | Idle")).to_be_visible()

    expect(page.get_by_text("Jupyter news")).to_have_count(0)
    expect(notebook.locator("mjx-container[display]").first).to_be_attached()
    expect(notebook.locator("mjx-merror")).to_have_count(0)

    # With the saved outputs gone, whatever is seen next was made by this run.
    menu(page, "Edit", "editmenu:clear-all")
    expect(notebook.locator(".jp-OutputArea-output")).to_have_count(0)
    menu(page, "Run", "runmenu:run-all")
    last = notebook.locator(".jp-CodeCell").last
    expect(last.locator(".jp-OutputArea-output").first).to_be_attached(timeout=RUN_LIMIT_MS)
    expect(notebook.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    expect(notebook.locator("[data-mime-type='application/vnd.jupyter.error']")).to_have_count(0)

    plot = (
        notebook.locator(".jp-CodeCell", has_text="lab.profile(").locator(".jp-OutputArea-output img").first
    )
    expect(plot).to_be_visible()
    assert plot.evaluate("image => image.naturalWidth") > 400

    trace = notebook.locator(".jp-OutputArea-output", has=page.locator(".npulab-slider")).first
    slider, caption = trace.locator(".npulab-slider"), trace.locator(".npulab-slider-label")
    whole = trace.locator("img").screenshot()
    width = slider.bounding_box()["width"]
    slider.drag_to(slider, source_position={"x": 8, "y": 8}, target_position={"x": width - 2, "y": 8})
    expect(caption).to_contain_text(f"program {int(slider.get_attribute('max')) - 1} ")
    assert trace.locator("img").screenshot() != whole
    slider.press("ArrowLeft")
    expect(caption).to_contain_text(f"program {int(slider.get_attribute('max')) - 2} ")
    with page.expect_response(lambda reply: reply.request.method == "PUT" and LESSON in reply.url):
        slider.press("Control+s")
    executed = notebook.locator(".jp-Cell.jp-mod-active .jp-InputPrompt").first.inner_text()
    slider.press("Shift+Enter")
    expect(notebook.locator(".jp-Cell.jp-mod-active .jp-InputPrompt").first).not_to_have_text(executed)

    cells = notebook.locator(".jp-Cell")
    hint = cells.nth(tagged(course / LESSON, "hint")[0]).locator("details")
    expect(hint.locator("p").first).to_be_hidden()
    hint.locator("summary").click()
    expect(hint.locator("p").first).to_be_visible()

    exercise = cells.nth(tagged(course / LESSON, "exercise")[0])
    expect(exercise.locator(".jp-OutputArea")).to_contain_text("To do")
    exercise.locator(".cm-content").click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(tagged(course / "solutions" / LESSON, "exercise")[1].source)
    page.keyboard.press("Control+Enter")
    expect(exercise.locator(".jp-OutputArea")).to_contain_text("Solved")

    with page.expect_response(lambda reply: reply.request.method == "PUT" and LESSON in reply.url):
        page.keyboard.press("Control+s")
    assert "\n1 of " in subprocess.check_output([*NPULAB, "progress", course], text=True)

    menu(page, "Edit", "editmenu:clear-all")
    with page.expect_response(lambda reply: reply.request.method == "PUT" and LESSON in reply.url):
        page.keyboard.press("Control+s")
    assert "\n1 of " in subprocess.check_output([*NPULAB, "progress", course], text=True)


def test_a_chinese_locale_gives_chinese_lessons_menus_and_results(course, folders, tmp_path, page):
    with running_lab([*NPULAB, "start", course], env=os.environ | folders | {"LANGUAGE": "zh_CN"}) as address:
        page.goto(address)
        expect(page.get_by_role("menuitem", name="文件", exact=True)).to_be_visible()
        expect(page.locator(".jp-Notebook h1")).to_contain_text("开始")
        expect(page.get_by_text("Python (npulab) | 空闲")).to_be_visible()
        menu(page, "编辑", "editmenu:clear-all")
        menu(page, "运行", "runmenu:run-all")
        expect(page.get_by_text("与 torch 一致").first).to_be_attached(timeout=RUN_LIMIT_MS)
        plot = page.locator(".jp-CodeCell", has_text="lab.profile(").locator("img").last
        plot.scroll_into_view_if_needed(timeout=RUN_LIMIT_MS)
        page.screenshot(path=tmp_path / "chinese.png")
