"""Loading plugins for a command, beside any service on the same state."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from functools import partial
from typing import Any

from mcphost.access.oauth.accounts.listing import look_up_beside_service
from mcphost.config import Config
from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.discovery import config_of
from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.hosting.process.mode_guard import ModeGuard
from mcphost.hosting.report import PluginReport
from mcphost.logs import Log
from mcphost.store.temporary import temporary_store


def _print_warning(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


@contextlib.asynccontextmanager
async def inspecting(
    config: Config,
    *,
    only: Collection[str] | None = None,
    start: bool = False,
    candidate: Installation | None = None,
    running: Mapping[str, Offer] = {},
    warn: Callable[[str], object] = _print_warning,
) -> AsyncIterator[Fleet]:
    """The arguments are those of Fleet and its `load`. There is no log: the command reports what it would hold."""
    with contextlib.closing(Log(lambda lines: None)) as log, contextlib.ExitStack() as guarding:
        async with temporary_store(config) as store:
            guarding.enter_context(ModeGuard(lambda: config, warn))
            fleet = Fleet(store, log, running, serves=False)
            fleet.find_lister = partial(look_up_beside_service, config, log)
            try:
                await fleet.load(config, start=start, only=only, candidate=candidate)
                yield fleet
            finally:
                await fleet.stop(config.server.drain_seconds)


def report_named(name: str, fleet: Fleet) -> PluginReport:
    for report in fleet.reports():
        if report.name == name:
            return report
    raise PluginFailure(f"no plugin is called {name}; see `mcphost plugins list`")


def adjusted(config: Config, name: str, **changes: Any) -> Config:
    """`config` with `changes` made to one plugin's table."""
    table = config_of(name, config).model_copy(update=changes)
    return config.model_copy(update={"plugins": config.plugins | {name: table}})
