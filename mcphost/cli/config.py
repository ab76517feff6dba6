"""`mcphost config`."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from mcphost.cli.common import asynchronous, config_option, ignored_config, json_option, read_config
from mcphost.cli.output import print_json
from mcphost.config import Config
from mcphost.transport.http.server.sockets import tls_context

# A password in a URL, a header's credential, or the value of an option or field that is named like a secret.
_SECRET_NAME = r"(?:password|passwd|pwd|secret|token|(?:api|access|secret|private)[-_]?key)"
_SECRET = re.compile(
    rf"://[^/\s:@]*:(?!\d+/)[^\s@\0]+@|\b(?:bearer|basic) \S{{8}}"
    rf"|{_SECRET_NAME}[\"']?(?:=|: ?)(?![$\s])\S|\0-[\w-]*{_SECRET_NAME}\0[^-$]",
    re.IGNORECASE,
)


@click.group()
def config() -> None:
    """Check the configuration."""


@config.command()
@config_option
@json_option
@asynchronous
async def check(config_file: Path | None, as_json: bool) -> None:
    """Check the configuration file. `plugins list` checks the plugins and their settings."""
    ignored, checked = ignored_config(config_file), read_config(config_file)
    tls_context(checked.server)
    for secret in checked.own_secrets:
        if secret.file:  # A variable may be set for the service alone.
            secret.read()
    for warning in _secrets_in_arguments(checked):
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        paths = {"file": checked.file, "ignored_file": ignored, "state_dir": checked.state_dir}
        print_json({"ok": True} | {name: path and str(path) for name, path in paths.items()})
    else:
        click.echo(f"{checked.file} is valid." if checked.file else "No configuration file: the defaults apply.")
        if ignored:
            click.echo(f"Not checked: {ignored} (pass --config)")
        click.echo(f"State folder: {checked.state_dir}")


def _secrets_in_arguments(checked: Config) -> Iterator[str]:
    for name, plugin in checked.plugins.items():
        key, words = ("command", plugin.command) if plugin.command else ("args", plugin.args)
        if _SECRET.search("\0".join(word if isinstance(word, str) else "$" for word in words)):
            yield (
                f"plugins.{name}.{key} seems to hold a secret, and other processes can read a command's arguments; "
                "pass it in a variable, and name that in `env`"
            )
