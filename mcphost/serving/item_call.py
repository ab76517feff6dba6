"""One use of an item, and the checks that it must pass before a plugin sees it."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from msgspec import Struct

from mcphost.access.policy import require_access
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.catalog.validation import SchemaMismatch
from mcphost.hosting.links.link import Observer
from mcphost.protocol.channel import CallOrigin
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.headers import check_param_headers
from mcphost.protocol.results import InputRequest

# Puts questions to the client, and gives its answers within the seconds allowed.
Ask = Callable[[dict[str, InputRequest], float], Awaitable[dict[str, Any]]]


class ItemCall(Struct):
    """It reaches its client only through `observer` and `ask`, so it can go on after its request has ended."""

    method: str
    item: Item
    body: dict[str, Any]  # the parameters that the plugin gets
    origin: CallOrigin
    revision: str
    capabilities: dict[str, Any]
    routing_headers: Mapping[str, str] | None = None  # they must agree with the arguments
    plain_uri: str | None = None  # a plain client's spelling of the resource, which its result repeats

    observer: Observer | None = None
    log_level: str | None = None
    wants_progress: bool = False

    # A stateless client gets questions as a result, and comes back with its answers and the sealed state.
    is_stateless: bool = False
    answers: dict[str, dict[str, Any]] | None = None
    sealed_state: str | None = None
    ask: Ask | None = None

    def check_against(self, item: Item, ignored_arguments: Collection[str]) -> None:
        """Make `item` the subject of this call, if the caller may use it and the arguments fit. Raises Refusal."""
        require_access(self.origin.principal, item.scopes)
        self.item, self.origin.item = item, item.own_key
        if item.arguments is None or (arguments := self.body.get("arguments")) is None:
            return
        headers = self.routing_headers if item.param_headers else None
        if headers is not None:
            check_param_headers(headers, item.param_headers, arguments)
        if ignored_arguments:
            declared = item.arguments.schema.get("properties", {})
            arguments = {key: arguments[key] for key in arguments if key in declared or key not in ignored_arguments}
        try:
            arguments = self.body["arguments"] = item.arguments.accept(arguments)
        except SchemaMismatch as mismatch:
            raise Refusal(Fault.INVALID_ARGUMENTS, f"Invalid arguments: {mismatch}") from None
        if headers is not None:  # again, since `accept` may have unpacked an object that was sent as a string
            check_param_headers(headers, item.param_headers, arguments)
