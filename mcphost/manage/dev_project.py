"""A project under `mcphost dev`, which is served from its source."""

import importlib.metadata
import os
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from mcphost.config import Config, ConfigError
from mcphost.hosting.environments.installations import Environments, Installation
from mcphost.hosting.environments.sdk_supply import site_packages
from mcphost.hosting.kinds import NO_KIND_KEYS
from mcphost.hosting.reload_scope import ReloadScope
from mcphost.manage.build import Progress
from mcphost.manage.installer import Installer
from mcphost.protocol.channel import ENTRY_POINT_GROUP

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NOT_SOURCE = ("__pycache__", "build", "dist", "node_modules", "tests")


class DevProject:
    """It runs in mcphost's own environment if that has what it needs, and otherwise in a throw-away one of its own."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self.folder = folder.resolve()
        self.tables: dict[str, dict[str, Any]] = {}  # What each of its plugins overrides in [plugins.NAME].
        self._progress = progress
        self._prepared_for: dict[str, bytes] | None = None

    async def prepare(self, config: Config, installed: Environments) -> None:
        """Follow any change to the project's metadata. `config` is the throw-away host's, and `installed` the user's.

        Raises ConfigError or PluginFailure, and then what was served before stays.
        """
        metadata = {name: file.read_bytes() for name in PROJECT_FILES if (file := self.folder / name).is_file()}
        if not metadata:
            raise ConfigError(f"{self.folder} has no pyproject.toml: give a project's folder, or a .py file")
        if metadata == self._prepared_for:
            return
        if files := self._files_to_run_here(metadata.get("pyproject.toml", b"")):
            self.tables = {name: NO_KIND_KEYS | {"path": file} for name, file in files.items()}
        else:
            _detach(own := Environments(config.state_dir), installed)
            built, _ = await Installer(config, self._progress, _reload_later).install(str(self.folder))
            self._link_source(own.root / built.folder, built)
            self.tables = {name: dict(NO_KIND_KEYS) for name in built.plugins}
        self._prepared_for = metadata

    def _files_to_run_here(self, pyproject: bytes) -> dict[str, Path]:
        """By entry point's name. It is empty if the project must be built."""
        try:
            project = tomllib.loads(pyproject.decode("utf-8-sig"))["project"]
            targets = dict(project["entry-points"][ENTRY_POINT_GROUP])
            if "dependencies" in project.get("dynamic", []) or not all(map(_is_met, project.get("dependencies", []))):
                return {}
        except (KeyError, TypeError, InvalidRequirement):
            return {}
        except ValueError as error:
            raise ConfigError(f"{self.folder / 'pyproject.toml'}: {error}") from None
        files = {
            name: file
            for name, target in targets.items()
            for root in (self.folder, self.folder / "src")
            if (file := root / str(target).removesuffix(":plugin") / "__init__.py").is_file()
        }
        return files if files.keys() == targets.keys() else {}

    def _link_source(self, environment: Path, built: Installation) -> None:
        """Replace each package that the build copied by a link to its source, so that edits need no build."""
        packages = site_packages(environment)
        [distribution] = importlib.metadata.distributions(name=built.distribution, path=[str(packages)])
        sources = {path.name: path for path in sorted(self._source_paths(), key=lambda path: -len(path.parts))}
        for name in {file.parts[0] for file in distribution.files or ()} & sources.keys():
            if (copied := Path(str(packages), name)).is_dir():
                shutil.rmtree(copied)
            else:
                copied.unlink()
            copied.symlink_to(_innermost(sources[name]))

    def _source_paths(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self.folder):
            folders[:] = [name for name in folders if name.isidentifier() and name not in _NOT_SOURCE]
            yield from (Path(parent, name) for name in folders + files)


def _innermost(source: Path) -> Path:
    """In `shop/shop/__init__.py`, the outer folder is no package."""
    is_wrapper = (source / source.name / "__init__.py").is_file() and not (source / "__init__.py").exists()
    return source / source.name if is_wrapper else source


def _is_met(text: str) -> bool:
    needed = Requirement(text)
    if canonicalize_name(needed.name) == "mcphost" or (needed.marker and not needed.marker.evaluate()):
        return True
    found = next(iter(importlib.metadata.distributions(name=needed.name)), None)
    return bool(found and not (needed.extras or needed.url) and needed.specifier.contains(found.version, True))


def _detach(own: Environments, installed: Environments) -> None:
    """Turn the link to the user's environments into a folder of links, so that a build there installs nothing."""
    if own.root.is_symlink():
        own.root.unlink()
        own.record((shared := installed.lease_installed()).values())
        for each in shared.values():
            (own.root / each.folder).symlink_to(installed.root / each.folder)


async def _reload_later(scope: ReloadScope) -> dict[str, str]:
    """The host is reloaded once the source is linked, so no plugin has failed yet."""
    return {}
