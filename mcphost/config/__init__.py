"""Configuration: what can be set, and how a file is found, read and checked."""

from mcphost.config.loading import config_from_mapping, find_config_file, load_config
from mcphost.config.model import Config, IssuerConfig
from mcphost.config.plugin import PluginConfig
from mcphost.config.secrets import ConfigError

__all__ = [
    "Config",
    "ConfigError",
    "IssuerConfig",
    "PluginConfig",
    "config_from_mapping",
    "find_config_file",
    "load_config",
]
