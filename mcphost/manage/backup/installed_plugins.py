"""Installed plugins: a backup has the versions of what an index can give again, and a wheel of everything else."""

import csv
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated

import msgspec
from packaging.utils import canonicalize_name

from mcphost.config import Config
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.sdk_supply import site_packages
from mcphost.hosting.errors import PluginFailure
from mcphost.manage.backup.archive import ArchiveWriter
from mcphost.manage.backup.wheels import is_from_index, repack
from mcphost.manage.build import Progress, build

LIST = "plugins.json"

_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9]([a-z0-9-]*[a-z0-9])?\Z")]
_Version = Annotated[str, msgspec.Meta(pattern=r"\A[\w.!+-]+\Z")]
_WheelName = Annotated[str, msgspec.Meta(pattern=r"\A[\w.!+-]+\.whl\Z")]


class SavedPlugin(msgspec.Struct):
    installation: Installation
    versions: dict[_Name, _Version] = {}
    wheels: dict[_Name, _WheelName] = {}

    @property
    def wheel_folder(self) -> str:
        return f"wheels/{self.installation.folder}"


def add_installed_plugins(archive: ArchiveWriter, state_dir: Path, scratch: Path) -> None:
    environments, saved = Environments(state_dir), []
    archive.add_folder("wheels")
    for installation in environments.lease_installed().values():
        plugin = SavedPlugin(installation)
        try:
            wheels = _describe(plugin, environments.root / installation.folder, scratch)
        except (OSError, ValueError, TypeError, csv.Error) as error:
            archive.omissions.append(f"{installation.distribution}: {error}; it will be installed from its source")
            plugin, wheels = SavedPlugin(installation), []
        archive.add_folder(plugin.wheel_folder)
        for wheel in wheels:
            with wheel.open("rb") as content:
                archive.add_file(f"{plugin.wheel_folder}/{wheel.name}", content, wheel.stat().st_size)
            wheel.unlink()
        saved.append(plugin)
    environments.keep_only()
    archive.add_bytes(LIST, msgspec.json.format(msgspec.json.encode(saved)))


def _describe(plugin: SavedPlugin, environment: Path, scratch: Path) -> list[Path]:
    if not (packages := site_packages(environment)):
        raise ValueError("its environment is gone")
    for package in distributions(path=[str(packages)]):
        if is_from_index(package):
            plugin.versions[canonicalize_name(package.name)] = package.version
        else:
            plugin.wheels[canonicalize_name(package.name)] = repack(package, environment, scratch).name
    msgspec.convert(msgspec.to_builtins(plugin), SavedPlugin)  # One odd package must not make the backup unreadable.
    return [scratch / name for name in plugin.wheels.values()]


async def rebuild(
    plugin: SavedPlugin, unpacked: Path, environments: Environments, config: Config, progress: Progress
) -> Installation:
    """Its libraries keep their versions, unless this machine's Python, index or mcphost needs others."""
    old = plugin.installation

    async def install(source: str, added: Sequence[str]) -> Installation:
        new = await build(source, environments.create(), config, progress, added)
        return msgspec.structs.replace(new, source=old.source, added=old.added)

    wheels = {name: unpacked / plugin.wheel_folder / file for name, file in plugin.wheels.items()}
    versions = dict(plugin.versions)
    if wheel := wheels.pop(old.distribution, None):
        source = str(wheel)
    elif version := versions.pop(old.distribution, None):
        source = f"{old.distribution}=={version}"
    else:
        return await install(old.source, old.added)
    bundled = [f"{name} @ {file.as_uri()}" for name, file in wheels.items()]
    try:
        return await install(source, [*bundled, *(f"{name}=={version}" for name, version in versions.items())])
    except PluginFailure:
        progress("Trying again with other versions of its libraries")
        return await install(source, [*bundled, *old.added, *versions])
