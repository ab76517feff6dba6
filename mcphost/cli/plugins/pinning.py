"""`mcphost plugins pin`."""

import contextlib
from pathlib import Path

import click

from mcphost.audit import actor_at_shell, open_trail
from mcphost.cli.common import asynchronous, config_option, json_option, locate_config, read_config
from mcphost.cli.output import print_json
from mcphost.cli.plugins.printing import print_diffs, say
from mcphost.cli.plugins.running import reload_if_running, repin_if_running, running_offers
from mcphost.config import Config, ConfigError, load_config
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.manage.pin_proposal import pin_writer, propose_pins
from mcphost.operations.control import NoService
from mcphost.operations.status import Status


async def _require_the_services_file(config: Config) -> None:
    """Refuse to write a pin file that the running service would never read, even after a reload."""
    with contextlib.suppress(NoService):
        used = [host.files for host in await Status().ask(config.state_dir)]
        if not any(_is_same(f.pins, config.pin_file) or _is_same(f.config, config.file) for f in used):
            pins, file = used[0].pins, used[0].config
            remedy = f"pass --config {file}" if file else "it was started with no configuration file"
            raise ConfigError(f"the running service reads its pins from {pins}, not {config.pin_file}; {remedy}")


def _is_same(theirs: str | None, ours: Path | None) -> bool:
    return theirs is not None and ours is not None and Path(theirs).resolve() == ours.resolve()


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@config_option
@json_option
@asynchronous
async def pin(names: tuple[str, ...], config_file: Path | None, as_json: bool) -> None:
    """Record what the named plugins, or all, tell agents. Later changes are held back until they are pinned."""
    with pin_writer(load_config(locate_config(config_file)).pin_file) as write:
        config = read_config(config_file)
        await _require_the_services_file(config)
        proposal = await propose_pins(config, names, await running_offers(config))
        if proposal.accepted or (config.server.pin_file and not proposal.pins):  # a host needs it, even empty
            write(proposal.pins)
    async with open_trail(config) as trail:
        for name, changes in proposal.accepted.items():
            trail.record("plugin.pinned", actor_at_shell(), name, details={"changes": len(changes or ())}, plugin=name)
    if as_json:
        pinned = [{"name": name, "changes": changes or []} for name, changes in proposal.accepted.items()]
        print_json({"file": str(config.pin_file), "pinned": pinned, "failed": proposal.failed})
    else:
        for name, changes in proposal.accepted.items():
            print_diffs(changes or [])
            state = "" if changes is None else f", changed: {len(changes)}"
            say(f"Pinned {name} in {config.pin_file} (items: {len(proposal.pins[name].items)}{state}).")
        if not (proposal.accepted or proposal.failed):
            say("There is no plugin to pin.")
    causes = [f"{name} was not pinned: {cause}" for name, cause in proposal.failed.items()]
    if proposal.outdated:
        refused = await reload_if_running(config, ReloadScope(tuple(proposal.outdated))) or {}
        causes += [
            f"the running service refused {name}: {cause}"
            for name, cause in refused.items()
            if name in proposal.accepted
        ]
    else:
        await repin_if_running(config)
    if causes:
        raise PluginFailure("; ".join(causes))
