"""Tokens and clients: the lists, making one, and one's own page."""

import secrets
import time
from contextlib import suppress
from typing import Any

from mcphost.access.secrets import digest_of
from mcphost.console.frame.page import ConsolePage, Paged, Problem
from mcphost.operations.control import ControlError
from mcphost.operations.credentials import (
    CheckScopes,
    CreateCredential,
    FindCredentials,
    RevokeCredential,
    RotateCredential,
    ShowCredential,
)
from mcphost.store import CredentialKind, Record, StoreError
from mcphost.store.records import CredentialQuery

_PER_PAGE = 50
_DAY = 86400
LIFETIMES = {"": "Never", "1": "In a day", "7": "In 7 days", "30": "In 30 days", "90": "In 90 days", "365": "In a year"}
OVERLAPS = {"0": "Stops at once", "3600": "Works for an hour", "86400": "Works for a day", "604800": "Works for a week"}
LIMITS = {"requests_per_minute": "Requests a minute", "tools_per_minute": "Tool calls a minute"}


class SentForm(Record, frozen=True, kw_only=True):
    """A form that issues a secret has been sent. It is kept as long as the session that could send it again."""

    kind = "console_form"
    credential_id: str | None = None  # once it is known


class CredentialsPage(ConsolePage):
    async def get(self, kind: CredentialKind = "token") -> None:
        text, asked = self.get_query_argument("q", ""), self.get_query_argument("before", "")
        before = int(asked) if asked.isdecimal() and len(asked) < 15 else None
        query = CredentialQuery(kind, text.removeprefix(f"{kind}:"))
        found = await self.run(FindCredentials(query, _PER_PAGE, before))
        newest = None if before is None else self.here(before=None)
        paged = Paged(found.credentials, "", newest, None if found.before is None else self.here(before=found.before))
        self.show("access/credentials.html", tab=f"{kind}s", kind=kind, text=text, paged=paged, now=time.time())


class _IssuingPage(ConsolePage):
    """The secret is in the answer to the POST and is kept nowhere. Sending the form again has no effect."""

    def show_form(self, template: str, kind: CredentialKind, **values: Any) -> None:
        self.show(template, tab=f"{kind}s", kind=kind, once=secrets.token_hex(16), **values)

    async def issue(self, operation: CreateCredential | RotateCredential) -> None:
        session, forms, kind = self.viewer.session, self.host.store.records(SentForm), operation.kind
        key = digest_of(f"{session.key} {self.request.path} {self.get_body_argument('once')}")
        if not await forms.swap(key, None, SentForm(key=key, expires=session.expires)):
            made = (sent := await forms.get(key)) and sent.credential_id
            notice = f"That form was already sent, and a secret is shown only once. If it is lost, rotate the {kind}."
            await self.done(self.url("access", kind, made) if made else self.url("access", f"{kind}s"), notice)
            return
        try:
            issued = await self.run(operation)
        except ControlError:  # It has done nothing, so sending it again says why again.
            await forms.delete(key)
            raise
        with suppress(StoreError):  # This must not cost the secret.
            await forms.put(SentForm(key=key, expires=session.expires, credential_id=issued.credential.id))
        warnings = [f"For now, {fault}" for fault in await self.run(CheckScopes(issued.credential.scopes))]
        if kind == "client" and not self.host.config.oauth.enabled:
            warnings.append("This client can get no token until oauth.enabled is true.")
        if isinstance(operation, RotateCredential):
            warnings.insert(0, f"The old secret {OVERLAPS[str(operation.overlap_seconds)].lower()}.")
        is_new = isinstance(operation, CreateCredential)
        self.show("access/issued.html", tab=f"{kind}s", kind=kind, issued=issued, is_new=is_new, warnings=warnings)


class NewCredentialPage(_IssuingPage):
    def get(self, kind: CredentialKind) -> None:
        self._show(kind)

    def _show(self, kind: CredentialKind, mistake: str | None = None) -> None:
        self.show_form("access/new.html", kind, mistake=mistake, lifetimes=LIFETIMES, limits=LIMITS)

    async def post(self, kind: CredentialKind) -> None:
        try:
            await self.issue(self._operation(kind))
        except ControlError as error:
            self.set_status(400)
            self._show(kind, str(error))

    def _operation(self, kind: CredentialKind) -> CreateCredential:
        scopes = tuple(self.get_body_argument("scopes", "").replace(",", " ").split())
        roles, days = tuple(self.get_body_arguments("role")), self.get_body_argument("days", "")
        if not (scopes or roles):  # A field that is overlooked must not give everything.
            raise ControlError("give it a role or a scope; the scope * gives everything")
        if days not in LIFETIMES:
            raise ControlError("choose when it expires")
        expires = time.time() + int(days) * _DAY if days else None
        return CreateCredential(
            kind, self.get_body_argument("name", ""), scopes, roles, expires, *map(self._limit, LIMITS)
        )

    def _limit(self, name: str) -> int | None:
        if not (text := self.get_body_argument(name, "")):
            return None
        if not (text.isdecimal() and len(text) < 16 and int(text)):
            raise ControlError(f"{LIMITS[name].lower()} must be a whole number above 0")
        return int(text)


class CredentialPage(_IssuingPage):
    async def get(self, kind: CredentialKind, identifier: str) -> None:
        if (found := await self.run(ShowCredential(kind, identifier))) is None:
            raise Problem(f"No {kind} has that id.", 404)
        self.show_form("access/credential.html", kind, credential=found, now=time.time(), overlaps=OVERLAPS)

    async def post(self, kind: CredentialKind, identifier: str) -> None:
        if self.get_body_argument("do", "") == "revoke":
            revoked = await self.run(RevokeCredential(kind, identifier))
            await self.done(self.url("access", kind, identifier), f"Revoked the {kind} {revoked.name}.")
        elif (overlap := self.get_body_argument("overlap", "")) in OVERLAPS:
            await self.issue(RotateCredential(kind, identifier, int(overlap)))
        else:
            raise Problem("Choose how long the old secret works.")
