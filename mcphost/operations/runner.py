"""What operations need of whatever runs a host."""

import time
from typing import TYPE_CHECKING, NamedTuple

from mcphost.audit import Actor
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.operations.peers import Peers

if TYPE_CHECKING:
    from mcphost.host import Host
    from mcphost.hosting.errors import PluginFailure


class ReloadResult(NamedTuple):
    failures: "dict[str, PluginFailure]"
    restarted: list[str]  # This and the next are as in Fleet.
    outdated: list[str]


class HostRunner:
    """As it is, it stands for an application that embeds a started host. `mcphost serve` has a subclass."""

    def __init__(self, host: "Host") -> None:
        self.host = host
        self.url = ""  # of the endpoint, if that is known
        self.peers = Peers(host)
        self.began = time.time()

    @property
    def has_started(self) -> bool:
        return True

    @property
    def is_stopping(self) -> bool:
        return not self.host.is_ready

    @property
    def connections(self) -> int:
        """An application's own are not counted."""
        return 0

    async def wait_until_started(self) -> None:
        """Raises ControlError if it stops instead."""

    async def reload_now(self, scope: ReloadScope, actor: Actor) -> ReloadResult:
        """Raises ConfigError or StoreError. An application's host keeps the configuration that it was given."""
        failures = await self.host.reload(scope=scope, actor=actor)
        return ReloadResult(failures, self.host.fleet.restarted, self.host.fleet.outdated)
