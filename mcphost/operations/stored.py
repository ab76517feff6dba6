"""Operations that need only the store, so that a command can run them whether or not a service is running."""

from typing import TYPE_CHECKING, Any, NamedTuple

from mcphost.access.credentials import CredentialError
from mcphost.audit import Actor, AuditTrail, actor_at_shell, open_trail
from mcphost.operations.base import A, Operation, OperationContext
from mcphost.operations.control import ControlError
from mcphost.store import Store, open_store

if TYPE_CHECKING:
    from mcphost.config import Config


class StoreContext(NamedTuple):
    config: "Config"
    store: Store
    trail: AuditTrail
    actor: Actor

    def record(self, action: str, subject: str, *, plugin: str | None = None, **details: Any) -> None:
        given = {name: value for name, value in details.items() if value not in (None, ())}
        self.trail.record(action, self.actor, subject, details=given, plugin=plugin)


class StoreOperation(Operation[A]):
    async def run_on(self, context: StoreContext) -> A:
        """May raise CredentialError or StoreError."""
        raise NotImplementedError

    async def run(self, context: OperationContext) -> A:
        host = context.host
        try:
            return await self.run_on(StoreContext(host.config, host.store, host.audit, context.actor))
        except CredentialError as error:
            raise ControlError(str(error)) from None

    async def run_as_command(self, config: "Config") -> A:
        async with await open_store(config, serving=False) as store, open_trail(config) as trail:
            return await self.run_on(StoreContext(config, store, trail, actor_at_shell()))
