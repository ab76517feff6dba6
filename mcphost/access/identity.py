"""The caller that a token stands for, with the token's expiry and limits."""

import math
import time

from msgspec import Struct
from msgspec.structs import replace

from mcphost.access.policy import NO_RIGHTS, Rights
from mcphost.protocol.principal import ALL_SCOPES, Principal
from mcphost.store import Credential, Secret
from mcphost.store.records import deadline

# Whoever can start the process or reach its control socket, and a caller under allow_unauthenticated.
LOCAL_PRINCIPAL = Principal("local", "local", (ALL_SCOPES,))


class Identity(Struct, frozen=True):
    principal: Principal
    expires: float = math.inf
    audience: str | None = None  # the one resource that an access token is good for
    requests_per_minute: int | None = None
    tools_per_minute: int | None = None
    credential_id: str | None = None  # if it is stored
    client: str | None = None  # the application that a person has signed in from

    # What decides its roles. They are not kept in a token, so that a change to them counts at once.
    groups: tuple[str, ...] = ()
    email: str | None = None  # only if its provider has verified it
    given_roles: tuple[str, ...] = ()  # with `--role`
    may_have_roles: bool = True  # An ID token may not.
    asked_scopes: tuple[str, ...] | None = None  # An access token that was asked for these gets no more from a role.

    # Set by `Roles.apply`, without which it may use nothing.
    rights: Rights = NO_RIGHTS
    without_roles: "Identity | None" = None

    def is_good_for(self, resource: str) -> bool:
        """A tool set only narrows, so a token for the whole endpoint is good for each of its sets too."""
        if self.expires <= time.time():
            return False
        if self.audience is None or self.audience == resource:
            return True
        endpoint, _, _tool_set = resource.rpartition("/")
        return self.audience.rstrip("/") == endpoint

    @classmethod
    def of_credential(cls, credential: Credential) -> "Identity":
        return cls(
            Principal(f"{credential.kind}:{credential.id}", credential.name, credential.scopes),
            deadline(credential.expires),
            requests_per_minute=credential.requests_per_minute,
            tools_per_minute=credential.tools_per_minute,
            credential_id=credential.id,
            given_roles=credential.roles,
        )

    @classmethod
    def stored(cls, secret: Secret, credential: Credential) -> "Identity":
        """The credential, as far as one of its secrets stands for it."""
        whole = cls.of_credential(credential)
        # Only an access token that was asked for with a `scope` has scopes of its own, and they bound its roles too.
        scopes = credential.scopes if secret.scopes is None else secret.scopes
        return replace(
            whole,
            principal=replace(whole.principal, scopes=scopes),
            expires=min(deadline(secret.expires), whole.expires),
            audience=secret.audience,
            asked_scopes=secret.asked_scopes or secret.scopes,
        )
