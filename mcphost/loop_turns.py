"""Work that must be done on the event loop but can wait, such as a handshake or decoding a large message.

No one step of it takes long, but a caller with many connections can have thousands due at once.
"""

import asyncio
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, TypeVar

from mcphost.allowance import Allowance

T = TypeVar("T")

SLICE_SECONDS = 0.004  # Steps follow one another until they have taken this much processor time.
REST_FACTOR = 5  # A busy loop then has this many times as long for its other work.
LONGEST_REST_SECONDS = 0.06
BURST_SECONDS = 0.08  # This much work in two seconds goes with rests no longer than its slices.
_LEAST_LOOK_SECONDS = 0.003  # A loop can be idle for less than this while a plugin works on its calls.
_IDLE_SHARE = 0.1


class LoopTurns:
    """Owners take turns, a step each. After a slice of steps comes a rest, which ends early if the loop is idle."""

    def __init__(self) -> None:
        self._queues: OrderedDict[str, deque[Callable[[], None]]] = OrderedDict()
        self._spent = self._spent_at = self._most_in_rest = 0.0
        self._rest_until = 0.0
        self._burst = Allowance(BURST_SECONDS / 2, BURST_SECONDS)
        self._last_owner = ""
        self._is_stepping = self._is_resting = False

    def waiting(self, owner: str) -> int:
        return len(self._queues.get(owner, ()))

    def call(self, owner: str, step: Callable[[], None]) -> None:
        """Run `step` in its owner's turn, which is at once unless the loop is resting."""
        self._queues.setdefault(owner, deque()).append(step)
        self._run_slice()

    def call_short(self, owner: str, step: Callable[[], None], *, goes_first: bool = False) -> None:
        """The same for a step of a millisecond or so. A few may run in a rest that other owners have caused.

        With `goes_first`, it passes its owner's other steps.
        """
        is_blameless = owner != self._last_owner and owner not in self._queues
        if self._is_resting and is_blameless and self._spent < self._most_in_rest and not self._is_stepping:
            self._take(step)
        elif goes_first and owner in self._queues:
            self._queues[owner].appendleft(step)
        else:
            self.call(owner, step)

    def run(self, owner: str, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """`call`, with the outcome. If that is cancelled first, the function is not called."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def step() -> None:
            if not outcome.done():
                try:
                    outcome.set_result(function(*arguments))
                except Exception as error:
                    outcome.set_exception(error)

        self.call(owner, step)
        return outcome

    def charge(self, seconds: float) -> None:
        """A step calls this for the work that it leaves to a task, which cannot be timed here."""
        self._spent += seconds

    def _run_slice(self) -> None:
        if self._is_stepping or self._is_resting:
            return
        self._spent = max(0, self._spent - (time.monotonic() - self._spent_at) / REST_FACTOR)
        while self._queues and self._spent < SLICE_SECONDS:
            self._last_owner, queue = self._queues.popitem(last=False)
            step = queue.popleft()
            if queue:
                self._queues[self._last_owner] = queue
            self._take(step)
        self._spent_at = time.monotonic()
        if self._spent >= SLICE_SECONDS:
            self._is_resting, self._most_in_rest = True, self._spent + SLICE_SECONDS
            if self._burst.spend(0) > 0:
                self._rest_until = self._spent_at + min(REST_FACTOR * self._spent, LONGEST_REST_SECONDS)
            else:
                self._burst.spend(self._spent)
                self._rest_until = self._spent_at + self._spent
            self._rest(self._spent / 6)  # A busy loop has work left over from the slice, so it shows at once.

    def _take(self, step: Callable[[], None]) -> None:
        self._is_stepping, began = True, time.thread_time()
        try:
            step()
        except Exception as error:  # It may be running on another owner's stack.
            asyncio.get_running_loop().call_exception_handler({"message": "A step failed", "exception": error})
        finally:
            self._is_stepping = False
            self._spent += time.thread_time() - began

    def _rest(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._look, time.thread_time() + _IDLE_SHARE * seconds)

    def _look(self, busy_from: float) -> None:
        """The loop has been busy if its thread's time has reached `busy_from`."""
        left = self._rest_until - time.monotonic()
        if left > 0 and time.thread_time() >= busy_from:
            self._rest(max(_LEAST_LOOK_SECONDS, min(self._spent / 3, left)))
        else:
            self._is_resting, self._spent = False, 0
            self._run_slice()


_OF_LOOP: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, LoopTurns] = weakref.WeakKeyDictionary()


def loop_turns() -> LoopTurns:
    """Those of the running loop, which all hosts on it share."""
    loop = asyncio.get_running_loop()
    return _OF_LOOP.get(loop) or _OF_LOOP.setdefault(loop, LoopTurns())
