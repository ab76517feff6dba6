"""Cancellations that come at an awkward moment."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from mcphost.config import config_from_mapping
from mcphost.host import Host
from mcphost.logs import Log
from mcphost.protocol.errors import Refusal
from mcphost.protocol.messages import parse_message
from mcphost.serving import cancellation
from mcphost.serving.cancellation import EARLY_PER_SESSION
from mcphost.store.notices import RequestCancelled
from mcphost.transport.local import local_exchange
from tests.support.server import Server, reply_of

CANCELLED = -32800


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cancellation")) as server:
        yield server


def cancel(client, *ids):
    for each in ids:
        assert client.post("notifications/cancelled", {"requestId": each}).status_code == 202


def is_cancelled(client, id):
    return reply_of(client.post("ping", id=id)).get("error", {}).get("code") == CANCELLED


def test_a_cancellation_that_overtakes_its_request_cancels_that_one_only(server):
    client, other = server.client("session"), server.client("session")
    cancel(client, 7)
    assert not is_cancelled(other, 7) and not is_cancelled(client, "7")
    assert is_cancelled(client, 7)
    assert not is_cancelled(client, 7)


def test_only_a_few_short_ids_are_kept_for_a_session(server):
    client, long = server.client("session"), "x" * 1000
    cancel(client, *range(100, 101 + EARLY_PER_SESSION), long)
    assert [is_cancelled(client, each) for each in (100, 101, long)] == [False, True, False]


@pytest.mark.parametrize(("limit", "value", "kept"), [("EARLY_SESSIONS", 1, ["b"]), ("EARLY_SECONDS", 0, [])])
def test_early_cancellations_are_kept_for_few_sessions_and_not_for_long(monkeypatch, limit, value, kept):
    async def check():
        cancellations, found = cancellation.Cancellations(None), []
        for name in "ab":
            cancellations.hear(RequestCancelled(name, 1))
        for name in "ab":
            (exchange := ping()).session = SimpleNamespace(id=name)
            try:
                await cancellations.watch(exchange, asyncio.sleep(0))
            except Refusal:
                found.append(name)
        return found

    monkeypatch.setattr(cancellation, limit, value)
    assert asyncio.run(check()) == kept


def ping():
    return local_exchange(parse_message(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'))


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_a_request_that_is_cancelled_between_stages_is_logged(tmp_path, stages):
    async def check():
        async with Host(config_from_mapping({"server": {"state_dir": "state"}}, tmp_path), log, only=()) as host:
            (exchange := ping()).is_in_lockstep = True
            serving = asyncio.create_task(host.dispatcher.serve(exchange))
            for _ in range(stages):
                await asyncio.sleep(0)
            assert serving.cancel()
            await asyncio.wait([serving])

    written = []
    log = Log(written.append)
    asyncio.run(check())
    log.close()
    records = map(json.loads, b"".join(written).splitlines())
    assert [each["outcome"] for each in records if each.get("method") == "ping"] == ["cancelled"]
