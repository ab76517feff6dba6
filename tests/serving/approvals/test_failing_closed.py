"""Held calls across reloads, restarts, revocations and a store that fails."""

import signal
import time

import pytest
from msgspec.structs import replace

from mcphost.operations.tasks import CancelTask
from mcphost.serving.tasks.book import TaskBook
from tests.support.approvals import (
    APPROVER,
    GUARDED,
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
from tests.support.cluster import host_on, readiness, running
from tests.support.credentials import new_key
from tests.support.operating import until
from tests.support.redis import RedisServer
from tests.support.server import Server, merged
from tests.support.tasks import start, task_client, text_of, until_ended, until_task

RULES = {
    "roles": {"dba": {}, "agents": {"tools": ["db/*"]}},
    "approvals": {
        "drops": {"tools": ["db/drop", "db/asking", "db/brief"], "wait_seconds": 0},
        "slow": {"tools": ["db/patient"]},
    },
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("reloading"), {"db": GUARDED}, RULES) as server:
        yield server


@pytest.fixture
def host(shared):
    shared.was_changed = False
    yield shared
    if shared.was_changed:
        change(shared, {})


def change(server, changes, source=GUARDED, rules=RULES):
    server.configure({"db": source}, merged(rules, changes))
    server.reload()
    server.was_changed = True


def test_a_reload_that_changes_nothing_keeps_a_call_waiting(host, threads):
    table = new_table()
    call = threads.submit(said, host.client(), "patient", table=table)
    request_id = request_for(host, table)
    host.reload()
    decide(host, request_id)
    assert call.result() == f"dropped {table}"


@pytest.mark.parametrize("rules", [merged(RULES, {"approvals": {"slow": {"approvers": ["dba"]}}}), {}])
def test_changing_or_removing_its_rule_ends_a_held_call(host, threads, rules):
    table = new_table()
    call = threads.submit(said, host.client(), "patient", table=table)
    request_for(host, table)
    change(host, {}, rules=rules)
    assert "has not run. The tool or its approval rules have changed" in call.result()
    assert (waiting(host, table), runs(table, host)) == ([], 0)


def test_an_approval_does_not_outlast_the_tool_that_was_shown(host, threads):
    client, first, second = host.client(), new_table(), new_table()
    call = threads.submit(said, client, "patient", table=first)
    assert is_held(client, "drop", table=second)
    decide(host, request_for(host, second))
    request_id = request_for(host, first)
    change(host, {}, GUARDED.replace("@plugin.tool", '@plugin.tool(description="Now it does more.")'))
    decide(host, request_id)
    assert "have changed" in call.result()
    assert is_held(client, "drop", table=second)
    assert runs(first, host) == runs(second, host) == 0


def test_a_new_rule_holds_the_later_round_of_a_call_that_began_before_it(host):
    change(host, {}, rules={})
    client, table = host.client("stateless", capabilities={"elicitation": {}}), new_table()
    asking = client.result("tools/call", params := {"name": "asking", "arguments": {"table": table}})
    change(host, {})
    answers = dict.fromkeys(asking["inputRequests"], YES)
    again = params | {"inputResponses": answers, "requestState": asking["requestState"]}
    assert "Repeat the call later" in client.result("tools/call", again)["content"][0]["text"]
    assert runs(table, host) == 0


@pytest.mark.parametrize(("loss", "status"), [("role", 403), ("token", 401)])
def test_an_approval_does_not_make_up_for_access_lost_meanwhile(host, threads, loss, status):
    key, table = new_key(host, "token", roles=["agents"]), new_table()
    client = host.client(token=key.secret)
    call = threads.submit(client.call, "patient", table=table)
    request_id, [call_waiting] = request_for(host, table), waiting(host, table)
    if loss == "role":
        change(host, {"roles": {"agents": {"tools": ["db/free"]}}})
    else:
        key.revoke()

    async def approve_unaware(config, ledger, trail):
        assert await ledger.approve(await ledger.request(request_id), call_waiting.needs, APPROVER, "")

    with_ledger(host, approve_unaware)
    assert (call.result().status_code, runs(table, host)) == (status, 0)


def test_a_task_that_a_command_has_cancelled_does_not_start_on_its_approval(host):
    change(host, {"tasks": {"lease_seconds": 3600}})  # No regular review comes in time, and SQLite brings no notice.
    client, table = task_client(host), new_table()
    task = start(client, "drop", table=table)
    request_id = request_for(host, table)
    with_ledger(host, lambda config, it, _: CancelTask(task).run_on(TaskBook(it.store, config.tasks), APPROVER))
    decide(host, request_id)
    ends = {"approval.used", "approval.withdrawn"}
    assert until(lambda: ends & {each.action for each in trail_of(host, request_id)}) == {"approval.withdrawn"}
    assert runs(table, host) == 0


def test_an_unused_approval_expires_and_the_trail_says_so_once(host):
    client, table = host.client(), new_table()
    assert is_held(client, "brief", table=table)
    [call] = waiting(host, table)

    async def approve_briefly(config, ledger, trail):
        request = replace(await ledger.request(call.id), expiry_seconds=0.05)
        return await ledger.approve(request, call.needs, APPROVER, "")

    approved = with_ledger(host, approve_briefly)
    until(lambda: time.time() > approved.expires)
    with_ledger(host, lambda config, ledger, trail: ledger.expire_overdue())
    assert is_held(client, "brief", table=table)
    assert runs(table, host) == 0
    ends = until(lambda: [each for each in trail_of(host, call.id) if each.action == "approval.expired"])
    assert [each.details["was"] for each in ends] == ["approved"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_runs_nothing_by_itself(serve, threads, how):
    server = serve({"db": GUARDED}, merged(RULES, {"tasks": {"lease_seconds": 2}}))
    used, held, tasked = new_table(), new_table(), new_table()
    assert is_held(server.client(), "drop", table=used)
    decide(server, request_for(server, used))
    said(server.client(), "drop", table=used)
    task = start(client := task_client(server), "drop", table=tasked)
    until_task(client, task, statusMessage=f"Waiting for approval {request_for(server, tasked)}")
    call = threads.submit(is_held, server.client(), "patient", table=held)
    request_id = request_for(server, held)

    server.process.send_signal(how)
    assert call.result() if how == signal.SIGTERM else call.exception()
    server.stop(how)
    decide(server, request_id)
    server.start()
    assert "This call has not run" in until_ended(task_client(server), task)["error"]["message"]
    assert is_held(server.client(), "drop", table=used)
    assert [runs(table, server) for table in (used, held, tasked)] == [1, 0, 0]
    assert said(server.client(), "patient", table=held) == f"dropped {held}"


def test_two_hosts_run_an_approved_call_once_even_if_redis_forgets_that(tmp_path, threads):
    with (
        RedisServer(tmp_path / "redis") as redis,
        running(*(host_on(redis, tmp_path / name, {"db": GUARDED}, RULES) for name in "ab")) as hosts,
    ):
        first, second = hosts
        table, tasked = new_table(), new_table()
        task = start(task_client(first), "drop", table=tasked)
        decide(second, request_for(second, tasked))
        assert text_of(until_ended(task_client(second), task)) == f"dropped {tasked}"

        assert is_held(first.client(), "drop", table=table)
        decide(second, request_for(second, table))
        redis.command("SAVE")
        list(threads.map(lambda host: said(host.client(), "drop", table=table), hosts * 4))
        assert runs(table, *hosts) == 1

        call = threads.submit(first.client().call, "patient", table=(cut_off := new_table()))
        request_for(first, cut_off)
        redis.kill()
        assert call.result().status_code == 503
        assert first.client().call("drop", table=table).status_code == 503
        redis.start()
        until(lambda: [readiness(host) for host in hosts] == [200, 200])
        for host in sorted(hosts, key=lambda host: -runs(table, host)):  # The other may not have heard of it yet.
            assert "has not run" in said(host.client(), "drop", table=table)
        assert (runs(table, *hosts), runs(cut_off, *hosts)) == (1, 0)
