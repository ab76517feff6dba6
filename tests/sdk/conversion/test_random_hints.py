"""What a handler declares is what is sent, and every validator accepts it against the listed schema."""

import json
import subprocess
from pathlib import Path

import jsonschema
import jsonschema_rs
import pytest

from tests.support.programs import NODE_PROJECT, node
from tests.support.server import Server

SAMPLE = Path(__file__).parents[1] / "samples" / "random_hints.py"


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """By dialect: each tool's listed schema, the values that it sent, and those that it meant."""
    config = {"plugins": {"hints": {"start_seconds": 120}}}
    with Server(tmp_path_factory.mktemp("hints"), {"hints": SAMPLE}, config) as server:
        meant = json.loads(server.client().text("meant"))
        return {dialect: list(called(server.client(dialect), meant)) for dialect in ("stateless", "session")}


def called(client, meant):
    schemas = {tool["name"]: tool.get("outputSchema") for tool in client.result("tools/list")["tools"]}
    for name, values in meant.items():
        calls = [{"name": name, "arguments": {"number": number}} for number in range(len(values))]
        sent = [client.result("tools/call", call) for call in calls[: None if client.dialect == "stateless" else 1]]
        assert not any(each.get("isError") for each in sent), (name, sent)
        yield {"schema": schemas[name], "values": [each["structuredContent"] for each in sent], "meant": values}


def typescript_objections(cases):
    command = [node(), NODE_PROJECT / "validate.mjs"]
    return json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))


def test_what_is_sent_is_what_was_declared(cases):
    assert len(cases["stateless"]) > 100
    for case in cases["stateless"]:
        assert case["values"] == case["meant"], case["schema"]


def test_python_validators_accept_it_with_formats_on(cases):
    validator = jsonschema.Draft202012Validator
    for case in cases["stateless"] + cases["session"]:
        for value in case["values"]:
            validator(case["schema"], format_checker=validator.FORMAT_CHECKER).validate(value)
            # jsonschema passes over the formats whose libraries are not installed; this one knows them all.
            jsonschema_rs.validate(case["schema"], value, validate_formats=True)


def test_the_typescript_clients_accept_it(cases):
    control = {"schema": {"type": "string", "format": "date-time"}, "values": ["2026-01-02T12:00:00"]}
    objections = typescript_objections([*cases["stateless"], *cases["session"], control])
    assert [(each["client"], each["schema"]) for each in objections] == [(v, control["schema"]) for v in ("1.x", "2.x")]
