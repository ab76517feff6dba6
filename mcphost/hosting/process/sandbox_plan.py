"""What a plugin process is given: its folders, environment and sandbox."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mcphost.config import Config, ConfigError, PluginConfig
from mcphost.config.environment import read_environment
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.environments.installations import Environments
from mcphost.hosting.environments.sdk_supply import link_sdk
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.channel import Launch, Sandbox, filterable_machine

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_DIR")

# Read again and again by the C library and OpenSSL, and replaced by rename while the system runs.
_SYSTEM_FILES = ("resolv.conf", "hosts", "nsswitch.conf", "passwd", "group", "ld.so.cache", "localtime")

_DENIAL = re.compile("Permission denied|Operation not permitted|EACCES|EPERM|readonly database|unable to open")
_NO_NETWORK = re.compile("name resolution|Name or service not known|EAI_AGAIN|connection attempts failed")


def _landlock_version() -> int:
    if sys.platform == "linux":
        import landlockpy

        with contextlib.suppress(OSError):  # a container's or a service's filter may refuse the call
            return landlockpy.abi_version()
    return 0


def missing_protections() -> list[str]:
    version = _landlock_version()
    is_filtered = version >= 1 and filterable_machine() is not None
    present = {
        "hiding the host's files, environment and memory, and limiting writes": version >= 1,
        "refusing to truncate files": version >= 3,
        "closing TCP for network = false": is_filtered or version >= 4,
        "closing UDP for network = false": is_filtered,
        "refusing changes to the host's resource limits": is_filtered,
        "refusing signals to the host": version >= 6,
    }
    return [protection for protection, is_present in present.items() if not is_present]


def denial_hint(config: PluginConfig, text: str) -> dict[str, str]:
    """A log field for text that looks like the sandbox's doing."""
    if config.sandbox and (_DENIAL.search(text) or (not config.network and _NO_NETWORK.search(text))):
        settings = "`write`" if config.network else "`network = false`, `write`"
        return {"hint": f"if the sandbox denied this, see {settings} and `sandbox` in the plugin's configuration"}
    return {}


def base_environment(python: str) -> dict[str, str]:
    names = [*_HARMLESS_VARIABLES, *_CA_FILE_VARIABLES, *(["PYTHONPATH"] if python == sys.executable else [])]
    return {name: os.environ[name] for name in names if name in os.environ}


def plan_launch(spec: PluginSpec, config: Config) -> Launch:
    state = config.state_dir.resolve()
    data_dir, temp_root = state / "data" / spec.name, state / "tmp"
    try:
        for folder in (state, data_dir.parent, data_dir, temp_root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise PluginFailure(f"cannot create {error.filename}: {error.strerror}") from None
    if spec.environment:  # another install of mcphost may have linked its own SDK since this one loaded
        link_sdk(Environments(config.state_dir).root / spec.environment)
    try:
        passed = read_environment(spec.config.env)
    except ConfigError as error:
        raise PluginFailure(f"env: {error}") from None
    program: dict[str, Any] = {"path": None, "command": None} | spec.kind.program()
    return Launch(
        name=spec.name,
        **program,
        environment=base_environment(spec.python) | {"HOME": str(data_dir)} | passed,
        working_dir=str(config.base if os.access(config.base, os.X_OK) else data_dir),
        data_dir=str(data_dir),
        temp_root=str(temp_root),
        memory_mb=spec.config.memory_mb,
        sandbox=_plan_sandbox(spec, config) if spec.config.sandbox else None,
    )


def _plan_sandbox(spec: PluginSpec, config: Config) -> Sandbox | None:
    credentials = [Path(folder)] if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) else []
    private = [*config.private_paths, *credentials]
    # Whoever can replace a link decides what the host reads through it.
    guarded = {step.parent.resolve() / step.name for path in (*private, config.pin_file) for step in _steps_to(path)}
    writable = [path.resolve() for path in spec.config.write]
    for grant in writable:
        for path in sorted(guarded):
            if grant.is_relative_to(path) or path.is_relative_to(grant):
                raise PluginFailure(f"write: {grant} would expose {path}, which belongs to the host")
        if not grant.exists():
            raise PluginFailure(f"write: {grant} does not exist")
    hidden = [str(path.resolve()) for path in private]
    sandbox = Sandbox(hidden=hidden, writable=list(map(str, writable)), network=spec.config.network)
    return sandbox if _landlock_version() else None


def _steps_to(path: Path) -> list[Path]:
    return [path.resolve(), *(step for step in (path, *path.parents) if step.is_symlink())]


def fragile_system_files(launch: Launch) -> list[Path]:
    """System files that share a folder with a hidden path or its ancestor. Only their present inodes are granted."""
    ancestors = {parent for path in (launch.sandbox.hidden if launch.sandbox else ()) for parent in Path(path).parents}
    certificates = [Path(file) for name in _CA_FILE_VARIABLES if (file := launch.environment.get(name))]
    files = [*(Path("/etc", name) for name in _SYSTEM_FILES), *certificates]
    return [file for file in files if file.resolve().parent in ancestors]


def inodes_of(files: Iterable[Path]) -> dict[Path, int]:
    inodes = dict.fromkeys(files, 0)
    for file in inodes:
        with contextlib.suppress(OSError):
            inodes[file] = file.stat().st_ino
    return inodes
