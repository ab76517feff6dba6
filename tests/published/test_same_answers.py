"""Published stdio servers give each official client the same answers behind the host as they do directly."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.published.allowed_differences import drop_allowed_differences
from tests.published.servers import LISTS, SERVERS
from tests.support.credentials import new_key
from tests.support.programs import node, python_with
from tests.support.server import STATELESS, Server

CLIENTS = ["python-1.x", "python-2.x", "typescript-1.x", "typescript-2.x"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in SERVERS}


@pytest.fixture(scope="module")
def servers(folders):
    return {name: prepare(folders[name]) for name, prepare in SERVERS.items()}


@pytest.fixture(scope="module")
def visits(servers, folders, tmp_path_factory):
    """How a client reaches each server, by its name and route. A token's one scope hides the other servers."""
    plugins = {
        name: {
            "command": server.command,
            "env": server.env,
            "write": [str(folders[name])],
            "pass_errors": server.pass_errors,
            "start_seconds": 60,  # They all start at once.
        }
        for name, server in servers.items()
    }
    host, visits = Server(tmp_path_factory.mktemp("host"), config={"plugins": plugins}), {}
    tokens = {name: new_key(host, "token", name, name=name).secret for name in servers}
    home = str(tmp_path_factory.mktemp("home"))
    locale = {name: os.environ[name] for name in ("LANG", "LC_ALL", "LC_CTYPE", "TZ") if name in os.environ}
    with host:
        for name, server in servers.items():
            command, *args = server.command
            stdio = {"command": command, "args": args, "cwd": home, "env": {"HOME": home, **locale, **server.env}}
            visits[name, "direct"] = {"stdio": stdio, "requests": server.requests}
            visits[name, "hosted"] = {"url": host.url, "token": tokens[name], "requests": server.requests}
        yield visits


@pytest.fixture(scope="module", params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(scope="module")
def seen(client, visits):
    """What one process of the client saw on each of the visits."""
    language, version = client.split("-")
    if language == "typescript":
        program = [node(), Path(__file__).with_name("client.mjs")]
    else:
        program = [python_with("mcp1") if version == "1.x" else sys.executable, Path(__file__).with_name("client.py")]
    done = subprocess.run([*program, version], input=json.dumps([*visits.values()]), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(zip(visits, json.loads(done.stdout), strict=True))


def has_failed(answer):
    return "error" in answer or answer.get("isError", False)


def steady(answer, server):
    """A copy, with 0 in place of whatever changes from run to run."""
    text = json.dumps(answer, ensure_ascii=False)
    return json.loads(re.sub(server.unsteady, "0", text) if server.unsteady else text)


def differences(direct, hosted, path):
    """A line for each place where two JSON values differ. Unlike `==`, it tells true from 1. Ellipsis means absent."""
    if isinstance(direct, list) and isinstance(hosted, list):
        direct, hosted = dict(enumerate(direct)), dict(enumerate(hosted))
    if isinstance(direct, dict) and isinstance(hosted, dict):
        for key in direct | hosted:
            yield from differences(direct.get(key, ...), hosted.get(key, ...), f"{path}/{key}")
    elif direct != hosted or isinstance(direct, bool) != isinstance(hosted, bool):
        yield f"{path}: {direct!r:.200} directly, but {hosted!r:.200} behind the host"


@pytest.mark.parametrize("name", SERVERS)
def test_the_direct_answers_are_worth_comparing(servers, client, seen, name):
    server, direct = servers[name], seen[name, "direct"]
    assert (direct["revision"] == STATELESS) == (server.is_stateless and client.endswith("2.x"))
    assert (seen[name, "hosted"]["revision"] == STATELESS) == client.endswith("2.x")
    assert direct["answers"][0]["tools"]
    results = direct["answers"][len(LISTS) :]
    assert list(map(has_failed, results)) == [False] * len(server.succeeding) + [True] * len(server.failing), results


@pytest.mark.parametrize("name", SERVERS)
def test_the_instructions_are_the_same(seen, name):
    assert seen[name, "hosted"]["instructions"] == seen[name, "direct"]["instructions"]


@pytest.mark.parametrize("name", SERVERS)
def test_the_lists_and_results_are_the_same(servers, seen, name):
    server, found = servers[name], []
    answers = seen[name, "direct"]["answers"], seen[name, "hosted"]["answers"]
    for (method, params), *pair in zip(server.requests, *answers, strict=True):
        direct, hosted = (steady(answer, server) for answer in pair)
        drop_allowed_differences(direct, hosted, server.pass_errors)
        found += differences(direct, hosted, f"{method} {params!s:.80} ")
    assert not found, "\n".join(found)
