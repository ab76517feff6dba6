"""What an approval is good for, by every way to call, on both stores."""

import json
import subprocess

import pytest

from mcphost.access.credentials import create_credential
from mcphost.operations.approvals import UnknownApproval
from mcphost.serving.approvals.ledger import MAX_ARGUMENT_BYTES, MAX_OPEN
from tests.support.approvals import (
    YES,
    decide,
    is_held,
    new_table,
    request_for,
    runs,
    said,
    trail_of,
    waiting,
    with_ledger,
)
from tests.support.operating import until
from tests.support.server import DIALECTS, MCPHOST, events, reply_of
from tests.support.specimen import respond
from tests.support.tasks import start, task_client, text_of, until_ended, until_task

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def new_token(server):
    return with_ledger(server, lambda _, ledger, __: create_credential(ledger.store, "token", "bob", ("*",)))[1]


@every_dialect
def test_a_repeated_call_takes_up_its_approval_once(server, dialect):
    client, table = server.client(dialect), new_table()
    assert is_held(client, "drop", table=table)
    first = request_for(server, table)
    assert first in said(client, "drop", table=table)
    decide(server, first)
    assert runs(table, server) == 0
    assert said(client, "drop", table=table) == f"dropped {table}"
    assert is_held(client, "drop", table=table)
    assert request_for(server, table) != first
    assert runs(table, server) == 1


@every_dialect
@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_call_that_waits_takes_up_the_decision(server, threads, dialect, verdict):
    table = new_table()
    call = threads.submit(said, server.client(dialect), "patient", table=table)
    decide(server, request_for(server, table), verdict, "not today")
    denial = "This call has not run. An approver denied it: not today"
    assert (call.result(), runs(table, server)) == ((f"dropped {table}", 1) if verdict == "approve" else (denial, 0))


def test_a_denial_reaches_the_repeated_call_and_cannot_be_overturned(server):
    client, table = server.client(), new_table()
    assert is_held(client, "drop", table=table)
    decide(server, request_id := request_for(server, table), "deny", "no")
    with pytest.raises(UnknownApproval):
        decide(server, request_id)
    assert said(client, "drop", table=table).endswith("denied it: no")
    assert is_held(client, "drop", table=table)
    assert runs(table, server) == 0


def test_a_denial_takes_back_an_approval_until_that_is_used(server):
    client, table = server.client(), new_table()
    assert is_held(client, "drop", table=table)
    decide(server, request_id := request_for(server, table))
    decide(server, request_id, "deny", "a slip")
    assert said(client, "drop", table=table).endswith("denied it: a slip")
    assert is_held(client, "drop", table=table)
    decide(server, request_id := request_for(server, table))
    assert said(client, "drop", table=table) == f"dropped {table}"
    with pytest.raises(UnknownApproval):
        decide(server, request_id, "deny")


def test_an_approval_is_for_its_caller_tool_and_arguments(server):
    client, table = server.client(), new_table()
    assert is_held(client, "drop", table=table, options={"a": 1, "b": 2**70})
    decide(server, request_for(server, table))
    assert is_held(server.client(token=new_token(server)), "drop", table=table, options={"a": 1, "b": 2**70})
    assert is_held(client, "my_erase", table=table, options={"a": 1, "b": 2**70})
    for options in ({"a": 1.0, "b": 2**70}, {"a": True, "b": 2**70}, {"a": 1, "b": 2**70 + 1}, None):
        assert is_held(client, "drop", table=table, options=options)
    # The order of keys does not count, and the plugin gets the one that the approver saw.
    assert said(client, "drop", options={"b": 2**70, "a": 1}, table=table).endswith(f'{{"a": 1, "b": {2**70}}}')
    assert runs(table, server) == 1


def test_of_identical_calls_only_one_runs(server, threads):
    table = new_table()
    assert is_held(server.client(), "drop", table=table)
    decide(server, request_for(server, table))
    texts = list(threads.map(lambda _: said(server.client(), "drop", table=table), range(8)))
    assert texts.count(f"dropped {table}") == runs(table, server) == 1


def test_a_call_is_checked_before_anybody_is_asked(server):
    before = len(waiting(server))
    assert server.client().call("drop", table=[]).status_code == 400
    assert "at most 256 KiB" in server.client().call("drop", table="x" * MAX_ARGUMENT_BYTES).text
    assert len(waiting(server)) == before


def test_a_tool_is_held_by_its_own_name_and_by_the_one_that_clients_see(server):
    client = server.client()
    assert is_held(client, "my_erase", table=new_table())
    assert is_held(client, "my_free", table=new_table())
    assert said(client, "free", table="t") == "dropped t"


def test_a_tool_set_s_call_tool_is_held(server):
    client, table = server.client("stateless"), new_table()
    client.url += "/search"
    assert is_held(client, "call_tool", name="drop", arguments={"table": table})
    decide(server, request_for(server, table))
    assert said(client, "call_tool", name="drop", arguments={"table": table}) == f"dropped {table}"


def test_a_request_that_nobody_decides_expires(server):
    table = new_table()
    text = said(server.client(), "brief", table=table)
    assert "has not run. Its request for approval has expired" in text
    assert (waiting(server, table), runs(table, server)) == ([], 0)


def test_a_caller_has_only_so_many_waiting(server):
    flooder = server.client("stateless", new_token(server))
    assert all(is_held(flooder, "drop", table=f"flood {number}") for number in range(MAX_OPEN))
    assert "Too many of yours are waiting" in said(flooder, "drop", table="one more")
    assert is_held(flooder, "drop", table="flood 0")
    assert is_held(server.client(), "drop", table=new_table())
    decide(server, request_for(server, "flood 0"), "deny")
    assert is_held(flooder, "drop", table="one more")

    heavy = server.client("stateless", new_token(server))
    held = [is_held(heavy, "drop", table=str(number) * 250_000) for number in range(5)]
    assert held == [True] * 4 + [False]


def test_the_trail_has_the_request_the_decision_and_the_call_but_no_arguments(server):
    client, table = server.client(), new_table()
    assert is_held(client, "drop", table=table)
    decide(server, request_id := request_for(server, table), reason="ticket 7")
    said(client, "drop", table=table)
    records = until(lambda: len(found := trail_of(server, request_id)) == 5 and found)
    assert {(each.action, each.outcome) for each in records} == {
        *((f"approval.{verb}", "ok") for verb in ("requested", "approved", "used")),
        ("call", "awaiting_approval"),
        ("call", "ok"),
    }
    [decision] = [each for each in records if each.action == "approval.approved"]
    assert (decision.caller_name, decision.subject, decision.details["reason"]) == ("tester", "drop", "ticket 7")
    assert table not in repr(records)


@pytest.mark.parametrize("verdict", ["approve", "deny"])
def test_a_client_with_tasks_gets_a_task(server, verdict):
    client, table = task_client(server), new_table()
    acknowledged = client.result("tools/call", {"name": "drop", "arguments": {"table": table}})
    assert acknowledged["statusMessage"] == "Waiting for approval"
    task = acknowledged["taskId"]
    until_task(client, task, statusMessage=f"Waiting for approval {(request_id := request_for(server, table))}")
    decide(server, request_id, verdict)
    assert ("denied" in text_of(until_ended(client, task))) == (verdict == "deny")
    assert runs(table, server) == (verdict == "approve")


def test_cancelling_a_task_withdraws_its_request(server):
    client, table = task_client(server), new_table()
    task = start(client, "drop", table=table)
    until_task(client, task, statusMessage=f"Waiting for approval {(request_id := request_for(server, table))}")
    client.result("tasks/cancel", {"taskId": task})
    until(lambda: "approval.withdrawn" in [each.action for each in trail_of(server, request_id)])
    assert (waiting(server, table), runs(table, server)) == ([], 0)


def test_a_stateless_client_answers_an_approved_call_s_questions_once(server):
    client, table = server.client("stateless", capabilities={"elicitation": {}}), new_table()
    assert is_held(client, "asking", table=table)
    decide(server, request_for(server, table))
    asking = client.result("tools/call", params := {"name": "asking", "arguments": {"table": table}})
    answers = {"inputResponses": dict.fromkeys(asking["inputRequests"], YES)}
    again = params | answers | {"requestState": asking["requestState"]}

    def text(params):
        return client.result("tools/call", params)["content"][0]["text"]

    assert "result" not in reply_of(client.post("tools/call", again | {"arguments": {"table": "other"}}))
    assert "Repeat the call later" in text(params | answers)
    assert text(again) == f"dropped {table}, yes"
    assert "good only once" in text(again)
    assert runs(table, server) == 1


def test_a_session_client_s_questions_come_after_the_one_approval(server):
    client, table = server.client("session", capabilities={"elicitation": {}}), new_table()
    assert is_held(client, "asking", table=table)
    decide(server, request_for(server, table))
    with client.stream("tools/call", {"name": "asking", "arguments": {"table": table}}) as stream:
        messages = events(stream)
        respond(client, next(messages), result=YES)
        assert next(messages)["result"]["content"][0]["text"] == f"dropped {table}, yes"


def test_a_stdio_host_holds_calls_where_approvers_see_them(server):
    table = new_table()
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*MCPHOST, "stdio"], env=server.env, text=True, **pipes) as host:

        def send(method, params):
            print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=host.stdin)
            host.stdin.flush()

        send("initialize", hello)
        host.stdout.readline()
        send("tools/call", {"name": "patient", "arguments": {"table": table}})
        request_id = request_for(server, table)
        assert runs(table, server) == 0
        decide(server, request_id)
        assert json.loads(host.stdout.readline())["result"]["content"][0]["text"] == f"dropped {table}"
    assert "approval.used" in [each.action for each in trail_of(server, request_id)]
