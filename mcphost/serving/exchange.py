"""One request on its way through the host."""

import random
import time
from collections.abc import Mapping
from typing import Any, Protocol

from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.errors import Refusal, insufficient_scope, unauthorized
from mcphost.protocol.messages import Message
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import DEFAULT_REVISION, Dialect
from mcphost.store import Session


class Outlet(Protocol):
    """Carries messages to the client ahead of a reply."""

    def open(self) -> None:
        """Begin a stream that may last. Raises Refusal if too many are open, or the client has gone."""

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        """If the client is too far behind, a droppable message is dropped, and any other ends the stream."""


class Exchange:
    """A transport fills in the first group; the rest is learnt on the way."""

    headers: Mapping[str, str] | None = None  # by lower-case name; None where the transport has none
    outlet: Outlet | None = None
    principal: Principal | None = None
    session: Session | None = None

    revision: str = DEFAULT_REVISION
    capabilities: dict[str, Any] = {}  # noqa: RUF012 (replaced, never changed)
    log_level: str | None = None
    item: Item | None = None
    is_asking = False  # waiting for a session client's answer
    is_tool_error = False
    refusal: Refusal | None = None
    failure: PluginFailure | None = None

    def __init__(self, message: Message, dialect: Dialect, address: str) -> None:
        self.message = message
        self.dialect = dialect
        self.address = address
        self.request_id = f"{random.getrandbits(64):016x}"
        self.started = time.perf_counter()

    @property
    def caller(self) -> Principal:
        if self.principal is None:
            raise unauthorized()
        return self.principal

    def claim(self, item: Item) -> None:
        """Make `item` the subject of this request, if the caller may use it."""
        self.item = item
        if not self.caller.has_scopes(item.scopes):
            raise insufficient_scope(item.scopes)
