"""All that an existing Tornado application needs to serve a host beside its own routes."""

from mcphost.config import Config, ConfigError, config_from_mapping, load_config
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.store import StoreError
from mcphost.transport.http.mount import mount

__all__ = ["Config", "ConfigError", "Host", "Log", "StoreError", "config_from_mapping", "load_config", "mount"]
