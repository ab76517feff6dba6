"""What an approver is told when somebody else has come first, or when the caller has gone."""

import pytest
from msgspec.structs import replace

from mcphost.access.credentials import revoke_credential
from mcphost.audit import Actor
from mcphost.operations.approvals import COMMAND_LINE, Approver, DecideApproval, UnknownApproval
from mcphost.serving.approvals.records import Verdict
from tests.support.approvals import APPROVER, decide, is_held, new_table, request_for, said, waiting, with_ledger
from tests.support.credentials import Key, status_with
from tests.support.operating import until


def decide_as(name, server, request_id, verdict):
    operation = DecideApproval(COMMAND_LINE, request_id, verdict)
    with_ledger(server, lambda config, ledger, _: operation.run_on(config, ledger, Actor("person:1", name)))


def test_a_late_approver_is_told_who_decided_also_once_the_call_has_run(server):
    client, table = server.client(), new_table()
    assert is_held(client, "drop", table=table)
    decide_as("Ada", server, request_id := request_for(server, table), "approve")
    with pytest.raises(UnknownApproval, match=r"; Ada approved it$"):
        decide(server, request_id)
    assert said(client, "drop", table=table) == f"dropped {table}"
    with pytest.raises(UnknownApproval, match=r"; Ada approved it$"):
        decide(server, request_id, "deny")


def test_only_the_request_s_own_approvers_learn_who_took_an_approval_back(server):
    table = new_table()
    assert is_held(server.client(), "drop", table=table)
    decide_as("Ada", server, request_id := request_for(server, table), "approve")
    decide_as("Grace", server, request_id, "deny")
    with pytest.raises(UnknownApproval, match=r"; Ada approved it, and then Grace denied it$"):
        decide(server, request_id)
    with pytest.raises(UnknownApproval) as told:
        decide(server, request_id, approver=Approver("person:2", roles=("legal",)))
    assert str(told.value) == str(UnknownApproval())


def test_a_revoked_caller_s_request_is_neither_listed_nor_approved(server):
    made, table, others = server.cli_json("tokens", "create", "leaver"), new_table(), new_table()
    assert is_held(server.client(token=made["token"]), "drop", table=table)
    assert is_held(server.client(), "drop", table=others)
    request_id = request_for(server, table)
    with_ledger(server, lambda config, ledger, _: revoke_credential(ledger.store, "token", made["id"]))
    assert (len(waiting(server, table)), len(waiting(server, others))) == (0, 1)
    with pytest.raises(UnknownApproval, match="its caller no longer has access"):
        decide(server, request_id)


def test_a_request_that_ended_with_one_of_two_approvals_does_not_read_as_approved(server):
    table = new_table()
    assert is_held(server.client(), "my_brief", table=table)
    request_id = request_for(server, table)

    async def approve_and_withdraw(config, ledger, trail):
        request = await ledger.request(request_id)
        await ledger.approve(request, ["one"], Actor("person:1", "Ada"), "")
        await ledger.withdraw(request.owner, request_id, APPROVER, "")

    with_ledger(server, approve_and_withdraw)
    with pytest.raises(UnknownApproval, match=r"; Ada approved it, but it needed another approval too$"):
        decide(server, request_id)


def test_a_denial_is_told_last_although_its_host_s_clock_is_behind(server):
    table = new_table()
    assert is_held(server.client(), "drop", table=table)
    decide_as("Ada", server, request_id := request_for(server, table), "approve")
    decide_as("Grace", server, request_id, "deny")

    async def set_back(config, ledger, trail):
        approval, denial = await ledger.verdicts_on(request_id)
        await ledger.store.records(Verdict).put(replace(denial, made=approval.made - 1))

    with_ledger(server, set_back)
    with pytest.raises(UnknownApproval, match=r"; Ada approved it, and then Grace denied it$"):
        decide(server, request_id)


def test_a_request_outlasts_the_rotation_of_its_token(server):
    made, table = server.cli_json("tokens", "create", "stayer"), new_table()
    assert is_held(server.client(token=made["token"]), "drop", table=table)
    rotated = server.cli_json("tokens", "rotate", made["id"], "--overlap", "0")
    until(lambda: status_with(server, made["token"]) == 401)
    decide(server, request_for(server, table))
    assert said(server.client(token=rotated["token"]), "drop", table=table) == f"dropped {table}"


def test_a_client_s_request_outlasts_its_access_token(server):
    made, table = server.cli_json("clients", "create", "agent"), new_table()
    key = Key(server, "client", made["client_id"], made["client_secret"])
    token = key.access_token()
    assert is_held(server.client(token=token), "drop", table=table)
    key.post("/oauth/revoke", token=token).raise_for_status()
    until(lambda: status_with(server, token) == 401)
    decide(server, request_for(server, table))
    assert said(server.client(token=key.access_token()), "drop", table=table) == f"dropped {table}"
