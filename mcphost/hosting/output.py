"""What a plugin prints and logs, passed to the host's log at a bounded rate."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from mcphost.logs import Log
from mcphost.protocol.channel import LineChannel

MAX_LINE_BYTES = 8192
LINES_PER_SECOND = 500
FLOOD_BYTES_PER_SECOND = 2**20


def denial_hint(text: str | None) -> dict[str, str]:
    """A log field for text that looks like the sandbox's doing."""
    if text and any(sign in text for sign in ("Permission denied", "EACCES", "readonly database", "unable to open")):
        return {"hint": "if the sandbox denied this, see write, network and sandbox in the plugin's configuration"}
    return {}


class PluginOutput(LineChannel):
    """Reads a process's stdout and stderr."""

    def __init__(self, plugin: str, log: Log, on_flood: Callable[[str], None]) -> None:
        super().__init__(MAX_LINE_BYTES)
        self.closed = asyncio.get_running_loop().create_future()
        self.last_lines: deque[str] = deque(maxlen=30)
        self._plugin = plugin
        self._log = log
        self._on_flood = on_flood
        self._second_ends = 0.0
        self._lines = self._bytes = 0

    def data_received(self, data: bytes) -> None:
        self._turn_second()
        self._bytes += len(data)
        if self._bytes > FLOOD_BYTES_PER_SECOND:
            self.transport.close()
            self._on_flood("flooded its output")
        elif self._lines <= LINES_PER_SECOND:
            super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().data_received(b"\n")
        self.closed.set_result(None)

    def line_received(self, line: bytes) -> None:
        if self._lines <= LINES_PER_SECOND:
            self.last_lines.append(text := line[:MAX_LINE_BYTES].decode(errors="replace").rstrip())
            self.record("info", "plugin_output", line=text, **denial_hint(text))

    def line_too_long(self, start: bytes) -> None:
        self.line_received(start)

    def record(self, level: str, event: str, **fields: Any) -> None:
        self._turn_second()
        self._lines += 1
        if self._lines <= LINES_PER_SECOND:
            write = {"debug": self._log.debug, "info": self._log.info, "warning": self._log.warning}
            write.get(level, self._log.error)(event, plugin=self._plugin, **fields)
        elif self._lines == LINES_PER_SECOND + 1:
            self._log.warning("plugin_output_dropped", plugin=self._plugin, limit=f"{LINES_PER_SECOND} lines a second")

    def _turn_second(self) -> None:
        if (now := time.monotonic()) >= self._second_ends:
            self._second_ends, self._lines, self._bytes = now + 1, 0, 0
