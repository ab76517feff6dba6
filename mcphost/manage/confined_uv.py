"""Running uv so that it has the operator's credentials, and no package gets them.

A package has three ways in. Its code runs in a Python, which is `sdk/isolation/build_python.py`. uv fills in `${NAME}`
in the URLs that it depends on, so uv gets few variables. And uv builds a `uv_build` project itself, unless told not to.
"""

import asyncio
import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
import signal
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import msgspec
from uv import find_uv_bin

from mcphost.hosting.process.sandbox_plan import base_environment
from mcphost.manage.uv_indexes import move_secrets_to_file
from mcphost.protocol.channel import BuildPlan, Sandbox

_FOR_UV = re.compile(
    r"UV_(?!PUBLISH_|.*_(TOKEN|KEY|MIRROR)$).*|XDG_.*|HOME|NETRC|SSL_CLIENT_CERT|DBUS_SESSION_BUS_ADDRESS"
    r"|PATH|LD_LIBRARY_PATH"
)
_FOR_HELPERS = re.compile(r"(?!(PWD|GIT_DIR|SHELLOPTS|BASHOPTS)$)[A-Za-z]\w*", re.ASCII)
_FOR_BUILDS = re.compile(
    r"CC|CXX|AR|(C|CXX|CPP|LD|RUST|MAKE|ARCH)FLAGS|(PKG_CONFIG|LD_LIBRARY|LIBRARY)_PATH|CPATH|CMAKE_.*|RUSTUP_.*"
    r"|SETUPTOOLS_SCM_.*|SOURCE_DATE_EPOCH|MACOSX_DEPLOYMENT_TARGET"
)
_PROXIES = ("https_proxy", "http_proxy", "all_proxy", "no_proxy")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_CREDENTIAL_HELPERS = ("git", "keyring")

# uv_build as uv's own program has it, but behind the usual hooks, so that it runs in the sandbox.
_UV_BUILD = """
import subprocess

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    command = [{uv!r}, "--no-config", "build-backend", "build-wheel", wheel_directory]
    return subprocess.check_output(command, text=True).split()[-1]
"""


class ConfinedUv:
    """All that it makes is in `scratch`, which is hidden from plugins and builds."""

    def __init__(self, scratch: Path, sandbox: Sandbox | None, warn: Callable[[str], None]) -> None:
        self._scratch = scratch
        # It is not above the builds, whose tools look upwards for settings and fail on any that they cannot read.
        self.working_folder = scratch / "settings"
        for name in ("bin", "tmp", "settings"):
            (scratch / name).mkdir()
        # uv looks upwards for settings until it finds a workspace, and the folders above may be anybody's, as /tmp is.
        (self.working_folder / "pyproject.toml").write_text("[tool.uv.workspace]")
        (self.working_folder / "uv.toml").touch()
        proxies = {name: value for name in _PROXIES if (value := os.environ.get(name.upper(), os.environ.get(name)))}
        # uv fills in only names in capitals, so the proxies' passwords are safe under these.
        self._environment = base_environment() | _variables(_FOR_UV) | proxies
        self._environment |= {"TMPDIR": str(scratch / "tmp"), "UV_NO_WRAP": "1", "UV_NO_CACHE": "0"}
        if chosen := self._environment.get("UV_CONFIG_FILE"):  # uv has another working folder.
            self._environment["UV_CONFIG_FILE"] = str(Path(chosen).absolute())
        move_secrets_to_file(self._environment, self.working_folder / "uv.toml", warn)
        self._give_helpers_all_variables()
        for_builds = _variables(_FOR_BUILDS) | {name: url for name, url in proxies.items() if "@" not in url}
        if sandbox:
            rust = {"RUSTUP_HOME": os.path.expanduser("~/.rustup")}  # noqa: PTH111 (it never raises)
            environment = base_environment() | rust | {"GIT_CONFIG_NOSYSTEM": "1"} | for_builds
            self.python = self._stand_in_python(BuildPlan(str(scratch), sandbox, environment, self._environment))
        else:
            self._environment |= for_builds
            self.python = sys.executable

    def _give_helpers_all_variables(self) -> None:
        """git and keyring may need any variable to find a credential, and no package chooses what they do with it."""
        exports = [f"export {name}={shlex.quote(value)}" for name, value in _variables(_FOR_HELPERS).items()]
        for name in _CREDENTIAL_HELPERS:
            if program := shutil.which(name):
                _write_script(self._scratch / "bin" / name, *exports, f'exec {shlex.quote(program)} "$@"')
        self._environment["PATH"] = f"{self._scratch / 'bin'}{os.pathsep}{self._environment.get('PATH') or os.defpath}"

    def _stand_in_python(self, plan: BuildPlan) -> str:
        """It lies in a likeness of Python's own folder, so that uv and Python take it for the base interpreter."""
        (plan_file := self._scratch / "plan.json").write_bytes(msgspec.json.encode(plan))
        (programs := self._scratch / "python" / "bin").mkdir(parents=True)
        for name in {"lib", sys.platlibdir, "include"}:
            programs.with_name(name).symlink_to(Path(sys.base_prefix, name))
        module, real = "mcphost.sdk.isolation.build_python", str(Path(sys.executable).resolve())
        command = shlex.join([sys.executable, "-I", "-m", module, str(plan_file), real])
        _write_script(programs / "python", f'exec {command} "$0" "$@"')
        return str(programs / "python")

    def offer_uv_build(self) -> str:
        """Write a wheel of uv_build in the working folder, and return its version, which differs from uv's own."""
        version = f"{importlib.metadata.version('uv')}+confined"
        with zipfile.ZipFile(self.working_folder / f"uv_build-{version}-py3-none-any.whl", "w") as wheel:
            info = f"uv_build-{version}.dist-info"
            wheel.writestr("uv_build.py", _UV_BUILD.format(uv=find_uv_bin()))
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: uv_build\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in [*wheel.namelist(), f"{info}/RECORD"]))
        return version

    async def run(self, arguments: list[str], on_line: Callable[[str], None]) -> int:
        """The cache lasts for one build, so no two environments share a file, and an edited folder is rebuilt."""
        options = ["--cache-dir", str(self._scratch / "cache"), "--no-python-downloads", "--color", "never"]
        process = await asyncio.create_subprocess_exec(
            *(find_uv_bin(), *options, *arguments),
            cwd=self.working_folder,
            env=self._environment,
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
                    on_line(line.decode(errors="replace").rstrip())
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            status = await process.wait()
        return status


def _variables(names: re.Pattern[str]) -> dict[str, str]:
    """A search path loses its empty and relative entries. Those mean the working folder, which may be a package's."""
    return {
        name: os.pathsep.join(filter(os.path.isabs, value.split(os.pathsep))) if name in _SEARCH_PATHS else value
        for name, value in os.environ.items()
        if names.fullmatch(name)
    }


def _write_script(path: Path, *lines: str) -> None:
    path.write_bytes(os.fsencode("\n".join(["#!/bin/sh", *lines, ""])))
    path.chmod(0o700)
