"""Pins: what each plugin is allowed to tell agents, and how what it offers now differs from that."""

import difflib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from mcphost.config import ConfigError
from mcphost.hosting.catalog.items import Instructions, Item, Manifest
from mcphost.hosting.catalog.rewording import restates

Snapshot = dict[str, dict[str, Any]]  # by item label: all that is listed of it, and its scopes
_MOST_DIFFED_BYTES = 32 * 2**10
_MOST_COMPARED_BYTES = 256 * 2**10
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
    return {item.label: _entry_of(item) for item in manifest.pinnable}


def _entry_of(item: Item | Instructions) -> dict[str, Any]:
    return {**item.listing} | {"scopes": sorted(item.scopes)}


def fingerprint(entry: dict[str, Any] | None) -> bytes:
    """Entries are compared as text, since to Python true equals 1."""
    return hashlib.sha256(msgspec.json.encode(entry, order="deterministic")).digest()


def changes_between(pinned: Snapshot, offered: Snapshot, ignoring: Collection[str] = ()) -> list[Change]:
    labels = (label for label in _differing(pinned, offered) if label not in ignoring)
    return [_change(label, pinned.get(label), offered.get(label)) for label in labels]


def _change(label: str, pinned: dict[str, Any] | None, offered: dict[str, Any] | None) -> Change:
    before, after = (_text(side).decode().split("\n") if side else [] for side in (pinned, offered))
    diff = difflib.unified_diff(before, after, f"{label} (pinned)", f"{label} (offered)", n=2, lineterm="")
    return Change(label, _kind_of_change(bool(before), bool(after)), "\n".join(diff))


def _kind_of_change(was_pinned: bool, is_offered: bool) -> ChangeKind:
    return "removed" if not is_offered else "changed" if was_pinned else "new"


def _differing(one: Snapshot, other: Snapshot) -> Iterator[str]:
    labels = sorted(one.keys() | other.keys())
    return (label for label in labels if fingerprint(one.get(label)) != fingerprint(other.get(label)))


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
    """Compares each manifest with its plugin's pin, once. Make it off the event loop, since it reads every pin."""

    def __init__(self, pins: Mapping[str, Pin], unstarted: Mapping[str, Offer] | None = None) -> None:
        """A command starts no lifespan, and gives `unstarted`: what plugins offer in the running service."""
        self._pins = pins
        self._unstarted = unstarted
        # For each pinned item, its fingerprint and its size as JSON.
        self._pinned = {
            plugin: {label: (fingerprint(each), len(msgspec.json.encode(each))) for label, each in pin.items.items()}
            for plugin, pin in pins.items()
        }
        self._verdicts: dict[str, tuple[Manifest, list[Change]]] = {}

    def digest_of(self, plugin: str) -> bytes:
        """It differs whenever the plugin's pin does."""
        return fingerprint(self._pins[plugin].items if plugin in self._pins else None)

    def changes(self, plugin: str, manifest: Manifest) -> list[Change]:
        if (pin := self._pins.get(plugin)) is None:
            return []
        if plugin not in self._verdicts or self._verdicts[plugin][0] is not manifest:
            if self._unstarted is None:
                changes = list(self._quick_changes(plugin, manifest))
            else:
                offer, offered = self._unstarted.get(plugin), snapshot_of(manifest)
                offered = offer.applied_to(offered).items if offer else offered
                restated = [label for label in offered.keys() & pin.items if restates(pin.items[label], offered[label])]
                changes = changes_between(pin.items, offered, {*restated, *(() if offer else pin.set_while_running)})
            self._verdicts[plugin] = manifest, changes
        return self._verdicts[plugin][1]

    def _quick_changes(self, plugin: str, manifest: Manifest) -> Iterator[Change]:
        """For a host that serves. A diff takes quadratic time, so only as many are made as the loop can afford."""
        pinned, offered = self._pinned[plugin], {item.label: item for item in manifest.pinnable}
        bytes_left, bytes_to_compare = _MOST_DIFFED_BYTES, _MOST_COMPARED_BYTES
        for label in sorted(pinned.keys() | offered.keys()):
            (pinned_print, size), item = pinned.get(label, (None, 0)), offered.get(label)
            if item and item.fingerprint == pinned_print:
                continue
            size += len(item.listing_json) if item else 0
            is_comparable = pinned_print and (bytes_to_compare := bytes_to_compare - size) >= 0
            if item and is_comparable and restates(self._pins[plugin].items[label], _entry_of(item)):
                continue
            if size <= min(bytes_left, _MOST_DIFFED_BYTES // 4):
                bytes_left -= size
                yield _change(label, self._pins[plugin].items.get(label), _entry_of(item) if item else None)
            else:
                kind = _kind_of_change(pinned_print is not None, item is not None)
                yield Change(label, kind, f"see `mcphost plugins show {plugin}`")
