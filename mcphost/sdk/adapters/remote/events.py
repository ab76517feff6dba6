"""Parsing server-sent events, without I/O and in bounded memory."""

import codecs

from msgspec import Struct

from mcphost.protocol.channel import EDGE_BYTES

_LONGEST_ID = 4096  # It comes back in a header.


class ServerEvent(Struct):
    name: bytes
    data: bytes
    is_cut: bool = False  # whether it was too long, so that only its two ends are kept


class EventParser:
    """For one connection. `last_id` and `retry_seconds` say where and when to resume once that has ended."""

    def __init__(self, most_bytes: int, resumed: "EventParser | None" = None) -> None:
        self.last_id: str = resumed.last_id if resumed else ""
        self.retry_seconds: float | None = resumed.retry_seconds if resumed else None
        self.is_cutting = False  # whether the event that has not ended yet is too long
        self._most_bytes = most_bytes
        self._id = self.last_id  # It counts only once its event is whole.
        self._name = b""
        self._line = bytearray()
        self._data = bytearray()
        self._is_first_line = True
        self._follows_return = False

    def feed(self, piece: bytes) -> list[ServerEvent]:
        """The events that `piece` completes. Those with no data are left out."""
        events = []
        lines = (piece.removeprefix(b"\n") if self._follows_return else piece).splitlines(keepends=True)
        self._follows_return = piece.endswith(b"\r")
        for part in lines:
            self._line += (text := part.rstrip(b"\r\n"))
            if len(self._line) + len(self._data) > self._most_bytes:
                self.is_cutting = True
                del self._line[2 * EDGE_BYTES : -EDGE_BYTES], self._data[EDGE_BYTES:-EDGE_BYTES]
            if len(text) < len(part) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> ServerEvent | None:
        line, self._line = self._line, bytearray()
        if self._is_first_line:
            line, self._is_first_line = line.removeprefix(codecs.BOM_UTF8), False
        if not line:
            event = ServerEvent(self._name or b"message", bytes(self._data[:-1]), self.is_cutting)
            self.last_id, self._name, self._data, self.is_cutting = self._id, b"", bytearray(), False
            return event if event.data else None
        field, _, value = line.partition(b":")
        if value.startswith(b" "):
            del value[0]
        if field == b"data":
            self._data += value
            self._data += b"\n"
        elif field == b"event":
            self._name = bytes(value)
        elif field == b"id" and len(value) <= _LONGEST_ID and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
        return None
