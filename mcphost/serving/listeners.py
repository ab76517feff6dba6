"""Clients that wait for notices: `subscriptions/listen`, and a session's stream."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from mcphost.access.policy import NO_RIGHTS, Rights, may_use
from mcphost.config.roles import ToolSetConfig
from mcphost.protocol.item_facts import ItemFacts
from mcphost.protocol.messages import notification
from mcphost.protocol.uris import canonical, parents
from mcphost.serving.exchange import Exchange, Outlet
from mcphost.store import Notice, notices


@dataclass(eq=False)
class Listener:
    exchange: Exchange
    outlet: Outlet
    lists: set[str]
    uris: dict[str, str]  # each canonical URI, and the client's spelling of it
    session_id: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)  # the one behind each canonical URI, which must not sleep
    on_subscribed: Callable[["Listener", str], None] | None = None  # hears of each URI that is added later
    rights: Rights = NO_RIGHTS  # as they are now, which a reload can change
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def tell(self, method: str, **params: Any) -> None:
        self.outlet.send(notification(method, params | self.meta))

    def tell_of_changes(self, groups: Collection[str]) -> None:
        for group in sorted(self.lists.intersection(groups)):
            self.tell(f"notifications/{group}/list_changed")

    def hear(self, notice: Notice) -> None:
        """Nobody hears of an item that they may not use."""
        match notice:
            case notices.ResourceUpdated(uri) if uri in self.uris or not self.uris.keys().isdisjoint(parents(uri)):
                item = notice.item or ItemFacts(notice.scopes)
                if notice.principal in (None, self.exchange.caller.id) and may_use(self.rights, item):
                    self.tell("notifications/resources/updated", uri=self.uris.get(uri, uri))
            case notices.SubscriptionChanged(uri=uri, subscribed=True):
                self.uris[canonical(uri)] = uri
                if self.on_subscribed:
                    self.on_subscribed(self, uri)
            case notices.SubscriptionChanged(uri=uri):
                self.uris.pop(canonical(uri), None)
                self.plugins.pop(canonical(uri), None)
            case notices.SessionEnded():
                self.ended.set()
            case notices.StreamOpened(stream=stream) if stream != self.id:
                self.ended.set()  # a message goes out on one stream only: the newest


class Listeners:
    def __init__(self, rights_now: Callable[[Exchange], Rights]) -> None:
        self._rights_now = rights_now
        self._by_session: dict[str | None, set[Listener]] = {}
        self._are_ending = False

    def add(self, listener: Listener) -> None:
        listener.rights = self._rights_now(listener.exchange)
        self._by_session.setdefault(listener.session_id, set()).add(listener)
        if self._are_ending:
            listener.ended.set()

    def remove(self, listener: Listener) -> None:
        group = self._by_session[listener.session_id]
        group.remove(listener)
        if not group:
            del self._by_session[listener.session_id]

    def hear(self, notice: Notice) -> None:
        if isinstance(notice, notices.ListsChanged):
            changed_for = cache(partial(_changed_lists, notice))  # Many listeners have the same rights.
            for listener in self._all():
                listener.tell_of_changes(changed_for(listener.rights))
        elif isinstance(notice, notices.SessionNotice):
            for listener in list(self._by_session.get(notice.session, ())):
                listener.hear(notice)
        else:
            for listener in self._all():
                listener.hear(notice)

    def follow_reload(self, before: Mapping[str, ToolSetConfig], now: Mapping[str, ToolSetConfig]) -> None:
        """Take up changed roles and tool sets."""
        for listener in self._all():
            earlier, listener.rights = listener.rights, self._rights_now(listener.exchange)
            tool_set = listener.exchange.tool_set or ""
            if tool_set and tool_set not in now:
                listener.ended.set()
            elif listener.rights != earlier or before.get(tool_set) != now.get(tool_set):
                listener.tell_of_changes(listener.lists)

    def any_subscribed_to(self, plugin: str) -> bool:
        return any(plugin in listener.plugins.values() for listener in self._all())

    def end_all(self) -> None:
        self._are_ending = True
        for listener in self._all():
            listener.ended.set()

    def _all(self) -> list[Listener]:
        return [listener for group in self._by_session.values() for listener in group]


def _changed_lists(notice: notices.ListsChanged, rights: Rights) -> list[str]:
    """Those in which an item has changed that `rights` allow."""
    changes = notice.items or {group: list(map(ItemFacts, scopes)) for group, scopes in notice.changes.items()}
    return [group for group, items in changes.items() if any(may_use(rights, item) for item in items)]
