"""Telling which request a reply answers from its two ends, when it is too long to keep or to decode."""

import re

from mcphost.protocol.channel import EDGE_BYTES

ID_FIRST = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\s*,(?!\s*"method")')
_ID_LAST = re.compile(rb'[,{]\s*"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*\Z')


def reply_id(start: bytes, end: bytes) -> int | None:
    """The id of the reply that starts and ends so, if the id is its first or last member."""
    found = ID_FIRST.match(start, 0, EDGE_BYTES) or _ID_LAST.search(end)
    return int(found[1]) if found else None
