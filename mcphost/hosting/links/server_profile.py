"""What an existing server is, and how the host finds out: its era and capabilities, then its lists."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from mcphost.hosting.errors import LaunchAgain, NoAnswer, PluginFailure
from mcphost.hosting.links.link import PluginLink
from mcphost.hosting.links.replies import PluginError
from mcphost.hosting.links.server_memory import ServerMemory
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.messages import notification
from mcphost.protocol.revisions import DEFAULT_REVISION, SERVER_INFO, SESSION_REVISIONS, STATELESS_REVISION
from mcphost.protocol.translate import public_meta

MAX_PAGES = 1000
_UNKNOWN_METHOD = -32601
_LIST_METHODS = {
    ItemKind.TOOL: "tools/list",
    ItemKind.RESOURCE: "resources/list",
    ItemKind.TEMPLATE: "resources/templates/list",
    ItemKind.PROMPT: "prompts/list",
}
PROFILE_METHODS = frozenset(["server/discover", "initialize", *_LIST_METHODS.values()])


class ServerError(PluginFailure):
    def __init__(self, method: str, error: PluginError) -> None:
        super().__init__(f"{method}: error {error.code}: {error.message}")
        self.code = error.code


class ServerProfile:
    def __init__(self, link: PluginLink, memory: ServerMemory, command: list[str] | None) -> None:
        self.is_stateless = True
        self.capabilities: dict[str, Any] | None = None
        self.skips_probe = False
        self._link = link
        self._memory = memory
        self._command = command
        self._left_out: set[str] = set()  # warnings already given, since lists are read again whenever they change

    def params(self, **params: Any) -> dict[str, Any]:
        """The params of a request that the host makes for itself, as this server's era wants them."""
        return params | {"_meta": CallMeta(STATELESS_REVISION, {})} if self.is_stateless else params

    def offers(self, capability: str, feature: str | None = None) -> bool:
        declared = (self.capabilities or {}).get(capability)
        return isinstance(declared, dict) and (feature is None or bool(declared.get(feature)))

    async def greet(self, timeout: float) -> None:
        self.skips_probe = self._memory.unprobed_command == self._command
        try:
            greeting = await (self._initialize_first if self.skips_probe else self._probe_first)(timeout)
        except PluginFailure:
            self.skips_probe = False
            raise
        finally:
            self._memory.unprobed_command = self._command if self.skips_probe else None
        declared = greeting.get("capabilities")
        self.capabilities = declared if isinstance(declared, dict) else {}

    async def _probe_first(self, timeout: float) -> dict[str, Any]:
        """Silence may mean a session-era server or a slow one, so the probe stays open while the other is tried."""
        deadline = time.monotonic() + timeout
        probe = asyncio.create_task(self._discover(timeout))
        try:
            await asyncio.wait([probe], timeout=timeout / 2)
            if probe.done() and (greeting := probe.result()):
                return greeting
            try:
                greeting = await self._initialize(timeout if probe.done() else deadline - time.monotonic())
            except ServerError:
                if late := await probe:
                    return late
                raise
            self.skips_probe = not probe.done()
            return greeting
        except NoAnswer:
            self.skips_probe = True
            raise LaunchAgain from None
        finally:
            if not probe.cancel():
                probe.exception()  # so that asyncio does not log it as never retrieved

    async def _initialize_first(self, timeout: float) -> dict[str, Any]:
        try:
            return await self._initialize(timeout)
        except ServerError:
            if discovered := await self._discover(timeout):
                self.skips_probe = False
                return discovered
            raise

    async def _discover(self, timeout: float) -> dict[str, Any] | None:
        try:
            greeting = await self._ask("server/discover", self.params(), timeout)
        except NoAnswer:
            raise
        except PluginFailure:
            return None
        versions = greeting.get("supportedVersions")
        return greeting if isinstance(versions, list) and STATELESS_REVISION in versions else None

    async def _initialize(self, timeout: float) -> dict[str, Any]:
        """The host declares no capabilities: all callers share the one session, so there is no client to ask."""
        hello = {"protocolVersion": DEFAULT_REVISION, "capabilities": {}, "clientInfo": SERVER_INFO}
        greeting = await self._ask("initialize", hello, timeout)
        if (revision := greeting.get("protocolVersion")) not in SESSION_REVISIONS:
            raise PluginFailure(f"initialize: it speaks revision {revision}, which is not supported")
        self.is_stateless = False
        self._link.send(notification("notifications/initialized"))
        return greeting

    async def manifest(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        manifest: dict[str, list[Any]] = {kind.member: [] for kind in ItemKind}
        for kind in filter(lambda kind: self.offers(kind.group), ItemKind):
            try:
                manifest[kind.member] = [item async for item in self._list(kind, deadline) if self._is_usable(item)]
            except ServerError as error:
                if error.code != _UNKNOWN_METHOD and kind is not ItemKind.TEMPLATE:  # Many servers have no such list.
                    raise
        return msgspec.json.encode(without_private_meta(manifest))

    def _is_usable(self, item: Any) -> bool:
        match item:
            case {"name": name, "execution": {"taskSupport": "required"}}:
                if (warning := f"tool {name} is left out: it runs only as a task") not in self._left_out:
                    self._left_out.add(warning)
                    self._link.tell_operator("warning", warning)
                return False
        return True

    async def _list(self, kind: ItemKind, deadline: float) -> AsyncIterator[Any]:
        method, position, size = _LIST_METHODS[kind], dict[str, Any](), 0
        for _ in range(MAX_PAGES):
            page = await self._ask(method, self.params(**position), deadline - time.monotonic())
            if not isinstance(items := page.get(kind.member) or [], list):
                raise PluginFailure(f"{method}: {kind.member} is not a list")
            if (size := size + len(msgspec.json.encode(items))) > self._link.max_result_bytes:
                raise PluginFailure(f"{method}: the list is larger than max_result_bytes")
            for item in items:
                yield item
            if not page.get("nextCursor"):
                return
            if time.monotonic() > deadline:
                break
            position = {"cursor": page["nextCursor"]}
        raise PluginFailure(f"{method}: the list does not end within {MAX_PAGES} pages and start_seconds")

    async def _ask(self, method: str, params: dict[str, Any], timeout: float) -> dict[str, Any]:
        reply = self._link.request(method, params, max(round(timeout, 1), 0.1))
        try:
            answer = await reply
        except asyncio.CancelledError:
            self._link.abandon(reply)
            raise
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(result := msgspec.json.decode(answer), dict) and not is_too_deep(result):
                return result
        raise PluginFailure(f"{method}: the result is not valid MCP")


def without_private_meta(node: Any) -> Any:
    """`node` less what is under the host's prefix in any `_meta`. A server cannot choose its own scopes or limits."""
    if isinstance(node, list):
        return list(map(without_private_meta, node))
    if not isinstance(node, dict):
        return node
    return {
        key: public_meta(value) or {} if key == "_meta" and isinstance(value, dict) else without_private_meta(value)
        for key, value in node.items()
    }
