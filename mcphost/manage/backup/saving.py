"""Making a backup, with or without a running service."""

from typing import IO

from mcphost.access.oauth.accounts.master_key import KEY_FILE
from mcphost.audit import actor_at_shell, open_trail
from mcphost.config import Config
from mcphost.hosting.catalog.pins import encode_pins, read_pins
from mcphost.manage.backup.archive import ArchiveWriter, BackupError
from mcphost.manage.backup.data_folders import add_data_folders
from mcphost.manage.backup.installed_plugins import add_installed_plugins
from mcphost.manage.backup.stored_state import add_stored_state
from mcphost.manage.scratch import scratch_folder
from mcphost.store.folder import refuse_unfinished_restore

PINS = "pins.json"


async def save(config: Config, output: IO[bytes]) -> list[str]:
    """Returns what is missing from the backup or may be inconsistent in it, each with its cause."""
    if not config.state_dir.is_dir():  # An empty backup must not replace a good one.
        raise BackupError(f"there is no state folder at {config.state_dir}; is this the service's configuration?")
    refuse_unfinished_restore(config.state_dir)
    archive = ArchiveWriter(output)
    await add_stored_state(archive, config)
    if config.pin_file.exists():
        archive.add_bytes(PINS, encode_pins(read_pins(config.pin_file)))
    # A key that the operator has chosen is kept with the configuration. One that the host made is nowhere else.
    if not config.server.accounts_key and (key := config.state_dir / KEY_FILE).exists():
        archive.add_bytes(KEY_FILE, key.read_bytes())
    with scratch_folder(config.state_dir, "backup") as scratch:
        add_installed_plugins(archive, config.state_dir, scratch)
        add_data_folders(archive, config.state_dir / "data", scratch)
    archive.finish()
    async with open_trail(config) as audit:
        audit.record("backup.created", actor_at_shell(), details={"omissions": len(archive.omissions)})
    return archive.omissions
