"""Several hosts on one machine: one port, one state folder, and what must not be shared."""

import signal

import httpx
import pytest

from tests.support.cluster import PLUGIN, host_on, http_client, running
from tests.support.operating import until
from tests.support.ports import free_port
from tests.support.redis import RedisServer
from tests.support.server import TOKEN, Client, Server

KEEPING = """
@plugin.tool
def count(ctx: Context) -> int:
    with (ctx.data_dir / "count").open("ab") as file:
        file.write(b".")
        return file.tell()
"""
EXCLUSIVE = """
plugin = Plugin(exclusive=True)

@plugin.lifespan
def hold(setup):
    print("holding", flush=True)
    yield

@plugin.tool
def hello() -> str:
    return "hello"
"""


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        yield redis


@pytest.mark.parametrize("folders", [("one", "one"), ("first", "second")], ids=["one state", "a state each"])
def test_hosts_on_one_port_both_serve_a_session_and_either_can_go(redis, tmp_path, folders):
    config = {"server": {"port": free_port(), "share_port": True}}
    hosts = [host_on(redis, tmp_path / name, {"a": PLUGIN + KEEPING}, config) for name in folders]
    with running(*hosts), http_client(limits=httpx.Limits(max_keepalive_connections=0)) as http:
        client = Client(http, hosts[0].url, "session", TOKEN)
        assert len({client.text("pid") for _ in range(40)}) == 2
        counts = [int(client.text("count")) for _ in range(40)]
        assert (counts == list(range(1, 41))) == (folders[0] == folders[1])
        if folders[0] == folders[1]:
            hosts[0].cli("reload")
            for host in hosts:
                host.wait_for_log("reloaded")
        assert hosts[0].stop() == 0
        assert len({client.text("pid") for _ in range(10)}) == 1


def test_an_exclusive_plugin_runs_on_one_host_of_a_state_and_moves_when_that_dies(redis, tmp_path):
    first, second = (host_on(redis, tmp_path / "one", {"a": EXCLUSIVE}) for _ in range(2))
    with first, second:
        second.wait_for_log("incident", exception=lambda text: "exclusive, and another host" in text)
        assert "holding" not in {record.get("line") for record in second.log}
        assert first.client().text("hello") == "hello"
        first.stop(signal.SIGKILL)
        until(lambda: second.client().call("hello").status_code == 200)
        assert second.reload()["failed"] == []
        assert second.client().text("hello") == "hello"


def test_a_second_host_on_one_sqlite_state_is_pointed_to_redis(serve):
    first = serve()
    refused = first.cli("serve", check=False)
    assert refused.returncode == 1
    assert "Redis" in refused.stderr and "docs/scaling.md" in refused.stderr
    assert first.cli_json("status") and first.client().result("ping") == {}


@pytest.mark.parametrize("login, cause", [("", "has no password"), (":unneeded@", "takes commands without")])
def test_a_redis_without_a_password_is_refused(tmp_path, login, cause):
    with RedisServer(tmp_path, password="") as redis:
        host = Server(tmp_path, config={"store": {"url": f"redis://{login}127.0.0.1:{redis.port}"}})
        refused = host.cli("serve", check=False)
        assert (refused.returncode, redis.command("DBSIZE")) == (1, 0)
    assert cause in refused.stderr and "requirepass" in refused.stderr
