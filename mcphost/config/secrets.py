"""Values that the configuration names but does not hold: `{ env = "NAME" }` and `{ file = "PATH" }`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcphost import secret_shape


class ConfigError(Exception):
    """The configuration cannot be used. The text names the key and the cause, on one line."""


@dataclass(frozen=True)
class SecretReference:
    env: str | None = None
    file: Path | None = None
    template: str | None = None  # text around the secret, which takes the place of its `{}`

    def read(self) -> str:
        """The value, without surrounding white space. A systemd credential stands in for an unset variable."""
        path = self.file
        if self.env and self.env not in os.environ and (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
            path = Path(folder, self.env)
        source = f"the environment variable {self.env}" if self.env else f"the file {self.file}"
        try:
            value = path.read_text("utf-8-sig") if path else os.environ[str(self.env)]
        except (KeyError, FileNotFoundError):
            raise ConfigError(f"{source} is {'not set' if self.env else 'missing'}") from None
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{source} cannot be read: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
        if not value.strip():
            raise ConfigError(f"{source} is blank")
        return (self.template or "{}").replace("{}", value.strip())


def variable_name(name: str) -> str:
    """What is refused may be the secret itself, so it is never quoted."""
    if name.startswith(secret_shape.START) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must name an environment variable, such as MCP_TOKEN, and not hold the secret itself")
    return name


def resolve_path(value: Any, base: Path) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError("must be a path")
    try:
        return base / Path(value).expanduser()
    except RuntimeError:
        raise ValueError("names the home folder of an unknown user") from None


def mark_references(value: Any, base: Path) -> Any:
    """`value` with each `{env = ...}` or `{file = ...}` table, at any depth, made a SecretReference."""
    match value:
        case {"env": str(name), **rest} if not rest:
            return SecretReference(env=variable_name(name))
        case {"file": str(path), **rest} if not rest:
            return SecretReference(file=resolve_path(path, base))
        case {"template": str(template), **rest} if "{}" in template and isinstance(
            reference := mark_references(rest, base), SecretReference
        ):
            return replace(reference, template=template)
        case dict():
            return {key: mark_references(item, base) for key, item in value.items()}
        case list():
            return [mark_references(item, base) for item in value]
    return value


def references_in(value: Any) -> Iterator[SecretReference]:
    if isinstance(value, SecretReference):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)
