"""Reading a whole description into tools. An operation that cannot be served costs no other."""

from dataclasses import dataclass, field

import msgspec
from yarl import URL

from mcphost.protocol.errors import shorten
from mcphost.protocol.upstream import Upstream
from mcphost.sdk.adapters.openapi.destinations import ApiServers, CredentialPlaces
from mcphost.sdk.adapters.openapi.documents import DescriptionFiles, Located
from mcphost.sdk.adapters.openapi.operations import OperationReader
from mcphost.sdk.adapters.openapi.requests import RequestPlan
from mcphost.sdk.adapters.openapi.schemas import SchemaWriter
from mcphost.sdk.adapters.openapi.shapes import RootObject, SchemeObject
from mcphost.sdk.adapters.openapi.wording import tool_names

# For one schema. The smaller sizes are for an API whose tools would not fit in one message otherwise.
SCHEMA_BYTES = (28_000, 4000, 500)
_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


@dataclass
class RestApi:
    base: URL
    places: CredentialPlaces
    warnings: list[str]
    tools: list[msgspec.Raw] = field(default_factory=list)
    plans: dict[str, RequestPlan] = field(default_factory=dict)  # by the tool's name
    files: list[str] = field(default_factory=list)  # those that its description refers to


def read_api(upstream: Upstream) -> RestApi:
    """Raises ValueError. It blocks, so no event loop may be running."""
    files = DescriptionFiles(upstream)
    node = files.root()
    root = node.read_as(RootObject, "it is not valid")
    servers = ApiServers(upstream, root.servers, files.url)
    declared = (root.components.security_schemes or {}).values()
    schemes = [node.at(each).followed().read_as(SchemeObject, "a security scheme") for each in declared]
    # With accounts, these only keep their names from arguments, and each call brings places of its own.
    configured = dict.fromkeys(upstream.account_headers or (), "") or upstream.headers
    places = CredentialPlaces(configured, schemes, servers.base.query)
    operations, warnings = _find_operations(node, root, upstream.prefix)
    for most_bytes in SCHEMA_BYTES:
        api = RestApi(servers.base, places, list(warnings))
        reader = OperationReader(
            SchemaWriter(str(node.value["openapi"]).startswith("3.0"), most_bytes), servers, places
        )
        if _add_tools(api, reader, operations, room=upstream.max_reply_bytes * 9 // 10):
            unused = sorted(upstream.variables.keys() - servers.used_variables)
            api.warnings += [f"variables: no server that is used has {name}" for name in unused]
            api.files = files.beside
            return api
    raise ValueError(f"its {len(operations)} operations do not fit in server.max_result_bytes")


def _find_operations(
    node: Located, root: RootObject, prefix: str
) -> tuple[dict[str, tuple[str, str, Located]], list[str]]:
    """The method, path and path item of each, by its tool's name, and warnings."""
    found, identities, warnings = [], [], []
    for path, value in root.paths.items():
        if path.startswith("x-"):
            continue
        try:
            item = node.at(value or {}).followed()
            members = item.read_as(dict[str, object], "it is not valid")
            for method in filter(members.__contains__, _METHODS):
                operation = item.at(members[method]).followed().value
                given = operation.get("operationId") if isinstance(operation, dict) else None
                found.append((method.upper(), path, item))
                identities.append((method.upper(), path, "" if given is None else str(given)))
        except ValueError as error:
            warnings.append(f"path {shorten(path)} is held back: {error}")
    if not found and not warnings:
        raise ValueError("it has no operation under `paths`")
    return dict(zip(tool_names(identities, prefix), found, strict=True)), warnings


def _add_tools(
    api: RestApi, reader: OperationReader, operations: dict[str, tuple[str, str, Located]], room: int
) -> bool:
    """Returns whether they fit in `room` bytes."""
    for name, (method, path, item) in operations.items():
        try:
            tool, plan = reader.read(method, path, item)
            text = msgspec.json.encode({"name": name, **tool})
        except (ValueError, TypeError, RecursionError) as error:
            cause = "its schemas are nested too deep" if isinstance(error, RecursionError) else error
            api.warnings.append(f"tool {name} ({method} {shorten(path)}) is held back: {cause}")
            continue
        api.tools.append(msgspec.Raw(text))
        api.plans[name] = plan
        if (room := room - len(text)) < 0:
            return False
    return True
