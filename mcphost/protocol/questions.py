"""Questions for a client: what it can be asked, and the wording that its revision understands."""

from typing import Any

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.results import InputRequest
from mcphost.protocol.revisions import STATELESS_REVISION
from mcphost.protocol.translate import public_meta

_FORMS, _MODES = "2025-06-18", "2025-11-25"


def translate_input_request(request: InputRequest, revision: str, identifier: str = "") -> InputRequest:
    """Raises Refusal for a form that `revision` cannot show."""
    params = dict(request.params)
    if isinstance(meta := params.pop("_meta", None), dict) and (meta := public_meta(meta)):
        params["_meta"] = meta
    if request.method == "elicitation/create" and revision < STATELESS_REVISION:
        if params.get("mode") == "url":
            params["elicitationId"] = identifier
        elif revision < _MODES:
            form = params["requestedSchema"]
            fields = {name: _first_form_field(name, field) for name, field in form["properties"].items()}
            schema = {"type": "object", "properties": fields, "required": form.get("required", [])}
            params = {"message": params["message"], "requestedSchema": schema}
    return InputRequest(request.method, params)


def _first_form_field(name: str, field: dict[str, Any]) -> dict[str, Any]:
    """The first forms have no multiple choice, title their options another way, and give defaults to booleans only."""
    if field.get("type") == "array":
        message = f"This needs a client that supports multiple choice in forms ({_MODES}), for {shorten(name)}"
        raise Refusal(Fault.MISSING_CAPABILITY, message)
    kept = {key: value for key, value in field.items() if key != "default" or field.get("type") == "boolean"}
    if options := kept.pop("oneOf", None):
        kept["enum"] = [option["const"] for option in options]
        kept["enumNames"] = [option.get("title", option["const"]) for option in options]
    return kept


def usable_capabilities(declared: dict[str, Any], revision: str) -> dict[str, Any]:
    """What a session client can be asked for. Small whatever it declared, since sessions are stored."""
    features = {"roots": ["listChanged"], "sampling": ["context", "tools"] if revision >= _MODES else []}
    if revision >= _FORMS:
        features["elicitation"] = ["form", "url"] if revision >= _MODES else []
    return {
        name: {part: {} if isinstance(given[part], dict) else bool(given[part]) for part in parts if part in given}
        for name, parts in features.items()
        if isinstance(given := declared.get(name), dict)
    }


def missing_capabilities(requests: dict[str, InputRequest], capabilities: dict[str, Any]) -> dict[str, Any]:
    """What `requests` need that the client lacks, in the shape of client capabilities."""
    missing: dict[str, Any] = {}
    for request in requests.values():
        name = request.method.partition("/")[0]
        declared = capabilities.get(name)
        feature = None
        if name == "elicitation" and (declared or request.params.get("mode") == "url"):
            feature = "url" if request.params.get("mode") == "url" else "form"
        elif name == "sampling" and ("tools" in request.params or "toolChoice" in request.params):
            feature = "tools"
        if not isinstance(declared, dict) or (feature and feature not in declared):
            missing.setdefault(name, {}).update({feature: {}} if feature else {})
    return missing
