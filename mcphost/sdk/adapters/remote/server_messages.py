"""What a remote server sends. A result is passed on undecoded, so that a long one holds up no other call."""

import codecs
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mcphost.protocol.errors import Fault, shorten

_MOST_DECODED_BYTES = 2 * 2**20  # The host takes no more of a notification or of an error's data.
_LONGEST_QUOTE = 300


class RemoteError(Struct):
    code: int
    message: str = ""
    data: Raw = Raw()


class ServerMessage(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Raw = Raw()
    result: Raw = Raw()
    error: RemoteError | None = None

    def answers(self, request: dict[str, Any]) -> bool:
        return self.id == request["id"] and self.method is None and bool(self.result or self.error)

    def has_fault(self, *faults: Fault) -> bool:
        """Whether it is an error with the code of one of these."""
        return self.error is not None and self.error.code in [each.code for each in faults]

    def quote(self) -> str:
        """Its error, to end a sentence with."""
        return f" (error {self.error.code}: {shorten(self.error.message, _LONGEST_QUOTE)})" if self.error else ""


_DECODER = msgspec.json.Decoder(ServerMessage | list[ServerMessage])  # Revision 2025-03-26 allows batches.


def parse_messages(text: bytes) -> list[ServerMessage]:
    """Empty if `text` is not JSON-RPC."""
    try:
        # The channel has one message a line, and between JSON's tokens a line break means nothing.
        parsed: ServerMessage | list[ServerMessage] = _DECODER.decode(
            text.removeprefix(codecs.BOM_UTF8).replace(b"\n", b" ")
        )
    except (ValueError, RecursionError):
        return []
    return parsed if isinstance(parsed, list) else [parsed]


def object_in(member: Raw) -> dict[str, Any]:
    """Empty unless `member` is a JSON object of a size that is quick to decode."""
    try:
        return msgspec.json.decode(member, type=dict[str, Any]) if len(member) <= _MOST_DECODED_BYTES else {}
    except (ValueError, RecursionError):
        return {}
