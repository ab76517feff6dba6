"""The bridge to a server object. The host sees one session; each caller gets one of its own behind it.

So what a server keeps for a session stays with one caller, and the server is told what that caller's client can do.
The host's own requests, such as the lists, go to a session that has no caller.
"""

import asyncio
import contextvars
import gc
import itertools
import traceback
from collections.abc import Hashable
from typing import Any

import msgspec

from mcphost.background import TaskSet
from mcphost.protocol.bridging import CALL_KEY, CALLER_CAPABILITIES_KEY, SERVER_OBJECT
from mcphost.protocol.channel import DESCRIBE
from mcphost.protocol.errors import Fault
from mcphost.protocol.principal import Principal
from mcphost.protocol.questions import usable_capabilities
from mcphost.protocol.revisions import CAPABILITIES_KEY, DEFAULT_REVISION, SERVER_INFO, STATELESS_REVISION, VERSION_KEY
from mcphost.sdk.adapters.objects.failures import judge
from mcphost.sdk.adapters.objects.libraries import UNEXPLAINED, ObjectCall, current_call, library_of
from mcphost.sdk.adapters.objects.session import ObjectSession
from mcphost.sdk.runtime.bridge import Bridge, JsonObject

MAX_SESSIONS = 1000  # past it, the one that has been idle longest ends
_STATELESS_META = {VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: {}}
_LIST_CHANGES = {"toolsListChanged": True, "resourcesListChanged": True, "promptsListChanged": True}


class ObjectBridge(Bridge):
    _own_session: ObjectSession
    _listening: ObjectSession | None = None
    _lifespan_context: contextvars.Context

    def __init__(self, exported: object) -> None:
        super().__init__()
        self._calls: dict[Any, ObjectCall] = {}
        self._library = library_of(exported, self._calls)
        self._numbers = itertools.count()
        self._sessions: dict[int, ObjectSession] = {}
        self._by_caller: dict[Hashable, ObjectSession] = {}  # least recently used first
        self._running = TaskSet()  # a task for each session
        self._life = TaskSet()
        self._is_closing = asyncio.Event()

    def host_sent(self, message: JsonObject, private: JsonObject) -> None:
        method = message.get("method")
        if origin := private.get(CALL_KEY):
            self._start_call(self._session_for(origin, private[CALLER_CAPABILITIES_KEY]), message)
        elif method is None:
            number, message["id"] = msgspec.json.decode(message["id"])
            if session := self._sessions.get(number):
                session.deliver(message)
        elif method == "notifications/cancelled":
            if call := self._calls.pop(message["params"]["requestId"], None):
                self._sessions[call.session].deliver(message)
        elif method == DESCRIBE:
            self.answer(message["id"], SERVER_OBJECT)
        elif method == "ping":  # Its only purpose is to show that the loop turns.
            self.answer(message["id"], {})
        elif method == "server/discover":
            self.fail(message["id"], Fault.FAILED, "a server object is spoken to in the session era")
        elif method == "initialize":
            self._life.start(self._live(message))
        elif "id" in message:
            self._start_call(self._own_session, message)
            if method in ("resources/subscribe", "resources/unsubscribe"):
                uri = message["params"]["uri"]
                self._listen(f"updates of {uri}", {"resourceSubscriptions": [uri]}, method == "resources/subscribe")
        else:
            self._own_session.deliver(message)

    async def _live(self, hello: JsonObject) -> None:
        has_started = False
        try:
            async with self._library.lifespan():
                has_started, self._lifespan_context = True, contextvars.copy_context()
                gc.freeze()  # Its library is never garbage, and is large enough to slow each full collection.
                self._own_session = self._open(None)
                self._start_call(self._own_session, hello)
                if self._library.has_listens:
                    self._listening = self._open(None, is_stateless=True)
                    self._listen("list changes", _LIST_CHANGES, True)
                await self._is_closing.wait()
                self._running.cancel()
                await self._running.wait()
        except Exception as error:
            if has_started:
                traceback.print_exc()
                self.transport.close()  # If the lifespan broke while it served, the host starts another process.
            else:
                self.fail(hello["id"], Fault.FAILED, f"lifespan: {error!r}", traceback.format_exc())

    async def close(self) -> None:
        self._is_closing.set()
        await self._life.wait()

    def _listen(self, name: str, interests: JsonObject, is_wanted: bool) -> None:
        """The SDK 2.x announces changes only to stateless clients, so one of those listens beside the sessions."""
        if self._listening and is_wanted:
            params: JsonObject = {"notifications": interests, "_meta": _STATELESS_META}
            self._listening.deliver({"jsonrpc": "2.0", "id": name, "method": "subscriptions/listen", "params": params})
        elif self._listening:
            params = {"requestId": name}
            self._listening.deliver({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})

    # Sessions.

    def _session_for(self, origin: JsonObject, declared: JsonObject) -> ObjectSession:
        capabilities = usable_capabilities(declared, DEFAULT_REVISION) if declared else {}
        key = msgspec.json.encode([origin["principal"], capabilities])
        session = self._by_caller.pop(key, None)
        if session is None or session.number not in self._sessions:
            self._make_room()
            session = self._open(msgspec.convert(origin["principal"], Principal))
            session.greet(
                {"protocolVersion": DEFAULT_REVISION, "capabilities": capabilities, "clientInfo": SERVER_INFO}
            )
        self._by_caller[key] = session
        return session

    def _make_room(self) -> None:
        if len(self._by_caller) >= MAX_SESSIONS:
            busy = {call.session for call in self._calls.values()}
            if idle := next((key for key, each in self._by_caller.items() if each.number not in busy), None):
                self._by_caller.pop(idle).end()

    def _open(self, caller: Principal | None, *, is_stateless: bool = False) -> ObjectSession:
        session = ObjectSession(next(self._numbers), self._library, self._server_sent, self.host_keeps_up, is_stateless)
        self._sessions[session.number] = session
        self._lifespan_context.run(self._running.start, self._serve(session, caller))
        return session

    async def _serve(self, session: ObjectSession, caller: Principal | None) -> None:
        """If a caller's session breaks, its calls fail, and the next gets a new one."""
        ending: Exception = RuntimeError("its session ended")
        try:
            await session.run(caller)
        except Exception as error:
            ending = error
        finally:
            del self._sessions[session.number]
            if session.refusal:
                ending = RuntimeError(f"it refused to open a session: {session.refusal}")
            for call in [each for each in self._calls.values() if each.session == session.number]:
                self.fail(self._calls.pop(call.id).id, *judge(ending, call.method))
        if caller is None:
            traceback.print_exception(ending)
            self.flush()
            self.transport.close()

    # Calls.

    def _start_call(self, session: ObjectSession, request: JsonObject) -> None:
        self._calls[request["id"]] = ObjectCall(request["id"], request["method"], session.number)
        session.deliver(request)

    def _server_sent(self, session: ObjectSession, message: JsonObject) -> None:
        if "method" not in message:
            if call := self._calls.pop(message.get("id"), None):
                self._finish(call, message)
            return
        if "id" in message:  # Each session counts its own requests, and the host sees one.
            message["id"] = msgspec.json.encode([session.number, message["id"]]).decode()
        call = current_call.get()
        self.pass_to_host(message, call.id if call and call.session == session.number else None)
        self.flush()  # The handler may go on to block the loop.

    def _finish(self, call: ObjectCall, reply: JsonObject) -> None:
        error = call.error
        if "error" in reply:
            code = reply["error"]["code"]
            if code == Fault.MISSING_CAPABILITY.code or (
                code == Fault.UNKNOWN_METHOD.code and call.method.endswith("/list")
            ):
                error = None  # The host words these itself.
            elif error is None or error is UNEXPLAINED:
                error = RuntimeError(f"error {code}: {reply['error']['message']}")
        elif not reply["result"].get("isError"):
            error = None
        elif error is UNEXPLAINED:
            error = RuntimeError(f"{UNEXPLAINED}: {reply['result'].get('content')}")
        if error is None:
            try:
                self.pass_to_host(reply)
                return
            except ValueError as unencodable:
                error = unencodable
        self.fail(call.id, *judge(error, call.method))
