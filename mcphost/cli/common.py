"""What commands share: their options, their configuration, and how they fail."""

import contextlib
import functools
import os
import pwd
import sys
from collections.abc import Callable, Collection, Coroutine, Iterator
from pathlib import Path
from typing import Any

import click
import uvloop

from mcphost.access.credentials import CredentialError
from mcphost.cli.output import printable
from mcphost.config import Config, ConfigError, find_config_file, load_config
from mcphost.config.loading import Overrides, ignored_config_file
from mcphost.config.model import SYSTEM_STATE
from mcphost.hosting.errors import PluginFailure
from mcphost.store import StoreError

STANDARD_STREAM = "-"
_SERVICE_USER = "mcphost"

config_option = click.option(
    "--config", "config_file", type=click.Path(path_type=Path), help="The configuration file.", metavar="FILE"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
tool_set_option = click.option("--toolset", "tool_set", help="Keep to this tool set.", metavar="NAME")


def asynchronous(command: Callable[..., Coroutine[Any, Any, None]]) -> Callable[..., None]:
    """Run the command on an event loop. An expected error is one line: exit 2 for the configuration, else 1."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            uvloop.run(command(**options))
        except BrokenPipeError:
            raise
        except (ConfigError, StoreError, CredentialError, PluginFailure, OSError) as error:
            click.echo(printable(f"Error: {' '.join(str(error).splitlines())}"), err=True)
            raise click.exceptions.Exit(2 if isinstance(error, ConfigError) else 1) from None

    return run


@contextlib.contextmanager
def naming(failure: str) -> Iterator[None]:
    try:
        yield
    except (StoreError, OSError) as error:
        raise StoreError(f"{failure}: {getattr(error, 'strerror', None) or error}") from None


def require_defined(noun: str, name: str | None, defined: Collection[str]) -> None:
    """For an option that names a role or a tool set."""
    if name is not None and name not in defined:
        known = f"it has {', '.join(defined)}" if defined else "it has none"
        raise click.ClickException(printable(f"the configuration has no {noun} called {name}; {known}"))


def _named_file(given: Path | None) -> Path | None:
    return given or click.get_current_context().find_root().params.get("config")


def locate_config(given: Path | None) -> Path | None:
    said = click.get_current_context().meta  # a command may look twice
    if (ignored := ignored_config(given)) and not said.get(__name__):
        said[__name__] = True
        click.echo(printable(f"Warning: {ignored} is ignored when run as root; pass --config to use it."), err=True)
    return find_config_file(_named_file(given))


def ignored_config(given: Path | None) -> Path | None:
    return ignored_config_file(_named_file(given))


def read_config(given: Path | None, overrides: Overrides | None = None) -> Config:
    config = load_config(locate_config(given), overrides)
    _become_owner_of(config.state_dir)
    return config


def command_as_owner(given: Path | None, *arguments: str) -> list[str]:
    """For a child that becomes the state's owner. Root stays root here, and so can write a file no plugin can read."""
    file = locate_config(given)
    return [sys.executable, "-P", "-m", "mcphost", *arguments, *([f"--config={file}"] if file else [])]


def _become_owner_of(state_dir: Path) -> None:
    """So that what root does beside a service leaves files with their owner, and runs no plugin code as root."""
    if os.geteuid() == 0 and state_dir == SYSTEM_STATE and not state_dir.exists():
        with contextlib.suppress(KeyError):  # the service has not yet started, and made the folder its own
            user = pwd.getpwnam(_SERVICE_USER)
            state_dir.mkdir(mode=0o700)
            os.chown(state_dir, user.pw_uid, user.pw_gid)
    if os.geteuid() != 0 or not state_dir.exists() or (folder := state_dir.stat()).st_uid == 0:
        return
    groups = []
    os.environ["HOME"] = str(state_dir)
    with contextlib.suppress(KeyError):  # a user with no name
        user = pwd.getpwuid(folder.st_uid)
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)
    os.setgroups(groups)
    os.setgid(folder.st_gid or folder.st_uid)
    os.setuid(folder.st_uid)
