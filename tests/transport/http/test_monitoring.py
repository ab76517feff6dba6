"""Health checks, metrics and the log of a running service."""

import json
import os
import subprocess

import httpx
import pytest

from tests.support.operating import PLUGIN, metrics_of
from tests.support.redis import RedisServer
from tests.support.server import MCPHOST, TOKEN, WAIT_SECONDS, Client, Server


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_checks_are_open_uncounted_and_tell_nothing_else(serve, path):
    server = serve(config={"limits": {"requests_per_minute": 1}})
    for _ in range(3):
        response = server.http.get(server.origin + path, headers={"Host": "balancer.example"})
        assert (response.status_code, response.json()) == (200, {"status": "ok"})
    assert server.http.head(server.origin + path).status_code == 200
    assert server.client().post("ping").status_code == 200


def test_readiness_follows_the_store(serve, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        server = serve(config={"store": {"url": redis.url}})
        redis.kill()
        server.wait_for_log("store_unavailable")
        assert [server.http.get(server.origin + path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        status = server.cli("status", check=False)
        assert status.returncode == 1
        assert "is unavailable" in status.stdout and "The store does not answer" in status.stdout
        redis.start()
        server.wait_for_log("store_recovered")
        assert server.http.get(server.origin + "/readyz").status_code == 200
        server.stop()


def test_metrics_need_their_scope(serve):
    server = serve()

    def status_with(*scope):
        token = server.cli_json("tokens", "create", "name", *scope)["token"]
        return server.http.get(server.origin + "/metrics", headers={"X-MCP-Token": token}).status_code

    assert server.http.get(server.origin + "/metrics").status_code == 401
    assert [status_with("--scope", "other"), status_with("--scope", "metrics")] == [403, 200]


def test_metrics_count_calls_latency_errors_refusals_and_restarts_under_bounded_labels(serve):
    server = serve({"a": PLUGIN})
    client = server.client()
    for tool in ("hello", "hello", "broken", "crash", "invented"):
        client.call(tool)
    client.post("invented/method")
    server.client(token="wrong").call("hello")
    server.wait_for_log("plugin_started")
    server.reload()

    metrics = metrics_of(server)
    assert metrics["mcphost_calls_total", "hello", "tool", "ok", "a"] == 2
    assert metrics["mcphost_calls_total", "broken", "tool", "failed", "a"] == 1
    assert metrics["mcphost_call_duration_seconds_bucket", "hello", "tool", "+Inf", "a"] == 2
    assert metrics["mcphost_call_duration_seconds_sum", "hello", "tool", "a"] > 0
    assert metrics["mcphost_refusals_total", "unauthorized"] == metrics["mcphost_refusals_total", "unknown_item"] == 1
    assert metrics["mcphost_plugin_restarts_total", "a"] == metrics["mcphost_plugin_processes", "a"] == 1
    assert metrics["mcphost_plugin_asleep", "a"] == 0
    assert "invented" not in str(metrics)


@pytest.mark.parametrize("is_blocking", [True, False])
def test_a_stalled_log_reader_stalls_neither_calls_nor_the_stop(tmp_path, is_blocking):
    server = Server(tmp_path, {"a": PLUGIN})
    reading, writing = os.pipe()
    os.set_blocking(writing, is_blocking)
    with (
        os.fdopen(reading, "rb") as log,
        subprocess.Popen([*MCPHOST, "serve"], env=server.env, stderr=writing) as process,
        httpx.Client(timeout=WAIT_SECONDS, trust_env=False) as http,
    ):
        os.close(writing)
        try:
            records = map(json.loads, log)
            client = Client(http, next(each for each in records if each["event"] == "ready")["url"], "plain", TOKEN)
            calls = 400  # their lines fill a pipe
            assert {client.text("hello") for _ in range(calls)} == {"hello"}
            assert {next(records)["event"] for _ in range(calls)} == {"call"}
            assert {client.text("hello") for _ in range(calls)} == {"hello"}
            process.terminate()
            assert process.wait(WAIT_SECONDS) == 0
        finally:
            process.kill()
