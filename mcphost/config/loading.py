"""Finding and reading the configuration, and saying plainly what is wrong with it."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from mcphost.config.approvals import ApprovalConfig
from mcphost.config.fields import Section
from mcphost.config.model import SYSTEM_FILE, Config, IssuerConfig
from mcphost.config.plugin import PluginConfig
from mcphost.config.roles import RoleConfig, ToolSetConfig
from mcphost.config.secrets import ConfigError
from mcphost.config.sign_in import SignInConfig

Overrides = Mapping[str, Mapping[str, Any]]
_LOCAL_FILE = Path("mcphost.toml")
_NAMED_TABLES = {"plugins": PluginConfig, "roles": RoleConfig, "toolsets": ToolSetConfig, "approvals": ApprovalConfig}
_INNER_TABLES: dict[str, type[Section]] = {"oauth.issuers": IssuerConfig, "oauth.sign_in": SignInConfig}

# Keys that people bring from other MCP hosts. The key that is spelt most like one of these means something else.
_FOREIGN_PLUGIN_KEYS = {
    "arguments": 'they go in command, as in command = ["program", "argument"], or for an installed package in args',
    **dict.fromkeys(["type", "transport"], "leave it out: command runs a stdio server, and url reaches a remote one"),
    "include_tools": "did you mean include?",
    "exclude_tools": "did you mean exclude?",
    "serverurl": "did you mean url?",
    "environment": "did you mean env?",
}


def find_config_file(given: Path | None = None) -> Path | None:
    if given or (named := os.environ.get("MCPHOST_CONFIG")):
        return (given or Path(str(named))).absolute()
    # A file in the working folder can name code to run, so root must ask for it.
    candidates = [SYSTEM_FILE] if os.geteuid() == 0 else [_LOCAL_FILE.absolute(), SYSTEM_FILE]
    return next((path for path in candidates if os.path.lexists(path)), None)


def ignored_config_file(given: Path | None = None) -> Path | None:
    """The file in the working folder, if it is passed over only because root has not asked for it."""
    if given or os.environ.get("MCPHOST_CONFIG") or not os.path.lexists(_LOCAL_FILE):
        return None
    return None if find_config_file() == _LOCAL_FILE.absolute() else _LOCAL_FILE.absolute()


def load_config(file: Path | None, overrides: Overrides | None = None) -> Config:
    """Read `file` (None: the defaults). `overrides` replace single keys of its tables."""
    try:
        data = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
        config = config_from_mapping(_overridden(data, overrides or {}), base=file.absolute().parent if file else None)
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{file}: nested too deeply") from None
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{file}: {error}" if file else str(error)) from None
    config._file = file.absolute() if file else None
    return config


def _overridden(table: Any, overrides: Mapping[str, Any]) -> Any:
    if not isinstance(table, dict):
        return table  # a mistake in the file, which the check will name
    return table | {
        key: _overridden(table.get(key, {}), value) if isinstance(value, Mapping) else value
        for key, value in overrides.items()
    }


def config_from_mapping(data: Mapping[str, Any], base: Path | None = None) -> Config:
    """Check `data`, shaped like the TOML file. Relative paths are relative to `base`, or the working folder."""
    base = (base or Path.cwd()).absolute()
    try:
        config = Config.model_validate(dict(data), context={"base": base})
    except ValidationError as error:
        raise ConfigError("; ".join(_explain(problem) for problem in error.errors()[:5])) from None
    config._base = base
    return config


def _explain(problem: ErrorDetails) -> str:
    location = problem["loc"]
    key = ".".join(str(part) if str(part).isprintable() else repr(part) for part in location)
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}{_suggestion(location)}"
    if problem["type"] in ("model_type", "dict_type"):
        return f"{key}: must be a table"
    cause = " ".join(problem["msg"].splitlines()).removeprefix("Value error, ").replace("Input should", "must")
    return f"{key}: {cause}" if key else cause


def _suggestion(location: tuple[int | str, ...]) -> str:
    *parents, key = map(str, location)
    sections: dict[str, Any] = {name: field.annotation for name, field in Config.model_fields.items()}
    sections |= _NAMED_TABLES
    inner = _INNER_TABLES.get(".".join(parents[:2]))
    section: type[Section] = inner or (sections[parents[0]] if parents else Config)
    advice = {name: f"did you mean {name}?" for name in section.model_fields}
    if "enabled" in advice:
        advice["disabled"] = "to turn it off, write enabled = false"
    if section is PluginConfig:
        advice = _FOREIGN_PLUGIN_KEYS | advice
    hints = [advice[name] for name in difflib.get_close_matches(key.lower(), advice, n=1)]
    if section is PluginConfig:
        hint = f" ({hints[0]})" if hints else ""
        return f"{hint}; a Python plugin's own settings go in [plugins.{parents[1]}.settings]"
    sections = {name: other for name, other in sections.items() if name not in _NAMED_TABLES}
    hints += [f"did you mean {name}.{key}?" for name, other in sections.items() if key in other.model_fields]
    return f" ({hints[0]})" if hints else ""
