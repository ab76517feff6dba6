"""How the trail's records and the tasks are put on a page."""

import json

from mcphost.audit import AuditRecord
from mcphost.protocol.errors import Fault, shorten

# Both are only suggestions: any word can be searched for.
ACTIONS = ("call", "request", "sign_in", "token", "client", "approval", "task", "account", "plugin", "host", "gap")
OUTCOMES = ("ok", "tool_error", *sorted(fault.label for fault in Fault))
_TONES = {"ok": "good", "completed": "good", "working": "info", "cancelled": "", "failed": "bad"}
_PLAIN_OUTCOMES = {"declined": "tool error", "insufficient_scope": "not allowed"}
_MOST_SHOWN = 1000  # characters of one note; an export has it whole


def tone_of(outcome: str) -> str:
    """Of a record or of a task."""
    return _TONES.get(outcome, "warn")


def plain_words(outcome: str) -> str:
    """For pages on which nobody searches by the trail's own words."""
    return _PLAIN_OUTCOMES.get(outcome, outcome.replace("_", " "))


def subject_of(record: AuditRecord) -> str:
    """What an event is about, by name where the record has one."""
    details = record.details or {}
    restarted = shorten(", ".join(details.get("restarted", ())))
    return str(details.get("name") or restarted or record.subject or record.method or "")


def notes_on(record: AuditRecord) -> dict[str, str]:
    """All that the record's row does not show."""
    notes = {
        "About": record.subject if record.subject != subject_of(record) else None,
        "Caller": record.caller,
        "Client": record.client,
        "Address": record.address,
        "Method": record.method,
        "Arguments": record.arguments,
        "Details": record.details and json.dumps(record.details, ensure_ascii=False),
        "Request": record.request_id,
        "Task": record.task_id,
        "Approval": record.approval_id,
        "Trace": record.trace_id,
        "Host": record.host,
    }
    return {label: shorten(text, _MOST_SHOWN) for label, text in notes.items() if isinstance(text, str) and text}
