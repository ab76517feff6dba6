"""Reading a description: its text, its files, its servers and the names of its tools."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcphost.sdk.adapters.openapi.parsing import parse
from mcphost.sdk.adapters.openapi.wording import argument_names, tool_names
from tests.support.rest_api import RecordingApi, description, json_body, read, read_document, tools_of

KEY = {"Authorization": "Bearer key-0123456789"}
WRITTEN = """\
base: &base {on: no, since: 2024-01-01, time: 12:30, mode: 0755, size: 1e3, text: "1", odd: .inf, none: ~}
responses:
  200:
    <<: *base
    size: 9007199254740993
    é: true
"""
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("abn o1.:#-\n'é"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("ab1 :"), inner),
    max_leaves=10,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_yaml_is_read_by_version_1_2_however_it_was_saved(encoding, newline):
    base = {"on": "no", "since": "2024-01-01", "time": "12:30", "mode": 755, "size": 1000.0, "text": "1"}
    base |= {"odd": ".inf", "none": None}
    expected = {"base": base, "responses": {"200": base | {"size": 2**53 + 1, "é": True}}}
    assert parse(WRITTEN.replace("\n", newline).encode(encoding)) == expected
    assert parse(json.dumps(expected, indent=1).replace("\n", newline).encode(encoding)) == expected


@given(JSON_VALUES)
def test_any_value_survives_yaml(value):
    assert parse(yaml.safe_dump([value], default_style='"').encode()) == [value]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases stand for"),
        (f"long: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases stand for"),
        ("deep: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nested more than 100"),
        ("a: &a [*a]", "use \\$ref for a cycle"),
        ("[" * 101 + "]" * 101, "nested more than 100"),
        ("[" * 100_000, "line 1: .*nest"),
        ('{"a":' * 100_000, "nested more than 100"),
        ("a: 1\na: 2", "line 2: the key a is given twice"),
        ("a: 1\n b: [", "line 2"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
        ("swagger: '2.0'", "Swagger 2.0; convert it"),
        ("<html></html>", "not OpenAPI 3.0 or 3.1"),
        ("", "not OpenAPI 3.0 or 3.1"),
        ("openapi: 3.0\npaths: []", "paths"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "api.yaml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path / "api.yaml")


def referring_to(**references):
    return description({f"/{name}": {"post": json_body({"$ref": each})} for name, each in references.items()})


def test_references_reach_only_descriptions_in_the_same_folder(tmp_path):
    (folder := tmp_path / "my api").mkdir()
    (folder / "parts").mkdir()
    (folder / "parts/pet.yaml").write_text("Pet: {properties: {tag: {$ref: '../tag.json'}}}")
    for file in (folder / "tag.json", folder / "token", outside := tmp_path / "other.json"):
        file.write_text('{"type": "string"}')
    (folder / "link.json").symlink_to(outside)
    with RecordingApi() as elsewhere:
        refused = {"up": "../other.json", "whole": outside.as_uri(), "link": "link.json", "token": "token"}
        refused |= {"web": f"{elsewhere.url}/a.json"}
        api = read_document(folder, referring_to(good="parts/pet.yaml#/Pet", gone="#/nothing", **refused))
    assert tools_of(api)["post_good"]["inputSchema"]["properties"] == {"tag": {"type": "string"}}
    assert (list(api.plans), elsewhere.received) == (["post_good"], [])
    assert api.warnings[0] == "tool post_gone (POST /gone) is held back: $ref #/nothing: nothing is there"
    assert ["may refer only to" in each for each in api.warnings[1:]] == [True] * len(refused)


def test_a_description_at_a_url_keeps_references_and_the_credential_on_their_own_origins(tmp_path):
    (local := tmp_path / "a.json").write_text("{}")
    with RecordingApi() as site, RecordingApi() as other:
        document = referring_to(near="pet.yaml", again="pet.yaml", far=f"{other.url}/a.json", local=local.as_uri())
        site.replies["/v1/api.json"] = 200, {}, json.dumps(document | {"servers": [{"url": other.url}]}).encode()
        source = f"{site.url}/v1/api.json"
        assert list(read(source, url=site.url, headers=KEY).plans) == ["post_near", "post_again"]
        read(source, url=other.url, headers=KEY)
        with pytest.raises(ValueError, match="to send the credential there, set `url`"):
            read(source, url=None, headers=KEY)
    sent = [(each.target, "Authorization" in each.headers) for each in site.received]
    assert sent[:4] == [(f"/v1/{name}", has_key) for has_key in (True, False) for name in ("api.json", "pet.yaml")]
    assert other.received == []


def test_servers_follow_variables_paths_and_operations(tmp_path):
    variables = {"region": {"default": "eu", "enum": ["eu", "us"]}, "port": {"default": 8443}}
    paths = {
        "/a": {"get": {}},
        "/b": {"servers": [{"url": "/v2"}], "get": {}, "put": {"servers": [{"url": "https://files.test/up"}]}},
    }
    document = description(paths, servers=[{"url": "https://{region}.api.test:{port}/v1", "variables": variables}])

    def bases(**settings):
        api = read_document(tmp_path, document, **{"url": None} | settings)
        return [str(plan.base) for plan in api.plans.values()] + api.warnings

    assert bases() == ["https://eu.api.test:8443/v1", "https://eu.api.test:8443/v2", "https://files.test/up"]
    assert bases(variables={"region": "us"})[0] == "https://us.api.test:8443/v1"
    assert bases(url="http://mine.test/x") == ["http://mine.test/x", "http://mine.test/v2", "http://mine.test/x"]
    assert "server of its own, https://files.test, which does not get the credential" in bases(headers=KEY)[2]
    assert bases(variables={"zone": "a"})[3] == "variables: no server that is used has zone"
    with pytest.raises(ValueError, match="region must be one of eu, us"):
        bases(variables={"region": "asia"})
    with pytest.raises(ValueError, match="set `url`"):
        read_document(tmp_path, description(paths), url=None)


@pytest.mark.parametrize(
    ("path", "method", "operation", "cause"),
    [
        ("/a", "trace", {}, "would show the credential"),
        ("@other.test/a", "get", {}, "does not begin with /"),
        ("/a", "post", json_body({"properties": {}}, "application/xml"), "structure in application/xml"),
        ("/a", "get", {"parameters": [{"name": "x", "in": "body"}]}, "a parameter: Invalid enum value 'body'"),
        ("/a", "get", {"parameters": [{"name": "x", "in": "query", "style": "label"}]}, "style label is not defined"),
        ("/a", "get", {"parameters": [{"$ref": "#/paths/~1a/get/parameters/0"}]}, "leads only to itself"),
        ("/a", "get", "text", "Expected `object`"),
    ],
)
def test_an_operation_that_cannot_be_served_costs_no_other(tmp_path, path, method, operation, cause):
    api = read_document(tmp_path, description({path: {method: operation}, "/fine": {"get": {}}}))
    assert list(api.plans) == ["get_fine"]
    assert [cause in warning for warning in api.warnings] == [True]


def test_names_keep_what_they_can_of_an_operation_id():
    ids = ["listPets", "pets/list", "pets_list", "café menu", "", "日本"]
    names = tool_names([("GET", f"/p{n}/{{id}}", each) for n, each in enumerate(ids)])
    assert re.fullmatch("pets_list_[0-9a-f]{8}", names.pop(1))
    assert names == ["listPets", "pets_list", "cafe_menu", "get_p4_id", "get_p5_id"]


@given(st.lists(st.sampled_from(["", "a", "a/", "a.", "é", "x" * 64, "x" * 70, "x" * 71, "a__query"]), max_size=8))
def test_names_are_portable_distinct_and_independent_of_order(texts):
    operations = [("GET", f"/{n}", text) for n, text in enumerate(texts)]
    inputs = sorted({(("query", "body", "path")[n % 3], text) for n, text in enumerate(texts)})
    for name_all, named in ((tool_names, operations), (argument_names, inputs)):
        names = name_all(named)
        assert len(set(names)) == len(names)
        assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in names)
        assert name_all(named[::-1]) == names[::-1]


def test_a_long_name_leaves_room_for_the_prefix(tmp_path):
    api = read_document(tmp_path, description({"/a": {"get": {"operationId": "x" * 64}}}), prefix="shop_")
    assert [len(f"shop_{name}") for name in api.plans] == [64]
