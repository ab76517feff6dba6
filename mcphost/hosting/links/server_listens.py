"""The `subscriptions/listen` requests that the host keeps open on a stateless server."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcphost.hosting.links.link import PluginLink
from mcphost.protocol.messages import notification

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 30


@dataclass(eq=False)
class OpenListen:
    params: dict[str, Any]
    on_renewal: Callable[[], None] | None
    request_id: int = 0
    opened: float = 0
    pause: float = 0  # before it was last opened again
    is_wanted: bool = True


class ServerListens:
    """A server may end a listen at any time. The host opens it again, ever more slowly if it keeps being ended."""

    def __init__(self, link: PluginLink) -> None:
        self._link = link
        self._open: dict[int | str, OpenListen] = {}

    def open(self, params: dict[str, Any], on_renewal: Callable[[], None] | None = None) -> OpenListen:
        self._send(listen := OpenListen(params, on_renewal))
        return listen

    def close(self, listen: OpenListen) -> None:
        listen.is_wanted = False
        if self._open.pop(listen.request_id, None):
            self._link.send(notification("notifications/cancelled", {"requestId": listen.request_id}))

    def ended(self, request_id: int | str) -> None:
        if listen := self._open.pop(request_id, None):
            has_lasted = time.monotonic() - listen.opened > listen.pause + 1
            doubled = 0 if has_lasted else min(2 * listen.pause, _LONGEST_PAUSE_SECONDS)
            listen.pause = max(doubled, _FIRST_PAUSE_SECONDS)
            asyncio.get_running_loop().call_later(listen.pause, self._renew, listen)

    def _renew(self, listen: OpenListen) -> None:
        if listen.is_wanted and not (self._link.is_closing or self._link.has_closed_input):
            self._send(listen)
            if listen.on_renewal:
                listen.on_renewal()

    def _send(self, listen: OpenListen) -> None:
        listen.request_id = self._link.request_unawaited("subscriptions/listen", listen.params)
        listen.opened, self._open[listen.request_id] = time.monotonic(), listen
