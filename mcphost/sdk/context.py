"""What a lifespan and a handler are given."""

import math
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partialmethod
from numbers import Integral
from pathlib import Path
from types import MappingProxyType
from typing import Any, Generic, Never, SupportsFloat, cast

import msgspec
from typing_extensions import TypeVar

from mcphost.protocol.accounts import Account
from mcphost.protocol.channel import OPERATOR_LOG, REQUEST_KEY, CallMeta, CallOrigin
from mcphost.protocol.params import LOG_LEVELS, LogLevel
from mcphost.protocol.principal import Principal
from mcphost.sdk.conversion.exact_json import to_json
from mcphost.sdk.errors import DeclarationError, printable

_SIGN_OF_LIFE_SECONDS = 0.1  # at least, between reports of progress that only the host hears

Notify = Callable[[str, dict[str, Any]], None]
SettingsT = TypeVar("SettingsT", default=Any, covariant=True)
LifespanT = TypeVar("LifespanT", default=Any, covariant=True)


def _plain_number(number: SupportsFloat) -> float:
    """A Decimal, a Fraction or a numpy number as one that JSON has."""
    if not math.isfinite(number):
        raise ValueError("progress must be finite")
    return int(number) if isinstance(number, Integral) else float(number)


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
class Setup(Generic[SettingsT]):
    """What a plugin has before any call: given to its lifespan."""

    settings: SettingsT
    data_dir: Path
    log: OperatorLog


@dataclass
class SharedState:
    """What the calls of one process share."""

    setup: Setup
    notify: Notify
    lifespan: Any = None


class Context(Generic[SettingsT, LifespanT]):
    """One call. A handler gets it by declaring a parameter of this type. Its methods work from any thread.

    `Context[Settings, State]` tells a type checker what `settings` and `lifespan` are.
    """

    answers: Mapping[str, dict[str, Any]] = MappingProxyType({})
    """After the handler returned InputRequired: the client's answer to each question, as MCP shapes it."""
    state: Any = None
    """After the handler returned InputRequired: the state that it gave."""
    cancelled: bool = False
    """The caller has gone or the time is up. Async handlers are also cancelled; sync ones should look here."""
    _quiet_until = 0.0

    def __init__(self, shared: SharedState, channel_id: int, meta: CallMeta, call: CallOrigin) -> None:
        self._shared = shared
        self._channel_id = channel_id
        self._meta = meta
        self._call = call

    @property
    def principal(self) -> Principal:
        return self._call.principal

    @property
    def account(self) -> Account:
        """The caller's own account at the service that the plugin calls. The host has had them connect it."""
        if self._call.account is None:
            raise DeclarationError('ctx.account needs auth = "per-user" in the plugin\'s configuration')
        return self._call.account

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
    def settings(self) -> SettingsT:
        return cast(SettingsT, self._shared.setup.settings)

    @property
    def data_dir(self) -> Path:
        return self._shared.setup.data_dir

    @property
    def lifespan(self) -> LifespanT:
        """What the plugin's lifespan yielded."""
        return cast(LifespanT, self._shared.lifespan)

    @property
    def log(self) -> OperatorLog:
        return OperatorLog(self._shared.notify, self.request_id)

    def progress(self, done: SupportsFloat, total: SupportsFloat | None = None, message: str | None = None) -> None:
        """Tell the client how far the call is, if it asked. That also starts a default timeout again."""
        done, total = _plain_number(done), None if total is None else _plain_number(total)
        if self._meta.progress_token is not None and not self.cancelled:
            message = None if message is None else printable(str(message))
            report = {"progressToken": self._meta.progress_token, "progress": done, "total": total, "message": message}
            self._shared.notify("notifications/progress", report)
        elif (now := time.monotonic()) >= self._quiet_until and not self.cancelled:
            self._quiet_until = now + _SIGN_OF_LIFE_SECONDS
            self._shared.notify("notifications/progress", {"progressToken": self._channel_id, "progress": done})

    def notify(self, message: Any, level: LogLevel = "info") -> None:
        """Send the client a log message (text or JSON), if it asked for this level."""
        if level not in LOG_LEVELS:
            raise ValueError(f"level must be one of {', '.join(LOG_LEVELS)}")
        wanted = self._meta.log_level
        if wanted and LOG_LEVELS.index(level) >= LOG_LEVELS.index(wanted) and not self.cancelled:
            params = {"level": level, "data": msgspec.Raw(to_json(message)), "_meta": {REQUEST_KEY: self._channel_id}}
            self._shared.notify("notifications/message", params)
