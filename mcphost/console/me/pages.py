"""How to connect, the viewer's tools, their clients and accounts, and their calls. No page here takes another's id."""

from mcphost.console.access.connections import end_connection
from mcphost.console.frame.page import ConsolePage, Problem
from mcphost.console.frame.section import Audience, Section
from mcphost.console.frame.time_pages import TimePages
from mcphost.console.me.client_settings import client_settings
from mcphost.operations.audit import ListOwnCalls
from mcphost.operations.people import ShowPerson
from mcphost.operations.trying import find_tools, usable_tool_sets
from mcphost.serving.personal_calls import ACCOUNTS_PATH

_CALLS_PER_PAGE = 50


class ConnectPage(ConsolePage):
    async def get(self) -> None:
        host, chosen = self.host, self.get_query_argument("set", "") or None
        counts = await usable_tool_sets(host.config, host.fleet.catalog, self.viewer.identity.rights)
        if chosen and chosen not in counts:
            raise Problem("You have no tool set of that name.", 404)
        urls = {name: self.origin + self.site.path_of(name) for name in counts}
        needs_token = not (host.config.oauth.sign_in or host.gate.authenticator.admits_anyone)
        name = (chosen or "mcphost").replace(".", "-")  # Some clients take no dot in a name.
        settings = client_settings(name, self.origin + self.site.path_of(chosen), needs_token=needs_token)
        values = {"counts": counts, "urls": urls, "chosen": chosen, "settings": settings, "needs_token": needs_token}
        self.show("me/connect.html", tab="", **values)


class ToolsPage(ConsolePage):
    async def get(self) -> None:
        text = self.get_query_argument("q", "")
        found = await find_tools(self.host.fleet.catalog, self.viewer.identity.rights, text)
        self.show("me/tools.html", tab="tools", paged=self.paged(found), text=text)


class ConnectionsPage(ConsolePage):
    async def get(self) -> None:
        report = await self.run(ShowPerson(self.viewer.id))
        takes_accounts = report and any(table.auth for table in self.host.config.plugins.values())
        accounts_url = self.site.prefix + ACCOUNTS_PATH if takes_accounts else None
        self.show("me/connections.html", tab="connections", report=report, accounts_url=accounts_url)

    async def post(self) -> None:
        await self.done(self.url("me", "connections"), await end_connection(self, self.viewer.id))


class CallsPage(ConsolePage):
    async def get(self) -> None:
        pages = TimePages(self)
        found = await self.run(ListOwnCalls(pages.before, _CALLS_PER_PAGE))
        self.show("me/calls.html", tab="calls", paged=pages.paged(found.records, found.next_until))


SECTION = Section(
    "me",
    "My access",
    90,
    {"": ConnectPage, "/tools": ToolsPage, "/connections": ConnectionsPage, "/calls": CallsPage},
    Audience.ANYONE,
)
