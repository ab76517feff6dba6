"""`mcphost dev`."""

import contextlib
import json
import os
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from mcphost.access.secrets import digest_of, new_secret
from mcphost.cli.common import asynchronous, config_option, locate_config
from mcphost.cli.dev_hosts import announce, throw_away_state
from mcphost.cli.output import printable
from mcphost.cli.serve import address_overrides, host_option, port_option
from mcphost.config import ConfigError, load_config
from mcphost.config.fields import is_loopback
from mcphost.host import Host
from mcphost.hosting.discovery import name_for_file
from mcphost.hosting.environments.installations import Environments
from mcphost.logs import Log, write_to_stderr
from mcphost.manage.dev_project import DevProject
from mcphost.operations.base import OperationContext, actor_at_shell
from mcphost.operations.console import MakeConsoleLink
from mcphost.service.autoreload import reloading_on_changes
from mcphost.service.lifecycle import run_service
from mcphost.service.service import Service


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), required=False)
@config_option
@host_option
@port_option
@asynchronous
async def dev(path: Path | None, config_file: Path | None, host: str | None, port: int | None) -> None:
    """Serve the installed plugins, and the file or package at PATH, on loopback with throw-away state. Edits reload."""
    if host and not is_loopback(host):
        raise ConfigError("dev listens on loopback only; use serve for other addresses")
    token, source = new_secret("token"), locate_config(config_file)
    real_state = load_config(source).state_dir
    with throw_away_state(real_state) as state, contextlib.closing(Log(_write_log)) as log:
        server = {"state_dir": state, "public_url": None, "tls_cert": None, "tls_key": None, "share_port": False}
        overrides: dict[str, Any] = {
            "server": server | address_overrides(host or "127.0.0.1", port),
            "auth": {"token_env": [], "token_hashes": [digest_of(token)], "allow_unauthenticated": False},
            "limits": {"requests_per_minute": 100_000, "tools_per_minute": 100_000},
            "sessions": {"required": False},
            "store": {"url": None},
        }
        project = DevProject(path, _show_progress) if path and path.is_dir() else None
        if path and not project:
            overrides["plugins"] = {name_for_file(path): {"path": path.absolute()}}
        (installed := Environments(real_state)).share_with(state)

        async def prepare() -> None:
            if project:
                await project.prepare(load_config(source, overrides), installed)
                overrides["plugins"] = project.tables
            announce(state, overrides.get("plugins", ()))

        await prepare()
        service = Service(Host(load_config(source, overrides), log), lambda: load_config(source, overrides))

        @contextlib.asynccontextmanager
        async def developing() -> AsyncIterator[None]:
            async with reloading_on_changes(service, project.folder if project else None, prepare):
                click.echo(await _introduction(service, token))
                yield

        await run_service(service, developing)


def _show_progress(line: str) -> None:
    click.echo(printable(line), err=True)


def _write_log(data: bytes) -> None:
    """Off a terminal the log is JSON lines. Each traceback follows its record, as text."""
    if not os.isatty(2):
        lines = []
        for record in map(json.loads, data.splitlines()):
            trace = str(record.pop("traceback", None) or "")
            lines += [json.dumps(record), *(f"    {printable(line)}" for line in trace.splitlines())]
        data = "".join(f"{line}\n" for line in lines).encode()
    write_to_stderr(data)


async def _introduction(service: Service, token: str) -> str:
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    curl = ["curl", service.url, "-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/json"]
    client = {"type": "http", "url": service.url, "headers": {"Authorization": f"Bearer {token}"}}
    plugins = [
        printable(f"  {report.name}: {report.error or ', '.join(report.tools) or report.status}")
        for report in service.host.fleet.reports()
    ]
    console = []
    if service.host.config.console.enabled:
        link = await MakeConsoleLink().run(OperationContext(service, actor_at_shell()))
        console = [f"Console: {link}\nThis link works once. `mcphost console` prints another.\n"]
    return "\n".join(
        [
            "Plugins:" if plugins else "No plugins are installed. Try: mcphost plugins new hello",
            *plugins,
            f"\nURL:   {service.url}\nToken: {token}\n",
            *console,
            shlex.join([*curl, "-d", request]),
            "\nClient configuration:",
            json.dumps({"mcpServers": {"mcphost": client}}, indent=2),
        ]
    )
