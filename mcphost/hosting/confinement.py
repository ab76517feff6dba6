"""What a plugin process is given: its folders, environment and sandbox."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from mcphost.config import Config, ConfigError
from mcphost.config.secrets import SecretReference
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.channel import Launch, Sandbox

_HARMLESS_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SSL_CERT_FILE", "SSL_CERT_DIR")

# The Landlock version that brought each protection.
_PROTECTIONS = {
    "hiding the host's files and limiting writes": 1,
    "refusing to truncate files": 3,
    "closing TCP for network = false": 4,
    "refusing signals to the host": 6,
}


def missing_protections() -> list[str]:
    version = 0
    if sys.platform == "linux":
        import landlockpy

        version = landlockpy.abi_version() if landlockpy.supported() else 0
    return [protection for protection, since in _PROTECTIONS.items() if version < since]


def base_environment(python: str) -> dict[str, str]:
    names = [*_HARMLESS_VARIABLES, *(["PYTHONPATH"] if python == sys.executable else [])]
    return {name: os.environ[name] for name in names if name in os.environ}


def plan_launch(spec: PluginSpec, config: Config) -> Launch:
    state = config.state_dir.resolve()
    data_dir, temp_root = state / "data" / spec.name, state / "tmp"
    try:
        for folder in (state, data_dir.parent, data_dir, temp_root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise PluginFailure(f"cannot create {error.filename}: {error.strerror}") from None
    passed = {name: os.environ[name] for name in spec.config.env if name in os.environ}
    return Launch(
        name=spec.name,
        path=str(spec.config.path) if spec.config.path else None,
        command=spec.config.command,
        environment=base_environment(spec.python) | {"HOME": str(data_dir)} | passed,
        working_dir=str(config.base if os.access(config.base, os.X_OK) else data_dir),
        data_dir=str(data_dir),
        temp_root=str(temp_root),
        memory_mb=spec.config.memory_mb,
        sandbox=_plan_sandbox(spec, config) if spec.config.sandbox else None,
    )


def _plan_sandbox(spec: PluginSpec, config: Config) -> Sandbox:
    credentials = [Path(folder)] if (folder := os.environ.get("CREDENTIALS_DIRECTORY")) else []
    hidden = [path.resolve() for path in (*config.private_paths, *credentials)]
    writable = [path.resolve() for path in spec.config.write]
    for grant in writable:
        for private in hidden:
            if grant.is_relative_to(private) or private.is_relative_to(grant):
                raise PluginFailure(f"write: {grant} would expose {private}, which belongs to the host")
        if not grant.exists():
            raise PluginFailure(f"write: {grant} does not exist")
    return Sandbox(hidden=list(map(str, hidden)), writable=list(map(str, writable)), network=spec.config.network)


def read_settings(spec: PluginSpec, hide: Callable[[str], None]) -> dict[str, Any]:
    """The plugin's settings as JSON values, with their secrets read and reported to `hide`."""

    def resolve(value: Any) -> Any:
        if isinstance(value, SecretReference):
            hide(secret := value.read())
            return secret
        if isinstance(value, dict):
            return {key: resolve(item) for key, item in value.items()}
        return [resolve(item) for item in value] if isinstance(value, list) else value

    try:
        settings: dict[str, Any] = msgspec.to_builtins(resolve(spec.config.settings), enc_hook=str)
    except ConfigError as error:
        raise PluginFailure(f"settings: {error}") from None
    return settings
