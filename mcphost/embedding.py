"""All that an existing Tornado application needs to serve a host beside its own routes."""

from functools import partial

from tornado.ioloop import IOLoop
from tornado.web import Application

from mcphost.config import Config, ConfigError, config_from_mapping, load_config
from mcphost.console.mounting import add_console
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.operations.base import run_operation
from mcphost.operations.runner import HostRunner
from mcphost.store import StoreError
from mcphost.transport.http.mount import mount as mount_site

__all__ = ["Config", "ConfigError", "Host", "Log", "StoreError", "config_from_mapping", "load_config", "mount"]


def mount(application: Application, host: Host, prefix: str = "") -> None:
    """Serve the paths of `host`, which has been started, under `prefix`, ahead of the application's own routes."""
    runner = HostRunner(host)
    mount_site(application, host, prefix, lambda site: add_console(site, runner))
    IOLoop.current().add_callback(runner.peers.join, partial(run_operation, runner))  # The loop may not be running now.
