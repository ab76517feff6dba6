"""Making a series of sessions look like the one that the host began."""

import asyncio
import contextlib
from typing import Any

from mcphost.background import TaskSet
from mcphost.protocol.headers import mirrored_headers
from mcphost.protocol.revisions import CAPABILITIES_KEY, CLIENT_KEY, SERVER_INFO, STATELESS_REVISION, VERSION_KEY
from mcphost.sdk.adapters.remote.endpoint import (
    ERRAND_SECONDS,
    Rejected,
    RemoteEndpoint,
    ServerChanged,
    pauses,
    run_errand,
)
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, object_in
from mcphost.sdk.adapters.remote.sessions import RemoteSession, SessionLost, SseSession, StreamableSession
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.errors import Unreachable, UpstreamError

_RENEWED_AT_ONCE = 16
_PROBE_META = {VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: {}, CLIENT_KEY: SERVER_INFO}
_PROBE = {"jsonrpc": "2.0", "id": "probe", "method": "server/discover", "params": {"_meta": _PROBE_META}}


class SessionKeeper:
    def __init__(self, endpoint: RemoteEndpoint, hello: JsonObject) -> None:
        self._endpoint = endpoint
        self._hello = hello
        self._terms: tuple[Any, Any] | None = None  # the revision and the capabilities that the host was told
        self._session: RemoteSession
        self._replacing: asyncio.Task[None] | None = None
        # The requests whose effect lasts as long as a session does: its log level, and a subscription for each URI.
        self._standing: dict[str | None, JsonObject] = {}
        self._tasks = TaskSet()

    def another(self, endpoint: RemoteEndpoint) -> "SessionKeeper":
        """For a session of somebody else's, with the same greeting and log level."""
        keeper = SessionKeeper(endpoint, self._hello)
        keeper._standing = {key: request for key, request in self._standing.items() if key is None}
        return keeper

    async def greet(self) -> ServerMessage:
        self._session, answer = await self._open()
        self._terms = _terms_of(answer)
        return answer

    async def keep(self) -> None:
        """Replace a lost session without waiting for a call, so that notices go on. Raises ServerChanged."""
        for pause in pauses():
            await self._session.lost.wait()
            await asyncio.sleep(pause)
            await run_errand(self._live_session())

    async def check(self) -> None:
        """Keeps the session from expiring, and finds out if it has."""
        session = await self._live_session()
        await session.request(session.own_request("ping", {}))

    async def close(self) -> None:
        self._tasks.cancel()
        if self._terms:
            await self._session.close()

    async def request(self, request: JsonObject) -> ServerMessage:
        """Raises UpstreamError or ServerChanged."""
        if request["method"] in ("logging/setLevel", "resources/subscribe"):
            self._standing[request["params"].get("uri")] = request
        elif request["method"] == "resources/unsubscribe":
            self._standing.pop(request["params"]["uri"], None)
        try:
            return await (await self._live_session()).request(request)
        except SessionLost:
            return await (await self._live_session()).request(request)

    async def renew_standing_requests(self) -> None:
        session = self._session
        standing = [session.own_request(each["method"], each["params"]) for each in self._standing.values()]
        for start in range(0, len(standing), _RENEWED_AT_ONCE):
            batch = standing[start : start + _RENEWED_AT_ONCE]
            await asyncio.gather(*(run_errand(session.request(each)) for each in batch))

    async def _live_session(self) -> RemoteSession:
        if self._session.lost.is_set() or (self._replacing and not self._replacing.done()):
            if self._replacing is None or self._replacing.done():
                self._replacing = self._tasks.start(self._replace())
                self._replacing.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(self._replacing)
        return self._session

    async def _replace(self) -> None:
        try:
            async with asyncio.timeout(ERRAND_SECONDS):
                session, answer = await self._reopen()
        except TimeoutError:
            raise self._endpoint.failure(f"it began no new session within {ERRAND_SECONDS} s") from None
        if _terms_of(answer) != self._terms:
            self._tasks.start(session.close())
            raise ServerChanged
        self._tasks.start(self._session.close())
        self._session = session
        await run_errand(self.renew_standing_requests())
        self._endpoint.listener.may_have_missed_notices()

    async def _reopen(self) -> tuple[RemoteSession, ServerMessage]:
        """A gateway with no server behind it refuses too, so only a greeting in the other era shows a change."""
        try:
            session, answer = await self._open()
            if answer.error is None:
                return session, answer
            self._tasks.start(session.close())
            failure = self._endpoint.failure(f"it refused a new session{answer.quote()}")
        except Rejected as rejection:
            failure = Unreachable(str(rejection))
        with contextlib.suppress(UpstreamError):
            greeting = await self._endpoint.exchange(_PROBE, mirrored_headers("server/discover", {}, []))
            if STATELESS_REVISION in str(object_in(greeting.result).get("supportedVersions")):
                raise ServerChanged
        raise failure

    async def _open(self) -> tuple[RemoteSession, ServerMessage]:
        """A server that rejects the POST may have the older transport. If not, its first reply says more."""
        try:
            return await self._open_as(StreamableSession(self._endpoint))
        except Rejected as rejection:
            try:
                return await self._open_as(SseSession(self._endpoint))
            except Rejected:
                raise rejection from None

    async def _open_as(self, session: RemoteSession) -> tuple[RemoteSession, ServerMessage]:
        try:
            return session, await session.open(self._hello)
        except (UpstreamError, asyncio.CancelledError):
            self._tasks.start(session.close())
            raise


def _terms_of(greeting: ServerMessage) -> tuple[Any, Any]:
    result = object_in(greeting.result)
    return result.get("protocolVersion"), result.get("capabilities")
