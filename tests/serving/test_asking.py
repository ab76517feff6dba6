"""Elicitation, sampling and roots: one plugin, both eras."""

import base64
import time

import pytest

from tests.support.server import events
from tests.support.specimen import (
    ANSWERS,
    CAN_ANSWER,
    MCP_DIALECTS,
    SECRET,
    SPECIMEN,
    new_key,
    new_token,
    outcome,
    respond,
    said,
    shared_server,
    tool_call,
)

server = shared_server()
impatient = shared_server({"server": {"input_seconds": 0.2}})
both_eras = pytest.mark.parametrize("dialect", MCP_DIALECTS)


def willing(server, dialect, **options):
    return server.client(dialect, capabilities=CAN_ANSWER, **options)


def continuation(params, asking, answer=lambda question: ANSWERS[question["method"]]):
    responses = {key: answer(question) for key, question in asking["inputRequests"].items()}
    return params | {"inputResponses": responses, "requestState": asking["requestState"]}


def converse(client, method, params, answer=lambda question: ANSWERS[question["method"]]):
    """The questions asked and the final reply, in the client's era."""
    asked = []
    if client.dialect == "session":
        with client.stream(method, params) as stream:
            if stream.headers["content-type"] == "application/json":
                stream.read()
                return asked, stream.json()
            for message in events(stream):
                if "method" not in message:
                    return asked, message
                asked.append(message)
                respond(client, message, result=answer(message))
    while "inputRequests" in (reply := client.post(method, params).json()).get("result", {}):
        asked += reply["result"]["inputRequests"].values()
        params = continuation(params, reply["result"], answer)
    return asked, reply


@both_eras
def test_all_three_kinds_are_answered_before_the_body_runs_once(server, dialect):
    client, key = willing(server, dialect), new_key()
    asked, reply = converse(client, *tool_call("survey", key=key))
    assert [question["method"] for question in asked] == list(ANSWERS)
    assert said(reply) == "Ada, a poem, file:///home"
    assert client.text("runs", key=key) == "1"


@both_eras
def test_a_handler_that_asks_midway_gets_its_state_back(server, dialect):
    client, key = willing(server, dialect), new_key()
    assert said(converse(client, *tool_call("midway", key=key))[1]) == f"Ada knows {SECRET}"
    assert client.text("runs", key=key) == "2"


@both_eras
def test_a_resource_can_ask_too(server, dialect):
    _, reply = converse(willing(server, dialect), "resources/read", {"uri": "note://signed"})
    assert reply["result"]["contents"][0]["text"] == "Signed, Ada"


@both_eras
@pytest.mark.parametrize(
    ("answer", "cause"),
    [({"action": "decline"}, "declined"), ({"action": "accept", "content": {"value": []}}, "name"), ({}, "action")],
)
def test_a_refusal_or_an_unfit_answer_never_runs_the_body(server, dialect, answer, cause):
    client, key = willing(server, dialect), new_key()
    _, reply = converse(client, *tool_call("greet", key=key), lambda question: answer)
    assert reply["result"]["isError"] and cause in said(reply)
    assert client.text("runs", key=key) == "0"


def test_the_error_for_a_missing_capability_names_exactly_what_is_missing(server):
    client = server.client("stateless", capabilities={"elicitation": {}, "roots": {}})
    assert client.call("survey", key="k").json()["error"]["data"] == {"requiredCapabilities": {"sampling": {}}}
    assert client.call("sign_in").json()["error"]["data"] == {"requiredCapabilities": {"elicitation": {"url": {}}}}


@pytest.mark.parametrize(
    ("revision", "request_", "cause"),
    [
        ("2025-03-26", tool_call("greet", key="k"), "elicitation"),
        ("2025-06-18", tool_call("sign_in"), "elicitation (url)"),
        ("2025-06-18", tool_call("toppings"), "multiple choice"),
    ],
)
def test_a_revision_is_not_asked_what_it_does_not_define(server, revision, request_, cause):
    asked, reply = converse(willing(server, "session", revision=revision), *request_)
    assert not asked and reply["result"]["isError"] and cause in said(reply)


def test_a_form_is_reworded_for_the_revision_that_brought_forms(server):
    answer = {"action": "accept", "content": {"amount": 2, "value": "l"}}
    asked, reply = converse(willing(server, "session", revision="2025-06-18"), *tool_call("order"), lambda _: answer)
    assert all(set(question["params"]) == {"message", "requestedSchema"} for question in asked)
    form, size = (question["params"]["requestedSchema"]["properties"] for question in asked)
    assert "default" not in form["amount"] and form["gift"]["default"] is False
    assert size["value"] == {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]}
    assert said(reply) == "2 l"


@both_eras
def test_a_page_to_visit_has_an_id_only_where_the_revision_has_one(server, dialect):
    (question,), reply = converse(willing(server, dialect), *tool_call("sign_in"), lambda _: {"action": "accept"})
    assert question["params"]["url"] == "https://example.com/sign-in"
    assert ("elicitationId" in question["params"]) == (dialect == "session")
    assert said(reply) == "signed in"


def test_a_session_that_takes_no_stream_is_told_why_it_cannot_be_asked(server):
    response = willing(server, "session").post(*tool_call("greet", key="k"), {"Accept": "application/json"})
    assert "response stream" in said(response.json())


def test_only_the_session_that_was_asked_can_answer(server):
    client = willing(server, "session")
    with client.stream(*tool_call("greet", key="k")) as stream:
        question = next(heard := events(stream))
        respond(willing(server, "session"), question)
        respond(client, question, error={"code": -1, "message": "no dialog here"})
        assert said(next(heard)) == "The client refused elicitation/create: no dialog here"


def test_a_session_that_leaves_while_it_is_asked_ends_the_call(server):
    since = len(server.log)
    with willing(server, "session").stream(*tool_call("toppings")):
        pass
    server.wait_for_log("call", item="toppings", outcome="cancelled", since=since)


def test_an_unanswered_question_is_withdrawn(impatient):
    question, withdrawal, reply = events(willing(impatient, "session").call("greet", key="k"))
    assert (withdrawal["method"], withdrawal["params"]) == ("notifications/cancelled", {"requestId": question["id"]})
    assert said(reply) == "The client did not answer within 0.2 s"


def test_state_is_unreadable_and_good_only_for_its_caller_and_request(server):
    client, (method, params) = willing(server, "stateless"), tool_call("midway", key=(key := new_key()))
    resumed = continuation(params, client.result(method, params))
    state = resumed["requestState"]
    assert SECRET.encode() not in base64.urlsafe_b64decode(state)
    changes = [
        {"requestState": state[:30] + ("A" if state[30] != "A" else "B") + state[31:]},
        {"requestState": state + "\n"},
        {"requestState": ""},
        {"arguments": {"key": "other"}},
        {"name": "greet"},
    ]
    assert {outcome(client.post(method, resumed | change)) for change in changes} == {(400, -32602)}
    assert outcome(willing(server, "stateless", token=new_token(server)).post(method, resumed)) == (400, -32602)
    assert client.text("runs", key=key) == "1"
    assert outcome(client.post(method, resumed)) == (200, "ok")


def test_state_expires(impatient):
    client, (method, params) = willing(impatient, "stateless"), tool_call("greet", key="k")
    resumed = continuation(params, client.result(method, params))
    time.sleep(0.25)
    assert "expired" in said(client.post(method, resumed).json())


def test_state_survives_a_restart(serve):
    server, (method, params) = serve(SPECIMEN), tool_call("midway", key="k")
    resumed = continuation(params, willing(server, "stateless").result(method, params))
    server.stop()
    assert said(willing(server.start(), "stateless").post(method, resumed).json()) == f"Ada knows {SECRET}"


def test_answering_is_free_of_a_tools_limit_but_answering_again_is_not(server):
    client, (method, params) = willing(server, "stateless"), tool_call("rationed_greeting")
    resumed = continuation(params, client.result(method, params))
    assert said(client.post(method, resumed).json()) == "Hello, Ada"
    assert "allows 1 calls a minute" in said(client.post(method, resumed).json())
