"""The plugin process of a remote server: each of the host's requests is a task, on the transport of its era."""

import asyncio
import itertools
import traceback
from collections.abc import Awaitable
from typing import Any

import msgspec
from yarl import URL

from mcphost.background import TaskSet
from mcphost.protocol.accounts import UNSTARTED_KEY, Account
from mcphost.protocol.bridging import CALL_KEY
from mcphost.protocol.channel import Launch
from mcphost.protocol.errors import Fault
from mcphost.protocol.question_owner import QuestionOwner
from mcphost.protocol.revisions import PRIVATE_PREFIX
from mcphost.protocol.upstream import SERVER_CHANGED
from mcphost.sdk.adapters.remote.endpoint import Answerable, BadStatus, RemoteEndpoint, ServerChanged, run_errand
from mcphost.sdk.adapters.remote.listing_account import ListingCredential
from mcphost.sdk.adapters.remote.people import PeoplesCalls
from mcphost.sdk.adapters.remote.server_messages import ServerMessage, object_in
from mcphost.sdk.adapters.remote.session_keeper import SessionKeeper
from mcphost.sdk.adapters.remote.stateless import StatelessTransport
from mcphost.sdk.runtime.bridge import Bridge, JsonObject
from mcphost.sdk.upstream.client import UpstreamClient
from mcphost.sdk.upstream.credentials import configured_credential
from mcphost.sdk.upstream.errors import Unreachable, UpstreamError
from mcphost.sdk.upstream.personal import Unauthorized

MAX_OPEN_QUESTIONS = 10_000
# Files written for other hosts often set these. Only the transport knows their right values.
_TRANSPORT_HEADERS = ("accept", "content-type", "content-length", "mcp-protocol-version", "mcp-session-id")
# All that the operator's credential is used for, when each person has an account of their own.
_LISTING_METHODS = (
    *("server/discover", "initialize", "logging/setLevel", "subscriptions/listen"),
    *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
)


class RemoteBridge(Bridge):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        assert launch.upstream
        headers = launch.upstream.headers.items()
        own = {name: value for name, value in headers if name.lower() not in _TRANSPORT_HEADERS}
        self._upstream = msgspec.structs.replace(launch.upstream, headers=own)
        self._keeper: SessionKeeper | None = None  # only in the session era
        self._is_probed = False
        self._was_unreachable = False
        self._requests: dict[int, asyncio.Task[None]] = {}
        self._session_calls: set[int] = set()  # those of the requests that callers made in the shared session
        self._question_owner = QuestionOwner()
        # The server's requests get new ids, since two sessions may use the same ones.
        self._questions: dict[int, tuple[Answerable, int | str]] = {}
        self._question_ids = itertools.count(1)
        self._upkeep = TaskSet()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        url, self._client = URL(str(self._upstream.url)), UpstreamClient()
        self._lister = ListingCredential(self._upstream.headers, self.send) if self._upstream.lists_as_person else None
        credential = self._lister or configured_credential(self._upstream, url, self._client)
        self._endpoint = RemoteEndpoint(
            self._client, url.with_user(None), credential, self._upstream.max_reply_bytes, self
        )
        self._stateless = StatelessTransport(self._endpoint)
        self._people = PeoplesCalls(self._endpoint, self._stateless) if self._upstream.account_headers else None

    async def close(self) -> None:
        for task in (*self._requests.values(), *self._upkeep):
            task.cancel()
        if self._people:
            await self._people.close()
        if self._keeper:
            await self._keeper.close()
        await self._client.close()

    # From the host.

    def host_sent(self, message: JsonObject, private: JsonObject) -> None:
        """`notifications/initialized` is not passed on, since each session sends its own."""
        method, identifier = message.get("method"), message.get("id", 0)
        if method is None:
            if question := self._questions.pop(identifier, None):
                question[0].tell(message | {"id": question[1]})
            elif self._lister:
                self._lister.take(message)
        elif method == "notifications/cancelled":
            if task := self._forget(message["params"]["requestId"]):
                task.cancel()
        elif method == "ping" or (method == "server/discover" and self._is_probed):
            # A heartbeat asks whether this process lives. A new one would not cure a server that is down.
            self.answer(identifier, {})
            self._upkeep.start(self._watch(run_errand(self._check())))
        elif "id" in message:
            self._is_probed = True
            account = None
            if self._people:
                account = msgspec.convert(private.get(CALL_KEY, {}).get("account"), Account | None)
            elif self._keeper and (origin := private.get(CALL_KEY)):
                self._question_owner.note_caller(origin["principal"]["id"])
                self._session_calls.add(identifier)
            self._requests[identifier] = asyncio.get_running_loop().create_task(self._serve(message, account))

    def _forget(self, identifier: int) -> asyncio.Task[None] | None:
        self._session_calls.discard(identifier)
        return self._requests.pop(identifier, None)

    async def _serve(self, request: JsonObject, account: Account | None) -> None:
        identifier = request["id"]
        try:
            self._pass_answer(identifier, await self._ask(request, account))
            if self._was_unreachable and not request["method"].endswith("/list"):  # One list could fail every time.
                self._catch_up()
        except ServerChanged:
            self._notify(SERVER_CHANGED)
            self.fail(identifier, Fault.OVERLOADED, "the server has changed")  # The host sends it to the next process.
        except Unauthorized as error:
            self.fail(identifier, Fault.UNAUTHORIZED, str(error), "", **{UNSTARTED_KEY: error.is_unstarted})
        except UpstreamError as error:
            if account and isinstance(error, BadStatus) and error.status == 403:
                self.fail(identifier, Fault.DECLINED, "The server does not allow your account to do this (HTTP 403)")
                return
            self._was_unreachable |= isinstance(error, Unreachable)
            self.fail(identifier, Fault.FAILED, str(error))
        except Exception as error:
            self.fail(identifier, Fault.FAILED, repr(error), traceback.format_exc())
        finally:
            self._forget(identifier)

    def _ask(self, request: JsonObject, account: Account | None) -> Awaitable[ServerMessage]:
        if self._people and request["method"] not in _LISTING_METHODS:
            return self._people.request(request, account, self._keeper)
        match request["method"]:
            case "server/discover":
                return self._stateless.greet(request)
            case "subscriptions/listen":
                return self._stateless.listen(request)
            case "initialize":
                return self._initialize(request)
        return (self._keeper or self._stateless).request(request)

    async def _initialize(self, hello: JsonObject) -> ServerMessage:
        answer = await (keeper := SessionKeeper(self._endpoint, hello)).greet()
        if answer.error is None:
            self._keeper = keeper
            self._upkeep.start(self._watch(keeper.keep()))
        return answer

    async def _check(self) -> None:
        try:
            await (self._keeper or self._stateless).check()
        except Unreachable:
            self._was_unreachable = True
        else:
            if self._was_unreachable:
                self._catch_up()

    async def _watch(self, work: Awaitable[None]) -> None:
        try:
            await work
        except ServerChanged:
            self._notify(SERVER_CHANGED)

    def _catch_up(self) -> None:
        """The server is back, perhaps as a new version, and without what it was sent meanwhile."""
        self._was_unreachable = False
        self.may_have_missed_notices()
        if self._keeper:
            self._upkeep.start(self._keeper.renew_standing_requests())

    # To the host.

    def _notify(self, method: str) -> None:
        self.send({"jsonrpc": "2.0", "method": method})

    def _pass_answer(self, identifier: int, answer: ServerMessage) -> None:
        """A result goes on undecoded. Its `mcphost/` keys can stay, since the host reads those only in an error."""
        if error := answer.error:
            said = {"code": error.code, "message": error.message, "data": object_in(error.data)}
            self.pass_to_host({"jsonrpc": "2.0", "id": identifier, "error": said})
        else:
            self.send({"jsonrpc": "2.0", "id": identifier, "result": answer.result})

    def hear(self, message: ServerMessage, request: JsonObject | None, sender: Answerable | None) -> None:
        if message.method is None or message.method.startswith(PRIVATE_PREFIX):
            return
        passed: dict[str, Any] = {"jsonrpc": "2.0", "method": message.method, "params": object_in(message.params)}
        is_for_call = request is not None and request["method"] != "subscriptions/listen"
        call_id = request["id"] if request and is_for_call else None
        if message.id is not None:
            if sender is None:
                return
            if len(self._questions) >= MAX_OPEN_QUESTIONS:  # Those whose calls have ended may never be answered.
                del self._questions[next(iter(self._questions))]
            passed["id"] = next(self._question_ids)
            self._questions[passed["id"]] = sender, message.id
            call_id = call_id if request else self._question_owner.call_among(self._session_calls)
        self.pass_to_host(passed, call_id)

    def may_have_missed_notices(self) -> None:
        self._notify("notifications/tools/list_changed")  # The host then reads every list.

    async def wait_for_room(self) -> None:
        await self.host_keeps_up.wait()
