"""Building one plugin package's environment with uv."""

import asyncio
import contextlib
import importlib.metadata
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from mcphost.hosting.environments.installations import Installation
from mcphost.hosting.environments.sdk_supply import python_of, sdk_requirements, site_packages, supply_sdk
from mcphost.hosting.errors import PluginFailure
from mcphost.manage.sources import hide_credentials, within_reach
from mcphost.protocol.channel import ENTRY_POINT_GROUP
from mcphost.version import VERSION

Progress = Callable[[str], None]


async def build(source: str, folder: Path, progress: Progress) -> Installation:
    """Install `source` in the empty `folder`. Raises PluginFailure."""
    shown = hide_credentials(source, source)
    progress(f"Building an environment for {shown}")
    with tempfile.TemporaryDirectory(prefix="build-", dir=folder) as name:
        scratch = Path(name)
        # Whatever a registry has under our name is fetched neither to run the package nor to build it.
        (scratch / "overrides.txt").write_text("mcphost; python_version < '0'")
        (scratch / "build-constraints.txt").write_text("mcphost < 0")
        steps = [
            ["venv", "--quiet", "--no-project", "--allow-existing", "--python", sys.executable, str(folder)],
            [
                *("pip", "install", "--python", str(python_of(folder)), "--compile-bytecode"),
                *("--overrides", "overrides.txt", "--build-constraints", "build-constraints.txt"),
                *("--link-mode", "hardlink", "--", within_reach(source, scratch), *map(str, sdk_requirements())),
            ],
        ]
        for step in steps:
            if status := await _run_uv(step, scratch, lambda line: progress(f"  {hide_credentials(line, source)}")):
                raise PluginFailure(f"{shown} cannot be installed: uv exited with status {status}, as shown above")
    if trouble := supply_sdk(folder):
        raise PluginFailure(f"{shown} cannot be installed: {trouble}")
    package = _plugin_package(folder, shown)
    for needed in _requirements_of(package):
        if canonicalize_name(needed.name) == "mcphost" and not needed.specifier.contains(VERSION, prereleases=True):
            raise PluginFailure(f"{package.name} needs mcphost{needed.specifier}, and this is {VERSION}")
    plugins = sorted(package.entry_points.select(group=ENTRY_POINT_GROUP).names)
    return Installation(canonicalize_name(package.name), package.version, plugins, source, folder.name)


async def _run_uv(arguments: list[str], scratch: Path, progress: Progress) -> int:
    """The cache lasts for one run, so no two environments share a file, and an edited folder is always rebuilt."""
    (temp := scratch / "tmp").mkdir(exist_ok=True)
    process = await asyncio.create_subprocess_exec(
        *(find_uv_bin(), "--no-cache", "--no-python-downloads", "--color", "never", *arguments),
        cwd=scratch,
        env=os.environ | {"TMPDIR": str(temp), "UV_NO_WRAP": "1"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,  # so that a build that it has started can be ended with it
        limit=2**24,
    )
    assert process.stdout is not None
    try:
        async for line in process.stdout:
            if not line.startswith(b"Using Python"):
                progress(line.decode(errors="replace").rstrip())
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    finally:
        status = await process.wait()
    return status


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
