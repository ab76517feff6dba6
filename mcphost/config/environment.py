"""A plugin's `env`: a list of the host's variables to pass on, or a table of values and secrets."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcphost.config.secrets import ConfigError, SecretReference, mark_references, variable_name

Source = str | SecretReference | None  # None stands for the host's variable of the same name, unchanged.

_TABLE_FORM = 'env = { REGION = "eu", API_KEY = { file = "secrets/key" } }'


def parse_environment(value: Any, base: Path) -> dict[str, Source]:
    """An error never quotes a value, or a name that may be one, since either may be a secret."""
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        try:
            return {variable_name(name.strip()): None for name in value}
        except ValueError:
            raise ValueError(f"a list holds only variables' names; to give values, write {_TABLE_FORM}") from None
    if not isinstance(value, dict) or isinstance(mark_references(value, base), SecretReference):
        raise ValueError(f"must be a list of variables' names, or a table such as {_TABLE_FORM}")
    sources = {name: mark_references(source, base) for name, source in value.items()}
    for name, source in sources.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
            raise ValueError(f"each key must be a variable's name, as in {_TABLE_FORM}")
        if not isinstance(source, str | SecretReference) or "\0" in str(source):
            raise ValueError(f'{name} must be text in quotes with no NUL, {{ env = "NAME" }} or {{ file = "PATH" }}')
    return sources


def read_environment(sources: Mapping[str, Source]) -> dict[str, str]:
    """The plugin's variables, less the unset ones. Raises ConfigError."""
    values = {}
    for name, source in sources.items():
        if _why_unset(name, source):
            continue
        if isinstance(source, SecretReference):
            source = source.read()
            if "\0" in source:
                raise ConfigError(f"the secret for {name} holds a NUL, which no variable can; save it as UTF-8 text")
        values[name] = os.environ[name] if source is None else source
    return values


def environment_warnings(sources: Mapping[str, Source]) -> list[str]:
    causes = {name: _why_unset(name, source) for name, source in sources.items()}
    return [f"env: {cause}, so the plugin gets no {name}" for name, cause in causes.items() if cause]


def _why_unset(name: str, source: Source) -> str | None:
    if source is None and name not in os.environ:
        return f"the environment variable {name} is not set"
    if isinstance(source, SecretReference) and source.env:
        try:
            source.read()
        except ConfigError as error:
            return str(error)
    return None
