"""The caller that a token stands for, with the token's expiry and limits."""

import math
import time

from msgspec import Struct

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

    def is_good_for(self, resource: str) -> bool:
        return self.expires > time.time() and self.audience in (None, resource)

    @classmethod
    def stored(cls, secret: Secret, credential: Credential) -> "Identity":
        scopes = credential.scopes if secret.scopes is None else secret.scopes
        return cls(
            Principal(f"{credential.kind}:{credential.id}", credential.name, scopes),
            min(deadline(secret.expires), deadline(credential.expires)),
            secret.audience,
            credential.requests_per_minute,
            credential.tools_per_minute,
            credential.id,
        )
