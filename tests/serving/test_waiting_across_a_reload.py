"""A call that waits while its plugin is replaced meets the new version's checks, not the old one's."""

import pytest

from tests.support.server import events
from tests.support.specimen import respond

ASKING = """
from typing import Annotated

@plugin.tool(scopes=[{scope!r}])
def greet(times: {kind}, name: Annotated[str, Elicit("Who?")]) -> {returns}:
    return {result}
"""
OLD = {"scope": "app", "kind": "int", "returns": "dict[str, int]", "result": "{'old': 1}"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"scope": "admin"}, "insufficient_scope"),
        ({"kind": "list[int]"}, "Invalid arguments: times"),
        ({"returns": "list[str]", "result": "[name]"}, "{'result': ['Ada']}"),
    ],
)
def test_the_version_that_answers_is_the_one_checked(serve, change, expected):
    server = serve({"app": ASKING.format(**OLD)})
    token = server.cli_json("tokens", "create", "narrow", "--scope", "app")["token"]
    client = server.client("session", token, capabilities={"elicitation": {}})
    with client.stream("tools/call", {"name": "greet", "arguments": {"times": 1}}) as response:
        messages = events(response)
        question = next(messages)
        server.write_plugin("app", ASKING.format(**OLD | change))
        assert server.reload()["failed"] == []
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": {"action": "accept", "content": {"value": "Ada"}}}
        server.http.post(server.url, json=answer, headers=client.headers)
        assert expected in str(next(messages))


def test_an_ignored_key_that_the_new_version_no_longer_declares_is_dropped(serve):
    source = ASKING.format(**OLD)
    server = serve({"app": source}, {"server": {"ignore_arguments": ["times"]}})
    client = server.client("session", capabilities={"elicitation": {}})
    with client.stream("tools/call", {"name": "greet", "arguments": {"times": 1}}) as response:
        messages = events(response)
        question = next(messages)
        server.write_plugin("app", source.replace("times: int, ", ""))
        assert server.reload()["failed"] == []
        respond(client, question)
        assert next(messages)["result"].get("structuredContent") == {"old": 1}
