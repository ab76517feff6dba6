"""JSON-RPC envelopes from and to clients."""

import codecs
from typing import Any

import jsonschema_rs
import msgspec

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.json_size import MAX_DEPTH, is_too_deep
from mcphost.protocol.revisions import VERSION_KEY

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


def parse_message(body: bytes, check_envelope: bool = True) -> Incoming:
    try:
        document = msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8))
        if len(body) > 2 * MAX_DEPTH and is_too_deep(document):
            raise RecursionError
    except RecursionError:
        return _defective(Fault.INVALID_JSON, f"Parse error: JSON is nested more than {MAX_DEPTH} deep")
    except (msgspec.DecodeError, UnicodeError) as error:
        return _defective(Fault.INVALID_JSON, f"Parse error: {shorten(str(error))}")
    if type(document) is not dict:
        cause = "batches are not supported" if isinstance(document, list) else "the body must be a JSON object"
        return _defective(Fault.INVALID_REQUEST, f"Invalid request: {cause}")

    identifier, method, params = document.get("id"), document.get("method"), document.get("params", {})
    message = Incoming(identifier if type(identifier) in (str, int) else None, method if type(method) is str else None)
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


def _defective(fault: Fault, cause: str) -> Incoming:
    return Incoming(defect=Refusal(fault, cause))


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
