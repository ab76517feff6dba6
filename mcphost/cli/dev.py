"""`mcphost dev`."""

import contextlib
import json
import re
import shlex
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from mcphost.access.secrets import digest_of, new_secret
from mcphost.cli.common import asynchronous, config_option, locate_config
from mcphost.cli.output import printable
from mcphost.cli.serve import address_overrides, host_option, port_option
from mcphost.config import ConfigError, load_config
from mcphost.config.fields import is_loopback
from mcphost.host import Host
from mcphost.hosting.environments import Environments
from mcphost.logs import Log
from mcphost.transport.service import Service
from mcphost.transport.watching import reloading_on_changes


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False)
@config_option
@host_option
@port_option
@asynchronous
async def dev(file: Path | None, config_file: Path | None, host: str | None, port: int | None) -> None:
    """Serve the installed plugins, and the one in FILE, on loopback with throw-away state. Changes are reloaded."""
    if host and not is_loopback(host):
        raise ConfigError("dev listens on loopback only; use serve for other addresses")
    token, source = new_secret("token"), locate_config(config_file)
    with tempfile.TemporaryDirectory(prefix="mcphost-") as state, contextlib.closing(Log()) as log:
        server = {"state_dir": state, "public_url": None, "tls_cert": None, "tls_key": None, "share_port": False}
        overrides: dict[str, Any] = {
            "server": server | address_overrides(host or "127.0.0.1", port),
            "auth": {"token_env": [], "token_hashes": [digest_of(token)], "allow_unauthenticated": False},
            "limits": {"requests_per_minute": 100_000, "tools_per_minute": 100_000},
            "sessions": {"required": False},
            "store": {"url": None},
        }
        if file:
            overrides["plugins"] = {re.sub(r"[^A-Za-z0-9_.-]", "_", file.stem).lstrip("_.-"): {"path": file.absolute()}}
        Environments(load_config(source).state_dir).share_with(Path(state))
        service = Service(Host(load_config(source, overrides), log), lambda: load_config(source, overrides))

        @contextlib.asynccontextmanager
        async def developing() -> AsyncIterator[None]:
            async with reloading_on_changes(service):
                click.echo(_introduction(service, token))
                yield

        await service.run(developing)


def _introduction(service: Service, token: str) -> str:
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    curl = ["curl", service.url, "-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/json"]
    client = {"type": "http", "url": service.url, "headers": {"Authorization": f"Bearer {token}"}}
    plugins = [
        printable(f"  {report.name}: {report.error or ', '.join(report.tools) or report.status}")
        for report in service.host.fleet.reports()
    ]
    return "\n".join(
        [
            "Plugins:" if plugins else "No plugins are installed. Try: mcphost plugins new hello",
            *plugins,
            f"\nURL:   {service.url}\nToken: {token}\n",
            shlex.join([*curl, "-d", request]),
            "\nClient configuration:",
            json.dumps({"mcpServers": {"mcphost": client}}, indent=2),
        ]
    )
