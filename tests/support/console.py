"""The console in headless Chromium, and over plain HTTP."""

import asyncio
import contextlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import sync_playwright

from mcphost.operations.console import MakeConsoleLink
from tests.support.programs import NODE_PROJECT, require
from tests.support.server import WAIT_SECONDS
from tests.support.sign_in import BROWSER_OPTIONS, Visitor

MARKUP = "\"'><img src=x onerror=alert(1)></textarea></pre><script>alert(2)</script>{{7*7}}&amp;"
HOSTILE = MARKUP + "\u202egnp\u200b"
HOSTILE_SHOWN = MARKUP + r"\u202egnp\u200b"
WIDE, NARROW = {"width": 1280, "height": 800}, {"width": 375, "height": 740}


@contextlib.contextmanager
def chromium():
    path = require(shutil.which("chromium"), "chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=BROWSER_OPTIONS) as browser,
    ):
        yield browser


def new_link(server):
    """What `mcphost console` prints, without the time that starting it takes."""
    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop.
        return thread.submit(asyncio.run, MakeConsoleLink().ask(server.state, every_host=False)).result()[0]


class Tab(contextlib.AbstractContextManager):
    """A browser of its own, with Playwright's `page`. On leaving, it fails if the browser has complained.

    It agrees to every confirmation. A status of 400 or more is a complaint too, unless `expect_status` has named it.
    """

    def __init__(self, browser, base):
        self.home = base + "/console"
        self.context = browser.new_context(viewport=WIDE, ignore_https_errors=True)
        self.context.set_default_timeout(WAIT_SECONDS * 1000)
        self.page = self.context.new_page()
        self.complaints, self._expected = [], set()
        self.page.on("console", self._hear)  # Chromium reports a breach of the content security policy here.
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("dialog", self._answer)
        self.page.on("response", self._note_status)

    def _note_status(self, response):
        if response.request.resource_type in ("document", "xhr"):  # Over plain HTTP a script asks for the page.
            self._status = response.status

    def _hear(self, message):
        if message.type == "error" and "/favicon.ico" not in message.location["url"]:  # The provider has none.
            self.complaints.append(message.text)

    def _answer(self, dialog):
        if dialog.type != "confirm":
            self.complaints.append(f"a script ran: {dialog.message}")
        dialog.accept()

    def __exit__(self, kind, *exception):
        self.context.close()
        unexpected = [each for each in self.complaints if not any(f"status of {n}" in each for n in self._expected)]
        assert kind or not unexpected, unexpected

    def expect_status(self, *statuses):
        self._expected.update(statuses)

    def enter(self, link):
        self.page.goto(link)
        return self.press("Open the console")

    def sign_in(self, login):
        """As an account of the test provider."""
        self.page.goto(self.home + "/sign-in")
        self.page.locator("[name=login]").fill(login)
        self.page.get_by_role("button", name="Sign in").click()
        self.page.wait_for_url(re.compile(re.escape(self.home) + "[^#]*$"))
        return self

    def open(self, path, status=200):
        """`path` follows /console."""
        if status >= 400:
            self.expect_status(status)
        self.page.goto(self.home + path)
        assert self._status == status, self.text
        return self

    def press(self, name, within=None):
        """Clicks the button or link that has this name, and waits for the page that follows."""
        place = within or self.page
        with self.page.expect_navigation():
            button, link = (place.get_by_role(role, name=name, exact=True) for role in ("button", "link"))
            button.or_(link).first.click()
        self.page.wait_for_load_state()
        return self

    @property
    def text(self):
        return self.page.inner_text("main")

    def check(self, name):
        """The page has no serious fault of accessibility, shows no unseen character, and fits a phone.

        With SCREENSHOTS set to a folder, it is also saved there as NAME-wide-light.png and so on.
        """
        axe = NODE_PROJECT / "node_modules" / "axe-core" / "axe.min.js"
        self.page.evaluate(require(axe.exists() and axe, "`make node-packages`").read_text())
        assert not re.search("[\u202e\u200b]", self.page.inner_text("body"))
        for size, scheme in ((NARROW, "dark"), (WIDE, "light")):
            self._look(size, scheme)
            found = self.page.evaluate("axe.run({resultTypes: ['violations']}).then(found => found.violations)")
            serious = [each for each in found if each["impact"] in ("serious", "critical")]
            assert not serious, [(each["id"], each["nodes"][0]["html"], each["help"]) for each in serious]
            assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "it scrolls sideways"
        self.screenshot(name)

    def screenshot(self, name):
        if folder := os.environ.get("SCREENSHOTS"):
            for label, size in (("narrow", NARROW), ("wide", WIDE)):
                for scheme in ("dark", "light"):
                    self._look(size, scheme)
                    self.page.evaluate("scrollTo(0, 0)")
                    self.page.screenshot(path=Path(folder, f"{name}-{label}-{scheme}.png"), full_page=True)

    def _look(self, size, scheme):
        self.page.set_viewport_size(size)
        self.page.emulate_media(color_scheme=scheme)


def operator_tab(browser, server):
    return Tab(browser, server.origin).enter(new_link(server))


class HttpViewer(Visitor):
    """A viewer with no browser, which is much quicker. Paths follow /console."""

    def __init__(self, base, **options):
        super().__init__(**options)
        self.home, self.form_key = base + "/console", ""

    def enter(self, link):
        return self.arrive(self.post(link))

    def sign_in_as(self, login):
        return self.arrive(self.get(self.log_in(self.get(self.home + "/sign-in"), login)))

    def arrive(self, redirect):
        assert redirect.status_code == 303, redirect.text
        self.form_key = redirect.headers["location"].partition("#key=")[2]
        self.headers["X-Console-Key"] = self.form_key
        return self

    def __enter__(self):
        """httpx refuses to enter a client that has already sent something."""
        return self

    def open(self, path, **options):
        return self.get(self.home + path, **options)

    def submit(self, path, headers=None, /, **form):
        return self.post(self.home + path, data={"_xsrf": self.form_key} | form, headers=headers)
