"""`mcphost backup` and `restore`."""

import shutil
import subprocess
import sys
from pathlib import Path

import click

from mcphost.atomic_file import replacing
from mcphost.cli.common import (
    STANDARD_STREAM,
    asynchronous,
    command_as_owner,
    config_option,
    locate_config,
    naming,
    read_config,
)
from mcphost.cli.plugins.printing import say, show_progress
from mcphost.config import load_config
from mcphost.manage.backup.restoring import Restorer
from mcphost.manage.backup.saving import save
from mcphost.manage.pin_proposal import pin_writer

HAS_OMISSIONS = 3  # an exit status


@click.command()
@click.argument("file")
@config_option
@asynchronous
async def backup(file: str, config_file: Path | None) -> None:
    """Write the store, the audit trail, pins, installed plugins and their data to FILE. - is standard output."""
    if file == STANDARD_STREAM:
        if sys.stdout.isatty():
            raise click.UsageError("standard output is a terminal; name a file")
        with naming("cannot make a backup"):
            omissions = await save(read_config(config_file), sys.stdout.buffer)
        for omission in omissions:
            show_progress(f"Warning: {omission}")
        raise click.exceptions.Exit(HAS_OMISSIONS if omissions else 0)
    command = command_as_owner(config_file, "backup", STANDARD_STREAM)
    with naming(f"cannot write {file}"), replacing(Path(file), private=True) as output:
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            shutil.copyfileobj(child.stdout, output)
        if child.returncode < 0:
            raise OSError(f"the backup was ended by signal {-child.returncode}")
        if child.returncode not in (0, HAS_OMISSIONS):
            raise click.exceptions.Exit(child.returncode)
        size = output.tell()
    say(f"Backed up to {file} ({size:,} bytes){', but see the warnings' if child.returncode else ''}.")
    raise click.exceptions.Exit(child.returncode)


@click.command()
@click.argument("file")
@click.option("--force", is_flag=True, help="Restore over existing state. What is replaced is kept aside.")
@click.option("--without", "skipped", multiple=True, metavar="NAME", help="Do not install this plugin.")
@config_option
@asynchronous
async def restore(file: str, force: bool, skipped: tuple[str, ...], config_file: Path | None) -> None:
    """Bring back what FILE holds, and install its plugins. The service must be stopped. - is standard input."""
    name = "standard input" if file == STANDARD_STREAM else file
    with (
        naming(f"cannot restore {name}"),
        click.open_file(file, "rb") as source,  # These two come before root is given up.
        pin_writer(load_config(locate_config(config_file)).pin_file) as write_pins,
    ):
        restorer = Restorer(read_config(config_file), write_pins, show_progress)
        restored = await restorer.restore(source, force=force, skipped=skipped)
    credentials, folders = len(restored.stored.contents.credentials), len(restored.data_folders)
    say(f"Restored {name} (credentials: {credentials}, data folders: {folders}). Start the service.")
