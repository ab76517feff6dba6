"""Which plugins there are, read from package metadata and the configuration. Nothing is imported."""

import importlib.metadata
import re
import sys
from dataclasses import dataclass

from mcphost.config import Config, PluginConfig
from mcphost.config.model import PLUGIN_NAME
from mcphost.protocol.channel import ENTRY_POINT_GROUP


@dataclass(frozen=True)
class PluginSpec:
    name: str
    config: PluginConfig
    distribution: str | None = None
    version: str | None = None
    python: str = sys.executable
    problem: str | None = None  # why it cannot be started at all


def discover(config: Config) -> list[PluginSpec]:
    """By name. `path` and `command` take the place of a package of the same name."""
    importlib.invalidate_caches()
    providers: dict[str, list[importlib.metadata.Distribution]] = {}
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        assert entry_point.dist is not None
        providers.setdefault(entry_point.name, []).append(entry_point.dist)
    default = PluginConfig.model_construct()
    names = sorted(providers.keys() | config.plugins.keys())
    return [_specify(name, config.plugins.get(name, default), providers.get(name, [])) for name in names]


def _specify(name: str, config: PluginConfig, providers: list[importlib.metadata.Distribution]) -> PluginSpec:
    if config.path or config.command:
        is_missing = config.path and not config.path.is_file()
        return PluginSpec(name, config, problem=f"{config.path} is not a file" if is_missing else None)
    if not providers:
        return PluginSpec(name, config, problem="no installed package provides it, and it has no path or command")
    problem = None
    if len(providers) > 1:
        problem = f"it is provided by {' and '.join(sorted(each.name for each in providers))}; uninstall one"
    elif not re.fullmatch(PLUGIN_NAME, name):
        problem = "its entry point's name must be 1 to 64 letters, digits, dots, dashes or underscores"
    return PluginSpec(name, config, providers[0].name, providers[0].version, problem=problem)
