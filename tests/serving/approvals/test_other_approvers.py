"""What an approver is told when somebody else has come first, or when the caller has gone."""

import pytest

from mcphost.access.credentials import revoke_credential
from mcphost.audit import Actor
from mcphost.operations.approvals import COMMAND_LINE, Approver, DecideApproval, UnknownApproval
from tests.support.approvals import decide, is_held, new_table, request_for, said, waiting, with_ledger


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
