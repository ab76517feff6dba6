"""`mcphost dev`."""

import contextlib
import json
import os
import shlex
import tempfile
import tomllib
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
from mcphost.hosting.discovery import name_for_file
from mcphost.hosting.environments.installations import Environments
from mcphost.logs import Log, write_to_stderr
from mcphost.protocol.channel import ENTRY_POINT_GROUP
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
    with tempfile.TemporaryDirectory(prefix="mcphost-") as state, contextlib.closing(Log(_write_log)) as log:
        server = {"state_dir": state, "public_url": None, "tls_cert": None, "tls_key": None, "share_port": False}
        overrides: dict[str, Any] = {
            "server": server | address_overrides(host or "127.0.0.1", port),
            "auth": {"token_env": [], "token_hashes": [digest_of(token)], "allow_unauthenticated": False},
            "limits": {"requests_per_minute": 100_000, "tools_per_minute": 100_000},
            "sessions": {"required": False},
            "store": {"url": None},
        }
        if path:
            files = _files_of_project(path) if path.is_dir() else {name_for_file(path): path}
            overrides["plugins"] = {name: {"path": file.absolute()} for name, file in files.items()}
        Environments(load_config(source).state_dir).share_with(Path(state))
        service = Service(Host(load_config(source, overrides), log), lambda: load_config(source, overrides))

        @contextlib.asynccontextmanager
        async def developing() -> AsyncIterator[None]:
            async with reloading_on_changes(service):
                click.echo(_introduction(service, token))
                yield

        await run_service(service, developing)


def _files_of_project(project: Path) -> dict[str, Path]:
    """By entry point's name. Only an editable install can load any other layout, and watch subpackages."""
    try:
        declared = tomllib.loads((project / "pyproject.toml").read_text("utf-8-sig"))
        entry_points = dict(declared["project"]["entry-points"][ENTRY_POINT_GROUP])
    except (FileNotFoundError, KeyError, TypeError):
        entry_points = {}
    except (OSError, ValueError) as error:
        raise ConfigError(f"{project / 'pyproject.toml'}: {error}") from None
    files = {
        name: file
        for name, target in entry_points.items()
        for root in (project, project / "src")
        if (file := root / str(target).removesuffix(":plugin") / "__init__.py").is_file()
        and not any(file.parent.glob("*/*.py"))
    }
    if not files or files.keys() != entry_points.keys():
        raise ConfigError(
            f'{project} is not a project whose pyproject.toml names "PACKAGE:plugin", with no subpackages: '
            f"run `pip install -e {shlex.quote(str(project))}` beside mcphost, then `mcphost dev`; or give a .py file"
        )
    return files


def _write_log(data: bytes) -> None:
    """Off a terminal the log is JSON lines. Each traceback follows its record, as text."""
    if not os.isatty(2):
        lines = []
        for record in map(json.loads, data.splitlines()):
            trace = str(record.pop("traceback", None) or "")
            lines += [json.dumps(record), *(f"    {printable(line)}" for line in trace.splitlines())]
        data = "".join(f"{line}\n" for line in lines).encode()
    write_to_stderr(data)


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
