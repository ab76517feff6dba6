"""One use of an item."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from mcphost.access.policy import Rights
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.links.link import Observer
from mcphost.protocol.channel import CallOrigin
from mcphost.protocol.results import InputRequest
from mcphost.redaction import Redactor
from mcphost.serving.exchange import Exchange

# Puts questions to the client, and gives its answers within the seconds allowed.
Ask = Callable[[dict[str, InputRequest], float], Awaitable[dict[str, Any]]]


class TaskHooks(Protocol):
    """The task that a call runs as."""

    def report(self, message: str) -> None:
        """Set its status message."""

    async def wait_for_turn(self) -> None:
        """Wait for a place among its plugin's running tasks, and until the store has it as begun."""


class CallApproval(Struct):
    """An approver has agreed to a call. That is spent only as the call goes to its plugin."""

    id: str
    binding: str
    round_key: str | None = None  # if the call is a stateless client's later round
    is_used: bool = False
    arguments: str = ""  # as the approver saw them, once it is used


class ItemCall(Struct):
    """It reaches its client only through `observer` and `ask`, so it can go on after its request has ended."""

    method: str
    item: Item
    catalog: Catalog  # the latest that is known to hold the item
    body: dict[str, Any]  # the parameters that the plugin gets
    origin: CallOrigin
    revision: str
    capabilities: dict[str, Any]
    size: int  # of the request, which bounds that of the arguments
    rights: Rights
    exchange: Exchange  # whose credential is checked again if the call has been held
    routing_headers: Mapping[str, str] | None = None  # they must agree with the arguments
    plain_uri: str | None = None  # a plain client's spelling of the resource, which its result repeats
    links: list[str] | None = None  # if it is a list, the URIs that the result links to are added

    site_url: str = ""  # where its caller finds the host's pages, if its item is personal
    redactor: Redactor | None = None  # of each token that it has been given, if its item is personal
    was_rejected: bool = False  # the service has refused its caller's account once

    observer: Observer | None = None
    log_level: str | None = None
    wants_progress: bool = False

    # A stateless client gets questions as a result, and comes back with its answers and the sealed state.
    is_stateless: bool = False
    answers: dict[str, dict[str, Any]] | None = None
    sealed_state: str | None = None
    continues_recent_call: bool = False  # its state was sealed within the last rate window
    ask: Ask | None = None

    task: TaskHooks | None = None
    approval: CallApproval | None = None


def site_url_of(exchange: Exchange, endpoint: str) -> str:
    """Where the caller finds the host's pages. It is empty for a request that did not come over HTTP."""
    path = endpoint.rstrip("/") + (f"/{exchange.tool_set}" if exchange.tool_set else "")
    return exchange.resource.rstrip("/").removesuffix(path)
