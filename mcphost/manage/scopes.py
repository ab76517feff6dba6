"""Finding the scopes of a new credential that would open nothing."""

from collections.abc import Collection, Mapping

from mcphost.config import Config
from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.discovery import discover
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.kinds import CommandKind, RemoteKind
from mcphost.manage.offline_fleet import inspecting
from mcphost.serving.unmatched_rules import scope_faults


async def scope_warnings(
    config: Config, scopes: Collection[str], running: Mapping[str, Offer], built_in: Collection[str]
) -> list[str]:
    """Plugins that are not `running` are imported only if that could settle a doubt, and no lifespan runs."""
    specs = discover(config, Environments(config.state_dir).installed().values())
    known = {*built_in, *(spec.name for spec in specs)}
    known.update(scope for offer in running.values() for item in offer.current.values() for scope in item["scopes"])
    # A command or a remote server is never started for this, since its only scope is its name.
    declaring = [spec for spec in specs if not isinstance(spec.kind, CommandKind | RemoteKind)]
    unread = {spec.name for spec in declaring if spec.config.enabled} - running.keys()
    if unread and scope_faults(scopes, known):
        async with inspecting(config, only=unread) as fleet:
            for name, supervisor in fleet.supervisors.items():
                if manifest := supervisor.release.manifest:
                    known.update(scope for item in manifest.items for scope in item.scopes)
                    unread.discard(name)
    doubt = f", unless a plugin that does not load declares it: {', '.join(sorted(unread))}" if unread else ""
    return [fault + doubt for fault in scope_faults(scopes, known)]
