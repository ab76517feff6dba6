"""The rows for REST APIs: calls beside `FastMCP.from_openapi`, and the loading of three large descriptions."""

import contextlib
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks import servers
from benchmarks.load import Request, compare, post, tool_call
from benchmarks.servers import LOAD_CORE, PEER_PYTHON, ROOT, Running, free_port

CALL_HEADERS = ["REST API", "mcphost", "FastMCP", "Against FastMCP"]
LOAD_HEADERS = ["Description", "Tools", "Start to first answer", "Most memory (PSS)", "Memory after listing"]
DESCRIPTIONS = {"GitHub": "api.github.com.json", "Stripe": "stripe.com.json", "Kubernetes": "kubernetes.io.json"}
CALLS = {
    "GET with path and query": tool_call("get_pet", {"id": 7, "fields": ["name", "age"]}, '"name":"Rex"'),
    "POST with a JSON body": tool_call("add_pet", {"name": "Rex", "age": 3}, '"name":"Rex"'),
}
# nginx answers at once, so that the API is not what is measured. A request that is built wrongly gets a 404.
NGINX = """
daemon off; master_process off; pid nginx.pid; events {}
http {
    access_log off; keepalive_requests 100000000; default_type application/json;
    client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
    server {
        listen 127.0.0.1:%d;
        set $asked "$request_method $request_uri";
        if ($asked ~ "^(GET /pets/7\\?fields=name&fields=age|POST /pets)$") {
            return 200 '{"id": 7, "name": "Rex", "age": 3}';
        }
        return 404;
    }
}
"""


def _description():
    members = {"name": {"type": "string"}, "age": {"type": "integer"}}
    pet = {"content": {"application/json": {"schema": {"type": "object", "properties": members, "required": ["name"]}}}}
    responses = {"200": {"description": "The pet", **pet}}
    parameters = [
        {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}},
        {"name": "fields", "in": "query", "schema": {"type": "array", "items": {"type": "string"}}},
    ]
    paths = {
        "/pets/{id}": {"get": {"operationId": "get_pet", "parameters": parameters, "responses": responses}},
        "/pets": {"post": {"operationId": "add_pet", "requestBody": {"required": True, **pet}, "responses": responses}},
    }
    return {"openapi": "3.1.0", "info": {"title": "Pets", "version": "1"}, "paths": paths}


@contextlib.contextmanager
def _api(folder):
    """Its URL. It runs on the load's core."""
    (folder / "nginx.conf").write_text(NGINX % (port := free_port()))
    nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(["taskset", "--cpu-list", str(LOAD_CORE), *nginx]) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def rest_calls(options):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (file := folder / "pets.json").write_text(json.dumps(_description()))
        url, port = stack.enter_context(_api(folder)), free_port()
        ours = stack.enter_context(servers.mcphost({"pets": {"openapi": str(file), "url": url}}))
        command = [PEER_PYTHON, "-m", "benchmarks.peers.rest_server", str(file), url, str(port)]
        peer = stack.enter_context(Running(command, port, stack.enter_context((folder / "log").open("wb"))))
        for title, request in CALLS.items():
            request.send(peer)  # Its first call imports much.
            figures = list(compare({server: (server, request) for server in (ours, peer)}, 32, **options).values())
            cells = [f"{each.rate:,.0f}/s, {each.p99_ms:.0f} ms" for each in figures]
            yield [title, *cells, f"{figures[0].rate / figures[1].rate:.2f}x"]


@contextlib.contextmanager
def _memory_samples():
    """The megabytes of all of this process's descendants, every 50 ms."""
    samples, done = [], threading.Event()

    def watch():
        while not done.wait(0.05):
            with contextlib.suppress(psutil.Error):
                tree = psutil.Process().children(recursive=True)
                samples.append(sum(each.memory_full_info().pss for each in tree) / 2**20)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def _count_tools(server):
    count, params = 0, {}
    while True:
        page = json.loads(post(server.url, *Request("tools/list", params, "").encode(server))[1])["result"]
        count += len(page["tools"])
        if "nextCursor" not in page:
            return count
        params = {"cursor": page["nextCursor"]}


def rest_loads(options):
    for name, file in DESCRIPTIONS.items():
        runs = []
        # Nothing is called, and the URL makes sure that nothing could leave this machine.
        table = {"openapi": str(ROOT / ".cache/descriptions" / file), "url": f"http://127.0.0.1:{free_port()}"}
        with servers.Deployment({"api": table}) as deployment:
            for _ in range(options["rounds"]):
                with _memory_samples() as samples, deployment.serve() as running:
                    count, after = _count_tools(running), running.megabytes()
                    runs.append((running.start_seconds, max(*samples, after), after))
        seconds, most, after = map(statistics.median, zip(*runs, strict=True))
        yield [name, f"{count:,}", f"{seconds:.1f} s", f"{most:.0f} MB", f"{after:.0f} MB"]
