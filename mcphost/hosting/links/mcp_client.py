"""What the host says to an existing MCP server, of either era: a command, or one behind a bridge.

A bridge is mcphost's own code in the plugin process. So it is told who calls, and is believed when it says which call
a message belongs to, or whether an error is for the caller.
"""

import asyncio
from typing import Any

import msgspec

from mcphost.background import TaskSet
from mcphost.config import PluginConfig
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.line_rescue import UNKNOWN_METHOD
from mcphost.hosting.links.link import MAX_UNSENT_BYTES, LinkClient, Observer, PluginLink
from mcphost.hosting.links.parked_calls import QUESTION_METHODS, ServerQuestion, is_parked
from mcphost.hosting.links.replies import PluginError
from mcphost.hosting.links.sdk_client import exception_by_fault
from mcphost.hosting.links.server_listens import OpenListen, ServerListens
from mcphost.hosting.links.server_memory import ServerMemory
from mcphost.hosting.links.server_profile import PROFILE_METHODS, ServerError, ServerProfile
from mcphost.hosting.links.time_limit import TimeLimit
from mcphost.protocol.accounts import LISTING_ACCOUNT
from mcphost.protocol.bridging import CALL_KEY, CALLER_CAPABILITIES_KEY
from mcphost.protocol.channel import FAULT_KEY, REQUEST_KEY, CallMeta
from mcphost.protocol.errors import Fault, Refusal
from mcphost.protocol.revisions import CLIENT_KEY, SERVER_INFO
from mcphost.protocol.tasks import without_tasks
from mcphost.protocol.translate import without_private_meta
from mcphost.protocol.upstream import SERVER_CHANGED

EXIT_SECONDS = 2
MAX_LOOKUPS = 16
_LISTS = ("tools", "resources", "prompts")
_NO_SUCH_RESOURCE = (-32002, -32602)
_MISSING_CAPABILITY = Fault.MISSING_CAPABILITY.code


class McpClient(LinkClient):
    answers_cancelled_calls = False
    forgives_bad_lines = True  # many servers print to their stdout
    quiet_seconds = 30  # some servers log each ping

    def __init__(
        self, link: PluginLink, config: PluginConfig, memory: ServerMemory, *, is_bridged: bool = False
    ) -> None:
        # Many servers answer one request at a time, so a heartbeat may wait behind a whole call.
        self.unresponsive_seconds = max(self.unresponsive_seconds, config.timeout_seconds)
        self._link = link
        self._is_bridged = is_bridged
        self._config = config
        self._lookups = TaskSet()
        self._memory = memory
        self._server = ServerProfile(link, memory, None if is_bridged else config.command, config.era)
        self._listens = ServerListens(link)
        self._subscriptions: dict[str, OpenListen] = {}  # by URI
        link.closed.add_done_callback(lambda _: memory.detach(self._set_subscribed))

    async def describe(self, timeout: float) -> bytes:
        server = self._server
        if server.capabilities is None:
            await server.greet(timeout)
            changing = {f"{group}ListChanged": True for group in _LISTS if server.offers(group, "listChanged")}
            if changing and server.is_stateless:
                self._listens.open(server.params(notifications=changing), self._read_lists_again)
            if self._is_bridged and not server.is_stateless and server.offers("logging"):
                self._link.request_unawaited("logging/setLevel", {"level": "debug"})  # Each caller has its own level.
        return await server.manifest(timeout)

    def _read_lists_again(self) -> None:
        """They may have changed while the host was not listening."""
        self._link.on_notice("notifications/tools/list_changed", {})

    async def configure(self, settings: dict[str, Any], timeout: float) -> None:
        """A server takes arguments and environment variables, not settings."""

    async def start(self, timeout: float) -> None:
        if self._link.has_closed_input or self._link.closed.done():
            raise PluginFailure("the process has ended")
        # A subscription is shared by all who listen, so it could be made as nobody's account.
        if self._server.offers("resources", "subscribe") and not self._config.auth:
            self._memory.attach(self._set_subscribed)

    async def stop(self, timeout: float) -> None:
        """The end of its input is how a server is told to clean up and exit."""
        self._link.close_input()
        await asyncio.wait([self._link.closed], timeout=min(timeout, EXIT_SECONDS))

    def heartbeat(self) -> tuple[str, dict[str, Any]]:
        if self._server.is_stateless:
            return "server/discover", self._server.params()
        # One that ignored the probe may ignore a ping too.
        lists = [f"{group}/list" for group in _LISTS if self._server.skips_probe and self._server.offers(group)]
        return lists[0] if lists else "ping", {}

    def _set_subscribed(self, uri: str, is_wanted: bool) -> None:
        if not self._server.is_stateless:
            self._link.request_unawaited("resources/subscribe" if is_wanted else "resources/unsubscribe", {"uri": uri})
        elif is_wanted:
            params = self._server.params(notifications={"resourceSubscriptions": [uri]})
            self._subscriptions[uri] = self._listens.open(params)
        else:
            self._listens.close(self._subscriptions.pop(uri))

    def call(
        self,
        caller: str,
        method: str,
        params: dict[str, Any],
        meta: CallMeta,
        limit: TimeLimit,
        observer: Observer | None,
    ) -> asyncio.Future[msgspec.Raw]:
        if method == "completion/complete" and not self._server.offers("completions"):
            nothing = asyncio.get_running_loop().create_future()
            nothing.set_result(msgspec.Raw(b'{"completion":{"values":[]}}'))
            return nothing
        answers, state = params.pop("inputResponses", None), params.pop("requestState", None)
        if self._is_bridged and is_parked(state):
            return self._memory.parked.resume(state, caller, answers, observer)
        if method == "resources/read":
            params.pop("arguments", None)
        meta.capabilities = without_tasks(meta.capabilities)
        passed = dict((meta.call and meta.call.server_meta) or {})
        if self._is_bridged and meta.call:
            passed[CALL_KEY] = msgspec.structs.replace(meta.call, server_meta=None)
            passed[CALLER_CAPABILITIES_KEY] = meta.capabilities
        if meta.progress_token is not None or limit.with_progress:  # A server reports progress only if it is asked to.
            meta.progress_token = self._link.next_id
        if not self._server.is_stateless:
            passed.pop(CLIENT_KEY, None)  # It had the host's at `initialize`.
            if meta.progress_token is not None:
                passed["progressToken"] = meta.progress_token
            if passed:
                params["_meta"] = passed
            return self._link.request(method, params, limit.seconds, observer, caller, limit)
        if answers:
            params["inputResponses"] = without_private_meta(answers)
        if state is not None:
            params["requestState"] = state
        meta.call = None
        if not self._is_bridged:  # On stdio a log message does not say which call it belongs to, so no caller gets it.
            meta.log_level = "info" if self._server.offers("logging") else None
        params["_meta"] = {CLIENT_KEY: SERVER_INFO, **passed, **msgspec.to_builtins(meta)}
        return self._link.request(method, params, limit.seconds, observer, caller, limit)

    def exception_for(self, error: PluginError, method: str) -> Exception:
        if self._is_bridged and isinstance(error.data, dict) and FAULT_KEY in error.data:
            exception = exception_by_fault(error)
            is_for_nobody = method in PROFILE_METHODS and isinstance(exception, Refusal)
            return ServerError(method, error) if is_for_nobody else exception
        if method == "resources/read" and error.code in _NO_SUCH_RESOURCE:
            return Refusal(Fault.UNKNOWN_RESOURCE, "Resource not found")
        if method in PROFILE_METHODS:
            return ServerError(method, error)
        if error.code == _MISSING_CAPABILITY and (self._server.is_stateless or self._is_bridged):
            return _missing_capability(error.data)
        return ServerError(method, error)

    def unawaited_answered(self, request_id: int | str) -> None:
        self._listens.ended(request_id)

    async def _give_listing_account(self, request_id: int | str, refused: Any) -> None:
        assert self._memory.find_lister
        account = await self._memory.find_lister(self._config, refused if isinstance(refused, str) else None)
        self._link.send({"jsonrpc": "2.0", "id": request_id, "result": {"account": account}})

    def unprompted(self, method: str, params: dict[str, Any], request_id: int | str | None) -> None:
        """Only what MCP defines is heard: the host's own notices and fields mean nothing from a server."""
        meta = params.get("_meta") if self._is_bridged else None
        call_id = meta.pop(REQUEST_KEY, None) if isinstance(meta, dict) else None
        if request_id is not None:
            if self._link.unsent_bytes() >= MAX_UNSENT_BYTES:
                return  # It asks without reading, so the answers would pile up in the host.
            if method == LISTING_ACCOUNT and self._config.list_as and len(self._lookups) < MAX_LOOKUPS:
                self._lookups.start(self._give_listing_account(request_id, params.get("refused")))
                return
            if type(call_id) is int and method in QUESTION_METHODS:
                question = ServerQuestion(request_id, method, msgspec.Raw(msgspec.json.encode(params)))
                self._memory.parked.ask(self._link, call_id, question)
                return
            unknown = {"error": {"code": UNKNOWN_METHOD, "message": "Method not found"}}
            self._link.send({"jsonrpc": "2.0", "id": request_id, **({"result": {}} if method == "ping" else unknown)})
        elif method == "notifications/progress" and type(params.get("progressToken")) is int:
            self._link.tell_caller(params["progressToken"], method, params)
        elif method == "notifications/message" and type(call_id) is int:
            self._link.tell_caller(call_id, method, params)
        elif method == "notifications/cancelled" and type(params.get("requestId")) is int:
            self._listens.ended(params["requestId"])
        elif method == "notifications/message" and not self._config.list_as:  # Those are of a person's own session.
            self._link.tell_operator(params.get("level"), params.get("data"))
        elif method == SERVER_CHANGED and self._is_bridged:
            self._link.ask_for_replacement("is replaced, since its server has changed its protocol or capabilities")
        elif method == "notifications/resources/updated":
            self._link.on_notice(method, {"uri": params.get("uri")})
        elif method in (f"notifications/{group}/list_changed" for group in _LISTS):
            self._link.on_notice(method, {})


def _missing_capability(data: Any) -> Refusal:
    """Rebuilt from known names, so that it needs no masking."""
    given = data.get("requiredCapabilities") if isinstance(data, dict) else None
    names = [name for name in ("elicitation", "sampling", "roots") if isinstance(given, dict) and name in given]
    message = f"This needs a client that supports {' and '.join(names) or 'more than this one does'}"
    return Refusal(Fault.MISSING_CAPABILITY, message, {"requiredCapabilities": {name: {} for name in names}})
