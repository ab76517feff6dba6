"""Requests, and the load that wrk makes of them. Every reply's content is checked."""

import json
import statistics
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.servers import ANY_CERTIFICATE, LOAD_CORE

STATELESS, SESSION = "2026-07-28", "2025-11-25"
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
HELLO = {"protocolVersion": SESSION, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
SCRIPT = Path(__file__).with_name("load.lua")


@dataclass
class Request:
    method: str
    params: dict
    expected: str  # in every right reply
    dialect: str = "stateless"
    headers: dict = field(default_factory=dict)

    def encode(self, server):
        """The headers and the body. For the session dialect this opens a session."""
        params, headers = self.params, HEADERS | server.headers | self.headers
        if self.dialect == "stateless":
            own = {"protocolVersion": STATELESS, "clientCapabilities": {}, "clientInfo": HELLO["clientInfo"]}
            meta = {f"io.modelcontextprotocol/{key}": value for key, value in own.items()}
            params = params | {"_meta": meta | params.get("_meta", {})}
            headers |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": self.method}
            if name := params.get("name", params.get("uri")):
                headers["Mcp-Name"] = name
        elif self.dialect == "session":
            session = post(server.url, headers, message("initialize", HELLO, id=0))[0]["Mcp-Session-Id"]
            headers |= {"MCP-Protocol-Version": SESSION, "Mcp-Session-Id": session}
            post(server.url, headers, message("notifications/initialized", {}))
        return headers, message(self.method, params, id="ID")

    def send(self, server):
        reply = post(server.url, *self.encode(server))[1]
        if self.expected not in reply:
            raise RuntimeError(f"a wrong reply from {server.process.args}: {reply[:500]}")


def tool_call(name, arguments, expected, dialect="stateless", **extra):
    return Request("tools/call", {"name": name, "arguments": arguments, **extra}, expected, dialect)


def small_call(name="add", dialect="stateless"):
    return tool_call(name, {"a": 40000, "b": 2042}, '"text":"42042"', dialect)


def message(method, params, **identifier):
    return json.dumps({"jsonrpc": "2.0", **identifier, "method": method, "params": params})


def post(url, headers, body):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ANY_CERTIFICATE)
    )
    with opener.open(urllib.request.Request(url, body.encode(), headers), timeout=60) as response:
        return response.headers, response.read().decode()


@dataclass
class Figures:
    rate: float
    median_ms: float
    p99_ms: float
    requests: int


def wrk_report(server, requests, connections, seconds):
    """Sends `requests` in turn, each time with a new id, and returns what load.lua reports."""
    with tempfile.NamedTemporaryFile("w") as plan:
        for request in requests:
            headers, body = request.encode(server)
            lines = "\t".join(f"{name}: {value}" for name, value in headers.items())
            print(lines, body, request.expected, sep="\n", file=plan, flush=True)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", SCRIPT]
        command = ["taskset", "--cpu-list", str(LOAD_CORE), "wrk", *options, server.url, "--", plan.name]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def run_wrk(server, requests, connections, seconds):
    """Raises if any reply is wrong."""
    report = wrk_report(server, requests, connections, seconds)
    if report["wrong"] or not report["requests"]:
        raise RuntimeError(f"{report} from {server.process.args}")
    return Figures(report["requests"] / report["seconds"], report["median_ms"], report["p99_ms"], report["requests"])


def compare(contenders, connections, seconds, rounds):
    """`contenders` maps names to a server and its request. They take turns, after a warm-up; figures are medians."""
    runs = {name: [] for name in contenders}
    for turn in range(1 + rounds):
        for name, (server, request) in contenders.items():
            runs[name].append(run_wrk(server, [request], connections, seconds if turn else server.warm_up_seconds))
            request.send(server)  # waits out what wrk left in its queue
    columns = ("rate", "median_ms", "p99_ms", "requests")
    return {
        name: Figures(*(statistics.median(getattr(run, column) for run in figures[1:]) for column in columns))
        for name, figures in runs.items()
    }
