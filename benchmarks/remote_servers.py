"""The rows that set a remote plugin beside FastMCP's proxy. Both call the same second host, on the load's core."""

import contextlib
import os
import tempfile

from benchmarks import servers
from benchmarks.load import compare, run_wrk, small_call
from benchmarks.servers import LOAD_CORE, PEER_PYTHON, Running, free_port, plugin_for

HEADERS = ["Remote server", "mcphost", "FastMCP proxy, one shared client", "FastMCP proxy", "Against the best"]


@contextlib.contextmanager
def _upstream():
    deployment = servers.Deployment({"bench": {"source": plugin_for("small")}}, auth={"allow_unauthenticated": True})
    with deployment, deployment.serve(token="unused") as running:  # An open host may have no stored token.
        for thread in (thread for process in running.tree() for thread in process.threads()):
            os.sched_setaffinity(thread.id, {LOAD_CORE})
        yield running


@contextlib.contextmanager
def _proxy(*arguments):
    port = free_port()
    command = [PEER_PYTHON, "-m", "benchmarks.peers.fastmcp_proxy", *arguments, str(port)]
    with tempfile.NamedTemporaryFile() as log, Running(command, port, log) as running:
        small_call().send(running)  # Its first call imports much.
        yield running


def remote(options):
    with _upstream() as upstream, servers.mcphost({"remote": {"url": upstream.url}}) as ours:
        for dialect in ("stateless", "session"):
            request = small_call("add", dialect)
            with _proxy(upstream.url, "shared", dialect) as shared:
                figures = compare({"ours": (ours, request), "shared": (shared, request)}, 32, **options)
            with _proxy(upstream.url, "default", dialect) as default:
                # It makes a client for each call, so 32 calls at once take a second or two, and need a longer run.
                figures["default"] = run_wrk(default, [request], 32, 4 * options["seconds"])
            ratio = figures["ours"].rate / max(figures["shared"].rate, figures["default"].rate)
            cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in figures.values()]
            yield [f"Small call, {dialect}", *cells, f"{ratio:.2f}x"]
