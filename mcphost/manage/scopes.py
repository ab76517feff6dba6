"""Finding the scopes of a new credential that would open nothing."""

import difflib
from collections.abc import Collection, Mapping

from mcphost.config import Config
from mcphost.hosting.catalog.pins import Offer
from mcphost.hosting.discovery import discover
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.kinds import CommandKind, RemoteKind
from mcphost.manage.offline_fleet import inspecting
from mcphost.protocol.principal import covers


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
    if unread and _unused(scopes, known):
        async with inspecting(config, only=unread) as fleet:
            for name, supervisor in fleet.supervisors.items():
                if manifest := supervisor.release.manifest:
                    known.update(scope for item in manifest.items for scope in item.scopes)
                    unread.discard(name)
    doubt = f", unless a plugin that does not load declares it: {', '.join(sorted(unread))}" if unread else ""
    return [f"nothing has the scope {scope}{_nearest(scope, known)}{doubt}" for scope in _unused(scopes, known)]


def _unused(scopes: Collection[str], known: Collection[str]) -> list[str]:
    return [scope for scope in scopes if not any(covers((scope,), each) for each in known)]


def _nearest(scope: str, known: Collection[str]) -> str:
    parents = {each[:end] for each in known for end, letter in enumerate(each) if letter == ":"}
    wider = [each for each in known if covers((each,), scope)]
    nearest = difflib.get_close_matches(scope.lower(), {*known, *parents}, n=1) or sorted(wider)
    return f" (did you mean {nearest[-1]}?)" if nearest else ""
