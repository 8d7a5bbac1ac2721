import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.depot import open_depot
from tests.console.support import NOW, TOKENS, open_shop, visit
from tests.support.project import Folder
from tidegate import Client

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def _backfilled(tmp_path_factory):
    project = Folder(tmp_path_factory.mktemp("shop"))
    open_shop(project)
    project.run("backfill", now=NOW, status=1)
    Client(project.config)._project.store().close()
    return project.path


@pytest.fixture(scope="session")
def _depot(tmp_path_factory):
    project = Folder(tmp_path_factory.mktemp("depot"))
    project.ids = open_depot(project)
    return project


@pytest.fixture
def shop(_backfilled, project):
    """`orders` is complete, `broken` has failed, and `late` was never run."""
    shutil.copytree(_backfilled, project.path, dirs_exist_ok=True)
    return project


@pytest.fixture
def web(shop):
    """The console without tokens, called as its own pages call it."""
    return visit(shop)


@pytest.fixture
def locked(shop):
    open_shop(shop, tokens=TOKENS, hosts=["Gate.example.com"])
    return visit(shop)


# No wider, since Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser):
    """Opens pages that must raise no error in a script and break no rule of their policy."""
    pages, faults = [], []

    def open_page(**options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def page(open_page):
    return open_page()
