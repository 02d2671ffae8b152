import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.visitor import PATIENCE, Visitor
from tests.service.api import ok, result_of
from tests.service.conftest import _no_outside_settings, _short_audits  # noqa: F401
from tests.service.live import answering
from tests.service.site import open_site
from tests.tiny import save_tiny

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
def _visitor(browser):
    """One tab for a file, since opening one costs more than most tests."""
    # A turning spinner would keep a core busy with drawing.
    with browser.new_page(reduced_motion="reduce") as page:
        yield Visitor(page)


@pytest.fixture
def visitor(_visitor, site):
    """Fails the test after any console error, dialog or request to another origin."""
    _visitor.url = str(site.api.base_url).rstrip("/")
    _visitor.sites += (_visitor.url,)
    _visitor.faults, _visitor.expects_failed_requests = [], False
    _visitor.page.set_viewport_size({"width": 1400, "height": 700})
    yield _visitor
    _visitor.page.unroute_all()
    # An address that names no view, and so reads nothing later on.
    _visitor.open("nowhere/at-all")
    site.clear()
    assert _visitor.faults == []


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="module")
def site(tmp_path_factory, checkpoint):
    """Its worker answers questions, and takes jobs when a test says so."""
    with open_site(tmp_path_factory.mktemp("site"), checkpoint) as site, answering(site):
        yield site


@pytest.fixture
def model(site, checkpoint):
    return site.register(checkpoint)


def done(site, path, **body):
    job = site.finish(ok(site.api.post(path, json=body)))
    result_of(job)
    return job
