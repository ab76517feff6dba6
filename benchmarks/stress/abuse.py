"""Clients that take and do not give back."""

import contextlib
import ipaddress
import socket
import time
from dataclasses import replace

from benchmarks.load import HELLO, Request, run_wrk, small_call
from benchmarks.servers import plugin_for
from benchmarks.stress.harness import capped_host, verdict

PLUGINS = {"small": {"source": plugin_for("small")}, "large": {"source": plugin_for("large")}}
MOST_GROWTH_MB = 400


def _wire(host, request):
    headers, body = request.encode(host)
    lines = [f"{name}: {value}" for name, value in (headers | {"Content-Length": len(body)}).items()]
    return "\r\n".join(["POST /mcp HTTP/1.1", "Host: localhost", *lines, "", body]).encode()


def _connect(host, sockets, data=b""):
    connection = sockets.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", host.port))
    with contextlib.suppress(ConnectionError):  # the host may drop it
        connection.sendall(data)


def idle_connections(host, sockets):
    for _ in range(10_000):
        _connect(host, sockets)
    return "10,000 idle connections"


def abandoned_sessions(host, sockets):
    opened = 0
    while opened < 100_000:
        opened += run_wrk(host, [Request("initialize", HELLO, '"serverInfo"', "plain")], 32, 5).requests
    return f"{opened:,} abandoned sessions"


def many_addresses(host, sockets):
    first, ping = ipaddress.ip_address("10.0.0.0"), Request("ping", {}, '"result"', "plain")
    requests = [replace(ping, headers={"X-Forwarded-For": str(first + n)}) for n in range(100_000)]
    seconds = 20
    while run_wrk(host, requests, 32, seconds).requests < len(requests):
        seconds *= 2
    return "100,000 client addresses"


def slow_senders(host, sockets):
    head = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n"
    for _ in range(1000):
        _connect(host, sockets, head)
        _connect(host, sockets, head + b"\r\n" + b" " * 2_000_000)
    return "1,000 unfinished headers and 1,000 unfinished 2 MB bodies"


def stalled_readers(host, sockets):
    request = _wire(host, Request("resources/read", {"uri": "bench://document"}, ""))
    for _ in range(500):
        _connect(host, sockets, request * 8)
    return "500 readers that ask for 8 MB each and never read"


def abuse():
    for scenario in (idle_connections, abandoned_sessions, many_addresses, slow_senders, stalled_readers):
        with capped_host(PLUGINS, server={"trusted_proxies": ["127.0.0.1"]}) as host, contextlib.ExitStack() as sockets:
            small_call().send(host)
            before, peak, slowest = host.megabytes(), 0, 0
            title = scenario(host, sockets)
            for _ in range(20):
                began = time.perf_counter()
                small_call(dialect="session").send(host)
                slowest, peak = max(slowest, time.perf_counter() - began), max(peak, host.megabytes())
                time.sleep(0.5)
        summary = f"{title}: {before:.0f} to {peak:.0f} MB; a new client waited {slowest * 1e3:.0f} ms at most"
        yield verdict(peak - before < MOST_GROWTH_MB and slowest < 5, summary)
