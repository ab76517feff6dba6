"""A host dies; Redis stops, stalls, restarts or forgets."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import balancer, cluster, http_client, moved, readiness
from tests.support.credentials import until_closed
from tests.support.operating import until
from tests.support.server import DIALECTS, TOKEN, Client, events

UNLIMITED = {"limits": {"enabled": False}, "auth": {"public_methods": ["tools/list"]}}


@pytest.fixture(scope="module", params=[{}, UNLIMITED], ids=["with limits", "without limits"])
def parts(request, tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), config=request.param) as (redis, *hosts):
        yield redis, hosts, hosts[0].cli_json("tokens", "create", "stored")["token"]


@contextlib.contextmanager
def stopped(redis):
    redis.kill()
    try:
        yield
    finally:
        redis.start()


def frozen(redis):
    return redis.frozen()


def wait_until_ready(hosts):
    until(lambda: all(readiness(host) == 200 for host in hosts))


def wait_until_unready(hosts):
    until(lambda: all(readiness(host) == 503 for host in hosts))


def test_killing_a_host_loses_no_session(tmp_path):
    with (
        cluster(tmp_path) as (_, doomed, survivor),
        balancer(tmp_path, [doomed, survivor]) as url,
        http_client() as http,
    ):
        clients = [Client(http, url, "session", TOKEN) for _ in range(20)]
        assert len({client.text("pid") for client in clients}) == 2
        moved(clients[0], doomed).result("resources/subscribe", {"uri": "test://note"})
        doomed.stop(signal.SIGKILL)
        assert {client.text("pid") for client in clients} == {survivor.client().text("pid")}
        with clients[0].listen() as stream:
            clients[1].call("change_note")
            assert next(events(stream))["method"] == "notifications/resources/updated"


@pytest.mark.parametrize("outage", [stopped, frozen])
def test_without_redis_everyone_gets_503_until_it_is_back(parts, outage):
    redis, hosts, stored = parts
    clients = [host.client(dialect, token) for host in hosts for dialect in DIALECTS for token in (TOKEN, stored)]
    assert {client.call("pid").status_code for client in clients} == {200}
    strangers = [host.client(token=token) for host in hosts for token in (None, "wrong")]
    with hosts[0].client("stateless").listen(toolsListChanged=True) as stream, outage(redis):
        wait_until_unready(hosts)
        replies = [client.call("pid") for client in clients] + [each.post("tools/list") for each in strangers]
        assert {(reply.status_code, reply.headers.get("retry-after")) for reply in replies} == {(503, "1")}
        assert [host.http.get(host.origin + "/healthz").status_code for host in hosts] == [200, 200]
        assert len(list(until_closed(stream))) == 1  # acknowledged, then ended
    wait_until_ready(hosts)
    assert {client.call("pid").status_code for client in clients} == {200}


def test_a_request_that_meets_a_stall_gets_503_without_waiting_for_its_end(parts):
    redis, hosts, _ = parts
    client = hosts[0].client("session")
    with redis.frozen():
        assert client.call("pid").status_code == 503
        wait_until_unready(hosts)
    wait_until_ready(hosts)


def test_a_host_that_is_cut_off_stops_trusting_its_cached_tokens_within_a_second(parts):
    redis, hosts, stored = parts
    client = hosts[0].client(token=stored)
    assert client.call("pid").status_code == 200
    with redis.frozen():
        time.sleep(1)  # the promise itself
        assert client.call("pid").status_code == 503
        wait_until_unready(hosts)
    wait_until_ready(hosts)


def test_restarting_redis_under_load_ends_in_full_recovery(parts, tmp_path):
    redis, hosts, stored = parts
    ending = threading.Event()

    def keep_calling(client, statuses):
        while not ending.is_set():
            statuses.append(client.call("pid").status_code)

    def all_get(status, times):
        since = [len(statuses) for statuses in seen]
        until(lambda: all(each[start:][-times:] == [status] * times for each, start in zip(seen, since, strict=True)))

    plugins = [host.client().text("pid") for host in hosts]
    with balancer(tmp_path, hosts) as url, http_client() as http, ThreadPoolExecutor(6) as threads:
        clients = [Client(http, url, dialect, token) for dialect in DIALECTS for token in (TOKEN, stored)]
        seen = [[] for _ in clients]
        callers = threads.map(keep_calling, clients, seen)
        try:
            all_get(200, 10)
            with stopped(redis):
                all_get(503, 10)
                wait_until_unready(hosts)
            wait_until_ready(hosts)
            all_get(200, 10)
        finally:
            ending.set()
        list(callers)
    assert {status for statuses in seen for status in statuses} == {200, 503}
    assert [host.client().text("pid") for host in hosts] == plugins
    for listener, changer in hosts, hosts[::-1]:
        with listener.client("stateless").listen(resourceSubscriptions=["test://note"]) as stream:
            next(messages := events(stream))
            changer.client().call("change_note")
            assert next(messages)["method"] == "notifications/resources/updated"


def test_a_redis_that_forgets_is_warned_of_and_revives_no_token(tmp_path):
    with cluster(tmp_path, redis_options=["--maxmemory-policy", "allkeys-lru"]) as (redis, *hosts):
        for advice in "maxmemory-policy noeviction", "appendonly yes":
            hosts[0].wait_for_log("store_warning", message=lambda text, advice=advice: advice in text)
        kept, revoked = (hosts[0].cli_json("tokens", "create", name) for name in ("kept", "revoked"))
        redis.command("SAVE")
        hosts[0].cli("tokens", "revoke", revoked["id"])

        def answers(made):
            return {host.client(token=made["token"]).post("ping").status_code for host in hosts}

        until(lambda: answers(revoked) == {401})
        redis.restart()
        while answers(kept) != {200}:
            assert answers(revoked) <= {401, 503}
        wait_until_ready(hosts)
        assert answers(revoked) == {401}
        assert [each["status"] for each in hosts[1].cli_json("tokens", "list")] == ["active", "revoked"]


def test_a_durable_redis_gets_no_warning(parts):
    assert "store_warning" not in {record["event"] for record in parts[1][0].log}
