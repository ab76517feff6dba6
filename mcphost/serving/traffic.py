"""What a request counts as in the rate limits."""

from collections.abc import Mapping

from mcphost.access.limits import Traffic
from mcphost.protocol.revisions import Dialect
from mcphost.protocol.tasks import TASK_METHODS
from mcphost.serving.exchange import Exchange

# What a client sends by itself to stay connected and informed. None stands for its answers, and for GET and DELETE.
_HOUSEKEEPING = frozenset(
    {None, "initialize", "server/discover", "ping", "logging/setLevel"}
    | {"tools/list", "resources/list", "resources/templates/list", "prompts/list"}
    | {"subscriptions/listen", "resources/subscribe", "resources/unsubscribe"}
)
_MOST_HOUSEKEEPING_BYTES = 64 * 2**10  # or the larger window would also buy ten times the parsing


def traffic_of(exchange: Exchange, headers: Mapping[str, str]) -> Traffic:
    message, is_client = exchange.message, exchange.dialect is not Dialect.PLAIN
    if message.method == "tools/call":
        return Traffic.CLIENT_TOOL_CALL if is_client and not message.defect else Traffic.TOOL_CALL
    if message.method == "initialize":  # it comes before the session, so only its Accept tells a client from a script
        is_client = is_client or "text/event-stream" in headers.get("accept", "")
    is_notification = message.id is None and message.method is not None
    is_light = not message.defect and message.size <= _MOST_HOUSEKEEPING_BYTES
    if is_light and exchange.dialect is Dialect.STATELESS and message.method in TASK_METHODS:
        return Traffic.POLLING
    is_housekeeping = is_client and is_light and (is_notification or message.method in _HOUSEKEEPING)
    return Traffic.HOUSEKEEPING if is_housekeeping else Traffic.REQUEST
