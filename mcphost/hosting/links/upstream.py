"""What the host remembers about a command plugin's server from one of its processes to the next."""

from typing import Protocol

MAX_WATCHED = 1000


class LaunchAgain(Exception):
    """The server did not survive being asked for its era. A new process will not be asked."""


class Subscriber(Protocol):
    def subscribe(self, uri: str) -> None: ...
    def unsubscribe(self, uri: str) -> None: ...


class Upstream:
    def __init__(self) -> None:
        self.unprobed_command: list[str] | None = None  # one that gave no answer when asked for its era
        self._watched: dict[str, None] = {}  # least recently asked for first
        self._links: set[Subscriber] = set()

    def watch(self, uri: str) -> None:
        """A client wants updates of `uri`. Unlike an SDK plugin, a server sends only those that it is asked for."""
        if uri not in self._watched:
            for link in self._links:
                link.subscribe(uri)
        self._watched[uri] = self._watched.pop(uri, None)
        if len(self._watched) > MAX_WATCHED:
            del self._watched[oldest := next(iter(self._watched))]
            for link in self._links:
                link.unsubscribe(oldest)

    def attach(self, link: Subscriber) -> None:
        self._links.add(link)
        for uri in self._watched:
            link.subscribe(uri)

    def detach(self, link: Subscriber) -> None:
        self._links.discard(link)
