"""What the host remembers about an existing server from one of its processes to the next."""

from collections.abc import Callable, Sequence

from mcphost.hosting.links.parked_calls import ParkedCalls

MAX_WATCHED = 1000

# Subscribes one process to a URI, or with False unsubscribes it.
SetSubscribed = Callable[[str, bool], None]


class ServerMemory:
    def __init__(self) -> None:
        self.unprobed_command: Sequence[object] | None = None  # one that gave no answer when asked for its era
        self.parked = ParkedCalls()
        self._watched: dict[str, None] = {}  # least recently asked for first
        self._subscribers: set[SetSubscribed] = set()

    def watch(self, uri: str) -> None:
        """A client wants updates of `uri`. Unlike an SDK plugin, a server sends only those that it is asked for."""
        if uri not in self._watched:
            for set_subscribed in self._subscribers:
                set_subscribed(uri, True)
        self._watched[uri] = self._watched.pop(uri, None)
        if len(self._watched) > MAX_WATCHED:
            del self._watched[oldest := next(iter(self._watched))]
            for set_subscribed in self._subscribers:
                set_subscribed(oldest, False)

    def attach(self, set_subscribed: SetSubscribed) -> None:
        self._subscribers.add(set_subscribed)
        for uri in self._watched:
            set_subscribed(uri, True)

    def detach(self, set_subscribed: SetSubscribed) -> None:
        self._subscribers.discard(set_subscribed)
