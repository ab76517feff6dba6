"""The methods that subscribe to notices and wait for them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any

from mcphost.access.policy import is_offered, require_use
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.fleet import Fleet
from mcphost.protocol import params as shapes
from mcphost.protocol.errors import Fault, Refusal, invalid_session, unknown_resource
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.revisions import SUBSCRIPTION_KEY
from mcphost.protocol.translate import translate_fields
from mcphost.protocol.uris import canonical
from mcphost.serving.exchange import Exchange
from mcphost.serving.listeners import Listener, Listeners
from mcphost.serving.sessions import Sessions
from mcphost.store import RefusedError, Store
from mcphost.store.notices import StreamOpened, SubscriptionChanged

_LISTS = ("tools", "resources", "prompts")
_QUICK_URI_LENGTH = 200


async def _in_turns(uris: Iterable[str]) -> AsyncIterator[str]:
    """Encoding and matching a long URI can take milliseconds, so other callers are served in between."""
    for uri in uris:
        if len(uri) > _QUICK_URI_LENGTH:
            await asyncio.sleep(0)
        yield uri


class Subscriptions:
    def __init__(self, store: Store, fleet: Fleet, sessions: Sessions, listeners: Listeners) -> None:
        self.listeners = listeners
        self._store = store
        self._fleet = fleet
        self._sessions = sessions
        fleet.has_subscribers = listeners.any_subscribed_to

    async def listen(self, exchange: Exchange, params: shapes.Listen) -> dict[str, Any]:
        if exchange.outlet is None:
            raise Refusal(Fault.NOT_ACCEPTABLE, "Not acceptable: subscriptions/listen needs text/event-stream")
        wanted = params.notifications
        offered = await self._offered(exchange, wanted.resource_subscriptions)
        wanted.resource_subscriptions = list(offered)
        listener = Listener(
            exchange,
            exchange.outlet,
            {group for group in _LISTS if getattr(wanted, f"{group}_list_changed")},
            {canonical(uri): uri async for uri in _in_turns(offered)},
            meta={"_meta": {SUBSCRIPTION_KEY: exchange.message.id}},
        )
        with self._listening(listener, offered):
            listener.tell("notifications/subscriptions/acknowledged", notifications=wanted)
            await listener.ended.wait()
        return translate_fields(listener.meta, exchange.revision)

    async def stream_session(self, exchange: Exchange) -> None:
        """Pass notices on until the session or the host ends."""
        session, outlet = exchange.session, exchange.outlet
        assert session
        if outlet is None:
            raise Refusal(Fault.NOT_ACCEPTABLE, "Not acceptable: Accept must allow text/event-stream")
        uris = {canonical(uri): uri async for uri in _in_turns(session.subscriptions)}
        offered = await self._offered(None, session.subscriptions)
        listener = Listener(exchange, outlet, set(_LISTS), uris, session.id, on_subscribed=self._follow)
        with self._listening(listener, offered):
            await self._store.publish(StreamOpened(session.id, listener.id))
            while not listener.ended.is_set() and await self._sessions.keep_alive(session.id):
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(listener.ended.wait(), self._sessions.keep_alive_seconds)

    async def subscribe(self, exchange: Exchange, params: shapes.Subscribe) -> dict[str, Any]:
        if not (offered := await self._offered(exchange, [params.uri])):
            raise unknown_resource(params.uri)
        if exchange.session and len(exchange.session.subscriptions - {params.uri}) >= shapes.MAX_SUBSCRIPTIONS:
            raise Refusal(Fault.INVALID_PARAMS, f"A session has at most {shapes.MAX_SUBSCRIPTIONS} subscriptions")
        try:
            await self._set(exchange, params.uri, subscribed=True)
        except RefusedError as error:
            raise Refusal(Fault.INVALID_PARAMS, f"Cannot subscribe: {error}") from None
        self._watch(offered)
        return {}

    async def unsubscribe(self, exchange: Exchange, params: shapes.Subscribe) -> dict[str, Any]:
        held = exchange.session.subscriptions if exchange.session else ()
        unwanted = canonical(params.uri)
        for spelling in {params.uri} | {uri async for uri in _in_turns(held) if canonical(uri) == unwanted}:
            await self._set(exchange, spelling, subscribed=False)
        return {}

    async def _set(self, exchange: Exchange, uri: str, *, subscribed: bool) -> None:
        if exchange.session is None:
            raise invalid_session(Fault.MISSING_SESSION)
        await self._store.set_subscription(exchange.session.id, uri, subscribed)
        await self._store.publish(SubscriptionChanged(exchange.session.id, uri, subscribed))

    async def _offered(self, exchange: Exchange | None, uris: Iterable[str]) -> dict[str, Item]:
        """The item behind each URI that exists. Raises Refusal if the caller of `exchange` may not use one."""
        offered = {}
        async for uri in _in_turns(uris):
            found = self._fleet.catalog.find_resource(uri)
            if found and (exchange is None or is_offered(exchange.rights, found[0].facts)):
                offered[uri] = found[0]
                if exchange:
                    require_use(exchange.rights, found[0].facts)
        return offered

    def _watch(self, offered: dict[str, Item]) -> None:
        """A command plugin's server sends only the updates that it is asked for."""
        for uri, item in offered.items():
            if supervisor := self._fleet.supervisors.get(item.plugin):
                supervisor.watch_resource(item.own_key if item.kind is ItemKind.RESOURCE else uri)

    def _follow(self, listener: Listener, uri: str) -> None:
        """The subscription may have been made through another host, where no stream keeps the plugin awake."""
        if found := self._fleet.catalog.find_resource(uri):
            listener.plugins[canonical(uri)] = plugin = found[0].plugin
            if (supervisor := self._fleet.supervisors.get(plugin)) and supervisor.release.idle_seconds:
                self._watch({uri: found[0]})

    @contextlib.contextmanager
    def _listening(self, listener: Listener, offered: dict[str, Item]) -> Iterator[None]:
        listener.outlet.open()
        listener.plugins = {key: offered[uri].plugin for key, uri in listener.uris.items() if uri in offered}
        self._watch(offered)
        self.listeners.add(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)
