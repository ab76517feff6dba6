"""What a plugin that may sleep last said of itself, kept so that the next host can list it without starting it.

The file holds the plugin's own words, which are checked again when they are read. It is a cache: whatever is wrong
with it costs only a start.
"""

import hashlib
import os
from pathlib import Path
from typing import Literal

import msgspec

from mcphost.atomic_file import replace_file
from mcphost.hosting.supervision.source_files import SourceFiles, stamp_of
from mcphost.version import VERSION

FOLDER = "manifests"  # in the state folder


class SelfDescription(msgspec.Struct, frozen=True):
    is_server_object: bool
    declared: bytes  # its manifest before its lifespan ran
    current: bytes


class _ManifestFile(msgspec.Struct):
    format: Literal[1]
    digest: bytes  # of the description, and of all that it depends on
    description: SelfDescription
    sources: list[bytes]  # the paths of the files that its code came from


class StoredManifest:
    """Its methods use the disk, so call them off the event loop."""

    def __init__(self, state_dir: Path, plugin: str, circumstances: bytes) -> None:
        """A description is valid only under the `circumstances`, and the version of the host, that it was stored in."""
        self._file = state_dir / FOLDER / f"{plugin}.msgpack"
        self._circumstances = circumstances

    def read(self) -> SelfDescription | None:
        try:
            stored = msgspec.msgpack.decode(self._file.read_bytes(), type=_ManifestFile)
        except (OSError, ValueError, RecursionError):
            return None
        stamp = stamp_of(list(map(os.fsdecode, stored.sources)))
        return stored.description if stored.digest == self._digest_of(stored.description, stamp) else None

    def write(self, description: SelfDescription, sources: SourceFiles) -> None:
        """It does nothing if the `sources` have changed since the description was given. Raises OSError."""
        if unchanged := sources.unchanged():
            files, stamp = unchanged
            self._file.parent.mkdir(mode=0o700, exist_ok=True)
            stored = _ManifestFile(1, self._digest_of(description, stamp), description, list(map(os.fsencode, files)))
            replace_file(self._file, msgspec.msgpack.encode(stored), private=True)

    def _digest_of(self, description: SelfDescription, stamp: bytes) -> bytes:
        return hashlib.sha256(msgspec.msgpack.encode([VERSION, self._circumstances, description, stamp])).digest()
