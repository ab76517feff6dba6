"""The channel between host and plugin: MCP 2026-07-28, one JSON message a line.

What MCP has no word for travels under the prefix `mcphost/`, which never passes to or from a client.
"""

import asyncio
import os
import sys
import time
from typing import Any, Protocol, cast

import msgspec
from msgspec import Struct, field

from mcphost.protocol.accounts import Account
from mcphost.protocol.principal import Principal
from mcphost.protocol.revisions import CAPABILITIES_KEY, LOG_LEVEL_KEY, VERSION_KEY
from mcphost.protocol.upstream import Upstream

ENTRY_POINT_GROUP = "mcphost.plugins"

# The host's requests, in the order of a process's life. After STOP, START may come again.
DESCRIBE, CONFIGURE, START, STOP = "mcphost/describe", "mcphost/configure", "mcphost/start", "mcphost/stop"
HEARTBEAT = "mcphost/heartbeat"
# The plugin's notifications to the host itself.
OPERATOR_LOG, BACKGROUND_ERROR = "mcphost/log", "mcphost/backgroundError"
SOURCES = "mcphost/sources"  # the files that its code has come from
MAX_SOURCES = 10_000  # A plugin with as many is never listed from a stored manifest.

# In the `_meta` of a declared item.
SCOPES_KEY, TIMEOUT_KEY, LIMIT_KEY = "mcphost/scopes", "mcphost/timeout", "mcphost/callsPerMinute"
# In the `_meta` of a log message: the id of the request that it belongs to.
REQUEST_KEY = "mcphost/request"
# In an error's `data`: the label of the Fault that the plugin chose. Without it an error is a failure, and is masked.
FAULT_KEY = "mcphost/fault"

EDGE_BYTES = 200  # kept from each end of a line that is too long, which is enough to find its id
_GATHERING_TURNS = 4
_GATHERED_LINE_BYTES = 16 * 2**10  # a longer line is worth a system call of its own


class CallOrigin(Struct, omit_defaults=True):
    """What the host established about a request. `item` names the handler, so the plugin does no routing."""

    item: str
    principal: Principal
    request_id: str
    address: str
    headers: dict[str, str] | None = None
    server_meta: dict[str, Any] | None = None  # what an existing server gets of the request's `_meta`
    account: Account | None = None
    trace: dict[str, str] | None = None  # `traceparent` and its companions, while traces are on


class CallMeta(Struct, omit_defaults=True):
    version: str = field(name=VERSION_KEY)
    capabilities: dict[str, Any] = field(name=CAPABILITIES_KEY)
    call: CallOrigin | None = field(default=None, name="mcphost/call")
    log_level: str | None = field(default=None, name=LOG_LEVEL_KEY)
    progress_token: int | None = field(default=None, name="progressToken")


class Launch(Struct, kw_only=True):
    """How to start one plugin process. It serves `command`, `upstream` or `path`, or else the entry point `name`."""

    name: str
    path: str | None = None
    entry_point: str | None = None  # that of the installed plugin that it mounts, if not `name`
    object: str | None = None  # as `module:attribute`, in place of the entry point
    command: list[str] | None = None
    upstream: Upstream | None = None
    python: str | None  # that of its own environment, if it has one
    environment: dict[str, str]
    working_dir: str
    data_dir: str
    temp_root: str
    memory_mb: int | None
    sandbox: "Sandbox | None"
    reports_sources: bool = False


class Sandbox(Struct, kw_only=True):
    """Everything is readable but `hidden`. Of `hidden` and `readable`, the path nearest above a file decides."""

    hidden: list[str]
    readable: list[str]
    socketless: list[str]  # the hidden paths that hold no socket, and so need no rule about connecting
    writable: list[str]
    network: bool
    host_port: int | None = None  # which it may not listen on


class BuildPlan(Struct):
    """How to run the Pythons that uv starts while it builds an environment."""

    scratch: str
    sandbox: Sandbox
    environment: dict[str, str]
    uv_environment: dict[str, str]


def filterable_machine() -> str | None:
    """This machine's name, if the sandbox knows its system call numbers."""
    machine = os.uname().machine
    return machine if machine in ("x86_64", "aarch64") and sys.maxsize > 2**32 else None


class LineReader(Protocol):
    def line_received(self, line: bytes) -> None: ...
    def line_too_long(self, start: bytes) -> None: ...
    def long_line_ended(self, start: bytes, end: bytes) -> None: ...


class LineChannel(asyncio.Protocol):
    """Splits what arrives into lines. What one turn of the loop sends goes in one write, and wakes the peer once."""

    transport: asyncio.Transport

    def __init__(self, max_line_bytes: float = float("inf"), reader: LineReader | None = None) -> None:
        """Lines go to `reader`, or else to the methods of a subclass."""
        self.max_line_bytes = max_line_bytes
        self.partial_bytes = 0  # of the line that has not ended yet
        self.sent_bytes = 0  # in all, including those that still wait to be written
        self._reader = reader or self
        self._partial: list[bytes] = []
        self._long_start = self._long_end = b""
        self._encoder = msgspec.json.Encoder()
        self._unsent: list[bytes] = []

    def line_received(self, line: bytes) -> None:
        raise NotImplementedError

    def line_too_long(self, start: bytes) -> None:
        """A line has passed `max_line_bytes`. The rest of it is skipped."""
        raise NotImplementedError

    def long_line_ended(self, start: bytes, end: bytes) -> None:
        """The line that was too long is over. These are its two ends."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.read_until(data, None)

    def read_until(self, data: bytes, deadline: float | None) -> bytes:
        """Pass on one line, and then more until `deadline`. Returns what is left, which must be read next."""
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            if start and deadline and time.monotonic() > deadline:
                return data[start:]
            line, start = data[start:end], end + 1
            if self.partial_bytes or len(line) > self.max_line_bytes:
                self._keep(line)
                if self.partial_bytes > self.max_line_bytes:
                    self._reader.long_line_ended(self._long_start, self._long_end)
                line = b"".join(self._partial)
                self._partial, self.partial_bytes = [], 0
            if line:
                self._reader.line_received(line)
        if start < len(data):
            self._keep(data[start:])
        return b""

    def _keep(self, piece: bytes) -> None:
        was_within_limit = self.partial_bytes <= self.max_line_bytes
        self.partial_bytes += len(piece)
        if self.partial_bytes <= self.max_line_bytes:
            self._partial.append(piece)
        elif was_within_limit:
            start, self._partial = b"".join([*self._partial, piece]), []
            self._long_start, self._long_end = start[:EDGE_BYTES], start[-EDGE_BYTES:]
            self._reader.line_too_long(start)
        else:
            self._long_end = (self._long_end + piece[-EDGE_BYTES:])[-EDGE_BYTES:]

    def send(self, message: Any) -> None:
        line = self._encoder.encode_lines((message,))
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush_when_quiet, 1, _GATHERING_TURNS)
        self._unsent.append(line)
        self.sent_bytes += len(line)
        if len(line) > _GATHERED_LINE_BYTES:
            self.flush()

    def _flush_when_quiet(self, lines_before: int, turns_left: int) -> None:
        """While each turn of the loop adds lines, a few more turns share the write. A lone line does not wait."""
        if len(self._unsent) > lines_before and turns_left:
            asyncio.get_running_loop().call_soon(self._flush_when_quiet, len(self._unsent), turns_left - 1)
        else:
            self.flush()

    def flush(self) -> None:
        if self._unsent and not self.transport.is_closing():
            self.transport.write(b"".join(self._unsent))
        self._unsent.clear()
