"""Deadlines and caps on connections. One sweep replaces Tornado's timers, which cost two for each request."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from mcphost.transport.http.server.socket_stream import SocketStream

MAX_HELD_BYTES = 128 * 2**20


class ConnectionPhase(Enum):
    """Where a connection stands. In every phase but BUSY the client has the next move, and a deadline for it."""

    NEW = auto()  # it has yet to send its first request's headers
    RECEIVING = auto()  # a request's headers have come, and its body is due
    BUSY = auto()  # the host is answering
    SENDING = auto()  # the client has yet to read the reply
    IDLE = auto()  # between requests


@dataclass(slots=True, eq=False)
class Connection:
    """All that the host knows about one connection. Tornado's requests read `address` and `protocol` from it."""

    stream: SocketStream
    address: Any
    protocol: str
    phase: ConnectionPhase = ConnectionPhase.NEW
    deadline: float = 0
    held_bytes: int = 0  # of an unfinished body or an unread reply

    @property
    def is_mid_request(self) -> bool:
        return self.phase not in (ConnectionPhase.NEW, ConnectionPhase.IDLE)


class Connections:
    def __init__(self, on_drop: Callable[[str], None]) -> None:
        """`on_drop` is told why a connection was turned away or closed."""
        self._on_drop = on_drop
        self._open: set[Connection] = set()
        # These two only order the connections, oldest first, for choosing one to drop.
        self._awaited: OrderedDict[Connection, None] = OrderedDict()
        self._holding: dict[Connection, None] = {}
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
        self.enter(connection, ConnectionPhase.NEW, seconds)
        return True

    def enter(self, connection: Connection, phase: ConnectionPhase, seconds: float | None = None) -> None:
        """Begin `phase`, which the client has `seconds` to end. What the last phase held is given back."""
        connection.phase = phase
        self._awaited.pop(connection, None)
        if connection.held_bytes:
            self._held_bytes -= connection.held_bytes
            connection.held_bytes = 0
            del self._holding[connection]
        if seconds is not None:
            connection.deadline = time.monotonic() + seconds
            self._awaited[connection] = None

    def hold(self, connection: Connection, size: int) -> None:
        """Count part of a body, or a reply not yet read. Past the total allowed, the oldest holders are dropped."""
        if size:
            self._holding[connection] = None
            connection.held_bytes += size
            self._held_bytes += size
        while self._held_bytes > MAX_HELD_BYTES and len(self._holding) > 1:
            self._drop(next(iter(self._holding)), "memory")

    def forget(self, connection: Connection) -> None:
        self._open.discard(connection)
        self.enter(connection, connection.phase)

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for connection in [each for each in self._awaited if each.deadline <= now]:
            self._drop(connection, "slow" if connection.is_mid_request else "idle")

    def shorten_waits(self, seconds: dict[ConnectionPhase, float]) -> None:
        now = time.monotonic()
        for connection in self._awaited:
            if connection.phase in seconds:
                connection.deadline = min(connection.deadline, now + seconds[connection.phase])

    def drop_all(self) -> None:
        for connection in list(self._open):
            self._drop(connection, "shutdown")

    def _drop(self, connection: Connection, reason: str) -> None:
        if connection in self._open:
            self._on_drop(reason)
        self.forget(connection)
        connection.stream.close()
