"""The rows that set mcphost beside the fastest peer, and beside its last release."""

import contextlib
import statistics
import subprocess
import time

from benchmarks import servers
from benchmarks.load import HELLO, Request, compare, run_wrk, small_call, tool_call
from benchmarks.servers import PEERS, PYTHON_PEERS, RELEASE, Deployment, plugin_for

ROWS = [{"id": index, "name": f"row {index}", "price": index / 4, "active": index % 2 == 0} for index in range(1000)]
PROGRAMS = {"mcphost": servers.MCPHOST, RELEASE: servers.RELEASED_MCPHOST}
# Each ratio sets mcphost against the fastest of these rivals.
RATIOS = {"Against the release": (RELEASE,), "Against the best in Python": PYTHON_PEERS, "Against the best": PEERS}
WITH_PEERS = ("mcphost", *PEERS)
WITH_RELEASE = ("mcphost", RELEASE, *PEERS)
LARGE_REQUESTS = {
    "1,000 rows in": tool_call("total", {"rows": ROWS}, '"text":"499500"'),
    "1,000 rows out, as models": tool_call("make_rows", {"count": 1000}, '"name":"row 999"'),
    "1,000 rows out, as TypedDicts": tool_call("make_dicts", {"count": 1000}, '"name":"row 999"'),
    "1 MB resource": Request("resources/read", {"uri": "bench://document"}, "THE END"),
}


def _ratios(names):
    return {title: rivals for title, rivals in RATIOS.items() if set(rivals) <= set(names)}


def headers(names):
    return ["Work", *names, *_ratios(names)]


def _start(name, workload, mode):
    if name in PROGRAMS:
        return servers.mcphost({"bench": {"source": plugin_for(workload)}}, PROGRAMS[name])
    return servers.peer(name, workload, mode)


@contextlib.contextmanager
def _all_servers(workload, mode, names=WITH_PEERS):
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(_start(name, workload, mode)) for name in names}


def _row(title, running, request, connections, options):
    figures = compare({name: (server, request) for name, server in running.items()}, connections, **options)
    if connections == 1:
        cells = [f"{each.median_ms:.2f} ms" for each in figures.values()]
        speeds = {name: 1 / each.median_ms for name, each in figures.items()}
    else:
        cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in figures.values()]
        speeds = {name: each.rate for name, each in figures.items()}
    ratios = [speeds["mcphost"] / max(speeds[name] for name in rivals) for rivals in _ratios(running).values()]
    return [title, *cells, *(f"{ratio:.2f}x" for ratio in ratios)]


def _small_calls(names, connections, options):
    for dialect in ("stateless", "session", "plain"):
        with _all_servers("small", "session" if dialect == "session" else "stateless", names) as running:
            for style, tool in (("async", "add"), ("sync", "add_sync")):
                title = f"Small call, {dialect}, {style}" + (", one connection" if connections == 1 else "")
                yield _row(title, running, small_call(tool, dialect), connections, options)


def small(options):
    return _small_calls(WITH_RELEASE, 32, options)


def single(options):
    return _small_calls(WITH_PEERS, 1, options)


def large(options):
    with _all_servers("many", "stateless") as running:
        yield _row("List of 500 tools", running, Request("tools/list", {}, '"tool_499"'), 8, options)
    with _all_servers("large", "stateless") as running:
        for title, request in LARGE_REQUESTS.items():
            yield _row(title, running, request, 8, options)


def sessions(options):
    with _all_servers("small", "session") as running:
        yield _row("Session set-up", running, Request("initialize", HELLO, '"serverInfo"', "plain"), 32, options)


def _seconds(command):
    began = time.perf_counter()
    subprocess.run(servers.on_server_core(command), check=True, capture_output=True)
    return time.perf_counter() - began


def footprint(options):
    five = {f"plugin{n}": {"source": plugin_for("small"), "prefix": f"p{n}_"} for n in range(5)}
    times = {name: [] for name in ("start", "list", "help", *PEERS)}
    with Deployment(five) as deployment:
        for _ in range(2 + options["rounds"]):
            with deployment.serve() as running:
                times["start"].append(running.start_seconds)
                Request("tools/list", {}, '"p4_add"').send(running)
            times["list"].append(_seconds(deployment.command("plugins", "list")))
            times["help"].append(_seconds([servers.MCPHOST, "--help"]))
            for name in PEERS:
                with servers.peer(name, "small", "stateless") as running:
                    times[name].append(running.start_seconds)
    medians = {name: f"{statistics.median(each):.2f} s" for name, each in times.items()}
    yield ["Start to first answer (mcphost: 5 plugins)", *(medians[name] for name in ("start", *PEERS))]
    yield ["`plugins list`, 5 plugins", medians["list"], "", "", ""]
    yield ["`--help`", medians["help"], "", "", ""]
    sizes = []
    for name in WITH_PEERS:  # one at a time, or they would share their libraries' pages
        with _start(name, "small", "stateless") as running:
            run_wrk(running, [small_call()], 32, 2 * options["seconds"])
            sizes.append(f"{running.megabytes():.0f} MB")
    yield ["Memory after load (PSS; mcphost: 1 plugin)", *sizes]
