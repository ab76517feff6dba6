"""Disk space and inodes that are set aside, so that a host can start on a disk that a plugin has filled."""

from contextlib import suppress
from pathlib import Path

from mcphost.store.folder import preparing

FILE_BYTES = 2**14
FILES_PER_START = 16
STARTS = 8


def make_room(state_dir: Path) -> None:
    """Fill the reserve as far as the disk allows, then free what one start needs.

    A running plugin would take what is freed, so this is for the moment before any is launched.
    """
    folder = state_dir / "reserve"
    with preparing(state_dir), suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        held = len(list(folder.iterdir()))
        with suppress(OSError):  # the disk is full
            for number in range(held, (STARTS + 1) * FILES_PER_START):
                _take(folder / f"{number:03}")
        for file in sorted(folder.iterdir())[-FILES_PER_START:]:
            file.unlink()


def _take(file: Path) -> None:
    file.touch(mode=0o600)
    try:
        file.write_bytes(bytes(FILE_BYTES))
    except OSError:
        file.unlink()
        raise
