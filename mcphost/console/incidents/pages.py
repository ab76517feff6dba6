from mcphost.console.frame.page import ConsolePage
from mcphost.console.frame.section import Section
from mcphost.console.frame.time_pages import TimePages
from mcphost.history.incidents import KEPT_DAYS, MOST_KEPT
from mcphost.operations.incidents import FindIncident, ListIncidents
from mcphost.protocol.errors import shorten

_OF_THE_HOST = "(host)"  # No plugin can have this name.
_BOUND = f"Incidents are kept for {KEPT_DAYS} days, and {MOST_KEPT:,} at most."


class IncidentsPage(ConsolePage):
    async def get(self) -> None:
        await self._show_list()

    async def post(self) -> None:
        """A pasted message may be long or private, so it stays out of URLs."""
        found = await self.run(FindIncident(text := self.get_body_argument("text", "")))
        if found.id:
            self.redirect(self.url("incidents", found.id), status=303)
        else:
            self.set_status(400)
            await self._show_list(text, "There is no id in that. An id has 16 characters, such as 7599515e54aa8643.")

    async def _show_list(self, pasted: str = "", mistake: str = "") -> None:
        source, pages = self.get_query_argument("plugin", "") or None, TimePages(self)
        recent = await self.run(ListIncidents(plugin="" if source == _OF_THE_HOST else source, before=pages.before))
        self.show(
            "incidents/list.html",
            paged=pages.paged(recent.incidents, recent.next_before),
            sources={name or _OF_THE_HOST: count for name, count in recent.by_plugin.items()},
            source=source,
            pasted=pasted,
            mistake=mistake,
            bound=_BOUND,
            shorten=shorten,
        )


class IncidentPage(ConsolePage):
    async def get(self, text: str) -> None:
        found = await self.run(FindIncident(text))
        if found.incident:
            self.show("incidents/incident.html", incident=found.incident)
        else:
            self.set_status(404)
            self.show("incidents/missing.html", id=found.id, bound=_BOUND)


SECTION = Section("incidents", "Incidents", 50, {"": IncidentsPage, r"/([^/]+)": IncidentPage})
