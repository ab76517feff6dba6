"""How many tasks and bytes the store keeps, for each caller and in all. The count is shared by all hosts."""

import asyncio
import math
import time
from collections.abc import Callable

from msgspec import Struct

from mcphost.config.tasks import TasksConfig
from mcphost.protocol.errors import Fault, Refusal
from mcphost.store import Store
from mcphost.store.expiring import Record

_EVERYBODY = "*"
_STEPS = 48  # Charges that lapse within one such share of `keep_seconds` are merged, which keeps a ledger short.


class Charge(Struct, frozen=True, array_like=True):
    until: float
    tasks: int
    size: int


class TaskLedger(Record, frozen=True, kw_only=True):
    """Charges lapse by themselves along with what they were for, so a host that dies leaves nothing to give back."""

    kind = "task_ledger"

    charges: tuple[Charge, ...]


class TaskQuota:
    def __init__(self, store: Store, config: Callable[[], TasksConfig]) -> None:
        self._ledgers = store.records(TaskLedger)
        self._config = config
        self._one_at_a_time = asyncio.Lock()  # so that only other hosts can make a swap fail

    async def charge(self, caller: str, *, tasks: int = 0, size: int = 0) -> None:
        """Count them for `keep_seconds`. Raises Refusal if there is no room, or StoreError."""
        config = self._config()
        step = config.keep_seconds / _STEPS
        charge = Charge(math.ceil((time.time() + config.keep_seconds) / step) * step, tasks, size)

        def check_own(own: list[Charge]) -> None:
            if tasks and sum(each.tasks for each in own) + tasks > config.max_per_caller:
                raise _no_room(f"This caller has too many tasks (tasks.max_per_caller is {config.max_per_caller})", own)
            if size and sum(each.size for each in own) + size > (most := config.max_bytes_per_caller):
                raise _no_room(f"This caller's tasks hold too much (tasks.max_bytes_per_caller is {most})", own)

        def check_total(total: list[Charge]) -> None:
            """A caller gets more only while it holds no more than is left, so that it never locks others out."""
            if tasks and sum(each.tasks for each in (*own, *total)) + tasks > config.max_total:
                raise _no_room("This server has too many tasks (tasks.max_total)", total)
            if size and sum(each.size for each in (*own, *total)) + size > config.max_total_bytes:
                raise _no_room("This server's tasks hold too much (tasks.max_total_bytes)", total)

        async with self._one_at_a_time:
            check_own(own := _live(await self._ledgers.get(caller)))
            await self._add(_EVERYBODY, charge, check_total)
            try:
                await self._add(caller, charge, check_own)
            except Refusal:  # Another host has just given this caller the last of its room.
                await self._add(_EVERYBODY, Charge(charge.until, -tasks, -size), lambda _: None)
                raise

    async def _add(self, key: str, charge: Charge, check: Callable[[list[Charge]], None]) -> None:
        while True:
            check(charges := _live(ledger := await self._ledgers.get(key)))
            by_time = {each.until: each for each in charges}
            before = by_time.get(charge.until, Charge(charge.until, 0, 0))
            by_time[charge.until] = Charge(charge.until, before.tasks + charge.tasks, before.size + charge.size)
            changed = TaskLedger(key=key, expires=max(by_time), charges=tuple(by_time.values()))
            if await self._ledgers.swap(key, ledger, changed):
                return


def _live(ledger: TaskLedger | None) -> list[Charge]:
    now = time.time()
    return [each for each in ledger.charges if each.until > now] if ledger else []


def _no_room(message: str, charges: list[Charge]) -> Refusal:
    wait = min(each.until for each in charges) - time.time() if charges else None
    return Refusal(Fault.OVERLOADED, message, retry_after=wait)
