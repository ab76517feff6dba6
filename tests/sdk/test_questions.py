from pathlib import Path

import pytest

from mcphost.testing import Refused
from tests.support.server import Server, events, reply_of

SAMPLE = "questions.py"
CAPABLE = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
DECLINE = {"action": "decline"}


def accept(**content):
    return {"action": "accept", "content": content}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("questions"), {"ask": Path(__file__).parent / "samples" / SAMPLE}) as running:
        yield running


def asked(server, tool, **arguments):
    return reply_of(server.client("stateless", capabilities=CAPABLE).call(tool, **arguments))["result"]["inputRequests"]


def test_a_question_is_no_argument_and_the_body_runs_once(sample):
    assert list(sample.tools()["delete"]["inputSchema"]["properties"]) == ["name"]
    assert sample.call("delete", {"name": "a"}, answers={"sure": accept(value=False)}).text == "False 1"
    with pytest.raises(Refused, match="sure"):
        sample.call("delete", {"name": "a", "sure": True})


def test_a_refusal_is_none_where_allowed_and_else_ends_the_call(sample):
    assert sample.call("book", answers={"booking": DECLINE}).text == "None"
    assert sample.call("rate", answers={"stars": {"action": "cancel"}}).text == "None"
    reply = sample.call("delete", {"name": "b"}, answers={"sure": DECLINE})
    assert (reply.is_error, reply.text) == (True, "The user declined to answer.")


def test_a_form_is_made_from_the_type(server):
    form = asked(server, "book")["booking"]["params"]["requestedSchema"]
    assert form["required"] == ["day"]
    assert form["properties"]["note"] == {"type": "string"}
    assert form["properties"]["seat"] == {"type": "string", "enum": ["aisle", "window"], "default": "aisle"}
    stars = asked(server, "rate")["stars"]["params"]["requestedSchema"]
    assert stars["properties"] == {"value": {"type": "integer", "maximum": 5}}


def test_an_answer_is_converted_and_checked(sample):
    reply = sample.call("book", answers={"booking": accept(day="2026-01-02")})
    assert reply.text == "Booking(day=datetime.date(2026, 1, 2), seat='aisle', note=None)"


@pytest.mark.parametrize("answer", [accept(value=6), accept(), {"action": "accept", "content": 1}, {}])
def test_an_answer_that_does_not_fit_is_the_callers_error(sample, answer):
    with pytest.raises(Refused, match="the answer for stars does not fit"):
        sample.call("rate", answers={"stars": answer})


def test_the_user_can_be_sent_to_a_page(server, sample):
    assert asked(server, "pay")["paid"]["params"] == {
        "mode": "url",
        "message": "Pay here",
        "url": "https://pay.example/1",
    }
    assert sample.call("pay", answers={"paid": {"action": "accept"}}).text == "true"


def test_the_model_and_the_roots_are_asked_in_one_round(server, sample):
    requests = asked(server, "summarise", text="long")
    assert requests["summary"]["params"]["messages"][0]["content"]["text"] == "Shorten: long"
    assert requests["roots"]["method"] == "roots/list"
    answers = {"summary": {"content": {"type": "text", "text": "short"}}, "roots": {"roots": [{"uri": "file:///a"}]}}
    assert sample.call("summarise", {"text": "long"}, answers=answers).text == "short file:///a"


def test_asking_midway_keeps_state_and_earlier_answers(sample):
    reply = sample.call("midway", answers={"sure": accept(value=True), "colour": accept(value="red")})
    assert reply.structured == {"sure": True, "state": {"order": 10**30}, "colour": "red"}


def test_prompts_and_resources_ask_too(sample):
    assert sample.prompt("introduce", answers={"name": accept(value="Ada")}).text == "I am Ada"
    assert sample.read("vault", answers={"word": accept(value="top")}).text == "top"


def test_a_session_client_is_asked_on_its_stream(server):
    client = server.client("session", capabilities=CAPABLE)
    with client.stream("tools/call", {"name": "delete", "arguments": {"name": "c"}}) as response:
        messages = events(response)
        question = next(messages)
        assert question["params"]["message"] == "Delete c?"
        answer = {"jsonrpc": "2.0", "id": question["id"], "result": accept(value=True)}
        server.http.post(server.url, json=answer, headers=client.headers)
        assert next(messages)["result"]["content"][0]["text"] == "True 1"


def test_a_client_that_cannot_be_asked_is_told_what_it_lacks(server):
    assert "supports elicitation" in server.client().call("book").json()["error"]["message"]
