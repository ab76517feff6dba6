"""A task on the host that runs it. To its call it stands for the client: it takes progress, and has questions put."""

import asyncio
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.questions import translate_input_request
from mcphost.protocol.results import InputRequest
from mcphost.protocol.revisions import STATELESS_REVISION
from mcphost.serving.exchange import Exchange
from mcphost.serving.tasks.book import TaskBook
from mcphost.serving.tasks.records import Ending, StoredTask, TaskLease
from mcphost.serving.tasks.turns import TaskTurns

_MAX_MESSAGE = 500  # characters


class RunningTask:
    """It is the Outlet of its exchange, and the TaskHooks of its call."""

    def __init__(self, stored: StoredTask, exchange: Exchange, book: TaskBook, turns: TaskTurns, limit: int) -> None:
        """`limit` is how many of the `turns` one caller may have."""
        self.id = stored.key
        self.stored = stored  # as it was at the start
        self.exchange = exchange
        expires = time.time() + book.config.lease_seconds
        self.lease = TaskLease(key=stored.key, owner=stored.owner, expires=expires, progress=stored.progress)
        self.progress = stored.progress
        self.stopped_by: Ending | None = None
        self.has_turn = False
        self.needs_review = asyncio.Event()
        self._has_begun = asyncio.Event()
        self._book = book
        self._turns, self._limit = turns, limit
        self._round = 0
        self._asked: dict[str, str] = {}  # The client's key for each open question, and the plugin's name for it.
        self._answers: asyncio.Future[dict[str, str]] | None = None

    @property
    def is_at_work(self) -> bool:
        """Whether it waits only for its plugin."""
        return self.has_turn and not self._asked

    def stop(self, ending: Ending) -> None:
        self.stopped_by = self.stopped_by or ending
        self.needs_review.set()

    def renewed_lease(self, now: float, seconds: float) -> TaskLease | None:
        """None while the stored lease is fresh, and has the latest progress."""
        if self.progress != self.lease.progress:
            return replace(self.lease, expires=now + seconds, progress=self.progress, reported=now)
        is_due = (self.lease.expires or 0) - now < seconds * 3 / 4
        return replace(self.lease, expires=now + seconds) if is_due else None

    # Progress.

    def report(self, message: str) -> None:
        self.progress = shorten(message, _MAX_MESSAGE)

    def open(self) -> None:
        """A task has no stream to open."""

    def send(self, message: dict[str, Any], *, droppable: bool = False) -> None:
        if message["method"] == "notifications/progress":
            report = message["params"]
            count = " of ".join(
                str(report[name]).removesuffix(".0") for name in ("progress", "total") if name in report
            )
            self.report(f"{report['message']} ({count})" if report.get("message") else count)

    # Its turn in the plugin.

    async def wait_for_turn(self) -> None:
        self.report("Waiting for other tasks to end")
        await self._turns.take(self.stored.owner, self._limit)
        self.has_turn, self.progress = True, None
        # A cancellation by a command, or a revocation, brings no notice. Neither may be followed by a start.
        self.needs_review.set()
        await self._has_begun.wait()

    def end_turn(self) -> None:
        if self.has_turn:
            self.has_turn = False
            self._turns.give_back(self.stored.owner)

    # Questions.

    async def ask(self, requests: dict[str, InputRequest], seconds: float) -> dict[str, Any]:
        self._round += 1  # A key must never stand for two questions, and a plugin may use a name again.
        self._asked = {f"{self._round}.{name}": name for name in requests}
        self._answers = asyncio.get_running_loop().create_future()
        worded = {key: translate_input_request(requests[name], STATELESS_REVISION) for key, name in self._asked.items()}
        try:
            await self._book.ask(self.stored, {key: msgspec.json.encode(each).decode() for key, each in worded.items()})
            async with asyncio.timeout(seconds):
                answers = await self._answers
            return {name: msgspec.json.decode(answers[key]) for key, name in self._asked.items()}
        except TimeoutError:
            raise Refusal(Fault.DECLINED, f"The client did not answer within {seconds:g} s") from None
        finally:
            self._asked, self._answers = {}, None

    def go_on(self, stored: StoredTask) -> None:
        """A review has found that it may. `stored` has any answers."""
        if stored.has_begun:
            self._has_begun.set()
        if self._answers and not self._answers.done() and self._asked.keys() <= stored.answers.keys():
            self._answers.set_result(stored.answers)
