"""What a plugin sends on its channel, and how to tell which request a line answers without decoding it."""

import re
from typing import Any

import msgspec

from mcphost.protocol.channel import EDGE_BYTES
from mcphost.protocol.json_size import count_values
from mcphost.protocol.reply_edges import ID_FIRST

MAX_VALUES, MAX_MIB = 50_000, 2  # of a notification's params or an error's data, which are decoded on the event loop

_RESULT_KEY = b'"result":'
_AFTER_RESULT = re.compile(rb'(?<=\})(?:,"jsonrpc":"2.0")?,"id":(\d{1,18})(?:,"jsonrpc":"2.0")?\}\Z')
_MOST_SCANNED_BYTES = 4 * 2**20  # Finding the end of a result takes up to 4 ms for each megabyte.


class PluginError(msgspec.Struct):
    code: int
    message: str
    data: Any = None


class UndecodedError(msgspec.Struct):
    code: int
    message: str
    data: msgspec.Raw = msgspec.Raw()


class PluginMessage(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()
    error: UndecodedError | None = None


def decode_if_small(member: msgspec.Raw) -> Any:
    """None if it is absent, and UNSET if it is too large. Raises ValueError or RecursionError."""
    if len(member) > MAX_VALUES and (len(member) > MAX_MIB * 2**20 or count_values(member, MAX_VALUES) > MAX_VALUES):
        return msgspec.UNSET
    return msgspec.json.decode(member) if member else None


def huge_result(line: bytes) -> PluginMessage | None:
    """The reply in another program's line that is too long to scan, if its members come in one of the usual orders."""
    if len(line) <= _MOST_SCANNED_BYTES:
        return None
    if line.startswith(_RESULT_KEY, 1) and (found := _AFTER_RESULT.search(line, len(line) - EDGE_BYTES)):
        return PluginMessage(int(found[1]), result=msgspec.Raw(memoryview(line)[1 + len(_RESULT_KEY) : found.start()]))
    return unchecked_result(line) if line.endswith(b"}}") else None


def unchecked_result(line: bytes) -> PluginMessage | None:
    """The reply in `line`, if a result follows its id. All the rest of the line is taken to be that result."""
    found = ID_FIRST.match(line, 0, EDGE_BYTES)
    if found and line.startswith(_RESULT_KEY, found.end()) and line.endswith(b"}"):
        return PluginMessage(int(found[1]), result=msgspec.Raw(memoryview(line)[found.end() + len(_RESULT_KEY) : -1]))
    return None
