"""Tasks, approvals, traces, search, SQL and the commands, each at a usual size and at ten times it."""

import asyncio
import http.client
import json
import random
import sqlite3
import statistics
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from msgspec.structs import replace

from benchmarks.audit_records import fill_trail
from benchmarks.load import Request, run_wrk, tool_call
from benchmarks.servers import ROOT, Deployment, on_server_core
from benchmarks.stress.scale import add_tokens
from mcphost.access.oauth.sign_in.records import Person
from mcphost.config import load_config
from mcphost.operations.approvals import COMMAND_LINE, DecideApproval, ListApprovals
from mcphost.serving.tasks.book import new_task_id
from mcphost.serving.tasks.records import StoredTask
from mcphost.store import open_store

HEADERS = ["Feature (usual size)", "Usual", "Ten times"]
TOOLS, RECORDS, PEOPLE, TOKENS, TASKS, WAITING, TABLE_ROWS, RESULT_ROWS = 100, 10_000, 100, 100, 100, 4, 10_000, 100
_WITH_TASKS = {"io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}}}
# It is not installed, since the hosts of all other groups would then load it too.
_SQL_SOURCE = str(ROOT / "plugins/sql/src")
_SQL_PLUGIN = {
    "source": f"import sys\nsys.path.append({_SQL_SOURCE!r})\nfrom mcphost_sql.tools import plugin",
    "env": {"PYTHONPATH": _SQL_SOURCE},
    "read": [_SQL_SOURCE],
}
_PLUGIN = """
from mcphost import Plugin
plugin = Plugin()

async def shout(text: str) -> str:
    return text.upper()

plugin.tool(shout, name="job", task=True)
for name in ("shout", "guarded", "parked"):
    plugin.tool(shout, name=name)
for n in range({tools}):
    plugin.tool(shout, name=f"tool_{{n}}", description=f"Reads the ledger{{n}} of region{{n % 7}}")
"""


class _Client:
    def result(self, request):
        reply = self.exchange(request)
        if request.expected not in reply:
            raise RuntimeError(f"a wrong reply to {request.method}: {reply[:500]}")
        return json.loads(reply)["result"]


class _Http(_Client):
    def __init__(self, host):
        self._host, self._connection = host, http.client.HTTPConnection("127.0.0.1", host.port)
        self.close = self._connection.close

    def exchange(self, request):
        headers, body = request.encode(self._host)
        self._connection.request("POST", "/mcp", body.encode(), headers)
        return self._connection.getresponse().read().decode()


class _Stdio(_Client):
    def __init__(self, deployment, *options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(on_server_core(deployment.command("stdio", *options)), text=True, **pipes)
        self.close = self._process.communicate

    def exchange(self, request):
        print(request.encode(SimpleNamespace(headers={}))[1], file=self._process.stdin, flush=True)
        return self._process.stdout.readline()


class _Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.spans += self.rfile.read(int(self.headers["Content-Length"])).count(b"tools/call shout")
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def _collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collector) as server:
        server.spans = 0
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def _seconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def _ms(seconds):
    median = statistics.median(seconds) * 1000
    return f"{median:,.{2 if median < 10 else 0}f} ms"


def _median(action, count):
    return _ms([_seconds(action) for _ in range(count)])


def _shout(tool, size, **extra):
    text = random.randbytes(size // 2).hex()
    return tool_call(tool, {"text": text}, text.upper(), **extra)


def _run_task(client, size):
    """It polls every 2 ms, so the figure is the host's, without the `pollIntervalMs` that a client would wait."""
    call = _shout("job", size, _meta=_WITH_TASKS)
    task = client.result(Request(call.method, call.params, "taskId"))
    poll = Request("tasks/get", {"taskId": task["taskId"], "_meta": _WITH_TASKS}, "status")
    poll.headers["Mcp-Name"] = task["taskId"]
    while task["status"] == "working":
        time.sleep(0.002)
        task = client.result(poll)
    if task["result"]["content"][0]["text"] != call.expected:
        raise RuntimeError(f"a wrong result: {task}")


async def _run_approved(client, size, state, parked):
    """The approver agrees as soon as the request is listed."""
    reply = asyncio.create_task(asyncio.to_thread(client.result, _shout("guarded", size)))
    while not reply.done():
        [new] = await ListApprovals(COMMAND_LINE, skip=parked).ask(state)
        if new.calls:
            await DecideApproval(COMMAND_LINE, new.calls[0].id, "approve").ask(state)
            break
    await reply


def _held_rows(name, client, deployment, scale):
    size, state = 1000 * scale, deployment.folder / "state"
    yield f"A task to its result, {name} (1 kB)", _median(lambda: _run_task(client, size), 20)
    approved = _median(lambda: asyncio.run(_run_approved(client, size, state, WAITING * scale)), 3)
    yield f"An approved call, {name} (1 kB, {WAITING} others waiting)", approved


def _search_rows(client, scale):
    def search():
        n = random.randrange(TOOLS * scale)
        client.result(tool_call("search_tools", {"query": f"ledger{n} of region{n % 7}"}, f'"tool_{n}"'))

    def call():
        inner = _shout(f"tool_{random.randrange(TOOLS * scale)}", 1000 * scale)
        client.result(tool_call("call_tool", inner.params, inner.expected))

    yield f"`search_tools`, stdio ({TOOLS} tools)", _median(search, 100)
    yield "`call_tool`, stdio (1 kB)", _median(call, 100)


def _sql_rows(host, client, scale, seconds):
    rows = RESULT_ROWS * scale
    arguments = {"database": "shop", "query": "SELECT * FROM orders WHERE id % 100 = 0", "max_rows": rows}
    query = tool_call("query_database", arguments, f"customer {TABLE_ROWS * scale}")
    yield f"`query_database` ({RESULT_ROWS} of {TABLE_ROWS:,} rows)", _median(lambda: client.result(query), 15)
    yield "The same, four at once", f"{run_wrk(host, [query], 4, seconds).rate:,.0f}/s"
    query.send(host)  # waits out what wrk left in its queue


def _command(deployment, expected, count, *arguments):
    """Its seconds. `expected` must be in its output at least `count` times."""
    began = time.perf_counter()
    done = subprocess.run(on_server_core(deployment.command(*arguments)), capture_output=True, text=True)
    if done.returncode or done.stdout.count(expected) < count:
        raise RuntimeError(f"{arguments} printed {done.stdout[:500]}{done.stderr[-500:]}")
    return time.perf_counter() - began


def _command_rows(deployment, scale, rounds, backup):
    call = _shout("shout", 1000 * scale)
    commands = {
        f"`audit` ({RECORDS:,} records)": ("user99", 1, "audit", "--caller", "user99"),
        "`audit --csv` (all of them)": ("gateway-1", RECORDS * scale, "audit", "--csv"),
        f"`tasks list` ({TASKS})": ("completed", TASKS * scale, "tasks", "list"),
        f"`approvals list` ({WAITING})": ("bench/parked", WAITING * scale, "approvals", "list"),
        f"`access explain` ({TOOLS} tools, {TOKENS} tokens)": ("tool_", TOOLS * scale, "access", "explain", "t7"),
        f"`people list` ({PEOPLE})": ("@example.com", PEOPLE * scale, "people", "list"),
        "`console`": ("/console/", 1, "console"),
        "`call` (1 kB)": (call.expected, 1, "call", "shout", json.dumps(call.params["arguments"])),
    }
    for title, command in commands.items():
        yield title, _ms([_command(deployment, *command) for _ in range(rounds)])
    [waiting] = asyncio.run(ListApprovals(COMMAND_LINE, limit=rounds).ask(deployment.folder / "state"))
    seconds = [_command(deployment, "parked", 1, "approvals", "approve", each.id) for each in waiting.calls]
    yield "`approvals approve`", _ms(seconds)
    seconds = [_command(deployment, "", 0, "backup", f"{backup}{n}") for n in range(rounds)]
    yield "`backup` (all of the above)", _ms(seconds)


def _restore_rows(scale, rounds, backup):
    seconds = []
    for n in range(rounds):
        with Deployment({}) as empty:
            seconds.append(_command(empty, "", 0, "restore", f"{backup}{n}"))
            if n == 0:
                _command(empty, "@example.com", PEOPLE * scale, "people", "list")
    yield "`restore`", _ms(seconds)


def _call_time(client, scale):
    calls = [_shout("shout", 1000 * scale) for _ in range(500)]
    return _ms([_seconds(client.result, call) for call in calls])


async def _fill(deployment, scale):
    await add_tokens(deployment, TOKENS * scale)
    await fill_trail(config := load_config(deployment.config), RECORDS * scale)
    known = {"issuer": "https://login.example.com", "groups": (), "seen": time.time()}
    people = [
        Person(key=f"person:{n:024x}", subject=str(n), name=f"user{n}", email=f"user{n}@example.com", **known)
        for n in range(PEOPLE * scale)
    ]
    async with await open_store(config, serving=False) as store:
        await store.records(Person).write({each.key: each for each in people})
    (deployment.folder / "data").mkdir()
    with closing(sqlite3.connect(deployment.folder / "data/shop.db")) as database, database:
        database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, total REAL)")
        orders = ((n, f"customer {n}", n / 4) for n in range(1, TABLE_ROWS * scale + 1))
        database.executemany("INSERT INTO orders VALUES (?, ?, ?)", orders)


async def _multiply_tasks(deployment, count):
    """Copies of a real one, which are stored far sooner than they could be run."""
    async with await open_store(load_config(deployment.config), serving=False) as store:
        first, *others = await (tasks := store.records(StoredTask)).list()
        copies = [replace(first, key=new_task_id()) for _ in range(count - 1 - len(others))]
        await tasks.write({each.key: each for each in copies})


def _rows(scale, seconds, rounds):
    plugins = {
        "bench": {"source": _PLUGIN.format(tools=TOOLS * scale)},
        "shop": _SQL_PLUGIN | {"settings": {"databases": {"shop": "data/shop.db"}}},
    }
    rules = {"guarded": {"tools": ["bench/guarded"]}, "parked": {"tools": ["bench/parked"], "wait_seconds": 0}}
    with Deployment(plugins, approvals=rules, toolsets={"all": {"tools": ["*"], "search": True}}) as deployment:
        asyncio.run(_fill(deployment, scale))
        backup = deployment.folder / "backup"
        with deployment.serve() as host:
            with closing(_Http(host)) as client:
                for _ in range(WAITING * scale):
                    client.result(Request("tools/call", _shout("parked", 1000).params, "needs approval"))
                yield from _held_rows("HTTP", client, deployment, scale)
                yield from _sql_rows(host, client, scale, seconds)
            asyncio.run(_multiply_tasks(deployment, TASKS * scale))
            with closing(_Stdio(deployment)) as client:
                yield from _held_rows("stdio", client, deployment, scale)
            with closing(_Stdio(deployment, "--toolset", "all")) as client:
                yield from _search_rows(client, scale)
            yield from _command_rows(deployment, scale, rounds, backup)
            yield from _restore_rows(scale, rounds, backup)
            with closing(_Http(host)) as client:
                yield "A call with traces off, HTTP (1 kB)", _call_time(client, scale)
        with _collector() as collector:
            traced = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{collector.server_port}"]
            token = host.headers["Authorization"].removeprefix("Bearer ")
            with deployment.serve(traced, token) as host, closing(_Http(host)) as client:
                yield "The same with traces on", _call_time(client, scale)
        if not collector.spans:
            raise RuntimeError("no span has reached the collector")


def features(options):
    usual = dict(_rows(1, **options))
    for title, figure in _rows(10, **options):
        yield [title, usual[title], figure]
