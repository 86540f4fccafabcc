"""The console in a real Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the first takes half the CPU
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
needs_browser = pytest.mark.skipif(
    not CHROMIUM, reason="the console's browser tests need Chromium or Chrome on PATH, or its path in CHROMIUM"
)


@contextmanager
def chromium():
    expect.set_options(timeout=60_000)
    flags = ["--disable-gpu"]  # or it emulates one
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=flags) as browser:
        yield browser


@contextmanager
def signed_in(browser, stack, key, **options):
    with signed_in_at(browser, stack.env["AWS_ENDPOINT_URL"], stack.info["console_url"], key, **options) as page:
        yield page


@contextmanager
def signed_in_at(browser, origin, address, key, **options):
    """A page that must end without a script's error, a refusal by the policy, or a request to another host."""
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda it: (key in it.url or not it.url.startswith(origin)) and faults.append(it.url))
        page.goto(address)
        sign_in(page, key)
        yield page
        assert faults == []


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Batches", exact=True)).to_be_visible()


def start_batch(page, name, text):
    """From the list of batches, by dropping a file."""
    page.get_by_role("link", name="New batch").click()
    page.wait_for_load_state()
    script = "([name, text]) => { const it = new DataTransfer(); it.items.add(new File([text], name)); return it }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(script, [name, text])})
    page.get_by_role("button", name="Start the batch").click()
    page.wait_for_url("**/batches/batch_*")


def assert_accessible(page):
    found = Axe().run(page)
    assert found.violations_count == 0, found.generate_report()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
