"""The channel to an existing stdio MCP server, of either era."""

import asyncio
from typing import Any

import msgspec

from mcphost.config import PluginConfig
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.command_stream import ForgivingLink
from mcphost.hosting.links.command_survey import SURVEY_METHODS, ServerError, Survey, without_private_meta
from mcphost.hosting.links.link import LinkOwner, Observer, PluginError, PluginMessage
from mcphost.hosting.links.upstream import Upstream
from mcphost.protocol.channel import CallMeta
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.json_size import is_too_deep
from mcphost.protocol.messages import notification

EXIT_SECONDS = 2
_LISTS = ("tools", "resources", "prompts")
_NO_SUCH_RESOURCE = (-32002, -32602)
_MISSING_CAPABILITY = -32021


class CommandLink(ForgivingLink):
    answers_cancelled_calls = False
    quiet_seconds = 30  # some servers log each ping

    def __init__(self, owner: LinkOwner, max_result_bytes: int, config: PluginConfig, upstream: Upstream) -> None:
        super().__init__(owner, max_result_bytes)
        # Many servers answer one request at a time.
        self.unresponsive_seconds = max(self.unresponsive_seconds, config.timeout_seconds)
        self._passes_errors = config.pass_errors
        self._upstream = upstream
        self._survey = Survey(self, upstream, config.command)
        self._subscriptions: dict[str, int] = {}  # each URI, and the id of the request for it
        self._has_closed_input = False

    async def describe(self, timeout: float) -> bytes:
        survey = self._survey
        if survey.capabilities is None:
            await survey.greet(timeout)
            changing = {f"{group}ListChanged": True for group in _LISTS if survey.offers(group, "listChanged")}
            if changing and survey.is_stateless:
                self._send_unawaited("subscriptions/listen", notifications=changing)
        return await survey.manifest(timeout)

    async def start(self, timeout: float) -> None:
        if self._has_closed_input or self.closed.done():
            raise PluginFailure("the process has ended")
        if self._survey.offers("resources", "subscribe"):
            self._upstream.attach(self)

    async def stop(self, timeout: float) -> None:
        """The end of its input is how a server is told to clean up and exit."""
        self._has_closed_input = True
        if not self.transport.is_closing():
            self.flush()
            self.transport.write_eof()
            await asyncio.wait([self.closed], timeout=min(timeout, EXIT_SECONDS))

    def send(self, message: Any) -> None:
        if not self._has_closed_input:
            super().send(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._upstream.detach(self)
        super().connection_lost(exc)

    def heartbeat(self) -> dict[str, Any]:
        if self._survey.is_stateless:
            return {"method": "server/discover", "params": self._survey.params()}
        # One that ignored the probe may ignore a ping too.
        lists = [f"{group}/list" for group in _LISTS if self._survey.skips_probe and self._survey.offers(group)]
        return {"method": lists[0] if lists else "ping", "params": {}}

    def subscribe(self, uri: str) -> None:
        if self._survey.is_stateless:
            wanted = {"resourceSubscriptions": [uri]}
            self._subscriptions[uri] = self._send_unawaited("subscriptions/listen", notifications=wanted)
        else:
            self._send_unawaited("resources/subscribe", uri=uri)

    def unsubscribe(self, uri: str) -> None:
        if self._survey.is_stateless:
            self.send(notification("notifications/cancelled", {"requestId": self._subscriptions.pop(uri)}))
        else:
            self._send_unawaited("resources/unsubscribe", uri=uri)

    def _send_unawaited(self, method: str, **params: Any) -> int:
        self._last_id += 1
        self.send({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": self._survey.params(**params)})
        return self._last_id

    def call(
        self, method: str, params: dict[str, Any], meta: CallMeta, timeout: float, observer: Observer | None
    ) -> asyncio.Future[msgspec.Raw]:
        if method == "completion/complete" and not self._survey.offers("completions"):
            nothing = self._loop.create_future()
            nothing.set_result(msgspec.Raw(b'{"completion":{"values":[]}}'))
            return nothing
        answers, state = params.pop("inputResponses", None), params.pop("requestState", None)
        if method == "resources/read":
            params.pop("arguments", None)
        if not self._survey.is_stateless:
            if meta.progress_token is not None:
                params["_meta"] = {"progressToken": self._last_id + 1}
            return self.request(method, params, timeout, observer)
        if answers:
            params["inputResponses"] = without_private_meta(answers)
        if state is not None:
            params["requestState"] = state
        # On stdio a log message does not say which call it belongs to, so none can go to a caller.
        meta.call, meta.log_level = None, "info" if self._survey.offers("logging") else None
        return super().call(method, params, meta, timeout, observer)

    def exception_for(self, error: PluginError, method: str) -> Exception:
        if method == "resources/read" and error.code in _NO_SUCH_RESOURCE:
            return Refusal(Fault.UNKNOWN_RESOURCE, "Resource not found")
        if method in SURVEY_METHODS:
            return ServerError(method, error)
        if error.code == _MISSING_CAPABILITY and self._survey.is_stateless:
            return _missing_capability(error.data)
        return Refusal(Fault.DECLINED, error.message) if self._passes_errors else ServerError(method, error)

    def unprompted(self, message: PluginMessage) -> None:
        """Only what MCP defines is heard: the host's own notices and fields mean nothing from a server."""
        params = message.params if isinstance(message.params, dict) and not is_too_deep(message.params) else {}
        method = str(message.method)
        if message.id is not None:
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            self.send({"jsonrpc": "2.0", "id": message.id, **({"result": {}} if method == "ping" else unknown)})
        elif method == "notifications/progress" and type(params.get("progressToken")) is int:
            super().unprompted(message)
        elif method == "notifications/message":
            self.tell_operator(params.get("level"), params.get("data"))
        elif method == "notifications/resources/updated":
            self._owner.notified(method, {"uri": params.get("uri")})
        elif method in (f"notifications/{group}/list_changed" for group in _LISTS):
            self._owner.notified(method, {})


def _missing_capability(data: Any) -> Refusal:
    """Rebuilt from known names, so that it needs no masking."""
    given = data.get("requiredCapabilities") if isinstance(data, dict) else None
    names = [name for name in ("elicitation", "sampling", "roots") if isinstance(given, dict) and name in given]
    message = f"This needs a client that supports {' and '.join(names) or 'more than this one does'}"
    return Refusal(Fault.MISSING_CAPABILITY, message, {"requiredCapabilities": {name: {} for name in names}})
