"""Tests that need a browser or a package index. `make test-workshop` runs them."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
"""In CI other tests share the cores, and only a test that fails waits this long."""
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "These tests need Chromium: `apt install chromium`, or set CHROMIUM to its path."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, tmp_path):
    """A page in a room with no network. Asking for anything outside this machine fails the test."""
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    page = browser.new_page(viewport={"width": 1300, "height": 1000})
    page.set_default_timeout(PATIENCE_MS)
    page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
    yield page
    page.screenshot(path=tmp_path / "last.png")
    page.close()
    assert outside == []
