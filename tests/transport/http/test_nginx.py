"""etc/nginx.conf as it is, but for its addresses and files."""

import httpx
import pytest

from tests.support.nginx import ADVISED, nginx_before
from tests.support.operating import PLUGIN, release
from tests.support.ports import free_port
from tests.support.server import DIALECTS, TOKEN, WAIT_SECONDS, Client, Server, events

REPORTING = """
@plugin.tool
async def reporting(ctx: Context) -> str:
    ctx.progress(1, 2)
    return await held(ctx)
"""


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    with Server(folder, {"a": PLUGIN + REPORTING}, ADVISED) as server, nginx_before(server, port) as trust:
        transport = httpx.HTTPTransport(verify=trust)
        with httpx.Client(transport=transport, headers={"Host": "mcp.example.com"}, timeout=WAIT_SECONDS) as http:
            yield server, lambda dialect="plain": Client(http, f"https://127.0.0.1:{port}/_mcp", dialect, TOKEN)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_pass(proxied, dialect):
    _, client = proxied
    assert len(client(dialect).text("large", size=1_000_000)) == 1_000_000


def test_progress_arrives_while_the_call_is_running(proxied):
    server, client = proxied
    with client("session").stream("tools/call", {"name": "reporting", "_meta": {"progressToken": 1}}) as response:
        messages = events(response)
        assert next(messages)["method"] == "notifications/progress"
        release(server)
        assert next(messages)["result"]["content"][0]["text"] == "released"


def test_a_sessions_stream_carries_notices_at_once(proxied):
    server, client = proxied
    with client("session").listen() as stream:
        server.write_plugin("a", PLUGIN + REPORTING + "@plugin.tool\ndef added() -> None: ...")
        server.reload()
        assert next(events(stream))["method"] == "notifications/tools/list_changed"


def test_a_client_cannot_choose_its_address(proxied):
    server, client = proxied
    client().post("resources/list", headers={"X-Forwarded-For": "192.0.2.1"})
    assert server.wait_for_log("request", method="resources/list")["address"] == "127.0.0.1"


def test_the_size_limit_is_mcphosts_own(proxied):
    _, client = proxied
    assert client().post("ping", {"filler": "x" * 4_000_000}).status_code == 200
    refused = client().post("ping", {"filler": "x" * 4_200_000})
    assert refused.status_code == 413
    assert "max_body_bytes" in refused.json()["error"]["message"]
