"""The descriptions of GitHub, Stripe and Kubernetes, under default settings. Every request goes to loopback."""

import asyncio
import functools
import json
import random
import re
import subprocess
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx
import pytest
from hypothesis import find, strategies
from jsonschema import Draft202012Validator
from jsonschema_path import SchemaPath
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from openapi_core import V30RequestValidator
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from werkzeug.test import EnvironBuilder

from tests.support.programs import NODE_PROJECT, ROOT, node, require
from tests.support.server import TOKEN, Server

FOLDER = ROOT / ".cache" / "descriptions"
FILES = {"github": "api.github.com.json", "stripe": "stripe.com.json", "kubernetes": "kubernetes.io.json"}
SAMPLE_SIZE = 60
FORMATS = {
    "date": "2024-01-02",
    "date-time": "2024-01-02T03:04:05Z",
    "uri": "https://example.com/a?b=c",
    "email": "a@example.com",
    "byte": "AP8=",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
}


@pytest.fixture(scope="module")
def host(api, tmp_path_factory):
    require((FOLDER / "ready").exists(), "`make .cache/descriptions/ready`")
    headers = {"Authorization": "Bearer not-a-real-key"}
    plugins = {
        name: {"openapi": str(FOLDER / file), "url": api.url, "headers": headers} for name, file in FILES.items()
    }
    with Server(tmp_path_factory.mktemp("published"), config={"plugins": plugins}) as server:
        yield server
    published.cache_clear()  # Or the garbage collector would go on scanning them, in the midst of later tests.


@pytest.fixture(scope="module")
def tools(host):
    """As the official Python client lists them."""

    async def list_all():
        found, cursor = {}, None
        async with (
            httpx.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60) as http,
            Client(streamable_http_client(host.url, http_client=http)) as client,
        ):
            while not found or cursor:
                page = await client.list_tools(cursor=cursor)
                found, cursor = found | {tool.name: tool.input_schema for tool in page.tools}, page.next_cursor
        return found

    return asyncio.run(list_all())


@functools.cache
def published(name):
    """The description, and the path and method of each operation by the name that its tool should have."""
    document = json.loads((FOLDER / FILES[name]).read_text())
    return document, {
        operation["operationId"].replace("/", "_"): (path, method)
        for path, item in document["paths"].items()
        for method, operation in item.items()
        if "operationId" in operation
    }


def example(schema, chance, depth=0):
    """A value that probably fits. Near the top it has some optional members too."""
    if "enum" in schema:
        return chance.choice([each for each in schema["enum"] if each is not None])
    if "anyOf" in schema:
        first = schema["anyOf"][0]
        both = {"properties": schema.get("properties", {}) | first.get("properties", {})}
        both["required"] = schema.get("required", []) + first.get("required", [])
        return example({key: each for key, each in schema.items() if key != "anyOf"} | first | both, chance, depth)
    kind = schema.get("type", "object" if schema.get("properties") else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            return {
                name: example(each, chance, depth + 1)
                for name, each in schema.get("properties", {}).items()
                if name in schema.get("required", ()) or (depth < 3 and chance.random() < 0.5)
            }
        case "array":
            return [example(schema.get("items", {}), chance, depth + 1) for _ in range(schema.get("minItems") or 2)]
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return chance.random() < 0.5
    if "pattern" in schema:
        return find(strategies.from_regex(schema["pattern"]), bool)
    return FORMATS.get(schema.get("format"), chance.choice(["word", "a b&c=é+"]))


def sample_calls(host, api, tools, name):
    """The path, the arguments and the request that was received, for each of a sample of the operations."""
    operations, chance, client = published(name)[1], random.Random(1), host.client("stateless")
    # The one upload is no form that qs could read.
    for tool in chance.sample(sorted(operations.keys() & tools.keys() - {"PostFiles"}), SAMPLE_SIZE):
        tries = (example(tools[tool], chance) for _ in range(50))
        arguments = next(filter(Draft202012Validator(tools[tool]).is_valid, tries))
        client.text(tool, **arguments)
        yield operations[tool][0], arguments, api.received[-1]


def problems_of(request, document, path, origin, **changes):
    """By openapi-core. `changes` replace members of the operation."""
    item, method, url = document["paths"][path], request.method.lower(), urlsplit(request.target)
    item = item | {method: item[method] | {"servers": [{"url": origin}]} | changes}
    validator = V30RequestValidator(
        SchemaPath.from_dict(document | {"paths": {path: item}}),
        spec_validator_cls=None,
        extra_media_type_deserializers=dict.fromkeys(["*/*", "application/merge-patch+json"], json.loads),
    )
    built = EnvironBuilder(url.path, origin, url.query, method, data=request.body, headers=[*request.headers.items()])
    errors = validator.iter_errors(WerkzeugOpenAPIRequest(built.get_request()))
    problems = [f"{request.method} {request.target}: {error} {error.__cause__}"[:500] for error in errors]
    # GitHub gives some path parameters a read-only schema, which no request could satisfy.
    return [each for each in problems if not re.search("Invalid path parameter.*read-only", each)]


def as_form_text(value):
    """A form holds only text, and has no way to write an empty object."""
    if isinstance(value, dict):
        return {name: text for name, each in value.items() if (text := as_form_text(each)) not in ({}, [])}
    if isinstance(value, list):
        return [text for text in map(as_form_text, value) if text != {}]
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("name", FILES)
def test_nearly_every_operation_is_served(tools, name):
    operations = published(name)[1]
    beginnings = {tool[:55] for tool in tools if len(tool) == 64}  # of the names that were shortened
    served = [each for each in operations if each in tools or (len(each) > 64 and each[:55] in beginnings)]
    assert len(served) >= 0.99 * len(operations) > 400


def test_the_typescript_client_lists_the_tools(host, tools):
    listed = subprocess.check_output([node(), NODE_PROJECT / "list_tools.mjs", host.url, TOKEN])
    assert json.loads(listed)["names"] == list(tools)[:1000]


@pytest.mark.parametrize("name", ["github", "kubernetes"])
def test_requests_pass_an_independent_validator(host, api, tools, name):
    for path, _, request in sample_calls(host, api, tools, name):
        assert problems_of(request, published(name)[0], path, api.url) == []
    assert problems_of(replace(request, target="/nowhere"), published(name)[0], path, api.url) != []


def test_stripes_forms_are_read_back_whole_and_pass_the_validator(host, api, tools):
    """openapi-core cannot read nested brackets. So qs reads them, and openapi-core is given those values as JSON."""
    document, calls = published("stripe")[0], list(sample_calls(host, api, tools, "stripe"))
    forms = [f"{urlsplit(request.target).query}&{request.body.decode()}" for _, _, request in calls]
    read = subprocess.check_output([node(), NODE_PROJECT / "read_forms.mjs"], input=json.dumps(forms), text=True)
    for (path, arguments, request), fields in zip(calls, json.loads(read), strict=True):
        values = {name: each for name, each in arguments.items() if f"{{{name}}}" not in path}
        assert fields == as_form_text(values)
        operation, url = document["paths"][path][request.method.lower()], urlsplit(request.target)
        query, parameters = [pair for pair in parse_qsl(url.query) if "[" not in pair[0]], []
        for each in operation.get("parameters", ()):
            if each["style"] == "deepObject":
                content = {"application/json": {"schema": each["schema"]}}
                each = {"name": each["name"], "in": "query", "required": each["required"], "content": content}
                query = [pair for pair in query if pair[0] != each["name"]]
                query += [(each["name"], json.dumps(values[each["name"]]))] if each["name"] in values else []
            parameters.append(each)
            values.pop(each["name"], None)
        form = operation["requestBody"]["content"]["application/x-www-form-urlencoded"]
        assert request.headers["Content-Type"] == "application/x-www-form-urlencoded" or not request.body
        del request.headers["Content-Type"], request.headers["Content-Length"]
        request.headers["Content-Type"] = "application/json"
        restated = replace(request, target=f"{url.path}?{urlencode(query)}", body=json.dumps(values).encode())
        body = {"content": {"application/json": {"schema": form["schema"]}}}
        assert problems_of(restated, document, path, api.url, parameters=parameters, requestBody=body) == []
