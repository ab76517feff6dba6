"""Reading a long message without decoding all of it.

Decoding costs time and memory for each JSON value, and 4 MB can hold two million. So members that no method reads are
skipped, a tool's arguments stay as text until they are checked, and the rest may hold only so many values.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from mcphost.protocol.json_size import count_values
from mcphost.protocol.params import Params, RequestMeta

MAX_VALUES = 10_000
_BYTES_FOR_EACH_VALUE = 100


class TooManyValues(Exception):
    pass


def _names_read_by(shape: type[Struct]) -> set[str]:
    own = {field.encode_name for field in msgspec.structs.fields(shape)}
    return own.union(*map(_names_read_by, shape.__subclasses__()))


def _undecoded(names: Iterable[str], *, strict: bool = False, **inner: Any) -> Any:
    """A struct that keeps the members `names` as text, and reads those in `inner` as the types given."""
    types = dict.fromkeys(names, Raw) | {name: shape | UnsetType for name, shape in inner.items()}
    fields = [
        (f"m{n}", shape, msgspec.field(default=UNSET, name=name)) for n, (name, shape) in enumerate(types.items())
    ]
    return msgspec.defstruct("Outline", fields, forbid_unknown_fields=strict)


_PARAMS = _undecoded({*_names_read_by(Params), "requestId"}, _meta=_undecoded(_names_read_by(RequestMeta)) | None)
_DECODERS = {
    strict: msgspec.json.Decoder(
        _undecoded(["jsonrpc", "id", "method", "result", "error"], strict=strict, params=_PARAMS)
    )
    for strict in (False, True)
}


class Outline:
    def __init__(self, body: bytes | bytearray, *, strict: bool) -> None:
        """Raises ValueError or RecursionError. With `strict`, the envelope may have no member that JSON-RPC lacks."""
        self.arguments: Raw | None = None
        self.memory_bytes = 0  # about what is kept
        self._values = 0
        # In the order of the struct, so the id and the method come before what may be refused.
        self.members: dict[str, Any] = msgspec.to_builtins(_DECODERS[strict].decode(body), builtin_types=[Raw])

    def decode(self, name: str) -> Any:
        """One member of the envelope. Raises TooManyValues, ValueError or RecursionError."""
        return self._decoded(self.members[name])

    def set_arguments_aside(self) -> None:
        params = self.members.get("params", {})
        if "arguments" in params and memoryview(params["arguments"])[0] == ord("{"):
            self.arguments = params.pop("arguments").copy()  # or it would keep the whole body in memory
            self.memory_bytes += len(self.arguments)

    def _decoded(self, member: Any) -> Any:
        if isinstance(member, dict):
            return {name: self._decoded(inner) for name, inner in member.items()}
        if member is None:
            return None
        self._values += (values := count_values(member, MAX_VALUES))
        if self._values > MAX_VALUES:
            raise TooManyValues
        self.memory_bytes += 2 * len(member) + _BYTES_FOR_EACH_VALUE * values
        return msgspec.json.decode(member)
