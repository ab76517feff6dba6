"""All that an existing Tornado application needs to serve a host beside its own routes."""

import re
from functools import partial

from tornado.ioloop import IOLoop
from tornado.routing import PathMatches
from tornado.web import Application

from mcphost.access.console_sessions import CONSOLE_PATH
from mcphost.config import Config, ConfigError, config_from_mapping, load_config
from mcphost.console.mounting import add_console
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.operations.base import run_operation
from mcphost.operations.runner import HostRunner
from mcphost.store import StoreError
from mcphost.transport.http.mount import mount as mount_site
from mcphost.transport.http.site import Site

__all__ = ["Config", "ConfigError", "Host", "Log", "StoreError", "config_from_mapping", "load_config", "mount"]


def mount(application: Application, host: Host, prefix: str = "") -> None:
    """Serve the paths of `host`, which has been started, under `prefix`, ahead of the application's own routes."""
    runner = HostRunner(host)
    mount_site(application, host, prefix, partial(_add_console, application, runner))
    IOLoop.current().add_callback(runner.peers.join, partial(run_operation, runner))  # The loop may not be running now.


def _add_console(application: Application, runner: HostRunner, site: Site) -> None:
    """Unless one of the application's routes names the console's path. One that takes every path does not."""
    home = site.prefix + CONSOLE_PATH
    matchers = (rule.matcher for rule in application.wildcard_router.rules)
    patterns = (each.regex.pattern for each in matchers if isinstance(each, PathMatches))
    if not any(re.match(rf"\^?{re.escape(home)}(?![\w-])", pattern) for pattern in patterns):
        add_console(site, runner)
    elif site.host.config.console.enabled:
        site.host.log.warning("console_not_served", cause=f"the application has its own {home}; give the host a prefix")
