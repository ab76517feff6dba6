"""A call's progress and log messages, on their way to the client."""

import math
from typing import Any

import msgspec

from mcphost.protocol.messages import notification
from mcphost.protocol.params import LOG_LEVELS
from mcphost.protocol.translate import translate_progress
from mcphost.redaction import HostSecrets, Redactor
from mcphost.serving.exchange import Exchange


class _Progress(msgspec.Struct, omit_defaults=True):
    progress: int | float
    total: int | float | None = None
    message: str | None = None


class CallReports(msgspec.Struct):
    secrets: HostSecrets
    redactor: Redactor | None  # of the caller's own account
    exchange: Exchange
    plugin: str
    progress_token: str | int | None
    progress: float = -math.inf

    def pass_on(self, method: str, given: dict[str, Any]) -> None:
        """The message is rebuilt from the members that MCP defines. Once the request has ended, it is dropped."""
        passed = self._progress(given) if method == "notifications/progress" else None
        passed = self._log_message(given) if method == "notifications/message" else passed
        if passed and self.exchange.outlet is not None:
            self.exchange.outlet.send(notification(method, passed), droppable=True)

    def _progress(self, given: dict[str, Any]) -> dict[str, Any] | None:
        try:
            report = msgspec.convert(given, _Progress)
        except msgspec.ValidationError:
            return None
        if self.progress_token is None or report.progress <= self.progress:  # MCP says that it must increase.
            return None
        self.progress = report.progress
        report.message = self._hide(report.message)
        members = {"progressToken": self.progress_token, **msgspec.to_builtins(report)}
        return translate_progress(members, self.exchange.revision)

    def _log_message(self, given: dict[str, Any]) -> dict[str, Any] | None:
        wanted = self.exchange.log_level
        if not wanted or given.get("level") not in LOG_LEVELS[LOG_LEVELS.index(wanted) :]:
            return None
        return {"level": given["level"], "logger": self.plugin, "data": self._hide(given.get("data"))}

    def _hide(self, value: Any) -> Any:
        value = self.secrets.hide_from_caller(self.plugin, value)
        return self.redactor.hide(value) if self.redactor else value
