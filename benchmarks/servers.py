"""Starting the servers under test, each with its whole process tree on one core."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import tomli_w

ROOT = Path(__file__).parents[1]
MCPHOST = str(Path(sys.executable).with_name("mcphost"))
RELEASE = (ROOT / "tests/upgrade/releases.txt").read_text().split()[-1]
RELEASED_MCPHOST = str(ROOT / ".cache/released" / RELEASE / "bin/mcphost")
PEER_PYTHON = str(ROOT / ".cache/peers/bin/python")
PYTHON_PEERS = ("Python SDK", "FastMCP")
PEERS = (*PYTHON_PEERS, "TypeScript SDK")
SERVER_CORE, *_, LOAD_CORE = sorted(os.sched_getaffinity(0))
HIGH_LIMIT = 10**9
ANY_CERTIFICATE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
ANY_CERTIFICATE.check_hostname, ANY_CERTIFICATE.verify_mode = False, ssl.CERT_NONE


def on_server_core(command):
    return ["taskset", "--cpu-list", str(SERVER_CORE), *command]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Running:
    """A server that answers."""

    def __init__(self, command, port, log, headers=None, tls=False):
        self.port, self.headers, self.tls = port, headers or {}, tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}/mcp"
        self.warm_up_seconds = 6 if command[0] == "node" else 1  # for its compiler
        began = time.perf_counter()
        self.process = subprocess.Popen(on_server_core(command), cwd=ROOT, stdout=log, stderr=log)
        while self.process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), self._connect() as probe:
                probe.sendall(b"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 2\r\n\r\n{}")
                probe.recv(1)  # mcphost listens early, and answers once its plugins are up
                self.start_seconds = time.perf_counter() - began
                return
            time.sleep(0.005)
        raise RuntimeError(f"{command} exited: {Path(log.name).read_text()[-2000:]}")

    def _connect(self):
        connection = socket.create_connection(("127.0.0.1", self.port))
        return ANY_CERTIFICATE.wrap_socket(connection) if self.tls else connection

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.process.kill()

    def tree(self):
        return [root := psutil.Process(self.process.pid), *root.children(recursive=True)]

    def megabytes(self):
        """PSS, which shares out the pages that processes share."""
        return sum(member.memory_full_info().pss for member in self.tree()) / 2**20


def peer_command(name, workload, mode, port=0):
    if name == "TypeScript SDK":
        return ["node", "benchmarks/peers/typescript.mjs", workload, mode, str(port)]
    library = "sdk" if name == "Python SDK" else "fastmcp"
    return [PEER_PYTHON, "-m", "benchmarks.peers.python_server", library, workload, mode, str(port)]


@contextlib.contextmanager
def peer(name, workload, mode):
    port = free_port()
    with tempfile.NamedTemporaryFile() as log, Running(peer_command(name, workload, mode, port), port, log) as running:
        yield running


class Deployment:
    """mcphost as shipped: a stored token, both rate limits, validation, metrics, a log file, sandboxed plugins."""

    def __init__(self, plugins, program=MCPHOST, **sections):
        """`plugins` maps each name to its table in the configuration, where `source` may stand for `path`."""
        self.program = program
        self._folder = tempfile.TemporaryDirectory(prefix="mcphost-bench-")
        self.folder = Path(self._folder.name)
        self.config, self.log = self.folder / "mcphost.toml", self.folder / "log"
        tables = {}
        for name, plugin in plugins.items():
            table = tables[name] = dict(plugin)
            if "source" in table:
                table["path"] = f"{name}.py"
                (self.folder / table["path"]).write_text(table.pop("source"))
        limits = {"requests_per_minute": HIGH_LIMIT, "tools_per_minute": HIGH_LIMIT}
        server = {"endpoint": "/mcp", "state_dir": "state", **sections.pop("server", {})}
        self.tls = "tls_cert" in server
        self.config.write_text(tomli_w.dumps({"server": server, "limits": limits, "plugins": tables, **sections}))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._folder.cleanup()

    def command(self, *arguments):
        return [self.program, *arguments, "--config", str(self.config)]

    def ask(self, *arguments):
        return json.loads(subprocess.check_output(self.command(*arguments, "--json")))

    @contextlib.contextmanager
    def serve(self, wrapper=(), token=None):
        token = token or self.ask("tokens", "create", "bench")["token"]
        port, headers = free_port(), {"Authorization": f"Bearer {token}"}
        command = [*wrapper, *self.command("serve", "--port", str(port))]
        with self.log.open("ab") as log, Running(command, port, log, headers, self.tls) as running:
            running.deployment = self
            yield running


def plugin_for(workload):
    source = (ROOT / "benchmarks/workloads.py").read_text()
    return f"{source}\nfrom mcphost import Plugin\nregister(plugin := Plugin(), {workload!r})\n"


@contextlib.contextmanager
def mcphost(plugins, program=MCPHOST, **sections):
    with Deployment(plugins, program, **sections) as deployment, deployment.serve() as running:
        yield running
