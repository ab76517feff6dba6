"""Deadlines and caps on connections. One sweep replaces Tornado's timers, which cost two for each request."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from tornado.http1connection import HTTP1Connection

from mcphost.loop_turns import loop_turns
from mcphost.transport.http.server.socket_stream import SocketStream

MAX_HELD_BYTES = 112 * 2**20
_DROPPED_AT_ONCE = 32
_EMPTY_COMMENT = b":\n\n"


class ConnectionPhase(Enum):
    """Where a connection stands. In every phase but BUSY the client has the next move, and a deadline for it.

    Its clock stops while its input waits for a turn, since it is then the host that delays.
    """

    NEW = auto()  # It has yet to send its first request's headers.
    RECEIVING = auto()  # A request's headers have come, and its body is due.
    BUSY = auto()  # The host is answering.
    SENDING = auto()  # The client has yet to read the reply.
    IDLE = auto()  # It is between requests.


@dataclass(slots=True, eq=False)
class Connection:
    """All that the host knows about one connection. Tornado's requests read `address` and `protocol` from it."""

    stream: SocketStream
    address: Any
    protocol: str
    _connections: "Connections"
    owner: str  # Whose share of memory it uses: its address group's, until the endpoint knows the caller.
    is_proxy: bool = False  # A trusted proxy made it, so its address says nothing about its callers.
    was_served: bool = False  # Its last request went through the rate limits, and got no HTTP error.
    phase: ConnectionPhase = ConnectionPhase.NEW
    deadline: float = 0
    clock_stopped_at: float | None = None
    held_bytes: int = 0
    answering: HTTP1Connection | None = None  # It is set in the BUSY phase.

    def set_owner(self, owner: str) -> None:
        if owner != self.owner:
            size = self.held_bytes
            self.count_held(0)
            self.owner = owner
            self.count_held(size)

    def call_in_turn(self, step: Callable[[], None], *, goes_first: bool = False) -> None:
        def take_turn() -> None:
            self._connections.restart_clock(self)
            step()

        self._connections.stop_clock(self)
        loop_turns().call_short(self.owner, take_turn, goes_first=goes_first)

    async def wait_for_turn(self, seconds: float) -> None:
        """The turn is for work that takes about `seconds`."""

        def step() -> None:
            loop_turns().charge(seconds)
            has_come.set()

        has_come = asyncio.Event()
        self.call_in_turn(step)
        await has_come.wait()

    def count_held(self, size: int) -> None:
        if size != self.held_bytes:
            self._connections.hold(self, size)

    def stream_closed(self) -> None:
        """Its place is free at once, even if a session's call goes on."""
        self.count_held(0)
        self._connections.forget(self)

    def write_filler(self) -> None:
        if self.answering is not None:  # The only reply that stays open once it has begun is an event stream.
            self.answering.write(_EMPTY_COMMENT)

    @property
    def is_mid_request(self) -> bool:
        return self.phase not in (ConnectionPhase.NEW, ConnectionPhase.IDLE)


@dataclass(slots=True)
class _Holdings:
    """One owner's connections that hold memory, in the order in which they began to."""

    connections: dict[Connection, None] = field(default_factory=dict)
    size: int = 0

    def oldest_large(self) -> Connection:
        """Closing one that holds far less than the others would gain nothing. One with a call running goes last."""
        least = self.size / len(self.connections) / 2
        large = [each for each in self.connections if each.held_bytes >= least]
        return next((each for each in large if each.phase is not ConnectionPhase.BUSY), large[0])


class Connections:
    def __init__(self, on_drop: Callable[[str], None]) -> None:
        """`on_drop` is told why a connection was turned away or closed."""
        self._on_drop = on_drop
        self._open: set[Connection] = set()
        self._awaited: OrderedDict[Connection, None] = OrderedDict()  # The one that has been awaited longest is first.
        self._overdue: list[Connection] = []
        self._holdings: dict[str, _Holdings] = {}
        self._held_bytes = 0

    def __len__(self) -> int:
        return len(self._open)

    def admit(self, connection: Connection, most: int, seconds: float) -> bool:
        """At the cap, the connection that has kept the host waiting longest makes room."""
        while len(self._open) >= most:
            if not self._awaited:
                self._on_drop("max_connections")
                return False
            self._drop(next(iter(self._awaited)), "max_connections")
        self._open.add(connection)
        self.await_client(connection, ConnectionPhase.NEW, seconds)
        return True

    def await_client(self, connection: Connection, phase: ConnectionPhase, seconds: float) -> None:
        """Begin `phase`, which the client has `seconds` to end."""
        connection.phase, connection.answering = phase, None
        connection.deadline = time.monotonic() + seconds
        self._awaited[connection] = None
        self._awaited.move_to_end(connection)

    def stop_clock(self, connection: Connection) -> None:
        """Until `restart_clock`, it neither falls due nor makes room at the cap."""
        if connection in self._awaited:
            del self._awaited[connection]
            connection.clock_stopped_at = time.monotonic()

    def restart_clock(self, connection: Connection) -> None:
        if connection.clock_stopped_at is not None and connection in self._open:
            connection.deadline += time.monotonic() - connection.clock_stopped_at
            self._awaited[connection] = None
        connection.clock_stopped_at = None

    def begin_answer(self, connection: Connection, request: HTTP1Connection) -> None:
        connection.phase, connection.answering, connection.was_served = ConnectionPhase.BUSY, request, True
        self._awaited.pop(connection, None)

    def hold(self, connection: Connection, size: int) -> None:
        """Count what it now holds. Past the total, the owner who holds most loses connections."""
        size = min(size, MAX_HELD_BYTES // 4)  # However high `max_result_bytes` is, one reply gets through.
        holdings = self._holdings.setdefault(connection.owner, _Holdings())
        holdings.size += size - connection.held_bytes
        self._held_bytes += size - connection.held_bytes
        connection.held_bytes = size
        if size:
            holdings.connections[connection] = None
        else:
            del holdings.connections[connection]
            if not holdings.connections:
                del self._holdings[connection.owner]
        while size and self._held_bytes > MAX_HELD_BYTES:
            self._drop(max(self._holdings.values(), key=attrgetter("size")).oldest_large(), "memory")

    def forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self._awaited.pop(connection, None)
        connection.answering = None

    def drop_overdue(self) -> None:
        now = time.monotonic()
        if not self._overdue:
            self._overdue = [each for each in reversed(self._awaited) if each.deadline <= now]
            self._drop_some()

    def _drop_some(self) -> None:
        """Thousands that were opened together fall due together, and are closed over many turns of the loop."""
        for _ in range(min(len(self._overdue), _DROPPED_AT_ONCE)):
            if (connection := self._overdue.pop()) in self._awaited and connection.deadline <= time.monotonic():
                self._drop(connection, "slow" if connection.is_mid_request else "idle")
        if self._overdue:
            asyncio.get_running_loop().call_soon(self._drop_some)

    def shorten_waits(self, seconds: dict[ConnectionPhase, float]) -> None:
        now = time.monotonic()
        for connection in self._open:
            if connection.phase in seconds:
                latest = (connection.clock_stopped_at or now) + seconds[connection.phase]
                connection.deadline = min(connection.deadline, latest)

    def drop_all(self) -> None:
        for connection in list(self._open):
            self._drop(connection, "shutdown")

    def _drop(self, connection: Connection, reason: str) -> None:
        if connection in self._open:
            self._on_drop(reason)
        self.forget(connection)
        connection.stream.close()
