"""A call's progress and log messages, on their way to the client."""

from typing import Any

import msgspec

from mcphost.protocol.messages import notification
from mcphost.protocol.params import LOG_LEVELS
from mcphost.protocol.translate import translate_progress
from mcphost.redaction import HostSecrets
from mcphost.serving.exchange import Exchange


class _Progress(msgspec.Struct, omit_defaults=True):
    progress: int | float
    total: int | float | None = None
    message: str | None = None


def pass_on_progress(
    secrets: HostSecrets, exchange: Exchange, plugin: str, token: str | int | None, method: str, given: dict[str, Any]
) -> None:
    """The message is rebuilt from the members that MCP defines. Once the request has ended, it is dropped."""
    if method == "notifications/progress" and token is not None:
        try:
            report = msgspec.to_builtins(msgspec.convert(given, _Progress))
        except msgspec.ValidationError:
            return
        if "message" in report:
            report["message"] = secrets.hide_from_caller(plugin, report["message"])
        passed = translate_progress({"progressToken": token, **report}, exchange.revision)
    elif method == "notifications/message" and exchange.log_level:
        if given.get("level") not in LOG_LEVELS[LOG_LEVELS.index(exchange.log_level) :]:
            return
        data = secrets.hide_from_caller(plugin, given.get("data"))
        passed = {"level": given["level"], "logger": plugin, "data": data}
    else:
        return
    if exchange.outlet is not None:
        exchange.outlet.send(notification(method, passed), droppable=True)
