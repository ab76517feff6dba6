"""Redis's password reaches no log and no plugin, however the configuration gives it."""

import json
from pathlib import Path

import pytest

from mcphost.hosting.process.sandbox_plan import missing_protections
from tests.support.cluster import DURABLE, readiness, running
from tests.support.operating import until
from tests.support.programs import require
from tests.support.redis import PASSWORD, RedisServer
from tests.support.server import Server

READER = """
import os, pathlib

@plugin.tool
def environment() -> str:
    return repr(os.environ)

@plugin.tool
def read(paths: list[str]) -> dict:
    found = {}
    for path in paths:
        try:
            found[path] = pathlib.Path(path).read_text("latin-1")
        except OSError:
            pass
    return found
"""


@pytest.mark.parametrize("source", ["inline", "env", "file"])
def test_the_password_reaches_no_log_and_no_plugin(tmp_path, source):
    require(not any("hiding" in each for each in missing_protections()), "Landlock")
    with RedisServer(tmp_path / "redis", *DURABLE) as redis:
        url = {"inline": redis.url, "env": {"env": "REDIS_URL"}, "file": {"file": str(tmp_path / "url")}}[source]
        if source == "file":
            (tmp_path / "url").write_text(redis.url)
        if source == "env":
            redis.command("SAVE")  # otherwise the dump is first written after the plugin has started
        env = {"REDIS_URL": redis.url} if source == "env" else {}
        hosts = [Server(tmp_path / "host", {"a": READER}, {"store": {"url": url}}, env) for _ in range(2)]
        with running(*hosts):
            client = hosts[0].client("session")
            redis.command("SAVE")
            files = [path for path in tmp_path.rglob("*") if path.is_file()]
            pids = [redis.pid, *(host.process.pid for host in hosts)]
            files += [Path(f"/proc/{pid}/{name}") for pid in pids for name in ("cmdline", "environ")]
            read = json.loads(client.text("read", paths=list(map(str, files))))

            assert str(tmp_path / "host" / "a.py") in read and redis.folder / "dump.rdb" in files
            assert [path for path, text in read.items() if PASSWORD in text] == []
            assert [path for path in read if Path(path).resolve().is_relative_to(redis.folder)] == []
            assert PASSWORD not in client.text("environment")

            redis.password = "changed"
            redis.restart()
            until(lambda: readiness(hosts[0]) == 503)
            commands = [("status",), ("config", "check"), ("tokens", "list"), ("serve",)] if source == "inline" else []
            printed = [hosts[0].cli(*command, check=False) for command in commands]
    hosts[0].wait_for_log("store_unavailable")
    assert PASSWORD not in repr([printed, *(host.log for host in hosts)])
