"""One request on its way through the host."""

import random
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Protocol

from mcphost.access.identity import Identity
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.errors import Refusal, unauthorized
from mcphost.protocol.messages import Incoming
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import DEFAULT_REVISION, Dialect
from mcphost.store import Session


class RequestRecord:
    """What the log and the metrics are told about a request to any path. It is filled in on the way."""

    method: str | None = None
    principal: Principal | None = None
    item: Item | None = None
    is_tool_error = False
    refusal: Refusal | None = None
    failure: PluginFailure | None = None  # the real cause, where the refusal masks one

    def __init__(self, address: str) -> None:
        self.address = address
        self.request_id = f"{random.getrandbits(64):016x}"
        self.started = time.perf_counter()


class Outlet(Protocol):
    """Carries messages to the client ahead of a reply."""

    def open(self) -> None:
        """Begin a stream that may last. Raises Refusal if too many are open, or the client has gone."""

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        """If the client is too far behind, a droppable message is dropped, and any other ends the stream."""


class Purpose(Enum):
    """What a request is for. Over HTTP these are POST, GET and DELETE."""

    MESSAGE = auto()
    STREAM_SESSION = auto()
    END_SESSION = auto()


class Exchange(RequestRecord):
    """An MCP request. HTTP gives its `headers`, for the guards; a trusted transport gives its `principal` instead."""

    # Set by the transport.
    purpose = Purpose.MESSAGE
    headers: Mapping[str, str] | None = None  # by lower-case name
    resource = ""  # the endpoint's URL, which an access token may be bound to
    outlet: Outlet | None = None
    connection: str | None = None  # names a connection on which the client cancels by request id, without a session

    # Learnt on the way.
    identity: Identity | None = None
    session: Session | None = None
    revision: str = DEFAULT_REVISION
    capabilities: dict[str, Any] = {}  # noqa: RUF012 (replaced, never changed)
    log_level: str | None = None
    is_asking = False  # it waits for a session client's answer
    is_withdrawn = False  # the client has cancelled it, or ended its session

    def __init__(self, message: Incoming, dialect: Dialect, address: str) -> None:
        RequestRecord.__init__(self, address)
        self.message = message
        self.method = message.method
        self.dialect = dialect

    @property
    def caller(self) -> Principal:
        if self.principal is None:
            raise unauthorized()
        return self.principal
