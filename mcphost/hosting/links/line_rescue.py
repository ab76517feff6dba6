"""Finding a server's message in a line that cannot be decoded as it is."""

import re

import msgspec

from mcphost.hosting.links.replies import PluginMessage
from mcphost.protocol.broken_text import with_valid_utf8, without_lone_surrogates
from mcphost.protocol.errors import Fault

UNKNOWN_METHOD = Fault.UNKNOWN_METHOD.code
_MESSAGE_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"\s*:')
# This runs on the event loop, so each step is bounded.
_MOST_PRINTED_BYTES = 64 * 2**10
_MOST_RECODED_BYTES = 2**20
_MOST_ESCAPED_BYTES, _MOST_ESCAPES = 4 * 2**20, 100_000


def rescue(line: bytes) -> tuple[str, bytes] | None:
    """What was printed before the message with no newline, and the message with its text mended."""
    if (start := _MESSAGE_START.search(line, 0, _MOST_PRINTED_BYTES)) is None:
        return None
    printed, text = line[: start.start()].decode(errors="replace").strip(), line[start.start() :]
    if len(text) <= _MOST_RECODED_BYTES:
        text = with_valid_utf8(text)
    if len(text) <= _MOST_ESCAPED_BYTES and text.count(b"\\") <= _MOST_ESCAPES:
        text = without_lone_surrogates(text)
    if text == line:
        return None
    try:
        message = msgspec.json.decode(text, type=PluginMessage)
    except (ValueError, RecursionError):
        return None
    return None if printed and not _is_the_servers_own(message) else (printed, text)


def _is_the_servers_own(message: PluginMessage) -> bool:
    """Some servers print what they receive: the host's requests, and its two answers to theirs."""
    if message.method is not None:
        return message.id is None and message.method != "notifications/cancelled"
    if message.error is not None:
        return message.error.code != UNKNOWN_METHOD
    return message.id is not None and len(message.result) > len(b"{}")
