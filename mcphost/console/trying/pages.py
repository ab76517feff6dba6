"""The list of tools, and one tool's page. Each of its forms is posted by try.js, and answered in lines of JSON."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace
from tornado.iostream import StreamClosedError

from mcphost.access.console_sessions import Viewer
from mcphost.access.identity import Identity
from mcphost.access.policy import may_use, require_use
from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Section
from mcphost.console.trying.live import LiveReports
from mcphost.console.trying.results import show_result
from mcphost.console.trying.sheets import AnswerSheet, ArgumentSheet, Round
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import ToolRefused
from mcphost.operations.trying import BrowserCaller, call_from_browser, find_tools
from mcphost.protocol.errors import Fault, shorten
from mcphost.serving.exchange import Exchange
from mcphost.serving.personal_calls import ACCOUNTS_PATH
from mcphost.store import StoreError

_WRITE_SECONDS, _CHECK_SECONDS = 0.1, 0.5


class ToolsPage(ConsolePage):
    async def get(self) -> None:
        text, catalog = self.get_query_argument("q", ""), self.host.fleet.catalog
        found = await find_tools(catalog, self.viewer.identity.rights, text)
        self.show("trying/tools.html", paged=self.paged(found), text=text, has_tools=bool(catalog.tools))


class ToolPage(ConsolePage):
    _call: "asyncio.Task[tuple[Exchange, Any]] | None" = None

    def _tool(self) -> Item:
        if (tool := self.host.fleet.catalog.tools.get(name := self.get_query_argument("name", ""))) is None:
            raise Problem(f"No tool is called {shorten(name)}. Its plugin may have stopped or changed.", 404)
        return tool

    async def get(self) -> None:
        require_use(self.viewer.identity.rights, (tool := self._tool()).facts)
        listing = tool.listing
        form = await self._part("arguments", sheet=ArgumentSheet(listing["inputSchema"], {}))
        self.show("trying/tool.html", tool=tool, description=(listing.get("description") or "").strip(), form=form)

    async def post(self) -> None:
        tool, arguments = self._tool(), self.request.body_arguments
        # Not get_body_argument, which would change spaces and control characters.
        posted = {name: values[-1].decode(errors="replace") for name, values in arguments.items()}
        self.set_header("Content-Type", "application/x-ndjson")
        self.set_header("X-Accel-Buffering", "no")
        with suppress(StreamClosedError):
            if not may_use(self.viewer.identity.rights, tool.facts):  # The host refuses it, and records that.
                await self._run(tool, {"arguments": {}})
            elif "round" in posted:
                await self._answer(tool, posted)
            else:
                sheet = ArgumentSheet(tool.listing["inputSchema"], posted)
                await self._send_sheet(sheet, posted.get("add") or posted.get("remove", "").rpartition("/")[0])
                if posted.get("do") == "run" and not sheet.entry.has_errors:
                    await self._run(tool, {"arguments": sheet.entry.value}, sheet)

    async def _answer(self, tool: Item, posted: dict[str, str]) -> None:
        try:
            sheet = AnswerSheet(msgspec.json.decode(posted["round"], type=Round), posted)
        except (ValueError, RecursionError):
            raise Problem("These answers are damaged. Run the tool again.") from None
        if members := sheet.call_members():
            await self._run(tool, members)
        else:
            await self._send(outcome=await self._part("questions", sheet=sheet))

    async def _run(self, tool: Item, members: dict[str, Any], sheet: ArgumentSheet | None = None) -> None:
        caller = BrowserCaller(_named(self.viewer), self.address, self.origin + self.site.endpoint, self._identity_now)
        reports = LiveReports()
        await self._send(started=True)
        self._call = call = asyncio.create_task(
            call_from_browser(self.host, caller, {"name": tool.key, **members}, reports)
        )
        try:
            await self._follow(tool, call, reports)
        finally:
            call.cancel()
        if not call.done() or call.cancelled():
            await self._send(problem="The call was cancelled, since your access has ended.")
        else:
            await self._send_outcome(tool, *call.result(), members["arguments"], sheet)

    async def _follow(self, tool: Item, call: "asyncio.Task[Any]", reports: LiveReports) -> None:
        """Until the call ends, or the viewer's access does. Empty lines keep a proxy from giving up."""
        checked = time.monotonic()
        while not call.done():
            await asyncio.wait([call], timeout=_WRITE_SECONDS)
            is_due = time.monotonic() >= checked + _CHECK_SECONDS
            if is_due and not call.done():
                if not await self._may_still_use(tool):
                    return
                checked = time.monotonic()
            if (news := reports.take()) or is_due:
                await self._send(**news)

    async def _may_still_use(self, tool: Item) -> bool:
        with suppress(StoreError):  # As for any call, an outage does not end it.
            identity = await self._identity_now()
            return identity is not None and may_use(identity.rights, tool.facts)
        return True

    async def _identity_now(self) -> Identity | None:
        viewer = await self.sessions.viewer(self.cookie.read(), self.host.config, self.host.gate.authenticator.roles)
        return _named(viewer) if viewer else None

    async def _send_outcome(
        self, tool: Item, exchange: Exchange, result: Any, arguments: dict[str, Any], sheet: ArgumentSheet | None
    ) -> None:
        seconds, refusal = time.perf_counter() - exchange.started, exchange.refusal
        shown = None if refusal else await asyncio.to_thread(show_result, result)
        if shown and shown.questions is not None:
            asking = AnswerSheet(Round(arguments, shown.state, shown.questions), {})
            await self._send(outcome=await self._part("questions", sheet=asking))
            return
        data = refusal.data if refusal and isinstance(refusal.data, dict) else {}
        values = {
            "refusal": refusal,
            "masked": exchange.failure.cause if isinstance(exchange.failure, ToolRefused) else None,
            "result": shown,
            "seconds": seconds,
            "request_id": exchange.request_id,
            "incident": data.get("incident"),
            "approval": data.get("approval"),
            "account_url": f"{self.site.prefix}{ACCOUNTS_PATH}/{tool.plugin}" if "url" in data else None,
        }
        await self._send(outcome=await self._part("outcome", **values))
        if sheet and refusal and refusal.fault is Fault.INVALID_ARGUMENTS:
            sheet.entry.place_errors(refusal.message.removeprefix("Invalid arguments: "))
            await self._send_sheet(sheet)

    async def _send_sheet(self, sheet: ArgumentSheet, changed: str = "") -> None:
        """`changed` is the key of an array that has a row more or less."""
        await self._send(form=await self._part("arguments", sheet=sheet), changed=changed)

    async def _part(self, name: str, **values: Any) -> str:
        """A plugin decides how much there is to show, so it is made off the event loop."""
        return (await asyncio.to_thread(self.html, f"trying/{name}.html", **values)).decode()

    async def _send(self, **event: Any) -> None:
        self.write(msgspec.json.encode(event) + b"\n")
        await self.flush()

    def on_connection_close(self) -> None:
        if self._call:
            self._call.cancel()


def _named(viewer: Viewer) -> Identity:
    return replace(viewer.identity, principal=replace(viewer.identity.principal, name=viewer.name))


SECTION = Section("try", "Try a tool", 30, {"": ToolsPage, "/tool": ToolPage})
