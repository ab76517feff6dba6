"""A store that fails in a way of its own admits nobody, and the log says why."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.logs import Log
from tests.support.credentials import OAUTH, new_key, status_with
from tests.support.ports import free_port
from tests.support.redis import RedisServer
from tests.support.server import TOKEN, Server


def change(server, statement):
    with closing(sqlite3.connect(server.state / "state.db")) as database:
        database.executescript(statement)


def test_revocations_are_still_followed_after_an_unforeseen_error(serve):
    server = serve()
    key = new_key(server, "token")
    assert status_with(server, key.secret) == 200
    change(server, "DELETE FROM facts WHERE name = 'revocation_mark'")
    server.wait_for_log("store_unavailable")
    key.revoke()
    assert status_with(server, key.secret) == 503
    change(server, "INSERT INTO facts VALUES ('revocation_mark', 'restored')")
    server.wait_for_log("store_recovered")
    assert status_with(server, key.secret) == 401


def test_the_cause_of_a_failed_write_is_logged_and_not_told(serve):
    server = serve(config=OAUTH)
    client = new_key(server, "client")
    change(server, "CREATE TRIGGER no_room BEFORE INSERT ON secrets BEGIN SELECT raise(ABORT, 'no room'); END")
    refused = client.post()
    assert (refused.status_code, "no room" in refused.text) == (503, False)
    assert "no room" in server.wait_for_log("store_error")["cause"]


@pytest.mark.parametrize("cause", ["maxmemory", "read only"])
def test_a_host_is_not_ready_while_redis_refuses_writes(tmp_path, cause):
    harm, cure = {
        "maxmemory": (("CONFIG", "SET", "maxmemory", 1), ("CONFIG", "SET", "maxmemory", 0)),
        "read only": (("REPLICAOF", "127.0.0.1", free_port()), ("REPLICAOF", "NO", "ONE")),
    }[cause]
    with RedisServer(tmp_path / "redis") as redis, Server(tmp_path, config={"store": {"url": redis.url}}) as server:
        redis.command(*harm)
        assert cause in server.wait_for_log("store_unavailable")["cause"]
        assert server.http.get(server.origin + "/readyz").status_code == 503
        assert "unavailable" in server.cli("status", check=False).stdout
        redis.command(*cure)
        server.wait_for_log("store_recovered")
        assert server.http.get(server.origin + "/readyz").status_code == 200
        assert status_with(server, TOKEN) == 200
        assert not redis.command("EXISTS", "mcphost:probe")


def test_a_removed_token_is_not_readmitted_while_the_store_is_thought_to_be_down(tmp_path, monkeypatch):
    """The store can be back a moment before the host has noticed, and an approval could be spent then."""
    monkeypatch.setenv("OLD", "the-token-that-is-removed")
    monkeypatch.setenv("NEW", "the-token-that-replaces-it")
    headers = {"authorization": "Bearer the-token-that-is-removed"}

    def config(variable):
        return config_from_mapping({"server": {"state_dir": "state"}, "auth": {"token_env": [variable]}}, tmp_path)

    async def readmitted(host, identity):
        host.gate.authenticator.store_is_up = False
        return await host.gate.identify_again(headers, "", identity)

    async def run():
        async with Host(config("OLD"), Log(lambda lines: None), only=()) as host:
            identity = await host.gate.identify(headers, "127.0.0.1", "")
            assert (await readmitted(host, identity)).principal.id == "env:OLD"
            await host.reload(config("NEW"))
            assert await readmitted(host, identity) is None

    asyncio.run(run())
