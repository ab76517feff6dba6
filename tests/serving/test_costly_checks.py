"""Checks that run in a worker give the same answers as those on the loop, and hold up nobody else."""

import json

import psutil
import pytest

from tests.support.credentials import new_key
from tests.support.operating import until
from tests.support.server import DIALECTS, Server, reply_of
from tests.support.supervision import in_background

PLUGIN = """
from typing import Annotated, Any
from pydantic import BaseModel

PASSWORD = {"type": "object", "properties": {"text": {"pattern": "(?=.*[0-9])(?=.*[A-Z]).{8,}"}}}

class Row(BaseModel):
    id: int

@plugin.tool(input_schema=PASSWORD)
def password(arguments) -> str:
    return "accepted"

@plugin.tool(output_schema=PASSWORD)
def make_password(text: str):
    return {"text": text}

@plugin.tool
def total(ids: set[int]) -> int:
    return sum(ids)

@plugin.tool
def rows(count: int) -> list[Row]:
    return [Row(id=n) for n in range(count)]

@plugin.tool
def empties(count: int):
    return [{}] * count

@plugin.tool
def echo(value: Any):
    return value

@plugin.tool(output_schema=PASSWORD)
def refuses():
    raise ToolError("no")

@plugin.tool
def asks(value: dict, word: Annotated[str, Elicit("Which word?")]) -> str:
    return word

for number in range(300):
    plugin.tool(lambda: 1, name=f"filler{number}", description="x" * 300)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("costly"), {"a": PLUGIN}) as running:
        yield running


def workers_of(server):
    return [each for each in psutil.Process(server.process.pid).children() if "mcphost.workers" in each.cmdline()]


def test_arguments_are_accepted_repaired_and_refused_as_on_the_loop(server):
    client, ids = server.client(), list(range(2000))
    assert client.text("password", text="Passw0rd") == "accepted"
    assert "text: " in reply_of(client.call("password", text="password"))["error"]["message"]
    assert client.text("total", ids=ids) == client.text("total", ids=json.dumps(ids)) == str(sum(ids))
    refused = client.call("total", ids=[*ids, 0])
    assert (refused.status_code, "non-unique" in refused.text) == (400, True)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_large_result_is_translated_like_a_small_one(server, dialect):
    client = server.client(dialect)
    small, large = (client.result("tools/call", {"name": "rows", "arguments": {"count": n}}) for n in (2, 30_000))
    assert large.keys() == small.keys()
    expected = [{"id": n} for n in range(30_000)]
    assert large["structuredContent"] == (expected if dialect == "stateless" else {"result": expected})


def test_ordinary_rows_up_to_the_size_limit_fit_a_workers_memory(server):
    result = server.client("stateless").result("tools/call", {"name": "rows", "arguments": {"count": 280_000}})
    assert result["structuredContent"][-1] == {"id": 279_999}


@pytest.mark.parametrize("dialect", ["session", "stateless"])
def test_dense_data_with_no_schema_is_passed_on_whatever_memory_it_would_take(server, dialect):
    result = server.client(dialect).result("tools/call", {"name": "empties", "arguments": {"count": 2_700_000}})
    data = result["structuredContent"]
    assert len(data if dialect == "stateless" else data["result"]) == 2_700_000


def test_a_result_that_fails_in_a_worker_is_an_incident_and_an_error_result_stays_one(server):
    client = server.client()
    assert client.text("make_password", text="Passw0rd") == '{"text":"Passw0rd"}'
    assert client.call("make_password", text="weak").status_code == 500
    server.wait_for_log("incident", exception="the result fails its output schema at text: pattern")
    assert reply_of(client.call("refuses"))["result"]["isError"]
    server.wait_for_log("call", item="refuses", outcome="tool_error")


def test_long_arguments_arrive_whole_and_in_order(server):
    value = {f"k{n}": [n, 2**70, "é,[{"] for n in reversed(range(20_000))}
    sent = server.client().prepare("tools/call", {"name": "echo", "arguments": {"value": value}})
    body, headers = json.dumps(sent["json"], indent=1), sent["headers"] | {"Content-Type": "application/json"}
    echoed = server.http.post(server.url, content=body, headers=headers).json()["result"]["structuredContent"]
    assert list(echoed.items()) == list(value.items())


@pytest.mark.parametrize("count", [130, 30_000])
def test_sealed_state_is_bound_to_long_arguments_in_any_order(server, count):
    client, value = server.client("stateless", capabilities={"elicitation": {}}), {f"k{n}": n for n in range(count)}
    state = client.result("tools/call", {"name": "asks", "arguments": {"value": value}})["requestState"]
    answers = {"inputResponses": {"word": {"action": "accept", "content": {"value": "yes"}}}, "requestState": state}

    def answer(value):
        return client.post("tools/call", {"name": "asks", "arguments": {"value": value}, **answers}).text

    assert '"yes"' in answer(dict(reversed(value.items())))
    assert "not issued for this request" in answer(value | {"k0": 1})


def test_a_check_without_end_fails_its_own_call_while_others_are_served(server):
    other = server.client(token=new_key(server, "token").secret)
    stuck = in_background(server.client().call, "password", text="a" * 2_000_000)
    until(lambda: any(each.status() == psutil.STATUS_RUNNING for each in workers_of(server)))
    assert other.text("password", text="Passw0rd") == "accepted"
    assert not stuck.done()
    assert stuck.result().status_code == 400
