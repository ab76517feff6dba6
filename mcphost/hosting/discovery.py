"""Which plugins there are, read from package metadata and the configuration. Nothing is imported."""

import difflib
import importlib.metadata
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from mcphost.config import Config, PluginConfig
from mcphost.config.plugin import PLUGIN_NAME
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.sdk_supply import python_of, supply_sdk
from mcphost.hosting.kinds import PluginKind, kind_of
from mcphost.protocol.channel import ENTRY_POINT_GROUP


@dataclass(frozen=True)
class PluginSpec:
    name: str
    config: PluginConfig
    distribution: str | None = None
    version: str | None = None
    python: str = sys.executable
    problem: str | None = None  # why it cannot be started at all
    environment: str | None = None  # the folder of its own, if it is not installed beside the host
    is_provided: bool = True  # or else it is only a table in the configuration

    @cached_property
    def kind(self) -> PluginKind:
        return kind_of(self.config)


def config_of(name: str, config: Config) -> PluginConfig:
    return config.plugins.get(name) or PluginConfig.model_construct()


def name_for_file(file: Path) -> str:
    """For a plugin file that no configuration names."""
    stem = file.absolute().parent.name if file.name == "__init__.py" else file.stem
    return re.sub(r"[^A-Za-z0-9_.-]", "_", stem).lstrip("_.-")[:64] or "plugin"


def discover(config: Config, installed: Iterable[Installation] = ()) -> list[PluginSpec]:
    """Sorted by name. A table's `path` or `command` wins over a package, and an installed copy over the host's own."""
    providers: dict[str, dict[str, PluginSpec]] = {}
    for spec in (*_beside_the_host(config), *_in_environments(config, installed)):
        providers.setdefault(spec.name, {})[canonicalize_name(str(spec.distribution))] = spec
    names = sorted(providers.keys() | config.plugins.keys())
    known = [*providers, *(name for name, table in config.plugins.items() if not kind_of(table).is_packaged)]
    return [
        _choose(name, config_of(name, config), list(providers.get(name, {}).values()))
        if name in known
        else _unprovided(name, config.plugins[name], known)
        for name in names
    ]


def _unprovided(name: str, config: PluginConfig, known: list[str]) -> PluginSpec:
    hint = "".join(f" (did you mean {nearest}?)" for nearest in difflib.get_close_matches(name, known, n=1))
    problem = f"no installed package provides it, and it has no path, command, url or openapi{hint}"
    return PluginSpec(name, config, problem=problem, is_provided=False)


def _beside_the_host(config: Config) -> Iterator[PluginSpec]:
    importlib.invalidate_caches()
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        assert entry.dist is not None
        yield PluginSpec(entry.name, config_of(entry.name, config), entry.dist.name, entry.dist.version)


def _in_environments(config: Config, installed: Iterable[Installation]) -> Iterator[PluginSpec]:
    for each in installed:
        folder = Environments(config.state_dir).root / each.folder
        try:
            trouble = supply_sdk(folder)
        except OSError as error:
            trouble = f"its environment cannot be prepared: {error.strerror}"
        python = str(python_of(folder))
        for name in each.plugins:
            problem = trouble and f"{trouble}; run `mcphost plugins upgrade {name}`"
            yield PluginSpec(
                name, config_of(name, config), each.distribution, each.version, python, problem, each.folder
            )


def _choose(name: str, config: PluginConfig, providers: list[PluginSpec]) -> PluginSpec:
    if not (kind := kind_of(config)).is_packaged:
        return PluginSpec(name, config, problem=kind.problem())
    if len(providers) > 1:
        rivals = " and ".join(sorted(str(each.distribution) for each in providers))
        return PluginSpec(name, config, problem=f"it is provided by {rivals}; uninstall one")
    if not re.fullmatch(PLUGIN_NAME, name):
        problem = "its entry point's name must be 1 to 64 letters, digits, dots, dashes or underscores"
        return replace(providers[0], problem=problem)
    return providers[0]
