"""Finding, creating, rotating and revoking tokens and OAuth clients."""

import asyncio

from msgspec import Struct

from mcphost.access.credentials import CredentialError, create_credential, revoke_credential, rotate_credential
from mcphost.operations.base import Operation, OperationContext
from mcphost.operations.stored import StoreContext, StoreOperation
from mcphost.protocol.errors import shorten
from mcphost.protocol.principal import ALL_SCOPES
from mcphost.store import Credential, CredentialKind
from mcphost.store.records import CredentialPage, CredentialQuery

_MOST_CHECKED_SCOPES = 20


class Issued(Struct):
    credential: Credential
    secret: str  # It cannot be had again.


class FindCredentials(StoreOperation[CredentialPage], tag="find_credentials"):
    answer_type = CredentialPage
    query: CredentialQuery
    limit: int
    before: int | None = None

    async def run_on(self, context: StoreContext) -> CredentialPage:
        return await context.store.find_credentials(self.query, self.limit, self.before)


class ShowCredential(StoreOperation[Credential | None], tag="show_credential"):
    answer_type = Credential | None
    kind: CredentialKind
    id: str

    async def run_on(self, context: StoreContext) -> Credential | None:
        found = await context.store.credential(self.id)
        return found if found and found.kind == self.kind else None


class CreateCredential(StoreOperation[Issued], tag="create_credential"):
    """With no scopes and no roles, it has all scopes."""

    answer_type = Issued
    kind: CredentialKind
    name: str
    scopes: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    expires: float | None = None
    requests_per_minute: int | None = None
    tools_per_minute: int | None = None

    async def run_on(self, context: StoreContext) -> Issued:
        for role in self.roles:
            if role not in (defined := context.config.roles):
                known = ", ".join(defined) or "none"
                raise CredentialError(f"the configuration has no role called {shorten(role)}; it has {known}")
        names = ("roles", "expires", "requests_per_minute", "tools_per_minute")
        terms = {name: getattr(self, name) for name in names}
        made, secret = await create_credential(context.store, self.kind, self.name, self.scopes, **terms)
        context.record(f"{made.kind}.created", made.principal_id, name=made.name, scopes=made.scopes, **terms)
        return Issued(made, secret)


class CheckScopes(Operation[list[str]], tag="check_scopes"):
    """A sentence for each scope that opens nothing now."""

    answer_type = list[str]
    scopes: tuple[str, ...]

    async def run(self, context: OperationContext) -> list[str]:
        from mcphost.serving.unmatched_rules import known_scopes, scope_faults

        catalog, plugins = context.host.fleet.catalog, [*context.host.fleet.supervisors]
        doubtful = [scope for scope in self.scopes[:_MOST_CHECKED_SCOPES] if scope != ALL_SCOPES]
        return await asyncio.to_thread(lambda: scope_faults(doubtful, known_scopes(catalog, plugins)))


class RotateCredential(StoreOperation[Issued], tag="rotate_credential"):
    answer_type = Issued
    kind: CredentialKind
    id: str
    overlap_seconds: int

    async def run_on(self, context: StoreContext) -> Issued:
        found, secret = await rotate_credential(context.store, self.kind, self.id, self.overlap_seconds)
        context.record(
            f"{found.kind}.rotated", found.principal_id, name=found.name, overlap_seconds=self.overlap_seconds
        )
        return Issued(found, secret)


class RevokeCredential(StoreOperation[Credential], tag="revoke_credential"):
    """The answer is the credential as it was before."""

    answer_type = Credential
    kind: CredentialKind
    id: str

    async def run_on(self, context: StoreContext) -> Credential:
        found = await revoke_credential(context.store, self.kind, self.id)
        if found.revoked is None:
            context.record(f"{found.kind}.revoked", found.principal_id, name=found.name)
        return found
