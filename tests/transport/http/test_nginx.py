"""etc/nginx.conf as it is, but for its addresses and files."""

import re
import shutil
import socket
import ssl
import subprocess
import tomllib

import httpx
import pytest

from tests.support.operating import PLUGIN, release, until, write_certificate
from tests.support.programs import ROOT, require
from tests.support.redis import free_port
from tests.support.server import DIALECTS, TOKEN, WAIT_SECONDS, Client, Server, events

EXAMPLE = (ROOT / "etc" / "nginx.conf").read_text()
REPORTING = """
@plugin.tool
async def reporting(ctx: Context) -> str:
    ctx.progress(1, 2)
    return await held(ctx)
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def proxied(tmp_path_factory):
    nginx = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    write_certificate(folder / "fullchain.pem", folder / "privkey.pem")
    settings = tomllib.loads("\n".join(re.findall(r"^#   (.*)", EXAMPLE, re.MULTILINE)))
    with Server(folder, {"a": PLUGIN + REPORTING}, settings) as server:
        site = EXAMPLE.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":9292", f":{server.port}")
        temp_paths = [f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {' '.join(temp_paths)}\n{site.replace('/etc/ssl/mcphost', str(folder))} }}"
        )
        trust = ssl.create_default_context(cafile=folder / "fullchain.pem")
        transport = httpx.HTTPTransport(verify=trust)
        with (
            subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy,
            httpx.Client(transport=transport, headers={"Host": "mcp.example.com"}, timeout=WAIT_SECONDS) as http,
        ):
            try:
                until(lambda: is_listening(port))
                yield server, lambda dialect="plain": Client(http, f"https://127.0.0.1:{port}/_mcp", dialect, TOKEN)
            finally:
                proxy.terminate()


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
