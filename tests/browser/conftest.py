import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.visitor import PATIENCE, Visitor
from tests.service.conftest import _no_outside_settings  # noqa: F401

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


# Not for the session: Playwright keeps an event loop running in this thread, which other tests must not meet.
@pytest.fixture(scope="module", autouse=True)
def browser():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip
        give_up("Chromium is not installed (Debian: chromium)")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser


@pytest.fixture(scope="module")
def context(browser):
    # A turning spinner would keep a core busy with drawing.
    with browser.new_context(viewport={"width": 1400, "height": 900}, reduced_motion="reduce") as context:
        yield context


@pytest.fixture
def visitor(context, site):
    """Fails the test after any console error, dialog or request to another origin."""
    with context.new_page() as page:
        visitor = Visitor(page, str(site.api.base_url).rstrip("/"))
        yield visitor
    context.clear_cookies()
    site.clear()
    assert visitor.faults == []
