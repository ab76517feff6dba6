"""The rows that set mcphost beside the fastest peer."""

import contextlib
import statistics
import subprocess
import time

from benchmarks import servers
from benchmarks.load import HELLO, Request, compare, small_call, tool_call
from benchmarks.servers import PEERS, Deployment, plugin_for

ROWS = [{"id": index, "name": f"row {index}", "price": index / 4, "active": index % 2 == 0} for index in range(1000)]


@contextlib.contextmanager
def _all_servers(workload, mode):
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(servers.mcphost({"bench": {"source": plugin_for(workload)}}))
        yield {"mcphost": ours} | {name: stack.enter_context(servers.peer(name, workload, mode)) for name in PEERS}


def _row(title, running, request, connections, options):
    figures = compare({name: (server, request) for name, server in running.items()}, connections, **options)
    ours, peers = figures["mcphost"], [figures[name] for name in PEERS]
    if connections == 1:
        cells = [f"{each.median_ms:.2f} ms" for each in figures.values()]
        return [title, *cells, f"{min(peer.median_ms for peer in peers) / ours.median_ms:.1f}x"]
    cells = [f"{each.rate:,.0f}/s, p99 {each.p99_ms:.0f} ms" for each in figures.values()]
    return [title, *cells, f"{ours.rate / max(peer.rate for peer in peers):.2f}x"]


def _small_calls(connections, options):
    for dialect in ("stateless", "session", "plain"):
        with _all_servers("small", "session" if dialect == "session" else "stateless") as running:
            for style, tool in (("async", "add"), ("sync", "add_sync")):
                title = f"Small call, {dialect}, {style}" + (", one connection" if connections == 1 else "")
                yield _row(title, running, small_call(tool, dialect), connections, options)


def small(options):
    return _small_calls(32, options)


def single(options):
    return _small_calls(1, options)


def large(options):
    with _all_servers("many", "stateless") as running:
        yield _row("List of 500 tools", running, Request("tools/list", {}, '"tool_499"'), 8, options)
    with _all_servers("large", "stateless") as running:
        requests = {
            "1,000 rows in": tool_call("total", {"rows": ROWS}, '"text":"499500"'),
            "1,000 rows out": tool_call("make_rows", {"count": 1000}, '"name":"row 999"'),
            "1 MB resource": Request("resources/read", {"uri": "bench://document"}, "THE END"),
        }
        for title, request in requests.items():
            yield _row(title, running, request, 8, options)


def sessions(options):
    with _all_servers("small", "session") as running:
        yield _row("Session set-up", running, Request("initialize", HELLO, '"serverInfo"', "plain"), 32, options)


def _seconds(command):
    began = time.perf_counter()
    subprocess.run(servers.on_server_core(command), check=True, capture_output=True)
    return time.perf_counter() - began


def footprint(options):
    """Against FastMCP's start and memory."""
    five = {f"plugin{n}": {"source": plugin_for("small"), "prefix": f"p{n}_"} for n in range(5)}
    times = {"Start, 5 plugins": [], "plugins list, 5 plugins": [], "--help": []}
    peer_starts = {name: [] for name in PEERS}
    with Deployment(five) as deployment:
        for _ in range(2 + options["rounds"]):
            with deployment.serve() as running:
                times["Start, 5 plugins"].append(running.start_seconds)
                Request("tools/list", {}, '"p4_add"').send(running)
            times["plugins list, 5 plugins"].append(_seconds(deployment.command("plugins", "list")))
            times["--help"].append(_seconds([servers.MCPHOST, "--help"]))
            for name in PEERS:
                with servers.peer(name, "small", "stateless") as running:
                    peer_starts[name].append(running.start_seconds)
    starts = {name: statistics.median(each) for name, each in peer_starts.items()}
    for title, each in times.items():
        ours = statistics.median(each)
        yield [
            title,
            *(f"{s:.2f} s" for s in (ours, *starts.values())),
            f"{ours / starts['FastMCP']:.2f} of FastMCP's start",
        ]
    with _all_servers("small", "stateless") as running:
        compare({name: (server, small_call()) for name, server in running.items()}, 32, options["seconds"], 1)
        memory = {name: server.megabytes() for name, server in running.items()}
    cells = [f"{size:.0f} MB" for size in memory.values()]
    yield ["Memory after load (PSS)", *cells, f"{memory['mcphost'] / memory['FastMCP']:.2f} of FastMCP's"]
