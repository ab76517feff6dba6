"""What the plugins commands ask of a running service. Each works without one."""

import asyncio
import contextlib
import signal
from collections.abc import Iterator

import click

from mcphost.config import Config
from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.operations.control import NoService
from mcphost.operations.plugins import ListOffers, ReadPins, Reload


async def running_offers(config: Config) -> dict[str, Offer]:
    with contextlib.suppress(NoService):
        return (await ListOffers().ask(config.state_dir, every_host=False))[0]
    return {}


async def reload_if_running(config: Config, scope: ReloadScope) -> dict[str, str] | None:
    """The cause for each plugin that failed."""
    with contextlib.suppress(NoService):
        reloaded = await Reload(scope).on_every_host(config.state_dir)
        return {failure.plugin: failure.cause for failure in reloaded.failed}
    return None


async def repin_if_running(config: Config) -> None:
    with contextlib.suppress(NoService):
        await ReadPins().ask(config.state_dir)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """A signal to stop lets the command undo its work, as Ctrl-C does."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        yield
    except asyncio.CancelledError:
        raise click.Abort from None
