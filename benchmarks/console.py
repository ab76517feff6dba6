"""How quickly each page of the console answers on a large host, and what it does to calls meanwhile.

It follows the console's own links, and fails if they lead to no URL for one of the pages.
"""

import asyncio
import html
import http.client
import re
import statistics
import threading
import time
from collections import deque
from contextlib import closing
from importlib import import_module
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

from tornado.web import RequestHandler

from benchmarks.audit_records import CALLERS, RARE_CALLER, TOOLS, fill_trail
from benchmarks.footprint import large_plugins
from benchmarks.load import small_call, tool_call
from benchmarks.servers import Deployment
from benchmarks.stress.scale import add_tokens
from mcphost.access.oauth.sign_in.records import Person
from mcphost.config import load_config
from mcphost.console.frame.assets import ROOT
from mcphost.history.periods import PERIODS
from mcphost.history.usage import Usage
from mcphost.hosting.catalog.items import ItemKind
from mcphost.operations.console import MakeConsoleLink
from mcphost.protocol.principal import Principal
from mcphost.store import open_store

HEADERS = ["Console page", "First", "Median", "Slowest small call meanwhile", "Within 200 ms"]
PLUGINS, TOKENS, RECORDS, TASKS, LIMIT_SECONDS = 50, 100_000, 5_000_000, 1000, 0.2  # Each plugin has 100 tools.
_EXPORT_SECONDS = 2
_EVENTFUL = """
from mcphost import Plugin
plugin = Plugin()

@plugin.tool
async def fail() -> None:
    raise ValueError("on purpose")

@plugin.tool(task=True)
async def job() -> None: ...

@plugin.tool
async def guarded(number: int) -> None: ...
"""
# What only a form leads to. A search that finds little has the most to read.
_SEARCHES = [
    "plugins/plugin7?q=tool_9",
    "try?q=tool_97",
    f"activity?caller={RARE_CALLER}",
    "activity?caller=user100&subject=tool100",
    "activity?outcome=failed",
    "access/tokens?q=nobody",
    "access/people?q=nobody",
    f"access/explain?who=token:{1:016x}",
    "access/explain?who=t99999&item=p49_add",
    "me/tools?q=tool_97",
]


class _Tool(NamedTuple):
    plugin: str
    key: str
    kind: ItemKind = ItemKind.TOOL


async def _fill(deployment):
    await add_tokens(deployment, TOKENS)
    await fill_trail(config := load_config(deployment.config), RECORDS)
    sources = zip(TOOLS[:100], CALLERS, strict=False)
    batch = {(_Tool(*tool), Principal(*caller[:2], ()), "ok"): [0.001, 0.01, 0.1] for tool, caller in sources}
    async with await open_store(config, serving=False) as store:
        known = {"issuer": "https://login.example.com", "email": None, "groups": (), "seen": time.time()}
        people = {key: Person(key=key, subject=name, name=name, **known) for key, name, *_ in CALLERS}
        await store.records(Person).write(people)
        usage = Usage(store)
        for period in PERIODS.values():
            for ago in range(period.steps):
                usage.count(batch, time.time() - ago * period.step_seconds)
        await usage.save()


def _make_events(host):
    with_tasks = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    for number in range(50):
        tool_call("guarded", {"number": number}, "approval").send(host)
    for _ in range(TASKS):
        tool_call("fail", {}, "incident").send(host)
        tool_call("job", {}, "taskId", _meta={"io.modelcontextprotocol/clientCapabilities": with_tasks}).send(host)


class _Browser(http.client.HTTPConnection):
    def __init__(self, host):
        super().__init__("127.0.0.1", host.port)
        [link] = asyncio.run(MakeConsoleLink().ask(host.deployment.folder / "state"))
        self.request("POST", link.removeprefix(f"http://127.0.0.1:{host.port}"))
        (reply := self.getresponse()).read()
        self.cookie = {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}
        self.form_key = reply.headers["Location"].partition("#key=")[2]

    def open(self, path):
        """The page, and the seconds that it took."""
        began = time.perf_counter()
        self.request("GET", f"/console/{path}", headers=self.cookie | {"X-Console-Key": self.form_key})
        page = (reply := self.getresponse()).read()
        if reply.status != 200:
            raise RuntimeError(f"{path} has the status {reply.status}: {page[-600:]}")
        return page.decode(), time.perf_counter() - began

    def export(self):
        """Records a second, at the start of the whole trail."""
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        began, lines = time.perf_counter(), 0
        self.request("POST", "/console/activity/export.csv", f"_xsrf={self.form_key}", self.cookie | form)
        with closing(self), self.getresponse() as reply:
            while time.perf_counter() - began < _EXPORT_SECONDS:
                if reply.status != 200 or not (data := reply.read(2**16)):
                    raise RuntimeError(f"the export has ended, with the status {reply.status}")
                lines += data.count(b"\n")
        return lines / (time.perf_counter() - began)


class _SmallCalls(threading.Thread):
    """One after another, for as long as it is entered."""

    def __init__(self, host):
        super().__init__()
        self._host, self._is_done, self._seconds, self._is_right = host, threading.Event(), [], False

    def run(self):
        headers, body = (call := small_call("p0_add")).encode(self._host)
        with closing(http.client.HTTPConnection("127.0.0.1", self._host.port)) as connection:
            while not (self._seconds and self._is_done.wait(0.001)):
                began, self._is_right = time.perf_counter(), False
                connection.request("POST", "/mcp", body.encode(), headers)
                if call.expected not in connection.getresponse().read().decode():
                    return
                self._seconds.append(time.perf_counter() - began)
                self._is_right = True

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self._is_done.set()
        self.join()
        if not self._is_right:
            raise RuntimeError("a small call failed")
        self.slowest = _ms(max(self._seconds))


def _ms(seconds):
    return f"{seconds * 1000:,.0f} ms"


def _routes():
    """The pattern of every page that can be opened."""
    sections = [import_module(f"mcphost.console.{each.parent.name}.pages").SECTION for each in ROOT.glob("*/pages.py")]
    return [
        section.path + pattern
        for section in sorted(sections, key=lambda each: each.order)
        for pattern, page in section.routes.items()
        if page.get is not RequestHandler.get
    ]


def _page_rows(host, browser, rounds):
    """One for each page with each set of parameters."""
    routes, seen = _routes(), set()
    waiting = deque(["overview?period=hour", "overview?period=day", "overview?period=week", *_SEARCHES])
    named = set(waiting)
    while waiting:
        url = urlsplit(path := waiting.popleft())
        route = next((each for each in routes if re.fullmatch(each, url.path)), None)
        kind = route, *sorted(parse_qs(url.query))
        if route is None or (kind in seen and path not in named):
            continue
        seen.add(kind)
        named.discard(path)
        with _SmallCalls(host) as calls:
            pages, times = zip(*(browser.open(path) for _ in range(rounds + 2)), strict=True)
        waiting += map(html.unescape, re.findall(r'<a [^>]*href="/console/([^"#]+)', pages[0]))
        verdict = "yes" if max(times) <= LIMIT_SECONDS else f"NO: {_ms(max(times))}"
        label = re.sub(r"[0-9a-f]{16,}|[0-9]{10}\.[0-9]+", "…", path)
        yield [f"`{label}`", _ms(times[0]), _ms(statistics.median(times)), calls.slowest, verdict]
    if missed := set(routes).difference(kind[0] for kind in seen):
        raise RuntimeError(f"no link leads to {sorted(missed)}")


def console(options):
    plugins = large_plugins(PLUGINS) | {"eventful": {"source": _EVENTFUL}}
    approvals = {"guarded": {"tools": ["eventful/guarded"], "wait_seconds": 0}}
    with Deployment(plugins, approvals=approvals) as deployment:
        asyncio.run(_fill(deployment))
        with deployment.serve() as host, closing(_Browser(host)) as browser:
            _make_events(host)
            with _SmallCalls(host) as calls:
                time.sleep(1)
            yield ["None, for a second", "", "", calls.slowest, ""]
            browser.close()  # It has been idle, and connects again by itself.
            yield from _page_rows(host, browser, options["rounds"])
            with _SmallCalls(host) as calls:
                rate = browser.export()
            yield ["Exporting the whole trail", "", f"{rate:,.0f} records/s", calls.slowest, ""]
