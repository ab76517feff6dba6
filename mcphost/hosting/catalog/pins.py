"""Pins: what each plugin is allowed to tell agents, and how what it offers now differs from that."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from mcphost.config import ConfigError
from mcphost.hosting.catalog.items import Manifest

Snapshot = dict[str, dict[str, Any]]  # by item label: all that is listed of it, and its scopes
ChangeKind = Literal["changed", "new", "removed"]


class Pin(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, rename="camel"):
    items: Snapshot
    set_while_running: list[str] = []  # unknown to whoever has not started the plugin


class _PinFile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    plugins: dict[str, Pin]


class Change(msgspec.Struct, frozen=True):
    item: str
    kind: ChangeKind
    diff: str

    def note(self, plugin: str) -> str:
        state = {"changed": "is held back: it changed", "new": "is held back: it is new", "removed": "is gone"}
        return (
            f"{self.item} {state[self.kind]} since the plugin was pinned; accept it with `mcphost plugins pin {plugin}`"
        )


class Offer(msgspec.Struct):
    """What a started plugin declared when it was imported, and what it has made of that since."""

    declared: Snapshot
    current: Snapshot

    def applied_to(self, declared: Snapshot) -> Pin:
        """The same additions, changes and removals, made to what another version of the plugin declares."""
        moved = list(_differing(self.declared, self.current))
        kept = {label: entry for label, entry in declared.items() if label not in moved}
        return Pin(kept | {label: self.current[label] for label in moved if label in self.current}, moved)


def snapshot_of(manifest: Manifest) -> Snapshot:
    return {item.label: item.listing | {"scopes": sorted(item.scopes)} for item in manifest.items}


def changes_between(pinned: Snapshot, offered: Snapshot, ignoring: Collection[str] = ()) -> list[Change]:
    changes = []
    for label in _differing(pinned, offered):
        if label not in ignoring:
            before, after = (
                _text(side[label]).decode().split("\n") if label in side else [] for side in (pinned, offered)
            )
            diff = difflib.unified_diff(before, after, f"{label} (pinned)", f"{label} (offered)", n=2, lineterm="")
            kind: ChangeKind = "removed" if not after else "changed" if before else "new"
            changes.append(Change(label, kind, "\n".join(diff)))
    return changes


def _differing(one: Snapshot, other: Snapshot) -> Iterator[str]:
    # As text, since to Python true equals 1.
    return (label for label in sorted(one.keys() | other.keys()) if _text(one.get(label)) != _text(other.get(label)))


def _text(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value, order="deterministic"), indent=2)


def encode_pins(pins: Mapping[str, Pin]) -> bytes:
    return _text(_PinFile(1, dict(pins))) + b"\n"


def read_pins(file: Path, *, must_exist: bool = False) -> dict[str, Pin]:
    """Only a file that is not there means no pins. One that cannot be understood raises ConfigError."""
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig"), type=_PinFile).plugins
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not file.is_symlink():
            if must_exist:
                raise ConfigError(
                    f"server.pin_file: {file} does not exist; restore it, or create it with `mcphost plugins pin`"
                ) from None
            return {}
        raise ConfigError(f"the pin file {file} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        cause = "not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise ConfigError(f"the pin file {file} is damaged ({cause}); restore it, or delete it and pin again") from None


class PinGuard:
    """Compares each manifest with its plugin's pin, once."""

    def __init__(self, pins: Mapping[str, Pin], unstarted: Mapping[str, Offer] | None = None) -> None:
        """`unstarted` is given when no lifespan runs here, and holds what plugins offer where theirs has."""
        self._pins = pins
        self._unstarted = unstarted
        self._verdicts: dict[str, tuple[Manifest, list[Change]]] = {}

    def changes(self, plugin: str, manifest: Manifest) -> list[Change]:
        if (pin := self._pins.get(plugin)) is None:
            return []
        if plugin not in self._verdicts or self._verdicts[plugin][0] is not manifest:
            offered, unknown = snapshot_of(manifest), []
            if self._unstarted is not None:
                if offer := self._unstarted.get(plugin):
                    offered = offer.applied_to(offered).items
                else:
                    unknown = pin.set_while_running
            self._verdicts[plugin] = manifest, changes_between(pin.items, offered, unknown)
        return self._verdicts[plugin][1]
