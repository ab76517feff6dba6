"""The rows that set mcphost beside itself: other credentials, stores, transports and kinds of plugin."""

import asyncio
import contextlib
import json
import secrets
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import jwt
import psutil
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks import servers
from benchmarks.load import HELLO, compare, message, post, run_wrk, small_call, tool_call
from benchmarks.servers import ROOT, Deployment, plugin_for
from mcphost.access.oauth.sign_in.records import Grant, Person
from mcphost.access.secrets import PERSON_TOKEN_PREFIX, digest_of
from mcphost.config import load_config
from mcphost.store import open_store

SMALL = {"bench": {"source": plugin_for("small")}}
REPORTING = """
from mcphost import Context

@plugin.tool
async def report(ctx: Context) -> str:
    for step in range(3):
        ctx.progress(step, 3)
    return "reported"
"""


def _rows(contenders, options):
    figures = compare(contenders, 32, **options)
    first = next(iter(figures.values()))
    for name, each in figures.items():
        yield [name, f"{each.rate:,.0f}/s", f"{1e6 / each.rate:.0f} µs", f"{each.rate / first.rate:.2f}"]


@contextlib.contextmanager
def _issuer():
    """An identity provider on loopback: its configuration, and a function that signs a token with further claims."""
    key = rsa.generate_private_key(65537, 2048)
    keys = json.dumps({"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}]})

    class Keys(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(keys)}\r\n\r\n{keys}".encode())

    with HTTPServer(("127.0.0.1", 0), Keys) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        claims = {"iss": url, "aud": "bench", "sub": "caller", "exp": time.time() + 3600}
        entry = {"issuer": url, "audience": "bench", "jwks_url": url, "groups_claim": "groups"}
        yield entry, lambda **more: jwt.encode(claims | more, key, "RS256", {"kid": "1"})
        server.shutdown()


def _paired_rows(host, pair, options):
    """For a small difference. Turns of a second alternate, and each ratio is of neighbours, so drift cancels out."""
    rates = {name: [] for name in pair}
    for turn in range(8 * options["rounds"]):
        for name in reversed(pair) if turn % 2 else pair:
            rates[name].append(run_wrk(host, [pair[name]], 32, 1).rate)
            pair[name].send(host)  # waits out what wrk left in its queue
    first = next(iter(rates.values()))
    for name, each in rates.items():
        rate, ratio = statistics.median(each), statistics.median(a / b for a, b in zip(each, first, strict=True))
        yield [name, f"{rate:,.0f}/s", f"{1e6 / rate:.0f} µs", f"{ratio:.2f}"]


async def _signed_in(host, issuer):
    """The access token of a person in the group staff, with the records that a sign-in leaves."""
    key, now = secrets.token_hex(16), time.time()
    token, expires = PERSON_TOKEN_PREFIX + secrets.token_urlsafe(32) + key, now + 3600
    person = Person(
        key="person:" + secrets.token_hex(12),
        expires=expires,
        issuer=issuer,
        subject="bench",
        name="bench",
        email="bench@example.com",
        groups=("staff",),
        seen=now,
    )
    grant = Grant(
        key=key,
        owner=person.key,
        expires=expires,
        issuer=issuer,
        client_id="bench",
        client_name="bench",
        destination="http://127.0.0.1",
        resource=host.url,
        created=now,
        provider_tokens="",
        access_tokens=((digest_of(token), expires),),
    )
    async with await open_store(load_config(host.deployment.config), serving=False) as store:
        await store.records(Person).put(person)
        await store.records(Grant).put(grant)
    return token


def _call_with(token):
    return replace(small_call(), headers={"Authorization": f"Bearer {token}"})


def credentials(options):
    roles = {
        "readers": {"members": ["group:staff"], "tools": ["git/*", "sql/list_*"], "read_only": True},
        "staff": {"members": ["group:staff"], "scopes": ["people"], "tools": ["wiki/*", "bench/a*"]},
    }
    with contextlib.ExitStack() as stack:
        issuer, sign = stack.enter_context(_issuer())
        secret = stack.enter_context(tempfile.NamedTemporaryFile("w"))
        print(secrets.token_hex(16), file=secret, flush=True)
        sign_in = {"issuer": issuer["issuer"], "client_id": "bench", "client_secret": {"file": secret.name}}
        oauth = {"enabled": True, "issuers": [issuer], "sign_in": sign_in}
        host = stack.enter_context(servers.mcphost(SMALL, oauth=oauth, roles=roles))
        client = host.deployment.ask("clients", "create", "bench")
        form = {"grant_type": "client_credentials"} | {key: client[key] for key in ("client_id", "client_secret")}
        granted = json.loads(post(host.url.replace("/mcp", "/oauth/token"), {}, urlencode(form))[1])["access_token"]
        contenders = {"Stored token": (host, small_call())}
        others = {
            "OAuth access token": granted,
            "JWT": sign(scope="bench"),
            "JWT with two roles": sign(groups=["staff"]),
        }
        with_roles = host.deployment.ask("tokens", "create", "bench", "--role", "readers", "--role", "staff")["token"]
        for name, token in ({"Stored token with two roles": with_roles} | others).items():
            contenders[name] = host, _call_with(token)
        yield from _rows(contenders, options)
        person = _call_with(asyncio.run(_signed_in(host, issuer["issuer"])))
        pair = {"Stored token, in short turns": small_call(), "Signed-in person with two roles": person}
        yield from _paired_rows(host, pair, options)


@contextlib.contextmanager
def redis_server():
    """On wrk's core: in production it has a machine of its own."""
    port, password = servers.free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--bind", "127.0.0.1", "--port", str(port), "--requirepass", password, "--appendonly", "yes"]
        command = ["taskset", "--cpu-list", str(servers.LOAD_CORE), "redis-server", *settings, "--dir", folder]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                        break
                yield f"redis://:{password}@127.0.0.1:{port}", process.pid
            finally:
                process.terminate()


def redis(options):
    with (
        redis_server() as (url, pid),
        servers.mcphost(SMALL) as alone,
        servers.mcphost(SMALL, store={"url": url}) as shared,
    ):
        for dialect in ("stateless", "session"):
            call = small_call(dialect=dialect)
            yield from _rows({f"SQLite, {dialect}": (alone, call), f"Redis, {dialect}": (shared, call)}, options)
            before = sum(psutil.Process(pid).cpu_times()[:2])
            calls = run_wrk(shared, [call], 32, 2 * options["seconds"]).requests
            spent = sum(psutil.Process(pid).cpu_times()[:2]) - before
            yield [f"redis-server's own CPU, {dialect}", "", f"{spent / calls * 1e6:.0f} µs", ""]


def kinds(options):
    command = ["env", f"PYTHONPATH={ROOT}", *servers.peer_command("Python SDK", "small", "stdio")]
    plugins = {"bench": {"source": plugin_for("small") + REPORTING}, "wrapped": {"command": command, "prefix": "sdk_"}}
    with servers.mcphost(plugins) as host:
        contenders = {
            "JSON reply": (host, small_call()),
            "Streamed, 3 progress events": (host, tool_call("report", {}, '"progress":2', _meta={"progressToken": 1})),
            "The Python SDK as a command plugin": (host, small_call("sdk_add")),
        }
        yield from _rows(contenders, options)


def _stdio_rate(command, seconds):
    """One call at a time, as a desktop client makes them."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(servers.on_server_core(command), cwd=ROOT, text=True, bufsize=1, **pipes) as server:
        print(message("initialize", HELLO, id=0), file=server.stdin)
        server.stdout.readline()
        print(message("notifications/initialized", {}), file=server.stdin)
        call, calls, began = small_call(), 0, time.perf_counter()
        while time.perf_counter() - began < seconds:
            calls += 1
            server.stdin.write(message(call.method, call.params, id=calls) + "\n")
            if call.expected not in (reply := server.stdout.readline()):
                raise RuntimeError(f"a wrong reply from {command}: {reply}")
        return calls / (time.perf_counter() - began)


def stdio(options):
    with Deployment(SMALL) as deployment:
        commands = {
            "stdio, Python SDK": servers.peer_command("Python SDK", "small", "stdio"),
            "stdio, mcphost": deployment.command("stdio"),
        }
        runs = [[_stdio_rate(each, options["seconds"]) for each in commands.values()] for _ in range(options["rounds"])]
    rates = [statistics.median(column) for column in zip(*runs, strict=True)]
    for name, rate in zip(commands, rates, strict=True):
        yield [name, f"{rate:,.0f}/s", f"{1e6 / rate:.0f} µs", f"{rate / rates[0]:.2f}"]
