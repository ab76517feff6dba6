"""Calls that wait or last, by people whose groups and accounts change meanwhile."""

import pytest

from mcphost.access.oauth.accounts.records import disconnect
from mcphost.operations.approvals import ApprovalError, Approver
from tests.support.accounts import Employee
from tests.support.approvals import GUARDED, decide, new_table, request_for, runs, said, waiting, with_ledger
from tests.support.sign_in import Application, Provider, host_with_sign_in
from tests.support.tasks import TASK_PLUGIN, start_job, task_client

SETTINGS = {
    "plugins": {"db": {"auth": "per-user", "key": {}}},
    "roles": {"staff": {"scopes": ["db", "jobs"]}, "guests": {"members": ["group:guests"], "tools": ["jobs/quick"]}},
    "approvals": {"drops": {"tools": ["db/drop"]}},
    "tasks": {"lease_seconds": 2},
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def host(tmp_path_factory, provider):
    server = host_with_sign_in(tmp_path_factory.mktemp("people"), provider, SETTINGS)
    server.configure({"db": GUARDED, "jobs": TASK_PLUGIN}, server.settings)
    with server:
        yield server


def test_an_approval_waits_for_its_caller_to_connect_their_account_again(host, provider, threads):
    with Employee(host, provider) as person:
        client, table = person.client(), new_table()
        assert "Connect your db account" in said(client, "drop", table=table)
        assert waiting(host, table) == []
        person.connect("db")
        call = threads.submit(said, client, "drop", table=table)
        request_id = request_for(host, table)
        [request] = waiting(host, table)
        with_ledger(host, lambda config, ledger, trail: disconnect(ledger.store, request.caller))
        decide(host, request_id)
        assert "Connect your db account" in call.result()
        person.connect("db")
        assert (said(client, "drop", table=table), runs(table, host)) == (f"dropped {table}", 1)


def test_a_call_is_one_s_own_under_another_id_with_the_same_email(host, provider, threads):
    with Employee(host, provider) as person:
        person.connect("db")
        call = threads.submit(said, person.client(), "drop", table=(table := new_table()))
        request_id, same = request_for(host, table), Approver("person:other", True, email=person.email.upper())
        with pytest.raises(ApprovalError, match="your own call"):
            decide(host, request_id, approver=same)
        decide(host, request_id, "deny", approver=same)
        assert "denied" in call.result()


def test_a_task_is_stopped_when_its_caller_has_left_the_group(host, provider, tmp_path):
    application, login = Application(host.http, host.origin), provider.hire()
    start_job(task_client(host, application.tokens_for(login)["access_token"]), tmp_path / "moved")
    provider.change(accounts={login: {"name": "Test User", "groups": ["guests"]}})
    application.tokens_for(login)
    host.wait_for_log("plugin_output", line="stopped moved")
