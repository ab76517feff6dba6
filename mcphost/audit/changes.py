"""Recording how a host's settings and plugins have changed, whether by a reload or while it was stopped."""

import asyncio
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from mcphost.atomic_file import replace_file
from mcphost.audit.records import Actor
from mcphost.audit.trail import AuditTrail
from mcphost.config import Config, ConfigError
from mcphost.config.secrets import SecretReference

_FILE_NAME = "audit-seen.json"
_DEPTH = 3  # as in plugins.git.env
_SHOWN_TABLES = ("roles.", "toolsets.", "limits.", "audit.")  # They cannot hold a secret, so values are recorded too.


class _Seen(Struct):
    settings: dict[str, str]  # a digest of each that is not at its default
    plugins: dict[str, str | None]  # each one's version


class ChangeWatch:
    def __init__(self, trail: AuditTrail) -> None:
        self._trail = trail
        self._seen: _Seen | None = None

    async def note(self, config: Config, plugins: dict[str, str | None], who: Actor) -> None:
        """Record what differs from the last time. `plugins` has the version of each that is turned on."""
        file, settings = config.state_dir / _FILE_NAME, dict(_flatten(config))
        before = self._seen
        self._seen = now = _Seen({name: _digest(value) for name, value in settings.items()}, plugins)
        if before is None:
            with suppress(OSError, msgspec.DecodeError):
                before = msgspec.json.decode(await asyncio.to_thread(file.read_bytes), type=_Seen)
        if before and (changed := _differing(before.settings, now.settings)):
            values = {name: settings.get(name) for name in changed if name.startswith(_SHOWN_TABLES)}
            details = {"settings": changed} | ({"now": values} if values else {})
            if config.audit.enabled or "audit.enabled" in changed:  # Turning the trail off is its last record.
                self._trail.add(self._trail.event("config.changed", who, str(config.file or ""), "ok", details))
        for name in _differing(before.plugins, plugins) if before else ():
            verb = "removed" if name not in plugins else "changed" if before and name in before.plugins else "added"
            self._trail.record(f"plugin.{verb}", who, name, details={"version": plugins.get(name)}, plugin=name)
        if before != now:
            with suppress(OSError):  # On a full disk, the next start records these changes again.
                await asyncio.to_thread(replace_file, file, msgspec.json.encode(now), private=True)


def _flatten(config: Config) -> Iterator[tuple[str, Any]]:
    yield from _leaves("", config.model_dump(exclude_defaults=True, warnings=False), _DEPTH)
    for name in config.auth.token_env:  # A new value is a new credential.
        with suppress(ConfigError):
            yield f"auth.token_env.{name}", SecretReference(env=name).read()


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and depth and (value or depth > 1):
        for key, each in value.items():
            yield from _leaves(f"{name}.{key}" if name else key, each, depth - 1)
    else:
        yield name, value


def _digest(value: Any) -> str:
    text = json.dumps(value, default=lambda each: sorted(each) if isinstance(each, set | frozenset) else str(each))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    return sorted({name for name, _ in old.items() ^ new.items()})
