"""What the trail holds, and how to ask for it."""

import os
import pwd
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

from msgspec import Struct, structs

from mcphost.protocol.principal import Principal

_STARTING_UID = os.getuid()  # A command that root runs becomes the service's user later.


class Actor(Struct, frozen=True):
    """Who does something."""

    id: str = "local"  # a principal's; empty for a stranger
    name: str = "local"
    address: str = "local"
    client: str | None = None
    # Of the call that they are making. Its own record comes only at its end, which a kill can prevent.
    request_id: str | None = None
    trace_id: str | None = None
    arguments: str | None = None

    @classmethod
    def of(cls, principal: Principal, address: str, client: str | None = None) -> Self:
        return cls(principal.id, principal.name, address, client)

    @classmethod
    def stranger(cls, address: str, name: str = "", client: str | None = None) -> Self:
        """Someone who has been given no access. A flood of their records pushes out no others."""
        return cls("", name, address, client)


HOST = Actor("host", "mcphost")  # for what the host does or finds by itself


def actor_at_shell() -> Actor:
    """The user who runs this command, or who ran sudo."""
    name = str(_STARTING_UID)
    with suppress(KeyError):
        name = pwd.getpwuid(_STARTING_UID).pw_name
    return Actor(name=os.environ.get("SUDO_USER") or name, client="command line")


def time_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class AuditRecord(Struct, array_like=True, omit_defaults=True, gc=False):
    """It is stored as an array, so a new field goes at the end, with a default."""

    time: float  # when it ended
    action: str  # "call", "request", "gap", or a noun and a verb such as "token.created"
    outcome: str
    host: str  # the process that recorded it, as MACHINE:PID
    caller: str | None = None
    caller_name: str | None = None
    client: str | None = None
    address: str | None = None
    plugin: str | None = None
    subject: str | None = None  # the item that was called, or what an event is about
    method: str | None = None
    duration_ms: float | None = None
    request_id: str | None = None
    trace_id: str | None = None
    task_id: str | None = None
    approval_id: str | None = None
    arguments: str | None = None  # JSON, which may have been cut short
    incident: str | None = None
    details: dict[str, Any] | None = None
    count: int = 1  # more, if it stands for part of a flood of refusals


class AuditFilter(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A record must match all that is given."""

    since: float | None = None
    until: float | None = None  # not included
    caller: str | None = None  # an id or a name
    caller_id: str | None = None  # Use this to keep callers apart: anybody may have any name.
    plugin: str | None = None
    subject: str | None = None  # or PLUGIN/NAME
    outcome: str | None = None
    action: str | None = None  # "token" stands for "token.created" and the like too

    def readings(self) -> list[Self]:
        """A record is wanted if it matches any of these. A subject may have a "/" of its own."""
        plugin, slash, name = (self.subject or "").partition("/")
        if slash and self.plugin in (None, plugin):
            return [self, structs.replace(self, plugin=plugin, subject=name)]
        return [self]

    def matches(self, record: AuditRecord) -> bool:
        return (
            (self.caller_id is None or self.caller_id == record.caller)
            and (self.caller is None or self.caller in (record.caller, record.caller_name))
            and (self.subject is None or self.subject == record.subject)
            and (self.plugin is None or self.plugin == record.plugin)
            and (self.outcome is None or self.outcome == record.outcome)
            and (self.action is None or self.action in (record.action, record.action.partition(".")[0]))
            and (self.since is None or self.since <= record.time)
            and (self.until is None or record.time < self.until)
        )


class AuditPage(Struct):
    records: list[AuditRecord]  # newest first
    next_until: float | None = None  # If there are older records, the filter's `until` that gives them.
