"""Starting and stopping `mcphost serve`."""

import asyncio
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from mcphost.config import load_config
from mcphost.host import Host
from mcphost.logs import Log
from tests.support.operating import (
    PLUGIN,
    SLOW_TO_LOAD,
    StartingServer,
    connect,
    read_to_end,
    release,
    until,
    wait_until_holding,
    write_certificate,
)
from tests.support.ports import free_port
from tests.support.server import TOKEN, WAIT_SECONDS, Client, Server, events

TIDY = """
@plugin.lifespan
def tidy(ctx: Context):
    yield
    (ctx.data_dir / "cleaned").touch()
"""
PATIENT = {"plugins": {"a": {"start_seconds": 600}}}


def refused_start(server, *arguments):
    done = server.cli("serve", *arguments, check=False, timeout=WAIT_SECONDS)
    [line] = done.stderr.splitlines()
    return done.returncode, line


def test_a_second_host_on_one_state_is_refused_and_the_first_goes_on(serve):
    server = serve({"a": PLUGIN})
    status, line = refused_start(server)
    assert status == 1
    assert line.startswith(f"Error: another host is serving the state in {server.state}")
    assert server.client().text("hello") == "hello"
    assert len(server.cli_json("status")["hosts"]) == 1


def test_a_port_in_use_is_refused_before_any_plugin_runs(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = refused_start(Server(tmp_path, {"a": PLUGIN}), "--port", str(port))
    cause = "Address already in use; choose another with --port or server.port"
    assert refusal == (2, f"Error: cannot listen on 127.0.0.1:{port}: {cause}")


def test_a_blank_token_is_refused(tmp_path):
    refusal = refused_start(Server(tmp_path, env={"MCP_TOKEN": " "}))
    assert refusal == (2, "Error: auth.token_env: the environment variable MCP_TOKEN is blank")


def test_while_starting_health_is_answered_and_calls_and_reloads_wait(tmp_path):
    port = free_port()
    with StartingServer(tmp_path, {"a": SLOW_TO_LOAD}, {"server": {"port": port}, **PATIENT}) as server:
        wait_until_holding(server)
        origin = f"http://127.0.0.1:{port}"
        with ThreadPoolExecutor() as pool:
            early = pool.submit(Client(server.http, origin + "/_mcp", "plain", TOKEN).text, "hello")
            assert server.http.get(origin + "/healthz").status_code == 200
            assert server.http.get(origin + "/readyz").status_code == 503
            assert "is starting" in server.cli("status").stdout
            server.process.send_signal(signal.SIGHUP)
            (tmp_path / "go").touch()
            assert early.result() == "hello"
        assert server.http.get(origin + "/readyz").status_code == 200
        server.wait_for_log("reloaded")


def test_sigterm_during_start_up_does_not_wait_for_it(tmp_path):
    port = free_port()
    with StartingServer(tmp_path, {"a": SLOW_TO_LOAD}, {"server": {"port": port}, **PATIENT}) as server:
        wait_until_holding(server)
        family = psutil.Process(server.process.pid).children(recursive=True)
        with connect(port) as waiting:
            waiting.sendall(b"POST /_mcp HTTP/1.1\r\nHost: localhost\r\n\r\n")
            server.http.get(f"http://127.0.0.1:{port}/healthz")
            assert server.stop() == 0
    assert not [record for record in server.log if record["event"] in ("ready", "raw", "library")]
    assert_gone(family)


def assert_gone(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    until(lambda: not any(map(is_running, processes)))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_stopping_ends_streams_and_finishes_calls_in_flight(serve, how):
    server = serve({"a": PLUGIN + TIDY}, {"server": {"drain_seconds": 600}})
    with (
        ThreadPoolExecutor() as pool,
        server.client("session").listen() as session_stream,
        server.client("stateless").listen(toolsListChanged=True) as stateless_stream,
        connect(server.port) as idle,
        connect(server.port) as uploading,
    ):
        body = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "hello"}}'
        head = f"POST /_mcp HTTP/1.1\r\nHost: localhost\r\nX-MCP-Token: {TOKEN}\r\nContent-Type: application/json\r\n"
        uploading.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b"100" in uploading.recv(100)
        call = pool.submit(server.client().call, "held")
        wait_until_holding(server)

        server.process.send_signal(how)
        for stream in (session_stream, stateless_stream):
            list(events(stream))  # a stream that was cut would raise
        assert read_to_end(idle) == b""
        assert server.cli_json("status")["hosts"][0]["state"] == "draining"
        assert server.cli("reload", check=False).stderr == "Error: the service is stopping\n"
        uploading.sendall(body)
        assert b'"hello"' in read_to_end(uploading)
        release(server)
        assert call.result().json()["result"]["content"][0]["text"] == "released"
    assert server.process.wait(WAIT_SECONDS) == 0
    assert (server.state / "data" / "a" / "cleaned").exists()


def test_a_client_that_keeps_asking_does_not_hold_up_a_stop(serve):
    server = serve(config={"server": {"drain_seconds": 600}})
    server.http.get(server.origin + "/healthz")
    server.process.terminate()
    with pytest.raises(httpx.TransportError):
        until(lambda: server.http.get(server.origin + "/healthz").is_error)
    assert server.process.wait(WAIT_SECONDS) == 0


def test_a_stuck_thread_does_not_keep_the_host_from_exiting(serve):
    server = serve({"a": PLUGIN}, {"server": {"drain_seconds": 1}, "plugins": {"a": {"timeout_seconds": 600}}})
    [pid] = next(each for each in server.cli_json("status")["hosts"][0]["plugins"] if each["name"] == "a")["pids"]
    process = psutil.Process(pid)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.client().call, "stuck")
        wait_until_holding(server)
        server.process.terminate()
        assert server.process.wait(WAIT_SECONDS) == 0
        assert isinstance(call.exception(), httpx.TransportError)
    assert_gone([process])


def test_requests_and_plugins_share_one_deadline(tmp_path):
    server = Server(tmp_path, {"a": TIDY}, {"server": {"drain_seconds": 600}, "auth": {"token_env": []}})

    async def seconds_given_to_plugins():
        given = []
        async with Host(load_config(server.config_file), Log(lambda lines: None)) as host:
            stop = host.fleet.stop
            host.fleet.stop = lambda seconds: given.append(seconds) or stop(seconds)
            host.begin_drain()
            await asyncio.sleep(0.2)  # stands for the requests' drain
        return given

    [seconds] = asyncio.run(seconds_given_to_plugins())
    assert 500 < seconds < 599.9


def test_tls_is_served_and_a_reload_takes_up_a_renewed_certificate(serve, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"

    def call_trusting_the_file():
        with httpx.Client(verify=ssl.create_default_context(cafile=certificate), trust_env=False) as http:
            return Client(http, server.url, "session", TOKEN).text("large", size=1_000_000)

    write_certificate(certificate, key)
    server = serve({"a": PLUGIN}, {"server": {"tls_cert": str(certificate), "tls_key": str(key), "read_seconds": 2}})
    assert server.url.startswith("https://")
    assert len(call_trusting_the_file()) == 1_000_000
    with connect(server.port) as no_handshake:
        assert read_to_end(no_handshake) == b""

    write_certificate(certificate, key)
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        call_trusting_the_file()
    server.cli("reload")
    assert call_trusting_the_file()

    key.write_text("not a key")
    assert "must be a PEM certificate and its key" in server.cli("reload", check=False).stderr
    assert call_trusting_the_file()
