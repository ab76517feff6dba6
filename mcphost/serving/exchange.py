"""One request on its way through the host."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import Any, Protocol

from msgspec import Struct, field

from mcphost.access.identity import Identity
from mcphost.access.policy import NO_RIGHTS, Rights
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.errors import Refusal, unauthorized
from mcphost.protocol.messages import Incoming
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import DEFAULT_REVISION, Dialect
from mcphost.serving.tracing.trace import Trace
from mcphost.store import Session


class RequestRecord(Struct, eq=False, kw_only=True):
    """What the log and the metrics are told about a request to any path. It is filled in on the way."""

    address: str
    request_id: str = field(default_factory=lambda: random.getrandbits(64).to_bytes(8).hex())
    started: float = field(default_factory=time.perf_counter)
    method: str | None = None
    principal: Principal | None = None
    item: Item | None = None
    is_tool_error: bool = False
    refusal: Refusal | None = None
    failure: PluginFailure | None = None  # the real cause, where the refusal masks one
    trace: Trace | None = None  # only while traces are on

    # Only the audit trail reads these.
    client: str | None = None  # where no credential or request names one
    arguments: str | None = None  # of a tool that the operator names
    unknown_tool: str | None = None
    has_asked: bool = False  # its result is a question, for the client to answer in another call
    task_id: str | None = None
    approval_id: str | None = None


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


class Exchange(RequestRecord, eq=False):
    """An MCP request. HTTP gives its `headers`, for the guards; a trusted transport gives its `principal` instead."""

    # Set by the transport.
    message: Incoming
    dialect: Dialect
    purpose: Purpose = Purpose.MESSAGE
    headers: Mapping[str, str] | None = None  # by lower-case name
    resource: str = ""  # the endpoint's URL, which an access token may be bound to
    identify_again: Callable[[], Awaitable[Identity | None]] | None = None  # if its identity comes from no token
    outlet: Outlet | None = None
    connection: str | None = None  # names a connection on which the client cancels by request id, without a session
    tool_set: str | None = None
    is_in_lockstep: bool = False  # see `mcphost.lockstep`

    # Learnt on the way.
    identity: Identity | None = None
    rights: Rights = NO_RIGHTS  # a trusted transport gives these with its principal
    session: Session | None = None
    revision: str = DEFAULT_REVISION
    capabilities: dict[str, Any] = {}
    log_level: str | None = None
    is_indirect: bool = False  # it came through `call_tool`, so no header can repeat its arguments
    is_asking: bool = False  # it waits for a session client's answer
    is_withdrawn: bool = False  # the client has cancelled it, or ended its session

    @property
    def caller(self) -> Principal:
        if self.principal is None:
            raise unauthorized()
        return self.principal
