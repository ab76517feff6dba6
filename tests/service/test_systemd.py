"""The units, socket activation and the notify protocol."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.operating import PLUGIN, StartingServer
from tests.support.ports import free_port
from tests.support.programs import ROOT, require
from tests.support.server import MCPHOST, TOKEN, WAIT_SECONDS, Client, Server

UNITS = ROOT / "systemd"
# Starts `serve` as systemd does, on a socket that the test goes on holding and gives as standard input.
ON_SOCKET = ["sh", "-c", 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0 </dev/null', "sh", *MCPHOST, "serve"]


def program(name):
    if sys.platform != "linux":
        pytest.skip("systemd is Linux's")
    return require(shutil.which(name), name)


def analyzer():
    """It needs /run/systemd, which only root can make where systemd is installed but has not booted."""
    path = program("systemd-analyze")
    require(os.geteuid() == 0 or Path("/run/systemd").is_dir(), "a booted systemd, or root")
    return path


def test_the_units_verify_without_a_word(tmp_path):
    for unit in UNITS.iterdir():
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/mcphost/bin", str(Path(sys.executable).parent))
        )
    done = subprocess.run([analyzer(), "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_services_exposure_is_at_most_one_and_a_half():
    command = [analyzer(), "security", "--offline=true", UNITS / "mcphost.service"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(re.search(r"Overall exposure level for mcphost.service: ([\d.]+)", report)[1]) <= 1.5


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_notify_socket_hears_of_readiness_life_reloads_and_the_stop(tmp_path, monkeypatch, is_abstract):
    program("systemd-analyze")
    monkeypatch.chdir(tmp_path)  # for a short address
    name = f"@{uuid.uuid4()}" if is_abstract else "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(WAIT_SECONDS)

        def next_state():
            while (message := manager.recv(4096).decode()) == "WATCHDOG=1":
                pass
            return message.split("\n")

        environment = {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "2000000"}
        with StartingServer(tmp_path, {"a": PLUGIN}, env=environment) as server:
            state, status = next_state()
            assert state == "READY=1"
            assert Client(server.http, status.split()[-1], "plain", TOKEN).text("hello") == "hello"
            assert [manager.recv(4096) for _ in range(2)] == [b"WATCHDOG=1"] * 2
            server.process.send_signal(signal.SIGHUP)
            assert [next_state()[0], next_state()[0]] == ["RELOADING=1", "READY=1"]
            server.process.terminate()
            assert next_state()[0] == "STOPPING=1"
            assert server.process.wait(WAIT_SECONDS) == 0


def activated(server, address):
    """systemd-socket-activate starts the host on the first connection."""
    passed = [f"--setenv={name}" for name in ("MCPHOST_CONFIG", "MCP_TOKEN")]
    server.start([program("systemd-socket-activate"), f"--listen={address}", *passed, *MCPHOST, "serve"])
    server.wait_for_log("raw", line=lambda line: line.startswith("Listening on"))
    return server


def test_the_connection_that_activates_the_service_is_served(tmp_path):
    inspector = """
    import psutil
    @plugin.tool
    def listeners() -> int:
        return len(psutil.Process().net_connections("tcp"))
    """
    address = f"127.0.0.1:{free_port()}"
    server = activated(StartingServer(tmp_path, {"a": inspector}), address)
    try:
        assert Client(server.http, f"http://{address}/_mcp", "plain", TOKEN).text("listeners") == "0"
        assert server.wait_for_log("ready")["url"] == f"http://{address}/_mcp"
    finally:
        assert server.stop() == 0


def test_a_unix_socket_can_be_passed(tmp_path):
    name = f"@{uuid.uuid4()}"
    server = activated(StartingServer(tmp_path, {"a": PLUGIN}), name)
    try:
        with httpx.Client(transport=httpx.HTTPTransport(uds=name.replace("@", "\0")), timeout=WAIT_SECONDS) as http:
            assert Client(http, "http://localhost/_mcp", "plain", TOKEN).text("hello") == "hello"
    finally:
        assert server.stop() == 0


def test_restarts_under_load_refuse_no_connection_and_fail_no_request(tmp_path):
    server, is_over, answers = Server(tmp_path, {"a": PLUGIN}), threading.Event(), []

    def load(url, kept_connections):
        limits = httpx.Limits(max_keepalive_connections=kept_connections)
        with httpx.Client(timeout=WAIT_SECONDS, trust_env=False, limits=limits) as http:
            client = Client(http, url, "session", TOKEN)
            while not is_over.is_set():
                answers.append(client.text("hello"))

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        server.start(ON_SOCKET, stdin=listener)
        loads = [pool.submit(load, server.url, kept) for kept in (0, 0, 1, 1)]
        try:
            for _ in range(3):
                server.wait_for_log("call", since=len(server.log))
                assert server.stop() == 0
                server.start(ON_SOCKET, stdin=listener)
            server.wait_for_log("call", since=len(server.log))
        finally:
            is_over.set()
            failures = [each.exception() for each in loads]
            server.stop()
    assert failures == [None] * 4
    assert set(answers) == {"hello"}


def test_on_a_socket_unit_nothing_else_can_take_the_port_in_the_other_ip_version(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := Server(tmp_path)).start(ON_SOCKET, stdin=listener)
        try:
            with pytest.raises(OSError, match="in use"):
                socket.create_server(("::1", listener.getsockname()[1]), family=socket.AF_INET6)
        finally:
            server.stop()


def test_a_socket_unit_cannot_open_an_unauthenticated_host_to_the_network(tmp_path):
    server = Server(tmp_path, config={"auth": {"token_env": [], "allow_unauthenticated": True}})
    with socket.create_server(("0.0.0.0", 0)) as listener:
        done = subprocess.run(ON_SOCKET, stdin=listener, env=server.env, capture_output=True, text=True)
    assert done.returncode == 2
    assert "socket unit that is not loopback" in done.stderr


def test_a_credential_stands_in_for_an_environment_variable(serve, tmp_path):
    (folder := tmp_path / "credentials").mkdir()
    (folder / "SERVICE_TOKEN").write_text("from-a-credential\n")
    server = serve({"a": PLUGIN}, {"auth": {"token_env": ["SERVICE_TOKEN"]}}, {"CREDENTIALS_DIRECTORY": str(folder)})
    assert server.client(token="from-a-credential").text("hello") == "hello"
