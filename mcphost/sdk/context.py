"""What a lifespan and a handler are given."""

import math
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
from types import MappingProxyType
from typing import Any, Never

import msgspec

from mcphost.protocol.channel import OPERATOR_LOG, REQUEST_KEY, CallMeta, CallOrigin
from mcphost.protocol.params import LOG_LEVELS, LogLevel
from mcphost.protocol.principal import Principal
from mcphost.sdk.conversion.exact_json import to_json
from mcphost.sdk.errors import printable

Notify = Callable[[str, dict[str, Any]], None]


def _loggable(value: Any) -> Any:
    """Logging never fails a call."""
    try:
        return msgspec.Raw(to_json(value))
    except (TypeError, ValueError):
        return printable(value if isinstance(value, str) else repr(value))


class OperatorLog:
    """Writes to the host's log, under the plugin's name. Clients see none of it."""

    def __init__(self, notify: Notify, request_id: str | None = None) -> None:
        self._notify = notify
        self._request_id = request_id

    def _write(self, level: str, event: str, /, *unnamed: Never, **fields: Any) -> None:
        if unnamed:
            raise TypeError(f'the log does no % formatting: use named fields, as in log.{level}("got", count=1)')
        details = {name: _loggable(value) for name, value in fields.items()}
        record = {"level": level, "message": printable(str(event)), "fields": details, "request": self._request_id}
        self._notify(OPERATOR_LOG, record)

    debug = partialmethod(_write, "debug")
    info = partialmethod(_write, "info")
    warning = partialmethod(_write, "warning")
    error = partialmethod(_write, "error")

    def exception(self, event: str, /, *unnamed: Never, **fields: Any) -> None:
        """Log an error with the traceback of the exception being handled."""
        trace = "".join(traceback.format_exception(sys.exception()))
        self._write("error", event, *unnamed, **{"traceback": trace, **fields})


@dataclass
class Setup:
    """What a plugin has before any call: given to its lifespan."""

    settings: Any
    data_dir: Path
    log: OperatorLog


@dataclass
class SharedState:
    """What the calls of one process share."""

    setup: Setup
    notify: Notify
    lifespan: Any = None


class Context:
    """One call. A handler gets it by declaring a parameter of this type. Its methods work from any thread."""

    answers: Mapping[str, dict[str, Any]] = MappingProxyType({})
    """After the handler returned InputRequired: the client's answer to each question, as MCP shapes it."""
    state: Any = None
    """After the handler returned InputRequired: the state that it gave."""
    cancelled: bool = False
    """The caller has gone or the time is up. Async handlers are also cancelled; sync ones should look here."""

    def __init__(self, shared: SharedState, channel_id: int, meta: CallMeta, call: CallOrigin) -> None:
        self._shared = shared
        self._channel_id = channel_id
        self._meta = meta
        self._call = call

    @property
    def principal(self) -> Principal:
        return self._call.principal

    @property
    def request_id(self) -> str:
        """The id of this call in the host's log."""
        return self._call.request_id

    @property
    def address(self) -> str:
        return self._call.address

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers that `server.pass_headers` allows, by lower-case name."""
        return self._call.headers or {}

    @property
    def client_capabilities(self) -> Mapping[str, Any]:
        return self._meta.capabilities

    @property
    def settings(self) -> Any:
        return self._shared.setup.settings

    @property
    def data_dir(self) -> Path:
        return self._shared.setup.data_dir

    @property
    def lifespan(self) -> Any:
        """What the plugin's lifespan yielded."""
        return self._shared.lifespan

    @property
    def log(self) -> OperatorLog:
        return OperatorLog(self._shared.notify, self.request_id)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the client how far the call is, if it asked."""
        if not math.isfinite(done) or not math.isfinite(total or 0):
            raise ValueError("progress must be finite")
        if self._meta.progress_token is not None and not self.cancelled:
            report = {"progressToken": self._meta.progress_token, "progress": done, "total": total, "message": message}
            self._shared.notify("notifications/progress", report)

    def notify(self, message: Any, level: LogLevel = "info") -> None:
        """Send the client a log message (text or JSON), if it asked for this level."""
        if level not in LOG_LEVELS:
            raise ValueError(f"level must be one of {', '.join(LOG_LEVELS)}")
        wanted = self._meta.log_level
        if wanted and LOG_LEVELS.index(level) >= LOG_LEVELS.index(wanted) and not self.cancelled:
            params = {"level": level, "data": msgspec.Raw(to_json(message)), "_meta": {REQUEST_KEY: self._channel_id}}
            self._shared.notify("notifications/message", params)
