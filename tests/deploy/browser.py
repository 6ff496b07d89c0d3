"""Headless Chromium as fixtures. With $SCREENSHOTS, each test leaves one in that folder."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    '"><img src=x onerror="window.hacked=1">',
    "<!--<script>",
    "__proto__",
    "'\\ &amp; ${window.hacked=1} \u2028 é \U0001f600",
    "x" * 900,
]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def page(browser, request):
    """It fails the test on any error, and on any request but for the page itself and its script."""
    credentials = {"username": "", "password": "the-token-of-ops-"}
    with browser.new_context(viewport={"width": 1200, "height": 900}, http_credentials=credentials) as context:
        page, faults = context.new_page(), []

        def is_own(url):
            return url.startswith("http://127.0.0.1") and url in (page.url, page.url + "status.js")

        page.set_default_timeout(10_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda made: made.is_navigation_request() or is_own(made.url) or faults.append(made.url))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
        assert (faults, page.evaluate("window.hacked")) == ([], None)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
