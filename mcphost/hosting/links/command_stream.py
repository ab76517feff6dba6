"""Reading another program's stdout: it may print, answer with what is not JSON-RPC, or say too much."""

import io
import re
from typing import Any

import msgspec

from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.link import Link
from mcphost.protocol.channel import OPERATOR_LOG

_EDGE_BYTES = 200
_ID_FIRST = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"method")')
_ID_LAST = re.compile(rb'[,{]\s*"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')


class ForgivingLink(Link):
    """A line that cannot be used fails the call that it answers, if any, and no other."""

    _skipped_start: bytes | None = None
    _line_end = b""

    def data_received(self, data: bytes) -> None:
        if self._partial_bytes + len(data) <= self.max_line_bytes:
            self._line_end = (self._line_end + data[-_EDGE_BYTES:])[-_EDGE_BYTES:]
            super().data_received(data)
            return
        for piece in io.BytesIO(data):  # a line at a time, to see how the long one ends
            super().data_received(piece)
            self._line_end = (self._line_end + piece[-_EDGE_BYTES:])[-_EDGE_BYTES:]
            if self._skipped_start is not None and piece.endswith(b"\n"):
                start, self._skipped_start = self._skipped_start, None
                cause = f"sent more than max_result_bytes ({self.max_line_bytes}) in one message"
                if not self._fail_call(start, self._line_end, cause):
                    self.tell_operator("warning", cause)

    def line_too_long(self, start: bytes) -> None:
        self._skipped_start = start[:_EDGE_BYTES]  # its id may come last

    def garbage_received(self, line: bytes) -> None:
        text = line.decode(errors="replace").strip()
        if text and not self._fail_call(line, line[-_EDGE_BYTES:], "answered with what is not valid JSON-RPC"):
            self.tell_operator("info", text)

    def _fail_call(self, start: bytes, end: bytes, cause: str) -> bool:
        found = _ID_FIRST.match(start) or _ID_LAST.search(end)
        pending = self.pending.pop(int(found[1]), None) if found else None
        if pending and not pending.future.done():
            pending.future.set_exception(PluginFailure(cause))
        return pending is not None

    def tell_operator(self, level: Any, message: Any) -> None:
        text = message if isinstance(message, str) else msgspec.json.encode(message).decode()
        self._owner.notified(OPERATOR_LOG, {"level": level, "message": text})
