"""A host as HTTP sees it: where it is mounted, and what its requests share."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from tornado import httputil
from tornado.iostream import IOStream
from tornado.routing import Rule

from mcphost.access.gate import token_in
from mcphost.allowance import Allowance
from mcphost.budget import Budget
from mcphost.host import Host
from mcphost.protocol.errors import Refusal
from mcphost.protocol.principal import Principal
from mcphost.transport.http.open_requests import OpenRequests
from mcphost.transport.http.responses import RESOURCE_METADATA_PATH, refusal_headers

_VALUE = itemgetter(1)
_REQUEST_MEMORY_BYTES = 64 * 2**20
_DISCARDED_BYTES_PER_SECOND = 32 * 2**20  # of bodies that were refused unread, so that a flood of them costs little


def lower_case(headers: httputil.HTTPHeaders) -> dict[str, str]:
    """A repeated header's values are joined by commas."""
    try:  # Names come once and values as often as they were sent, so the two differ in number only after a repeat.
        return dict(zip(map(str.lower, headers), map(_VALUE, headers.get_all()), strict=True))
    except ValueError:
        return {name.lower(): value for name, value in headers.items()}


class Site:
    def __init__(self, host: Host, prefix: str = "") -> None:
        self.host = host
        self.prefix = prefix
        self.endpoint = (prefix + host.config.server.endpoint).rstrip("/") or "/"
        self.endpoint_paths = {self.endpoint, self.endpoint.rstrip("/") + "/"}
        self.requests = OpenRequests()
        self.lasting_streams = Budget(lambda: host.config.server.max_streams)
        self.request_memory = Budget(lambda: max(_REQUEST_MEMORY_BYTES, 4 * host.config.server.max_body_bytes))
        self.discarded_input = Allowance(_DISCARDED_BYTES_PER_SECOND, _DISCARDED_BYTES_PER_SECOND / 4)
        # What a layer above this one serves here: the console.
        self.added_routes: list[Rule] = []
        self.added_errands: dict[str, Any] = {}  # as in pages/callback.py
        # Gives a request's connection more seconds for its answer. An embedding application sets no deadline.
        self.extend_deadline: Callable[[Any, float], None] = lambda connection, seconds: None

    def own_origin(self, headers: Mapping[str, str], connection: Any) -> str:
        """The origin that the client knows this host by. Raises Refusal for a foreign Host or Origin."""
        policy, name = self.host.gate.origins, headers.get("host", "")
        origin = policy.own_origin(name) or policy.own_origin_at(name, _local_address(connection.stream))
        if "origin" in headers:
            policy.check_origin(headers["origin"])
        return origin

    def client_address(self, headers: Mapping[str, str], connection: Any) -> str:
        # Not remote_ip, which an embedding server with `xheaders` takes from anyone's headers.
        peer = connection.context.address
        address = peer[0] if isinstance(peer, tuple) else "127.0.0.1"  # a Unix socket's peer is on this machine
        forwarded_for = headers.get("x-forwarded-for")
        return self.host.gate.proxies.client_address(address, forwarded_for) if forwarded_for else address

    def path_of(self, tool_set: str | None) -> str:
        return f"{self.endpoint.rstrip('/')}/{tool_set}" if tool_set else self.endpoint

    def resource_paths(self) -> list[str]:
        """The endpoint's path, and then each tool set's. A reload can change them."""
        return [self.endpoint, *map(self.path_of, self.host.config.toolsets)]

    def tool_set_at(self, path: str) -> str | None:
        parent, _, name = path.removesuffix("/").rpartition("/")
        return name if parent == self.endpoint.rstrip("/") and name in self.host.config.toolsets else None

    def metadata_url(self, origin: str, tool_set: str | None = None) -> str:
        return origin + RESOURCE_METADATA_PATH + self.path_of(tool_set).rstrip("/")

    def refusal_headers(
        self,
        refusal: Refusal,
        headers: Mapping[str, str],
        origin: str,
        tool_set: str | None = None,
        caller: Principal | None = None,
    ) -> dict[str, str]:
        """The response's headers that go with `refusal`. `headers` are the request's."""
        metadata_url = self.metadata_url(origin, tool_set) if self.host.config.oauth.enabled else None
        scopes = self._obtainable(refusal.scopes, caller.id) if caller else refusal.scopes
        return refusal_headers(refusal, metadata_url, scopes, had_token=token_in(headers) is not None)

    def _obtainable(self, scopes: tuple[str, ...], caller_id: str) -> tuple[str, ...]:
        """What to ask for to get `scopes`. If asking cannot help it is nothing, or clients would open a browser."""
        for issuer in self.host.config.oauth.issuers:
            if caller_id.startswith(issuer.id_prefix):
                wanted = tuple(issuer.scope_prefix + scope for scope in scopes)
                return wanted if issuer.scopes_supported is None or set(wanted) <= set(issuer.scopes_supported) else ()
        return () if caller_id.startswith("person:") else scopes


def _local_address(stream: IOStream) -> str:
    return "" if stream.closed() else str((stream.socket.getsockname() or [""])[0]).removeprefix("::ffff:")
