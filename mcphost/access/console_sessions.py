"""The way into the console: one-time links, browsers' sessions, and what each viewer may do there."""

import hmac
import time
from typing import NamedTuple

from mcphost import secret_shape
from mcphost.access.identity import LOCAL_PRINCIPAL, Identity
from mcphost.access.oauth.sign_in.people import keep_person_until
from mcphost.access.oauth.sign_in.records import ConsoleSession, Person
from mcphost.access.policy import ALL_RIGHTS
from mcphost.access.roles import Roles
from mcphost.access.secrets import digest_of
from mcphost.config import Config
from mcphost.store import Record, Store

CONSOLE_PATH = "/console"
LINK_SECONDS = 900
LINK_SESSION_SECONDS = 12 * 3600
SESSIONS_PER_OWNER = 50


class ConsoleLink(Record, frozen=True, kw_only=True):
    """The key is the digest of the link's code."""

    kind = "console_link"
    name: str  # of the user at the shell


class Viewer(NamedTuple):
    """Who is at a browser, under today's roles."""

    session: ConsoleSession
    identity: Identity
    person: Person | None  # None for whoever came by a link
    is_operator: bool
    is_approver: bool  # of any rule; operators always are

    @property
    def id(self) -> str:
        return self.identity.principal.id

    @property
    def name(self) -> str:
        return self.person.name if self.person else self.session.name

    @property
    def roles(self) -> tuple[str, ...]:
        return self.identity.principal.roles

    def has_form_key(self, key: str) -> bool:
        return hmac.compare_digest(digest_of(key), self.session.form_key_digest)


class SessionSecrets(NamedTuple):
    """Browsers send a cookie to every port of its host, so the console also asks for `form_key`, which they do not."""

    cookie: str
    form_key: str


class ConsoleSessions:
    """Any method may raise StoreError."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._links, self._sessions = store.records(ConsoleLink), store.records(ConsoleSession)

    async def make_link(self, name: str) -> str:
        """Returns what follows the site's own URL in the link."""
        code = secret_shape.new("cl")
        await self._links.put(ConsoleLink(key=digest_of(code), expires=time.time() + LINK_SECONDS, name=name))
        return f"{CONSOLE_PATH}/enter?code={code}"

    async def find_link(self, code: str) -> ConsoleLink | None:
        link = await self._links.get(digest_of(code))
        return link if link and not await self._store.is_revoked(link) else None

    async def use_link(self, code: str) -> ConsoleLink | None:
        """Of all who try, only one gets it."""
        if (link := await self.find_link(code)) and await self._links.take(link.key):
            await self._store.revoke_record(link)  # It then stays used, even if Redis loses writes.
            return link
        return None

    async def begin_for_link(self, link: ConsoleLink) -> SessionSecrets:
        return await self._begin(LOCAL_PRINCIPAL.id, link.name, LINK_SESSION_SECONDS)

    async def begin_for_person(self, person: Person, config: Config) -> SessionSecrets:
        """It lasts as long as an access token, so that the provider is asked about the person as often."""
        await keep_person_until(self._store, person.key, time.time() + config.oauth.token_seconds)
        return await self._begin(person.key, person.name, config.oauth.token_seconds)

    async def _begin(self, owner: str, name: str, seconds: float) -> SessionSecrets:
        held = sorted(await self._sessions.list(owner), key=lambda each: each.expires or 0, reverse=True)
        for oldest in held[SESSIONS_PER_OWNER - 1 :]:
            await self.end(oldest)
        made = SessionSecrets(secret_shape.new("cv"), secret_shape.new("cf"))
        await self._sessions.put(
            ConsoleSession(
                key=digest_of(made.cookie),
                owner=owner,
                expires=time.time() + seconds,
                name=name,
                form_key_digest=digest_of(made.form_key),
            )
        )
        return made

    async def viewer(self, cookie: str, config: Config, roles: Roles) -> Viewer | None:
        session = await self._sessions.get(digest_of(cookie)) if cookie else None
        if session is None or await self._store.is_revoked(session):
            return None
        if session.owner == LOCAL_PRINCIPAL.id:
            return Viewer(session, Identity(LOCAL_PRINCIPAL, rights=ALL_RIGHTS), None, True, True)
        person, sign_in = await self._store.records(Person).get(session.owner), config.oauth.sign_in
        if not (person and sign_in and person.issuer == sign_in.issuer.rstrip("/")):
            return None
        if not (identity := person.identity_under(roles)):
            return None
        held = set(identity.principal.roles)
        is_operator = any(role.admin for name, role in config.roles.items() if name in held)
        is_approver = is_operator or any(held.intersection(rule.approvers) for rule in config.approvals.values())
        return Viewer(session, identity, person, is_operator, is_approver)

    async def end(self, session: ConsoleSession) -> None:
        await self._store.revoke_record(session)

    async def end_links(self) -> int:
        """End every unused link, and every session that a link began. Returns how many sessions there were."""
        sessions = await self._sessions.list(LOCAL_PRINCIPAL.id)
        for record in (*await self._links.list(), *sessions):
            await self._store.revoke_record(record)
        return len(sessions)
