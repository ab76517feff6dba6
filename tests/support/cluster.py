"""Two real hosts on one real Redis, and etc/nginx-cluster.conf in front of them."""

import contextlib
import re
import shutil
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.operating import until
from tests.support.ports import free_port
from tests.support.programs import ROOT, require
from tests.support.redis import RedisServer
from tests.support.server import WAIT_SECONDS, Client, Server, merged

EXAMPLE = (ROOT / "etc" / "nginx-cluster.conf").read_text()
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
ON_REDIS = {"store": {"url": {"env": "REDIS_URL"}}}

PLUGIN = """
import asyncio, os
from typing import Annotated

@plugin.tool
async def pid() -> int:
    return os.getpid()

@plugin.tool
async def greet(name: Annotated[str, Elicit("Who?")]) -> str:
    return f"Hello, {name}"

@plugin.tool
async def wait(ctx: Context) -> None:
    try:
        ctx.progress(0)
        await asyncio.Event().wait()
    finally:
        print("stopped waiting", flush=True)

@plugin.resource("test://note")
def note() -> str:
    return "a note"

@plugin.tool
async def change_note() -> None:
    plugin.resource_updated("test://note")

@plugin.tool
async def add_tool(name: str) -> None:
    plugin.tool(pid, name=name)
"""


def host_on(redis, folder, plugins=None, config=None):
    """Not yet started."""
    return Server(folder, plugins or {"a": PLUGIN}, merged(ON_REDIS, config or {}), {"REDIS_URL": redis.url})


@contextlib.contextmanager
def running(*hosts):
    """They start at the same moment."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        list(threads.map(stack.enter_context, hosts))
        yield hosts


@contextlib.contextmanager
def cluster(folder, plugins=None, config=None, redis_options=DURABLE):
    """Redis and two hosts, each with its own state folder, set up as the top of the example says."""
    advised = tomllib.loads("\n".join(re.findall(r"^#   (.*)", EXAMPLE, re.MULTILINE)))
    config = merged(merged(advised, {"server": {"host": "127.0.0.1", "trusted_proxies": ["127.0.0.1"]}}), config or {})
    with (
        RedisServer(folder / "redis", *redis_options) as redis,
        running(*(host_on(redis, folder / name, plugins, config) for name in ("first", "second"))) as hosts,
    ):
        yield redis, *hosts


@contextlib.contextmanager
def balancer(folder, hosts, token=None):
    """The endpoint's URL at the example, less TLS and with our addresses. It adds `token` to every request."""
    nginx, port = require(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx"), free_port()
    ports = iter(host.port for host in hosts)
    site = re.sub(r"10\.0\.0\.\d+:9292", lambda _: f"127.0.0.1:{next(ports)}", EXAMPLE)
    site = re.sub(r" ssl_.*", "", site.replace("listen 443 ssl", f"listen 127.0.0.1:{port}"))
    if token:
        site = site.replace("location / {", f'location / {{ proxy_set_header Authorization "Bearer {token}";')
    temp_paths = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 4096;\n"
        f"events {{ worker_connections 4096; }} http {{ access_log off; {temp_paths}\n{site} }}"
    )
    with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            until((folder / "nginx.pid").exists)  # written once it listens
            yield f"http://127.0.0.1:{port}/_mcp"
        finally:
            proxy.terminate()


def http_client(**options):
    return httpx.Client(timeout=WAIT_SECONDS, trust_env=False, **options)


def moved(client, host):
    """The same client and session, talking to another host."""
    other = Client(host.http, host.url, "plain", None)
    other.dialect, other.headers, other.capabilities = client.dialect, client.headers, client.capabilities
    return other


def readiness(host):
    return host.http.get(host.origin + "/readyz").status_code
