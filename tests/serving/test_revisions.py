"""A client gets only what its revision defines."""

import jsonschema
import pytest

from tests.support.server import STATELESS, events
from tests.support.specimen import shared_server, tool_call

server = shared_server()
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", STATELESS]


@pytest.fixture(params=REVISIONS)
def revision(request):
    return request.param


@pytest.fixture
def client(server, revision):
    return server.client("stateless") if revision == STATELESS else server.client("session", revision=revision)


def defined(revision, *always, **since):
    """`since` maps a name to the position in REVISIONS of the revision that brought it."""
    return {*always, *(name for name, first in since.items() if REVISIONS.index(revision) >= first)}


def listed(client, group, name):
    return next(item for item in client.result(f"{group}/list")[group] if item["name"] == name)


def test_the_server_declares_what_the_revision_can_use(server, client, revision):
    if revision == STATELESS:
        hello = client.result("server/discover")
        assert sorted(hello["supportedVersions"]) == REVISIONS
    else:
        hello = server.client().result("initialize", {"protocolVersion": revision})
        assert hello["protocolVersion"] == revision
    always = "tools", "resources", "prompts", "logging"
    assert set(hello["capabilities"]) == defined(revision, *always, completions=1, extensions=4)


def test_listed_items_have_the_revisions_members(client, revision):
    common = "name", "description"
    tool = listed(client, "tools", "add")
    assert set(tool) == defined(revision, *common, "inputSchema", annotations=1, title=2, _meta=2, icons=3)
    assert set(listed(client, "prompts", "invite")) == defined(revision, *common, "arguments", title=2)
    resource = listed(client, "resources", "today")
    assert set(resource) == defined(revision, *common, "uri", "mimeType", "annotations", title=2, icons=3)
    assert set(resource["annotations"]) == defined(revision, lastModified=2)
    assert "mcphost/" not in client.post("tools/list").text


@pytest.mark.parametrize(
    ("method", "params"),
    [
        *((f"{group}/list", {}) for group in ("tools", "resources", "resources/templates", "prompts")),
        ("resources/read", {"uri": "note://today"}),
    ],
)
def test_only_stateless_results_have_a_type_and_cache_hints_and_those_are_private(client, revision, method, params):
    result = client.result(method, params)
    extras = {key: result[key] for key in ("resultType", "ttlMs", "cacheScope") if key in result}
    assert extras == ({"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if revision == STATELESS else {})


@pytest.mark.parametrize("name", ["echo", "refuse", "leak"])
def test_every_stateless_result_names_its_type_and_the_server(server, name):
    result = server.client("stateless").result(*tool_call(name))
    assert result["resultType"] == "complete"
    assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "mcphost"


def test_content_that_a_revision_lacks_takes_a_form_that_it_has(client, revision):
    text, image, audio, embedded, link = client.result(*tool_call("media"))["content"]
    assert text == {"type": "text", "text": "words"}
    assert image == {"type": "image", "data": "cG5n", "mimeType": "image/png"}
    assert embedded == {"type": "resource", "resource": {"uri": "note://1", "mimeType": "text/plain", "text": "one"}}
    if revision >= "2025-03-26":
        assert audio == {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"}
    else:
        assert audio["resource"] == {"uri": "resource://audio", "mimeType": "audio/wav", "blob": "d2F2"}
    if revision >= "2025-06-18":
        assert link == {"type": "resource_link", "uri": "note://2", "name": "two"}
    else:
        assert link == {"type": "text", "text": "two: note://2"}
    prompt = client.result("prompts/get", {"name": "invite", "arguments": {"town": "Oslo"}})
    assert prompt["messages"][1]["content"] == audio


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [("squares", {"up_to": 2}, [1, 4]), ("forest", {}, [{"children": [{"children": []}]}])],
)
def test_structured_content_that_is_no_object_is_wrapped_with_its_schema(client, revision, name, arguments, value):
    schema, result = listed(client, "tools", name).get("outputSchema"), client.result(*tool_call(name, **arguments))
    assert result["content"][0]["type"] == "text"
    if revision < "2025-06-18":
        assert schema is None and "structuredContent" not in result
        return
    assert result["structuredContent"] == (value if revision == STATELESS else {"result": value})
    jsonschema.validate(result["structuredContent"], schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid(["x"] if revision == STATELESS else {"result": ["x"]})


def test_progress_has_a_message_where_the_revision_does(client, revision):
    report = next(events(client.post(*tool_call("steps", progress="p", count=1))))["params"]
    assert set(report) == defined(revision, "progressToken", "progress", "total", message=1)
