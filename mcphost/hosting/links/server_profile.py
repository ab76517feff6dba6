"""What an existing server is, and how the host finds out: its era and capabilities, then its lists."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from mcphost.hosting.errors import LaunchAgain, NoAnswer, PluginFailure
from mcphost.hosting.links.line_rescue import UNKNOWN_METHOD
from mcphost.hosting.links.link import PluginLink
from mcphost.hosting.links.replies import PluginError
from mcphost.hosting.links.server_memory import ServerMemory
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.messages import notification
from mcphost.protocol.revisions import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    DEFAULT_REVISION,
    SERVER_INFO,
    SESSION_REVISIONS,
    STATELESS_REVISION,
    VERSION_KEY,
)

MAX_PAGES = 1000
_MOST_DECODED_BYTES = 64 * 2**10
_NULL = Raw(b"null")
# All callers share the one session. So it offers no roots and no URL to sign in at, since a server keeps what those
# give for the session, and one caller's would then serve another.
_CARRIED_CAPABILITIES: dict[str, Any] = {"elicitation": {}, "sampling": {}}
_OWN_META = {VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: {}, CLIENT_KEY: SERVER_INFO}
# In the order of need, since they share one deadline.
_LIST_METHODS = {
    ItemKind.TOOL: "tools/list",
    ItemKind.PROMPT: "prompts/list",
    ItemKind.TEMPLATE: "resources/templates/list",
    ItemKind.RESOURCE: "resources/list",
}
PROFILE_METHODS = frozenset(["server/discover", "initialize", *_LIST_METHODS.values()])


class ServerError(PluginFailure):
    def __init__(self, method: str, error: PluginError) -> None:
        super().__init__(f"{method}: error {error.code}: {error.message}")
        self.code, self.message = error.code, error.message


class _Answer(msgspec.Struct, rename="camel"):
    """A greeting or a page. Its members stay as JSON, since decoding them could hold up the event loop."""

    protocol_version: Raw = _NULL
    supported_versions: Raw = _NULL
    capabilities: Raw = _NULL
    instructions: Raw = _NULL
    next_cursor: Raw = _NULL
    tools: Raw = _NULL
    prompts: Raw = _NULL
    resources: Raw = _NULL
    templates: Raw = msgspec.field(default=_NULL, name="resourceTemplates")

    def items(self, kind: ItemKind) -> Raw:
        items: Raw = getattr(self, f"{kind.noun}s")
        return items


class ServerProfile:
    def __init__(
        self, link: PluginLink, memory: ServerMemory, command: Sequence[object] | None, era: str = "auto"
    ) -> None:
        """With no `command`, the server is behind a bridge."""
        self.is_stateless = True
        self.capabilities: dict[str, Any] | None = None
        self.skips_probe = False
        self._link = link
        self._memory = memory
        self._command = command
        self._is_session_chosen = era == "session"
        self._instructions = _NULL

    def params(self, **params: Any) -> dict[str, Any]:
        """The params of a request that the host makes for itself, as this server's era wants them."""
        return params | {"_meta": _OWN_META} if self.is_stateless else params

    def offers(self, capability: str, feature: str | None = None) -> bool:
        declared = (self.capabilities or {}).get(capability)
        return isinstance(declared, dict) and (feature is None or bool(declared.get(feature)))

    async def greet(self, timeout: float) -> None:
        greeting = await (self._initialize if self._is_session_chosen else self._greet_in_either_era)(timeout)
        declared = _decoded(greeting.capabilities, "capabilities")
        self._instructions = greeting.instructions.copy() if _starts_with(greeting.instructions, '"') else _NULL
        self.capabilities = declared if isinstance(declared, dict) else {}

    async def _greet_in_either_era(self, timeout: float) -> _Answer:
        self.skips_probe = self._command is not None and self._memory.unprobed_command == self._command
        expects_session = self.skips_probe or self._memory.is_of_session_era
        self._memory.is_of_session_era = False
        try:
            greeting = await (self._initialize_first if expects_session else self._probe_first)(timeout)
            self._memory.is_of_session_era = self._command is not None and not self.is_stateless
            return greeting
        except PluginFailure:
            self.skips_probe = False
            raise
        finally:
            self._memory.unprobed_command = self._command if self.skips_probe else None

    async def _probe_first(self, timeout: float) -> _Answer:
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
            if self._command is None:
                raise  # A probe does not kill a bridge, so another process would fare no better.
            self.skips_probe = True
            raise LaunchAgain from None
        finally:
            if not probe.cancel():
                probe.exception()  # so that asyncio does not log it as never retrieved

    async def _initialize_first(self, timeout: float) -> _Answer:
        try:
            return await self._initialize(timeout)
        except ServerError:
            if discovered := await self._discover(timeout):
                self.skips_probe = False
                return discovered
            raise

    async def _discover(self, timeout: float) -> _Answer | None:
        try:
            greeting = await self._ask("server/discover", self.params(), timeout)
        except NoAnswer:
            raise
        except PluginFailure:
            return None
        versions = _decoded(greeting.supported_versions, "supportedVersions")
        return greeting if isinstance(versions, list) and STATELESS_REVISION in versions else None

    async def _initialize(self, timeout: float) -> _Answer:
        """A command is offered capabilities only on request, since its questions can be carried for one caller only."""
        offered = _CARRIED_CAPABILITIES if self._command is None or self._is_session_chosen else {}
        hello = {"protocolVersion": DEFAULT_REVISION, "capabilities": offered, "clientInfo": SERVER_INFO}
        greeting = await self._ask("initialize", hello, timeout)
        if (revision := _decoded(greeting.protocol_version, "protocolVersion")) not in SESSION_REVISIONS:
            raise PluginFailure(f"initialize: it speaks revision {revision}, which is not supported")
        self.is_stateless = False
        self._link.send(notification("notifications/initialized"))
        return greeting

    async def manifest(self, timeout: float) -> bytes:
        """Each list as its undecoded pages, for `read_server_manifest`. A list that fails costs only its own rest."""
        deadline = time.monotonic() + timeout
        lists: dict[str, list[Raw]] = {kind.member: [] for kind in ItemKind}
        failures: list[PluginFailure] = []
        for kind in filter(lambda kind: self.offers(kind.group), _LIST_METHODS):
            try:
                await self._gather(kind, lists[kind.member], deadline)
            except PluginFailure as failure:
                if isinstance(failure, ServerError) and failure.code == UNKNOWN_METHOD:
                    continue  # Many servers have no such list.
                # A failed load is tried again and leaves an earlier version serving, which beats having no tools.
                if self._link.is_closing or (kind is ItemKind.TOOL and not lists[kind.member]):
                    raise
                method = _LIST_METHODS[kind]
                failures.append(PluginFailure(f"{method}: {failure.cause.removeprefix(f'{method}: ')}"))
        if failures and not any(lists.values()):
            raise failures[0]
        warnings = [f"{each.cause}; the rest of that list is left out" for each in failures]
        return msgspec.json.encode({**lists, "instructions": self._instructions, "warnings": warnings})

    async def _gather(self, kind: ItemKind, pages: list[Raw], deadline: float) -> None:
        """Add each page that holds anything to `pages`."""
        method, position, size = _LIST_METHODS[kind], dict[str, Any](), 0
        cursors = set[bytes]()
        # An empty cursor is a cursor since 2026-07-28. Earlier servers send one to say that the list has ended.
        endings = (b"null",) if self.is_stateless else (b"null", b'""')
        for _ in range(MAX_PAGES):
            page = await self._ask(method, self.params(**position), deadline - time.monotonic())
            items, cursor = page.items(kind), bytes(page.next_cursor)
            if items != _NULL and not _starts_with(items, "["):
                raise PluginFailure(f"{method}: {kind.member} is not a list")
            if position.get("cursor") == Raw(b'""') and items == (pages[0] if pages else Raw(b"[]")):
                return  # This server meant the end by it after all, and has begun again.
            if (size := size + len(items) + len(cursor)) > self._link.max_result_bytes:
                raise PluginFailure(f"{method}: the list is larger than max_result_bytes")
            if items not in (_NULL, Raw(b"[]"), *pages[-1:]):
                pages.append(items.copy())
            if cursor in endings:
                return
            if cursor in cursors:
                raise PluginFailure(f"{method}: the list does not end, since it repeats a cursor")
            if time.monotonic() > deadline:
                break
            cursors.add(cursor)
            position = {"cursor": Raw(cursor)}
        raise PluginFailure(f"{method}: the list does not end within {MAX_PAGES} pages and start_seconds")

    async def _ask(self, method: str, params: dict[str, Any], timeout: float) -> _Answer:
        reply = self._link.request(method, params, max(round(timeout, 1), 0.1))
        try:
            answer = await reply
        except asyncio.CancelledError:
            self._link.abandon(reply)
            raise
        try:
            return msgspec.json.decode(answer, type=_Answer)
        except (ValueError, RecursionError):
            raise PluginFailure(f"{method}: the result is not valid MCP") from None


def _starts_with(member: Raw, mark: str) -> bool:
    return memoryview(member)[0] == ord(mark)


def _decoded(member: Raw, name: str) -> Any:
    if len(member) > _MOST_DECODED_BYTES:
        raise PluginFailure(f"its greeting has more than {_MOST_DECODED_BYTES} bytes of {name}")
    try:
        return msgspec.json.decode(member)
    except (ValueError, RecursionError) as error:
        raise PluginFailure(f"its greeting has invalid {name}: {error}") from None
