"""JSON-RPC envelopes from and to clients."""

import codecs
from typing import Annotated, Any, Literal

import jsonschema_rs
import msgspec

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.json_size import MAX_DEPTH, count_values, is_too_deep
from mcphost.protocol.outline import MAX_VALUES, Outline, TooManyValues
from mcphost.protocol.revisions import VERSION_KEY

SHORT_BYTES = 2048  # a message up to this size is decoded whole
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

_NO_META: dict[str, Any] = {}

RequestId = str | int

_ENVELOPE = jsonschema_rs.validator_for(
    {
        "required": ["jsonrpc"],
        "properties": {
            "jsonrpc": {"const": "2.0"},
            "id": True,
            "method": {"minLength": 1},
            "params": True,
            "result": {"type": "object"},
            "error": {"type": "object", "required": ["code", "message"]},
        },
        "additionalProperties": False,
    },
    mask="it",
)


class Incoming(msgspec.Struct):
    """A request, a notification (no id), or a response to a request of ours (no method).

    One that could not be read carries its `defect`, to be raised once the guards that outrank it have passed.
    """

    id: RequestId | None = None
    method: str | None = None
    params: dict[str, Any] = {}
    response: dict[str, Any] | None = None
    has_version_meta: bool = False
    defect: Refusal | None = None
    size: int = 0  # of its JSON
    arguments: msgspec.Raw | None = None  # of a long tool call, whose `params` then lack them
    memory_bytes: int = 0  # about what a long one takes


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    """A request with nothing wrong or unusual in its envelope."""

    jsonrpc: Literal["2.0"]
    id: RequestId
    method: Annotated[str, msgspec.Meta(min_length=1)]
    params: dict[str, Any] = {}


_decode_request = msgspec.json.Decoder(_Request).decode


def parse_message(body: bytes | bytearray, check_envelope: bool = True) -> Incoming:
    """Most messages are short requests, which one typed decoding checks. Any other is looked at piece by piece."""
    if (size := len(body)) <= SHORT_BYTES and body.count(b"{") + body.count(b"[") < MAX_DEPTH:
        try:
            request = _decode_request(body)
        except _NOT_JSON:
            pass
        else:
            if type(meta := request.params.get("_meta", _NO_META)) is dict:
                return Incoming(request.id, request.method, request.params, None, VERSION_KEY in meta, None, size)
    return _parse_any(body, check_envelope)


def _parse_any(body: bytes | bytearray, check_envelope: bool) -> Incoming:
    text = body.removeprefix(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else body
    try:
        message = _parse_long(text, check_envelope) if len(text) > SHORT_BYTES else None
        message = message or _message_in(decode_json(text), check_envelope)
    except Refusal as refusal:
        message = Incoming(defect=refusal.with_traceback(None))
    message.size = len(body)
    return message


def decode_json(text: bytes | bytearray | msgspec.Raw) -> Any:
    """Raises Refusal."""
    try:
        if is_too_deep(value := msgspec.json.decode(text)):
            raise RecursionError
    except _NOT_JSON as error:
        raise _parse_error(error) from None
    return value


def _parse_error(error: Exception) -> Refusal:
    cause = f"JSON is nested more than {MAX_DEPTH} deep" if isinstance(error, RecursionError) else shorten(str(error))
    return Refusal(Fault.INVALID_JSON, f"Parse error: {cause}")


def _parse_long(text: bytes | bytearray, check_envelope: bool) -> Incoming | None:
    """None for a malformed message that is cheap to decode whole, which gives the better error."""
    document: dict[str, Any] = {}
    try:
        outline = Outline(text, strict=check_envelope)
        for name in outline.members:
            if name == "params" and document.get("method") == "tools/call":
                outline.set_arguments_aside()
            document[name] = outline.decode(name)
        if is_too_deep(document):
            raise RecursionError
    except msgspec.ValidationError as error:
        if count_values(bytes(text), MAX_VALUES) <= MAX_VALUES:
            return None
        raise Refusal(Fault.INVALID_REQUEST, f"Invalid request: {shorten(str(error))}") from None
    except TooManyValues:
        cause = f"Request too large: apart from a tool's arguments, it may hold {MAX_VALUES} JSON values"
        return Incoming(_id_in(document), defect=Refusal(Fault.TOO_LARGE, cause))
    except _NOT_JSON as error:
        raise _parse_error(error) from None
    message = _message_in(document, check_envelope)
    message.arguments, message.memory_bytes = outline.arguments, outline.memory_bytes
    return message


def _id_in(document: dict[str, Any]) -> RequestId | None:
    identifier = document.get("id")
    return identifier if type(identifier) in (str, int) else None


def _message_in(document: Any, check_envelope: bool) -> Incoming:
    if type(document) is not dict:
        cause = "batches are not supported" if isinstance(document, list) else "the body must be a JSON object"
        raise Refusal(Fault.INVALID_REQUEST, f"Invalid request: {cause}")
    method, params = document.get("method"), document.get("params", {})
    message = Incoming(_id_in(document), method if type(method) is str else None)
    if type(params) is dict:
        message.params = params
        if type(meta := params.get("_meta")) is dict:
            message.has_version_meta = VERSION_KEY in meta
        elif meta is None:
            params.pop("_meta", None)  # some clients write what is absent as null
    if problem := _structural_problem(document, message) or (check_envelope and _schema_problem(document)):
        message.defect = Refusal(Fault.INVALID_REQUEST, f"Invalid request: {problem}")
    elif message.method is None:
        message.response = document
    return message


def _structural_problem(document: dict[str, Any], message: Incoming) -> str | None:
    if message.id is None and "id" in document:
        return "id must be a string or an integer"
    if message.method is None:
        is_response = "method" not in document and "id" in document and ("result" in document) != ("error" in document)
        return None if is_response else "method must be a string"
    if type(document.get("params", message.params)) is not dict:
        return "params must be an object"
    if message.id is None and not message.method.startswith("notifications/"):
        return "a request needs an id"
    return None


def _schema_problem(document: dict[str, Any]) -> str | None:
    if _ENVELOPE.is_valid(document):
        return None
    error = next(_ENVELOPE.iter_errors(document))
    return shorten(": ".join([*map(str, error.instance_path), error.message]))


def notification(method: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "method": method, "params": params or {}}
