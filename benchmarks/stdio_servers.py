"""The row that sets a command plugin beside the gateways that serve a stdio server over HTTP."""

import contextlib
import shlex
import tempfile

from benchmarks import servers
from benchmarks.load import compare, small_call
from benchmarks.servers import PEER_PYTHON, ROOT, Running, free_port

SERVER = str(ROOT / "benchmarks/peers/idle_stdio_server.py")
PROGRAMS = ROOT / "benchmarks/node_modules/.bin"
LOOPBACK_ONLY = str(ROOT / "tests/sdk/adapters/remote/loopback_only.cjs")  # supergateway has no option for its address.
# Each in its fastest set-up: one lasting server process, and no log.
GATEWAYS = {
    "supergateway": [
        *("node", "--require", LOOPBACK_ONLY, str(PROGRAMS / "supergateway"), "--port", "PORT"),
        *("--stdio", shlex.join([PEER_PYTHON, SERVER]), "--outputTransport", "streamableHttp"),
        *("--stateful", "--logLevel", "none"),
    ],
    "mcp-proxy": [
        *("node", str(PROGRAMS / "mcp-proxy"), "--host", "127.0.0.1", "--port", "PORT"),
        *("--server", "stream", "--no-eventStore", "--", PEER_PYTHON, SERVER),
    ],
    "FastMCP proxy": [PEER_PYTHON, "-m", "benchmarks.peers.fastmcp_proxy", SERVER, "shared", "session", "PORT"],
}
HEADERS = ["Stdio server", "mcphost", *GATEWAYS, "Against the best"]


def gateways(options):
    with contextlib.ExitStack() as stack:
        running = {"mcphost": stack.enter_context(servers.mcphost({"idle": {"command": [PEER_PYTHON, SERVER]}}))}
        for name, command in GATEWAYS.items():
            port, log = free_port(), stack.enter_context(tempfile.NamedTemporaryFile())
            words = [str(port) if word == "PORT" else word for word in command]
            running[name] = stack.enter_context(Running(words, port, log))
        request = small_call("add", "session")
        figures = compare({name: (server, request) for name, server in running.items()}, 32, **options)
    ratio = figures["mcphost"].rate / max(figures[name].rate for name in GATEWAYS)
    cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in figures.values()]
    yield ["Small call, session, no work", *cells, f"{ratio:.2f}x"]
