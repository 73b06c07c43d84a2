"""Opens pages in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = (1280, 375)


@contextmanager
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=[*flags, "--disable-sync"])


def faults_of(chromium, *files):
    """Errors, requests for anything but the page, broken pictures, and content wider than a screen or a phone."""
    faults = []
    with chromium.new_page(offline=True) as page:
        page.on("pageerror", lambda error: faults.append(f"error: {error}"))
        page.on("console", lambda message: faults.append(f"console: {message.text}"))
        page.on("request", lambda ask: ask.is_navigation_request() or faults.append(f"request: {ask.url}"))
        for file in files:
            page.goto(file.absolute().as_uri())
            broken = page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.alt)")
            faults += [f"broken picture: {caption}" for caption in broken]
            if "not a medical device" not in page.inner_text("body"):
                faults.append(f"{file} lacks the notice")
            for width in WIDTHS:
                page.set_viewport_size({"width": width, "height": 800})
                if page.evaluate("document.documentElement.scrollWidth") > width:
                    faults.append(f"{file} is wider than {width} pixels")
    return faults
