"""What a running call reports, gathered so that a flood of it costs the browser a few lines a second."""

from collections import deque
from typing import Any

import msgspec

from mcphost.protocol.errors import shorten
from mcphost.visible_text import visible

MAX_LINES = 50  # between two writes


class LiveReports:
    """The call's Outlet."""

    def __init__(self) -> None:
        self._progress: dict[str, Any] | None = None
        self._lines: deque[dict[str, Any]] = deque(maxlen=MAX_LINES)

    def open(self) -> None:
        """The stream is open already."""

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        if message["method"] == "notifications/progress":
            self._progress = message["params"]
        else:
            self._lines.append(message["params"])

    def take(self) -> dict[str, Any]:
        """What has come since the last time, as try.js reads it."""
        news: dict[str, Any] = {}
        if self._lines:
            news["lines"] = [f"{each['level']}: {_line(each['data'])}" for each in self._lines]
        if report := self._progress:
            text = _line(report.get("message") or "")
            news["progress"] = {"done": report["progress"], "total": report.get("total"), "text": text}
        self._progress = None
        self._lines.clear()
        return news


def _line(data: Any) -> str:
    return visible(shorten(data if isinstance(data, str) else msgspec.json.encode(data).decode(), 500))
