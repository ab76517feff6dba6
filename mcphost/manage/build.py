"""Building one plugin package's environment with uv."""

import asyncio
import contextlib
import importlib.metadata
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from mcphost.config import Config
from mcphost.hosting.environments.installations import Installation, exclusively
from mcphost.hosting.environments.sdk_supply import python_of, sdk_requirements, site_packages, supply_sdk
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.mode_guard import ModeGuard
from mcphost.hosting.process.sandbox_plan import plan_build_sandbox
from mcphost.manage.confined_uv import ConfinedUv
from mcphost.manage.sources import hide_credentials, local_path, within_reach
from mcphost.protocol.channel import ENTRY_POINT_GROUP
from mcphost.version import VERSION

Progress = Callable[[str], None]


async def build(source: str, folder: Path, config: Config, progress: Progress) -> Installation:
    """Install `source` in the empty `folder`. Raises PluginFailure."""

    def show(line: str) -> None:
        progress(f"  {hide_credentials(line, source)}")

    shown = hide_credentials(source, source)
    progress(f"Building an environment for {shown}")
    # This is outside `folder`, where a wheel may put any file. A keeper removes it if we die and so release the lock.
    (temp_root := config.state_dir.resolve() / "tmp").mkdir(mode=0o700, exist_ok=True)
    with (
        ModeGuard(lambda: config, progress),
        tempfile.TemporaryDirectory(prefix="", dir=temp_root) as name,
        exclusively(scratch := Path(name)),
    ):
        uv = ConfinedUv(scratch, plan_build_sandbox(config, local_path(source)), progress)
        requirement = within_reach(source, scratch)
        if status := await _install(uv, requirement, folder.resolve(), show):
            raise PluginFailure(f"{shown} cannot be installed: uv exited with status {status}, as shown above")
    for record in folder.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
        record.unlink()  # The query of a URL may be a credential.
    await _compile(folder)
    if trouble := supply_sdk(folder):
        raise PluginFailure(f"{shown} cannot be installed: {trouble}")
    package = _plugin_package(folder, shown)
    for needed in _requirements_of(package):
        if canonicalize_name(needed.name) == "mcphost" and not needed.specifier.contains(VERSION, prereleases=True):
            raise PluginFailure(f"{package.name} needs mcphost{needed.specifier}, and this is {VERSION}")
    plugins = sorted(package.entry_points.select(group=ENTRY_POINT_GROUP).names)
    return Installation(canonicalize_name(package.name), package.version, plugins, source, folder.name)


async def _install(uv: ConfinedUv, requirement: str, folder: Path, progress: Progress) -> int:
    """The environment has the confined Python while uv works on it, and the real one afterwards."""
    output: list[str] = []

    def note(line: str) -> None:
        output.append(line)
        progress(line)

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
    listed += map(str, sdk_requirements())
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
    return status or await uv.run([*venv, sys.executable], note)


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


def _plugin_package(folder: Path, shown: str) -> importlib.metadata.Distribution:
    """A plugin package that another one merely depends on is not served."""
    everything = list(importlib.metadata.distributions(path=[str(site_packages(folder))]))
    providers = [each for each in everything if each.entry_points.select(group=ENTRY_POINT_GROUP)]
    if not providers:
        raise PluginFailure(f'{shown} provides no plugin: it has no entry point in the group "{ENTRY_POINT_GROUP}"')
    needed = {
        name
        for each in everything
        for requirement in _requirements_of(each)
        if (name := canonicalize_name(requirement.name)) != canonicalize_name(each.name)
    }
    asked_for = [each for each in providers if len(providers) == 1 or canonicalize_name(each.name) not in needed]
    if len(asked_for) != 1:
        names = ", ".join(sorted(each.name for each in providers))
        raise PluginFailure(f"{shown} brings several plugin packages ({names}); install each by itself")
    return asked_for[0]


def _requirements_of(package: importlib.metadata.Distribution) -> Iterator[Requirement]:
    for text in package.requires or []:
        with contextlib.suppress(InvalidRequirement):  # uv accepts some that old packages wrote wrongly
            yield Requirement(text)
