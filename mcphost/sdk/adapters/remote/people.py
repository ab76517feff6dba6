"""Calling a remote server as each person, so that no session, stream or notice is shared between two of them."""

import asyncio
from dataclasses import dataclass, field

from mcphost.background import TaskSet
from mcphost.protocol.accounts import Account
from mcphost.sdk.adapters.remote.endpoint import (
    ERRAND_SECONDS,
    Answerable,
    RemoteEndpoint,
    ServerChanged,
    ServerListener,
)
from mcphost.sdk.adapters.remote.server_messages import ServerMessage
from mcphost.sdk.adapters.remote.session_keeper import SessionKeeper
from mcphost.sdk.adapters.remote.stateless import StatelessTransport
from mcphost.sdk.runtime.bridge import JsonObject
from mcphost.sdk.upstream.personal import PersonalCredential, Unauthorized

IDLE_SECONDS = 600
MAX_IDLE_SESSIONS = 256
_CALLS_NOTICES = ("notifications/progress", "notifications/message")


@dataclass
class _PersonsListener:
    """Passes on what belongs to one of the person's calls. All else would reach other people, or the host's log."""

    shared: ServerListener
    calls: dict[int, JsonObject] = field(default_factory=dict)  # those in flight
    streams: list[asyncio.Task[None]] = field(default_factory=list)

    def hold(self, stream: asyncio.Task[None]) -> None:
        self.streams.append(stream)
        self.drop_idle_streams()

    def drop_idle_streams(self) -> None:
        """Only a call shows that the person still has the account, so no stream outlasts their calls."""
        while self.streams and not self.calls:
            self.streams.pop().cancel()

    def hear(self, message: ServerMessage, request: JsonObject | None, sender: Answerable | None) -> None:
        if request is None and len(self.calls) == 1:
            [request] = self.calls.values()
        is_attributed = request is not None or message.method == "notifications/progress"  # That has a token.
        if message.id is not None or (is_attributed and message.method in _CALLS_NOTICES):
            self.shared.hear(message, request, sender)

    def may_have_missed_notices(self) -> None:
        """The lists are not read as this person."""

    async def wait_for_room(self) -> None:
        await self.shared.wait_for_room()


@dataclass
class _PersonsSession:
    credential: PersonalCredential
    listener: _PersonsListener
    keeper: SessionKeeper
    opening: asyncio.Task[None]
    expiry: asyncio.TimerHandle | None = None


class PeoplesCalls:
    def __init__(self, shared: RemoteEndpoint, stateless: StatelessTransport) -> None:
        """`shared` is the endpoint that the lists are read from. Its credential is never used here."""
        self._shared = shared
        self._stateless = stateless
        self._sessions: dict[str, _PersonsSession] = {}  # by account, the least recently used first
        self._tasks = TaskSet()

    async def request(self, request: JsonObject, account: Account | None, lists: SessionKeeper | None) -> ServerMessage:
        """`lists` keeps the listing session, if the server is of that era. Raises UpstreamError."""
        credential = PersonalCredential(account, "POST")
        if lists is None:
            endpoint = self._shared.using(credential, _PersonsListener(self._shared.listener))
            return await self._stateless.request(request, endpoint)
        key = credential.account.id
        session = self._sessions.pop(key) if key in self._sessions else self._begin(credential, lists)
        self._sessions[key] = session
        session.credential.follow(credential.account)
        session.listener.calls[request["id"]] = request
        try:
            await asyncio.shield(session.opening)
            return await session.keeper.request(request)
        except ServerChanged:
            self._end(key, session)
            raise self._shared.failure("it would not begin this person's session again on the same terms") from None
        finally:
            del session.listener.calls[request["id"]]
            self._rest(key, session)

    def _begin(self, credential: PersonalCredential, lists: SessionKeeper) -> _PersonsSession:
        listener = _PersonsListener(self._shared.listener)
        endpoint = self._shared.using(credential, listener)
        endpoint.hold_stream = listener.hold
        keeper = lists.another(endpoint)
        opening = self._tasks.start(self._open(keeper))
        opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        return _PersonsSession(credential, listener, keeper, opening)

    async def _open(self, keeper: SessionKeeper) -> None:
        try:
            async with asyncio.timeout(ERRAND_SECONDS):
                if (answer := await keeper.greet()).error:
                    raise self._shared.failure(f"it refused this person a session{answer.quote()}")
                await keeper.renew_standing_requests()
        except TimeoutError:
            raise self._shared.failure(f"it began no session within {ERRAND_SECONDS} s") from None
        except Unauthorized as error:
            error.is_unstarted = True
            raise

    def _rest(self, key: str, session: _PersonsSession) -> None:
        """A call has ended."""
        session.listener.drop_idle_streams()
        if session.expiry:
            session.expiry.cancel()
        opening = session.opening
        if opening.done() and (opening.cancelled() or opening.exception()):
            self._end(key, session)
        elif not session.listener.calls:
            session.expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._end_if_idle, key, session)
        if len(self._sessions) > MAX_IDLE_SESSIONS:
            idle = [each for each in self._sessions.items() if not each[1].listener.calls]
            for each in idle[:-MAX_IDLE_SESSIONS]:
                self._end(*each)

    def _end_if_idle(self, key: str, session: _PersonsSession) -> None:
        if not session.listener.calls:
            self._end(key, session)

    def _end(self, key: str, session: _PersonsSession) -> None:
        if self._sessions.get(key) is session:
            del self._sessions[key]
            if session.expiry:
                session.expiry.cancel()
            session.opening.cancel()
            self._tasks.start(session.keeper.close())

    async def close(self) -> None:
        for each in list(self._sessions.items()):
            self._end(*each)
        await self._tasks.wait()
