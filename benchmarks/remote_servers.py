"""The rows that set a remote plugin beside FastMCP's proxy. Both call the same second host, on the load's core."""

import contextlib
import os
import tempfile

from benchmarks import servers
from benchmarks.load import compare, small_call
from benchmarks.servers import LOAD_CORE, PEER_PYTHON, Running, free_port, plugin_for

PROXIES = {"FastMCP proxy": "default", "FastMCP proxy, one shared client": "shared"}
HEADERS = ["Remote server", "mcphost", *PROXIES, "Against the best"]


@contextlib.contextmanager
def _upstream():
    plugins = {"bench": {"source": plugin_for("small")}}
    with servers.mcphost(plugins, auth={"allow_unauthenticated": True}) as running:
        for thread in (thread for process in running.tree() for thread in process.threads()):
            os.sched_setaffinity(thread.id, {LOAD_CORE})
        yield running


@contextlib.contextmanager
def _proxy(*arguments):
    port = free_port()
    command = [PEER_PYTHON, "-m", "benchmarks.peers.fastmcp_proxy", *arguments, str(port)]
    with tempfile.NamedTemporaryFile() as log, Running(command, port, log) as running:
        yield running


def remote(options):
    with _upstream() as upstream, servers.mcphost({"remote": {"url": upstream.url}}) as ours:
        for dialect in ("stateless", "session"):
            with contextlib.ExitStack() as stack:
                proxies = [stack.enter_context(_proxy(upstream.url, each, dialect)) for each in PROXIES.values()]
                contenders = {server: (server, small_call("add", dialect)) for server in (ours, *proxies)}
                figures = list(compare(contenders, 32, **options).values())
            ratio = figures[0].rate / max(each.rate for each in figures[1:])
            cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in figures]
            yield [f"Small call, {dialect}", *cells, f"{ratio:.2f}x"]
