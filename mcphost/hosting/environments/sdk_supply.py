"""The SDK in a plugin's environment: a link to the running host's package, so never stale, and its libraries."""

import importlib.metadata
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

OWN_PACKAGE = Path(__file__).resolve().parents[2]


def sdk_requirements() -> "list[Requirement]":
    """The `sdk` extra: what a plugin process imports, in ranges that may be wider than the host's own."""
    from packaging.requirements import Requirement  # A host with no installed plugin is spared its parser.

    declared = map(Requirement, importlib.metadata.requires("mcphost") or [])
    return [
        Requirement(f"{each.name}{each.specifier}")
        for each in declared
        if each.marker and each.marker.evaluate({"extra": "sdk"}) and not each.marker.evaluate()
    ]


def python_of(environment: Path) -> Path:
    return environment / "bin" / "python"


def site_packages(environment: Path) -> Path | None:
    return next(environment.glob("lib/*/site-packages"), None)


def link_sdk(environment: Path) -> None:
    if (packages := site_packages(environment)) and (packages / "mcphost").resolve() != OWN_PACKAGE:
        (fresh := packages / f".{secrets.token_hex(4)}").symlink_to(OWN_PACKAGE)
        fresh.replace(packages / "mcphost")


def supply_sdk(environment: Path) -> str | None:
    """Point the environment at this host's SDK. Returns why it cannot run that SDK, if it cannot."""
    if not (packages := site_packages(environment)) or not python_of(environment).exists():
        return "its environment, or the Python that it was made with, is gone"
    if (link := packages / "mcphost").exists() and not link.is_symlink():
        return "it brings a package called mcphost of its own"
    link_sdk(environment)
    for needed in sdk_requirements():
        found = next(iter(importlib.metadata.distributions(name=needed.name, path=[str(packages)])), None)
        if not (found and needed.specifier.contains(found.version, prereleases=True)):
            return f"this version of mcphost needs {needed.name}{needed.specifier} in its environment"
    return None
