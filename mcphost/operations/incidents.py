"""The causes of failures, of which callers learn only an id. Any one host answers for all."""

from msgspec import Struct

from mcphost.history.incidents import Incident, RecentIncidents, incident_id_in
from mcphost.operations.base import Operation, OperationContext


class IncidentSearch(Struct):
    id: str | None  # None if the text holds no id
    incident: Incident | None = None


class FindIncident(Operation[IncidentSearch], tag="incident"):
    answer_type = IncidentSearch
    text: str  # an id, or a whole message with one in it

    async def run(self, context: OperationContext) -> IncidentSearch:
        found = incident_id_in(self.text)
        return IncidentSearch(found, await context.host.history.incidents.find(found) if found else None)


class ListIncidents(Operation[RecentIncidents], tag="incidents"):
    answer_type = RecentIncidents
    most: int = 25
    plugin: str | None = None  # "" is the host itself
    before: float | None = None

    async def run(self, context: OperationContext) -> RecentIncidents:
        return await context.host.history.incidents.recent(self.most, self.plugin, self.before)
