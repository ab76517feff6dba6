"""What one host is told, the other knows."""

import asyncio
import json
import resource
import time
from collections import Counter

import pytest

from tests.support.cluster import balancer, cluster, moved
from tests.support.credentials import until_closed
from tests.support.operating import until
from tests.support.server import events, reply_of

ANSWER = {"action": "accept", "content": {"value": "Ada"}}
CAN_ANSWER = {"elicitation": {}}
WAITING = {"name": "wait", "_meta": {"progressToken": 1}}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), config={"oauth": {"enabled": True}}) as (_, *hosts):
        yield hosts


async def statuses_of_a_burst(port, request, count):
    """Every request is on a connection of its own, and all are open before the first is sent."""
    body = json.dumps(request["json"])
    headers = {"Host": "localhost", "Content-Type": "application/json", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (headers | request["headers"]).items())
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(count)]
    for _, writer in connections:
        writer.write(f"POST /_mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
    statuses = Counter([int((await reader.readline()).split()[1]) for reader, _ in connections])
    for _, writer in connections:
        writer.close()
    return statuses


def test_exactly_100_of_1000_concurrent_requests_are_admitted(hosts, tmp_path):
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, 4096), most_files))
    made = hosts[0].cli_json("tokens", "create", "limited", "--requests-per-minute", "100")
    request = hosts[0].client(token=made["token"]).prepare("ping")
    with balancer(tmp_path, hosts) as url:
        port = int(url.split(":")[2].split("/")[0])
        assert asyncio.run(statuses_of_a_burst(port, request, 1000)) == {200: 100, 429: 900}

    def counted():
        return [sum(record.get("method") == "ping" for record in host.log) for host in hosts]

    until(lambda: sum(counted()) == 1000)
    assert counted() == [500, 500]


def test_a_revoked_token_is_refused_everywhere_within_a_second_and_its_streams_end(hosts):
    made = hosts[0].cli_json("tokens", "create", "brief")
    clients = [host.client("session", made["token"]) for host in hosts]
    with clients[0].listen() as first, clients[1].listen() as second:
        assert (first.status_code, second.status_code) == (200, 200)
        hosts[0].cli("tokens", "revoke", made["id"])
        time.sleep(1)  # the promise itself
        assert [client.post("ping").status_code for client in clients] == [401, 401]
        assert [*until_closed(first), *until_closed(second)] == []


def test_an_access_token_from_one_host_works_on_the_other_until_it_is_revoked(hosts):
    first, second = hosts
    made = second.cli_json("clients", "create", "app")
    login = made["client_id"], made["client_secret"]
    issued = first.http.post(first.origin + "/oauth/token", data={"grant_type": "client_credentials"}, auth=login)
    client = second.client(token=(token := issued.json()["access_token"]))
    assert client.post("ping").status_code == 200
    assert first.http.post(first.origin + "/oauth/revoke", data={"token": token}, auth=login).status_code == 200
    until(lambda: client.post("ping").status_code == 401)


def test_an_answer_reaches_the_host_that_asked(hosts):
    client = hosts[0].client("session", capabilities=CAN_ANSWER)
    with client.stream("tools/call", {"name": "greet"}) as response:
        messages = events(response)
        answer = {"jsonrpc": "2.0", "id": next(messages)["id"], "result": ANSWER}
        assert hosts[1].http.post(hosts[1].url, json=answer, headers=client.headers).status_code == 202
        assert next(messages)["result"]["content"][0]["text"] == "Hello, Ada"


def test_state_sealed_by_one_host_is_opened_by_the_other(hosts):
    first, second = (host.client("stateless", capabilities=CAN_ANSWER) for host in hosts)
    asked = first.result("tools/call", {"name": "greet"})
    retry = {"name": "greet", "inputResponses": {"name": ANSWER}, "requestState": asked["requestState"]}
    assert second.result("tools/call", retry)["content"][0]["text"] == "Hello, Ada"
    assert reply_of(second.post("tools/call", retry | {"name": "pid"}))["error"]["code"] == -32602


def test_a_cancellation_reaches_the_host_that_runs_the_call(hosts):
    client, since = hosts[0].client("session"), len(hosts[0].log)
    with client.stream("tools/call", WAITING, id="slow"):
        moved(client, hosts[1]).post("notifications/cancelled", {"requestId": "slow"})
        hosts[0].wait_for_log("plugin_output", since=since, line="stopped waiting")


def test_ending_a_session_ends_its_stream_and_calls_on_the_other_host(hosts):
    client, since = hosts[0].client("session"), len(hosts[0].log)
    with client.listen() as stream, client.stream("tools/call", WAITING):
        assert hosts[1].http.delete(hosts[1].url, headers=client.headers).status_code == 200
        hosts[0].wait_for_log("plugin_output", since=since, line="stopped waiting")
        assert (stream.status_code, list(events(stream))) == (200, [])
    assert client.post("ping").status_code == 404


def test_a_sessions_newer_stream_ends_the_older_on_the_other_host(hosts):
    client = hosts[0].client("session")
    with client.listen() as older:
        client.post("ping")  # it follows the older stream's announcement to Redis
        with moved(client, hosts[1]).listen() as newer:
            assert list(events(older)) == []
            client.call("add_tool", name="for_the_newer")
            assert next(events(newer))["method"] == "notifications/tools/list_changed"


def test_a_subscription_and_an_update_reach_a_stream_on_the_other_host(hosts):
    client = hosts[0].client("session")
    with client.listen() as stream:
        elsewhere = moved(client, hosts[1])
        elsewhere.result("resources/subscribe", {"uri": "test://note"})
        elsewhere.call("change_note")
        update = next(events(stream))
    assert (update["method"], update["params"]) == ("notifications/resources/updated", {"uri": "test://note"})


def test_a_stateless_listener_hears_each_change_on_the_other_host_once(hosts):
    with hosts[0].client("stateless").listen(toolsListChanged=True, resourceSubscriptions=["test://note"]) as stream:
        heard = (message["method"].removeprefix("notifications/") for message in events(stream))
        assert next(heard) == "subscriptions/acknowledged"
        hosts[1].client().call("add_tool", name="added")
        assert next(heard) == "tools/list_changed"
        hosts[1].client().call("change_note")
        assert next(heard) == "resources/updated"
