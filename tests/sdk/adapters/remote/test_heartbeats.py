"""The host asks only after 30 s of silence, so here the test takes its end of the channel."""

import json
import socket
import threading
from types import SimpleNamespace

import pytest

from mcphost.config import PluginConfig
from mcphost.hosting.process.upstream_plan import plan_upstream
from mcphost.protocol.upstream import SERVER_CHANGED
from mcphost.sdk.adapters.remote.bridge import RemoteBridge
from tests.sdk.adapters.remote.scripted import ScriptedServer
from tests.support.server import WAIT_SECONDS


@pytest.mark.parametrize(
    ("era", "greeting", "heartbeat", "next_era"),
    [("stateless", "server/discover", "server/discover", "session"), ("session", "initialize", "ping", "stateless")],
)
def test_a_heartbeat_is_answered_at_once_and_finds_a_changed_server(era, greeting, heartbeat, next_era):
    remote, (ours, theirs) = ScriptedServer(era), socket.socketpair()
    bridge = RemoteBridge(SimpleNamespace(upstream=plan_upstream(PluginConfig(url=remote.url), 2**20)))
    (serving := threading.Thread(target=bridge.serve, args=[theirs])).start()
    ours.settimeout(WAIT_SECONDS)
    with ours, ours.makefile("rb") as lines:

        def ask(method):
            ours.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {}}).encode() + b"\n")
            return json.loads(lines.readline())

        assert "capabilities" in ask(greeting)["result"]
        remote.era = next_era
        assert ask(heartbeat)["result"] == {}
        assert json.loads(lines.readline())["method"] == SERVER_CHANGED
    serving.join()
    remote.stop()
