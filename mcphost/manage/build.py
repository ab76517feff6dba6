"""Building one plugin package's environment with uv."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from mcphost.config import Config
from mcphost.hosting.discovery import mounts_of
from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.environments.scripts import other_uses
from mcphost.hosting.environments.sdk_supply import python_of, sdk_requirements, site_packages, supply_sdk
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.mode_guard import ModeGuard
from mcphost.hosting.process.sandbox_plan import plan_build_sandbox
from mcphost.manage.confined_uv import ConfinedUv
from mcphost.manage.scratch import scratch_folder
from mcphost.manage.sources import hide_credentials, local_path, within_reach
from mcphost.protocol.channel import ENTRY_POINT_GROUP
from mcphost.version import VERSION

Progress = Callable[[str], None]


async def build(source: str, folder: Path, config: Config, progress: Progress, added: Sequence[str]) -> Installation:
    """Install `source`, and the `added` requirements, in the empty `folder`. Raises PluginFailure."""

    def show(line: str) -> None:
        progress(f"  {hide_credentials(line, source)}")

    shown = hide_credentials(source, source)
    progress(f"Building an environment for {shown}")
    # The scratch folder is outside `folder`, where a wheel may put any file.
    with ModeGuard(lambda: config, progress), scratch_folder(config.state_dir) as scratch:
        uv = ConfinedUv(scratch, plan_build_sandbox(config, local_path(source)), progress)
        requirement = within_reach(source, scratch)
        if status := await _install(uv, requirement, added, folder.resolve(), show):
            raise PluginFailure(f"{shown} cannot be installed: uv exited with status {status}, as shown above")
    everything = list(distributions(path=[str(site_packages(folder))]))
    package = _plugin_package(everything, shown) or _package_asked_for(everything, source)
    for record in folder.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        record.unlink()  # The query of a URL may be a credential.
    name, plugins = canonicalize_name(package.name), sorted(package.entry_points.select(group=ENTRY_POINT_GROUP).names)
    scripts = None if plugins else _scripts_of(package)
    if scripts == [] and not (name in config.plugins or mounts_of([name], config)):
        raise PluginFailure(
            f'{shown} provides no plugin: it has no entry point in the group "{ENTRY_POINT_GROUP}", and no console '
            f"script of its own; {other_uses(name)}"
        )
    await _compile(folder)
    if (trouble := supply_sdk(folder)) and plugins:
        raise PluginFailure(f"{shown} cannot be installed: {trouble}")
    for needed in _requirements_of(package):
        if canonicalize_name(needed.name) == "mcphost" and not needed.specifier.contains(VERSION, prereleases=True):
            raise PluginFailure(f"{package.name} needs mcphost{needed.specifier}, and this is {VERSION}")
    return Installation(name, package.version, plugins or [name], source, folder.name, scripts, list(added))


async def _install(uv: ConfinedUv, requirement: str, added: Sequence[str], folder: Path, progress: Progress) -> int:
    """The environment has the confined Python while uv works on it, and the real one afterwards."""
    output: list[str] = []

    def note(line: str) -> None:
        output.append(line)
        progress(line)
        if "--tls-ca-store" in line:  # uv advises an option that mcphost does not have.
            progress('For mcphost, put tls-ca-store = "system" in /etc/uv/uv.toml')

    async def install(uv_build: str, requirements: list[str], *arguments: str) -> int:
        output.clear()
        # Only an exact version other than its own keeps uv from running that backend itself, outside the sandbox.
        (uv.working_folder / "build-constraints.txt").write_text(f"mcphost < 0\nuv_build == {uv_build}")
        (uv.working_folder / "requirements.txt").write_text("\n".join(["--find-links .", *requirements]))
        options = ["--overrides", "overrides.txt", "--build-constraints", "build-constraints.txt"]
        options += ["--link-mode", "hardlink", "--no-compile-bytecode", "--requirements", "requirements.txt"]
        return await uv.run(["pip", "install", "--python", str(python_of(folder)), *options, *arguments], note)

    # Whatever a registry has under our name is fetched neither to run the package nor to build it.
    (uv.working_folder / "overrides.txt").write_text("mcphost; python_version < '0'")
    # A URL may hold a password, and every process can read uv's arguments. The file would misread some paths.
    listed, arguments = ([], ["--", requirement]) if requirement.startswith("/") else ([requirement], [])
    alone, listed = [*listed, *added], [*listed, *added, *map(str, sdk_requirements())]
    venv = ["venv", "--quiet", "--no-project", "--allow-existing", str(folder), "--python"]
    own = pinned = uv.offer_uv_build()
    status = await uv.run([*venv, uv.python], note) or await install(pinned, listed, *arguments)
    retried = set()
    while status and (refusal := _uv_build_refusal("\n".join(output), pinned)) and refusal not in retried:
        retried.add(refusal)
        package, wanted = refusal
        pinned = own if wanted == Version(Version(own).public) else str(wanted)
        progress(f"Trying again with uv_build {pinned}")
        await install(pinned, [package], "--no-deps")  # First alone, since another package may refuse this version.
        status = await install(pinned, listed, *arguments)
    if status and _conflicts_with_sdk("\n".join(output)):
        progress("Trying again without the SDK's libraries, which a package that runs as a command does not need")
        status = await install(pinned, alone, *arguments)
    return status or await uv.run([*venv, sys.executable], note)


def _conflicts_with_sdk(complaint: str) -> bool:
    return "No solution found" in complaint and any(each.name in complaint for each in sdk_requirements())


def _uv_build_refusal(complaint: str, pinned: str) -> tuple[str, Version] | None:
    """The package that uv says refused the `pinned` version of uv_build, and the lowest version that it accepts."""
    package = re.search(r"Failed to (?:download and )?build `(\w[\w.-]*(?:==| @ )[^\s`]+)`", complaint)
    others = re.sub(rf"uv-build=={re.escape(pinned)}(?!\.?\d)", "", complaint)
    wanted = re.search(r"uv-build[>=]=(\d+(?:\.\d+)*)", others)
    return (package[1], Version(wanted[1])) if package and wanted and others != complaint else None


async def _compile(folder: Path) -> None:
    """A plugin cannot write its bytecode. The host's Python does it, which runs nothing of the environment."""
    command = [sys.executable, "-I", "-S", "-W", "ignore", "-m", "compileall", "-qq", "-j", "0", str(folder / "lib")]
    process = await asyncio.create_subprocess_exec(*command, start_new_session=True)
    try:
        await process.wait()
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _plugin_package(everything: list[Distribution], shown: str) -> Distribution | None:
    """A plugin package that another one merely depends on is not served."""
    providers = [each for each in everything if each.entry_points.select(group=ENTRY_POINT_GROUP)]
    if len(providers) > 1 and len(_needed_by_none(providers, everything)) != 1:
        names = ", ".join(sorted(each.name for each in providers))
        raise PluginFailure(f"{shown} brings several plugin packages ({names}); install each by itself")
    return next(iter(_needed_by_none(providers, everything) or providers), None)


def _package_asked_for(everything: list[Distribution], source: str) -> Distribution:
    """A requirement names it. A path or a URL does not, but uv notes which packages came from one."""
    with contextlib.suppress(InvalidRequirement, KeyError):
        return {canonicalize_name(each.name): each for each in everything}[canonicalize_name(Requirement(source).name)]
    direct = [each for each in everything if each.read_text("direct_url.json")]
    if not direct:
        raise PluginFailure(f"{hide_credentials(source, source)} installs nothing on this machine")
    return (_needed_by_none(direct, everything) or direct)[0]


def _needed_by_none(packages: list[Distribution], everything: list[Distribution]) -> list[Distribution]:
    needed = {
        name
        for each in everything
        for requirement in _requirements_of(each)
        if (name := canonicalize_name(requirement.name)) != canonicalize_name(each.name)
    }
    return [each for each in packages if canonicalize_name(each.name) not in needed]


def _scripts_of(package: Distribution) -> list[str]:
    return sorted(name for name in package.entry_points.select(group="console_scripts").names if "/" not in name)


def _requirements_of(package: Distribution) -> Iterator[Requirement]:
    for text in package.requires or []:
        with contextlib.suppress(InvalidRequirement):  # uv accepts some that old packages wrote wrongly
            yield Requirement(text)
