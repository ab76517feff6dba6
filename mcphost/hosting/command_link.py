"""The channel to an existing stdio MCP server, of either era."""

import asyncio
from typing import Any

import msgspec

from mcphost.config import PluginConfig
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.link import Link, LinkOwner, Observer, PluginError, PluginMessage
from mcphost.protocol.channel import OPERATOR_LOG, CallMeta
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.messages import notification
from mcphost.protocol.revisions import DEFAULT_REVISION, SERVER_INFO, STATELESS_REVISION

_LISTS = {
    "tools": ("tools", "tools/list"),
    "resources": ("resources", "resources/list"),
    "resourceTemplates": ("resources", "resources/templates/list"),
    "prompts": ("prompts", "prompts/list"),
}


class CommandLink(Link):
    answers_cancelled_calls = False

    def __init__(self, owner: LinkOwner, max_result_bytes: int, config: PluginConfig, upstream: Any = None) -> None:
        super().__init__(owner, max_result_bytes)
        self.unresponsive_seconds = max(self.unresponsive_seconds, config.timeout_seconds)
        self._passes_errors = config.pass_errors
        self._capabilities: dict[str, Any] | None = None
        self._is_stateless = True

    def _params(self, **params: Any) -> dict[str, Any]:
        return params | {"_meta": CallMeta(STATELESS_REVISION, {})} if self._is_stateless else params

    async def _ask(self, method: str, timeout: float, **params: Any) -> dict[str, Any]:
        try:
            return msgspec.json.decode(await self.request(method, self._params(**params), timeout), type=dict)
        except (Refusal, ValueError) as error:
            raise PluginFailure(f"{method}: {error}") from None

    async def _greet(self, timeout: float) -> dict[str, Any]:
        try:
            greeting = await self._ask("server/discover", timeout / 2)
        except PluginFailure:
            greeting = {}
        if STATELESS_REVISION not in greeting.get("supportedVersions", ()):
            self._is_stateless = False
            hello = {"protocolVersion": DEFAULT_REVISION, "capabilities": {}, "clientInfo": SERVER_INFO}
            greeting = await self._ask("initialize", timeout, **hello)
            self.send(notification("notifications/initialized"))
        return dict(greeting.get("capabilities", {}))

    async def describe(self, timeout: float) -> bytes:
        if self._capabilities is None:
            self._capabilities = await self._greet(timeout)
        manifest: dict[str, list[Any]] = {member: [] for member in _LISTS}
        for member, (capability, method) in _LISTS.items():
            position: dict[str, Any] | None = {} if capability in self._capabilities else None
            while position is not None:
                page = await self._ask(method, timeout, **position)
                manifest[member] += page.get(member, [])
                position = {"cursor": page["nextCursor"]} if page.get("nextCursor") else None
        return msgspec.json.encode(manifest)

    def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> asyncio.Future[msgspec.Raw]:
        if method == "resources/read":
            params.pop("arguments", None)
        meta.call = None
        if self._is_stateless:
            return super().call(method, params, meta, timeout, observer)
        if meta.progress_token is not None:
            params["_meta"] = {"progressToken": self._last_id + 1}
        return self.request(method, params, timeout, observer)

    def heartbeat(self) -> dict[str, Any]:
        return {"method": "server/discover" if self._is_stateless else "ping", "params": self._params()}

    def exception_for(self, error: PluginError, method: str = "") -> Exception:
        if self._passes_errors:
            return Refusal(Fault.DECLINED, error.message)
        return PluginFailure(f"error {error.code}: {error.message}")

    def unprompted(self, message: PluginMessage) -> None:
        if message.id is None:
            super().unprompted(message)
        elif message.method == "ping":
            self.send({"jsonrpc": "2.0", "id": message.id, "result": {}})
        else:
            self.send({"jsonrpc": "2.0", "id": message.id, "error": {"code": -32601, "message": "Method not found"}})

    def garbage_received(self, line: bytes) -> None:
        self._owner.notified(OPERATOR_LOG, {"level": "info", "message": line.decode(errors="replace")})
