"""The `mcphost` command. Each command's module loads when it is run, which keeps `--help` quick."""

from importlib import import_module
from pathlib import Path

import click

from mcphost.version import VERSION

# Each command's module, and its line in the help.
_COMMANDS = {
    "serve": ("serve", "Serve the installed plugins over HTTP."),
    "dev": ("dev", "Serve on loopback with throw-away state, and reload on changes."),
    "stdio": ("serve", "Serve one desktop client on standard input and output."),
    "status": ("service", "Show the running service and its plugins."),
    "reload": ("service", "Make the running service take up changes."),
    "call": ("call", "Call a tool."),
    "console": ("console", "Print a one-time link into the console."),
    "config": ("config", "Check the configuration."),
    "plugins": ("plugins", "List, write, check, install and pin plugins."),
    "tokens": ("credentials", "Manage tokens."),
    "clients": ("credentials", "Manage OAuth clients."),
    "people": ("people", "List the people who have signed in, and end their access."),
    "access": ("access", "Explain who may use what."),
    "tasks": ("tasks", "List and cancel tasks."),
    "approvals": ("approvals", "List the calls that wait for approval, and decide them."),
    "audit": ("audit", "Show who did what, and when."),
    "backup": ("backup", "Write what cannot be rebuilt to one file."),
    "restore": ("backup", "Bring back the state from a backup."),
    "store": ("store", "Export and import stored state."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"mcphost.cli.{_COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--config", type=click.Path(path_type=Path), help="The configuration file; every command takes this too.")
@click.version_option(VERSION, prog_name="mcphost")
def main(config: Path | None) -> None:
    """Serve installed plugins to AI agents over the Model Context Protocol."""
