"""What the host remembers about an existing server from one of its processes to the next."""

from collections.abc import Awaitable, Callable, Sequence

from mcphost.config import PluginConfig
from mcphost.hosting.links.parked_calls import ParkedCalls
from mcphost.protocol.accounts import Account

MAX_WATCHED = 1000

# Subscribes one process to a URI, or with False unsubscribes it.
SetSubscribed = Callable[[str, bool], None]
# From a plugin's table, and any token that was just refused, to the account of its `list_as` or why there is none.
FindLister = Callable[[PluginConfig, str | None], Awaitable[Account | str]]


class ServerMemory:
    def __init__(self, find_lister: FindLister | None = None) -> None:
        self.find_lister = find_lister
        self.unprobed_command: Sequence[object] | None = None  # one that gave no answer when asked for its era
        self.is_of_session_era = False  # Then it is not probed again, since some log a page of errors for that.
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
