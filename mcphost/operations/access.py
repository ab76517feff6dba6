"""Who may use what."""

from typing import TYPE_CHECKING

from mcphost.access.credentials import CredentialError
from mcphost.access.explanation import Explanation, explain_access
from mcphost.operations.base import Operation, OperationContext
from mcphost.operations.control import ControlError

if TYPE_CHECKING:
    from mcphost.config import Config
    from mcphost.hosting.fleet import Fleet
    from mcphost.store import Store


class ExplainAccess(Operation[Explanation], tag="explain"):
    answer_type = Explanation
    who: str
    item: str | None = None

    async def run(self, context: OperationContext) -> Explanation:
        try:
            return await self.run_on(context.host.config, context.host.store, context.host.fleet)
        except CredentialError as error:
            raise ControlError(str(error)) from None

    async def run_on(self, config: "Config", store: "Store", fleet: "Fleet") -> Explanation:
        items = [(kind.noun, each.facts) for kind, of_kind in fleet.catalog.items.items() for each in of_kind.values()]
        found = await explain_access(config, store, items, self.who, self.item)
        found.notes += [f"the plugin {each.name} failed to load" for each in fleet.reports() if each.status == "failed"]
        return found
