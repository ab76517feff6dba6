"""Which plugins there are, read from package metadata and the configuration. Nothing is imported."""

import difflib
import importlib.metadata
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from mcphost.config import Config, PluginConfig
from mcphost.config.plugin import PLUGIN_NAME
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.scripts import server_script
from mcphost.hosting.environments.sdk_supply import python_of, supply_sdk
from mcphost.hosting.errors import PluginFailure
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


@dataclass(frozen=True)
class _Provider:
    """One plugin of one package."""

    plugin: str
    distribution: str
    version: str
    python: Path = Path(sys.executable)
    sdk_problem: str | None = None
    installation: Installation | None = None


def config_of(name: str, config: Config) -> PluginConfig:
    return config.plugins.get(name) or PluginConfig.model_construct()


def name_for_file(file: Path) -> str:
    """For a plugin file that no configuration names."""
    stem = file.absolute().parent.name if file.name == "__init__.py" else file.stem
    return re.sub(r"[^A-Za-z0-9_.-]", "_", stem).lstrip("_.-")[:64] or "plugin"


def provided_name(name: str, table: PluginConfig) -> str | None:
    """The plugin that a package must provide for this table, if any."""
    return table.plugin or (name if kind_of(table).is_packaged else None)


def mounts_of(plugins: Collection[str], config: Config) -> list[str]:
    """The tables that use one of these plugins' packages under another name."""
    return [name for name, table in config.plugins.items() if table.plugin in plugins and name not in plugins]


def discover(config: Config, installed: Iterable[Installation] = ()) -> list[PluginSpec]:
    """Sorted by name. A table's `path` or `command` wins over a package, and an installed copy over the host's own."""
    providers: dict[str, dict[str, _Provider]] = {}
    for each in (*_beside_the_host(), *_in_environments(config, installed)):
        providers.setdefault(each.plugin, {})[canonicalize_name(each.distribution)] = each
    configured = [name for name, table in config.plugins.items() if provided_name(name, table) != name]
    specs = []
    for name in sorted(providers.keys() | config.plugins.keys()):
        table = config_of(name, config)
        if (provided := provided_name(name, table)) is None:
            specs.append(PluginSpec(name, table, problem=kind_of(table).problem()))
        elif provided in providers:
            specs.append(_choose(name, table, list(providers[provided].values()), config.state_dir))
        else:
            specs.append(_unprovided(name, table, [*providers, *(() if table.plugin else configured)]))
    return specs


def _unprovided(name: str, config: PluginConfig, known: list[str]) -> PluginSpec:
    nearest = difflib.get_close_matches(config.plugin or name, known, n=1)
    lack = f"the plugin {config.plugin}" if config.plugin else "it, and it has no path, command, url or openapi"
    problem = f"no installed package provides {lack}" + "".join(f" (did you mean {each}?)" for each in nearest)
    return PluginSpec(name, config, problem=problem, is_provided=False)


def _beside_the_host() -> Iterator[_Provider]:
    importlib.invalidate_caches()
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        assert entry.dist is not None
        yield _Provider(entry.name, entry.dist.name, entry.dist.version)


def _in_environments(config: Config, installed: Iterable[Installation]) -> Iterator[_Provider]:
    for each in installed:
        folder = Environments(config.state_dir).root / each.folder
        try:
            trouble = supply_sdk(folder)
        except OSError as error:
            trouble = f"its environment cannot be prepared: {error.strerror}"
        for name in each.plugins:
            problem = trouble and f"{trouble}; run `mcphost plugins upgrade {name}`"
            yield _Provider(name, each.distribution, each.version, python_of(folder), problem, each)


def _choose(name: str, config: PluginConfig, providers: list[_Provider], state_dir: Path) -> PluginSpec:
    if len(providers) > 1:
        rivals = " and ".join(sorted(each.distribution for each in providers))
        return PluginSpec(name, config, problem=f"it is provided by {rivals}; uninstall one")
    [provider] = providers
    installation, problem = provider.installation, provider.sdk_problem or kind_of(config).problem()
    if not re.fullmatch(PLUGIN_NAME, name):
        problem = "its entry point's name must be 1 to 64 letters, digits, dots, dashes or underscores"
    elif installation and installation.scripts is not None and not (config.object or config.path):
        try:
            config = _as_command(name, config, installation, provider.python, state_dir)
            problem = None if provider.python.exists() else problem  # A command has no need of the SDK.
        except PluginFailure as failure:
            problem = failure.cause
    elif config.script or config.args:
        problem = f"script and args are for a package with no entry point, and {provider.distribution} has one"
    folder = installation.folder if installation else None
    return PluginSpec(name, config, provider.distribution, provider.version, str(provider.python), problem, folder)


def _as_command(
    name: str, config: PluginConfig, installation: Installation, python: Path, state_dir: Path
) -> PluginConfig:
    """Python is named, since a script's first line goes stale when the state folder moves.

    It starts in its data folder, since many servers keep their files in the folder that they start in.
    """
    if config.settings:
        raise PluginFailure(f"{installation.distribution} runs as a command, which takes args and env, not settings")
    script = python.with_name(server_script(installation, config.script, name))
    cwd = config.cwd or state_dir.resolve() / "data" / name
    return config.model_copy(update={"command": [str(python), "-P", str(script), *config.args], "cwd": cwd})
