"""Where a call's CPU time goes."""

import sys
import tempfile

from benchmarks import servers
from benchmarks.against_peers import LARGE_REQUESTS
from benchmarks.load import run_wrk, small_call
from benchmarks.servers import plugin_for


def _row(title, server, request, connections, options):
    def cpu_seconds():
        own, *others = (sum(member.cpu_times()[:2]) for member in server.tree())
        return own, sum(others)

    run_wrk(server, [request], connections, 1)
    before, calls = (
        cpu_seconds(),
        run_wrk(server, [request], connections, options["seconds"] * options["rounds"]).requests,
    )
    return [
        title,
        *(f"{(late - early) / calls * 1e6:,.0f} µs" for early, late in zip(before, cpu_seconds(), strict=True)),
    ]


def profile(options):
    with servers.mcphost({"bench": {"source": plugin_for("small")}}) as host, tempfile.NamedTemporaryFile() as log:
        port = servers.free_port()
        command = [sys.executable, "-m", "benchmarks.peers.tornado_alone", str(port)]
        with servers.Running(command, port, log, host.headers) as alone:
            yield _row("Tornado's HTTP code alone, with a fixed reply", alone, small_call(), 32, options)
        yield _row("Small call", host, small_call(), 32, options)
    with servers.mcphost({"bench": {"source": plugin_for("large")}}) as host:
        for title, request in LARGE_REQUESTS.items():
            yield _row(title, host, request, 8, options)
