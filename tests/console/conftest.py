"""A real browser, signed in to a real server. Any error in the browser's log fails the test."""

import shutil

import pytest
from console.driving import QUIET, Console
from handlers import Project
from playwright.sync_api import expect, sync_playwright

WAIT_MS = 30_000
OPENED = pytest.StashKey[list]()


# Playwright runs an event loop of its own, which must be gone before another module's async tests start.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on the PATH")
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Pages close before any fixture ends, as they would go on asking for its buckets and its server."""
    consoles = item.stash.setdefault(OPENED, [])
    try:
        yield
    finally:
        for console in consoles:
            console.page.context.close()
    assert [error for console in consoles for error in console.errors] == []


@pytest.fixture
def open_console(browser, request):
    """Opens a server's console in a browser that has never seen it."""
    opened = request.node.stash.setdefault(OPENED, [])

    def open_one(server):
        context = browser.new_context(base_url=server.url, locale="en-US", reduced_motion="reduce")
        context.set_default_timeout(WAIT_MS)
        opened.append(Console(context.new_page()))
        return opened[-1]

    return open_one


@pytest.fixture
def project(client, bucket):
    return Project(client, bucket)


@pytest.fixture
def console(open_console, server):
    return open_console(server).sign_in()
