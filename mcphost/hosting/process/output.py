"""What a plugin prints and logs, passed to the host's log at a bounded rate."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from mcphost.allowance import Allowance
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.links.pacing import TURN_SECONDS, Pacer
from mcphost.hosting.process.sandbox_plan import denial_hint
from mcphost.logs import Log
from mcphost.protocol.channel import LineChannel
from mcphost.protocol.errors import shorten

MAX_LINE_BYTES = 8192
SEARCHED_BYTES = 2 * MAX_LINE_BYTES  # Secrets are hidden before a line is cut, so that one across the cut is found.
LAST_LINES = 30
# Past this, lines are dropped. Each counts as its length and the rest of a log record.
LOGGED_BYTES_PER_SECOND, LOGGED_BURST_BYTES, RECORD_BYTES = 2**19, 2**21, 200
# Past this, the process is killed. Each line counts a little extra, since each is a system call.
FLOOD_BYTES_PER_SECOND, FLOOD_BURST_BYTES, FLOOD_LINE_BYTES = 4 * 2**20, 32 * 2**20, 32


class PluginOutput(LineChannel):
    """Reads a process's stdout and stderr."""

    def __init__(self, spec: PluginSpec, log: Log, on_flood: Callable[[str], None]) -> None:
        super().__init__(SEARCHED_BYTES)
        self.closed = asyncio.get_running_loop().create_future()
        self._pacer = Pacer(self._read)
        self._spec = spec
        self._log = log
        self._on_flood = on_flood
        self._printed = Allowance(FLOOD_BYTES_PER_SECOND, FLOOD_BURST_BYTES)
        self._logged = Allowance(LOGGED_BYTES_PER_SECOND, LOGGED_BURST_BYTES)
        self._drops_until = 0.0
        self._is_skipping = False
        self._tail = b""

    @property
    def last_words(self) -> str:
        """The end of the output, whether it was logged or dropped."""
        text: str = self._log.secrets.hide_from_operator(self._tail.decode(errors="replace"), self._spec.name)
        lines = text[-MAX_LINE_BYTES:].splitlines()
        whole = lines[1:] if len(text) > MAX_LINE_BYTES or len(self._tail) == SEARCHED_BYTES else lines
        return "\n".join(whole[-LAST_LINES:]).rstrip()

    def data_received(self, data: bytes) -> None:
        self._tail = (self._tail + data[-SEARCHED_BYTES:])[-SEARCHED_BYTES:]
        if self._printed.spend(len(data) + FLOOD_LINE_BYTES * data.count(b"\n")) > 0:
            self.transport.close()
            self._on_flood("flooded its output")
        else:
            self._read(data)

    def _read(self, data: bytes) -> None:
        began, now = time.thread_time(), time.monotonic()
        self._is_skipping = now < self._drops_until
        if self._is_skipping:
            data = data[max(0, data.rfind(b"\n")) :]
        left_over = self.read_until(data, now + TURN_SECONDS)
        self._pacer.charge(self.transport, time.thread_time() - began, left_over)

    def connection_lost(self, exc: Exception | None) -> None:
        super().data_received(b"\n")
        self.closed.set_result(None)

    def line_received(self, line: bytes) -> None:
        if not self._is_skipping:
            text = self.cut(line[:SEARCHED_BYTES].decode(errors="replace"))[:MAX_LINE_BYTES].rstrip()
            self.record("info", "plugin_output", len(text), line=text, **denial_hint(self._spec.config, text))

    def line_too_long(self, start: bytes) -> None:
        self.line_received(start)

    def cut(self, text: str) -> str:
        """`text` shortened to the line limit, with no piece of a secret left at the cut."""
        if len(text) <= MAX_LINE_BYTES:
            return text
        searched = self._log.secrets.hide_from_operator(shorten(text, SEARCHED_BYTES), self._spec.name)
        return shorten(searched, MAX_LINE_BYTES)

    def record(self, level: str, event: str, size: int, **fields: Any) -> None:
        if (now := time.monotonic()) < self._drops_until:
            self._is_skipping = True
        elif self._logged.spend(size + RECORD_BYTES) > 0:
            self._drops_until = now + 1
            self._log.warning("plugin_output_dropped", plugin=self._spec.name, seconds=1)
        else:
            write = {"debug": self._log.debug, "info": self._log.info, "warning": self._log.warning}
            write.get(level, self._log.error)(event, plugin=self._spec.name, **fields)
