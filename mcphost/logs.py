"""The log: JSON lines, or readable text on a terminal. A thread writes it, so a stalled reader stalls no call."""

import contextlib
import logging
import os
import re
import secrets
import select
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from mcphost.redaction import HostSecrets, without_own_secrets

MAX_BACKLOG_BYTES = 16 * 2**20
_GATHER_SECONDS = 0.02
_KEPT_LINES, _KEPT_LINE_BYTES = 100, 1000  # of each plugin's output, for the console
_ENCODER = msgspec.json.Encoder(enc_hook=str)
_NAMING_FIELDS = ("event", "plugin", "incident")
_PLUGINS_FIELDS = ("line", "message", "fields", "exception", "traceback", "diff")  # These quote the line's plugin.


def write_to_stderr(data: bytes) -> None:
    if os.isatty(2):
        render = structlog.dev.ConsoleRenderer(sort_keys=False, repr_native_str=True, pad_event_to=16)
        data = "".join(_readable(render, msgspec.json.decode(line)) for line in data.splitlines()).encode()
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(2, view) :]
        except BlockingIOError:  # whoever shares the descriptor may have made it non-blocking
            select.select([], [2], [])


def _readable(render: structlog.dev.ConsoleRenderer, record: dict[str, Any]) -> str:
    trace = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", record.pop("traceback", None) or "")
    present = {key: value for key, value in record.items() if value is not None}
    return render(None, "", present) + "\n" + "".join(f"    {line}\n" for line in trace.splitlines())


class _Backlog:
    """structlog's sink. The loop adds lines and the thread takes them, so each counter has one writer."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._lines: deque[bytes] = deque()
        self._added_bytes = self._taken_bytes = self._dropped = 0
        self._has_lines = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def add(self, line: bytes, limit: int = MAX_BACKLOG_BYTES // 2) -> None:
        """Routine lines stop at half the limit, which leaves room for incidents."""
        if self._added_bytes - self._taken_bytes > limit:
            self._dropped += 1
            return
        self._added_bytes += len(line)
        self._lines.append(line)
        if not self._has_lines.is_set():
            self._has_lines.set()

    debug = info = warning = add

    def error(self, line: bytes) -> None:
        self.add(line, MAX_BACKLOG_BYTES)

    def close(self) -> None:
        self._is_closing = True
        self._has_lines.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        reported = 0
        while self._lines or not self._is_closing:
            if not self._is_closing:
                self._has_lines.wait()
                time.sleep(_GATHER_SECONDS)
                self._has_lines.clear()
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            size = sum(map(len, lines))
            if lost := self._dropped - reported:
                reported += lost
                lines.append(_render(None, "warning", {"count": lost, "event": "log_lines_dropped"}))
            data = without_own_secrets(b"\n".join([*lines, b""]))
            with contextlib.suppress(Exception):  # a full disk or a closed pipe: there is nowhere to say so
                self._write(data)
            self._taken_bytes += size


def _render(_: Any, level: str, record: EventDict) -> bytes:
    """The level, the time and the JSON. A lone surrogate must not cost the line."""
    record["level"], record["timestamp"] = level, datetime.now(UTC)
    try:
        return _ENCODER.encode(record)
    except UnicodeError:
        return msgspec.json.encode({key: str(value).encode(errors="replace").decode() for key, value in record.items()})


class RequestLine(msgspec.Struct):
    """The line that every request gets. As one object it goes through structlog in half the time of its fields."""

    request_id: str
    caller: str | None
    address: str
    outcome: str
    duration_ms: float
    method: str | None = None
    plugin: str | None = None
    item: str | None = None
    trace_id: str | msgspec.UnsetType | None = msgspec.UNSET
    event: str = "request"
    level: str = "info"
    timestamp: datetime = msgspec.field(default_factory=partial(datetime.now, UTC))


def _members_of(line: RequestLine) -> dict[str, Any]:
    return {name: value for name, value in msgspec.structs.asdict(line).items() if value is not msgspec.UNSET}


def _render_request(_: Any, level: str, record: EventDict) -> bytes:
    try:
        return _ENCODER.encode(record["event"])
    except UnicodeError:
        return _render(_, level, _members_of(record["event"]))


class OutputLine(msgspec.Struct):
    """What a plugin has printed or logged."""

    time: float
    level: str
    text: str


class Log:
    """A structlog logger of one host's own, which ignores any global configuration of structlog."""

    def __init__(self, write: Callable[[bytes], None] = write_to_stderr) -> None:
        """`write` is called on the log's thread, with whole JSON lines."""
        self.secrets = HostSecrets()
        self._backlog = _Backlog(write)
        logger = self._logger_with(self._hide_secrets, self._keep_output, _render)
        self.recent_output: dict[str, deque[OutputLine]] = {}  # by plugin
        # A request's own line holds no text of a plugin's, so no time is spent searching it for secrets.
        self.request_line: Callable[[Any], Any] = self._logger_with(_render_request).info
        self.debug, self.info, self.warning, self.error = logger.debug, logger.info, logger.warning, logger.error
        self.bind = logger.bind
        self.incident_readers: list[Callable[[bytes], None]] = []  # Each is given every incident's line.
        self._incident_line = self._logger_with(self._hide_secrets, _render, self._share_incident).error

    def _logger_with(self, *processors: Processor) -> FilteringBoundLogger:
        wrapper = structlog.make_filtering_bound_logger(logging.DEBUG)
        logger: FilteringBoundLogger = structlog.wrap_logger(self._backlog, processors, wrapper, dict).bind()
        return logger

    def incident(self, **fields: Any) -> str:
        """Record a failure whole, and return the id that is all a client learns of it."""
        identifier = secrets.token_hex(8)
        self._incident_line("incident", incident=identifier, **fields)
        return identifier

    def _share_incident(self, _: Any, level: str, line: Any) -> Any:
        for read in self.incident_readers:
            read(without_own_secrets(line))
        return line

    def _keep_output(self, _: Any, level: str, record: EventDict) -> EventDict:
        if record["event"] in ("plugin_output", "plugin_log", "tool_refused"):
            text = str(record.get("line", record.get("message"))).encode(errors="replace")
            if record["event"] == "tool_refused":  # Its caller was given only the request's id.
                text = b"refused request %b: %b" % (record["request_id"].encode(), text)
            text += b" " + _ENCODER.encode(record["fields"]) if record.get("fields") else b""
            kept = without_own_secrets(text)[:_KEPT_LINE_BYTES].decode(errors="ignore")
            lines = self.recent_output.setdefault(record["plugin"], deque(maxlen=_KEPT_LINES))
            lines.append(OutputLine(time.time(), level, kept))
        return record

    def hide(self, secret: str) -> None:
        """Keep `secret` out of every later line."""
        self.secrets.add(secret)

    def _hide_secrets(self, _: Any, level: str, record: EventDict) -> EventDict:
        """This comes before the encoding, so that no secret can be mistaken for a part of the JSON."""
        hide, plugin = self.secrets.hide_from_operator, record.get("plugin")
        return {
            key: value if key in _NAMING_FIELDS else hide(value, plugin if key in _PLUGINS_FIELDS else None)
            for key, value in record.items()
        }

    def close(self) -> None:
        """Write what is waiting, unless the reader has stalled."""
        self._backlog.close()


class LibraryLogHandler(logging.Handler):
    """Passes on what libraries log through the standard library."""

    def __init__(self, log: Log) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
        write = self._log.error if record.levelno >= logging.ERROR else self._log.warning
        write("library", logger=record.name, message=record.getMessage(), traceback=trace)
