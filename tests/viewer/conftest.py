import pytest
from browser_helpers import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a page that a test wrote. Any console message, script error or request for another address fails it."""
    contexts, troubles = [], []

    def open_page(path, link="", **options):
        contexts.append(browser.new_context(offline=True, **{"viewport": {"width": 1300, "height": 900}, **options}))
        page = contexts[-1].new_page()
        own = (path.as_uri(), "data:")
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(own) or troubles.append(request.url))
        page.goto(path.as_uri() + link)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert troubles == []
