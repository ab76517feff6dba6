"""Which requests wait for a turn, and what becomes of them meanwhile. Here each turn takes a tenth of a second."""

import contextlib
import select
import sys

import pytest

from tests.support.operating import PLUGIN, read_to_end, until
from tests.support.server import TOKEN, Server
from tests.transport.http.server.test_connections import HEALTH, call, connect, dropped, response_on

PROXY, STRANGER = "127.0.0.9", "127.0.0.8"
CAP = 12
SLOWED = f"""
from mcphost.cli import main
from mcphost.transport.http.server import http_server, socket_stream
http_server.REQUEST_SECONDS = socket_stream.REQUEST_SECONDS = socket_stream._CLOSE_SECONDS = 0.6
http_server.MAX_WAITING_CONNECTIONS = {CAP}
main(["serve"])
"""
HELLO = call("hello")
OPTIONS = b"OPTIONS /_mcp HTTP/1.1\r\nHost: localhost\r\n\r\n"
TOKENLESS = HELLO.replace(TOKEN.encode(), b"wrong")


@contextlib.contextmanager
def slowed_server(folder, **settings):
    server = Server(folder, {"a": PLUGIN}, {"server": {"trusted_proxies": [PROXY]} | settings})
    server.start([sys.executable, "-c", SLOWED])
    try:
        yield server
    finally:
        server.stop()
    assert not [record for record in server.log if record["event"] == "library"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with slowed_server(tmp_path_factory.mktemp("turns")) as server:
        yield server


@pytest.fixture
def send():
    """Sends a request on a new connection, which it returns."""

    def send(server, request, source=STRANGER):
        connection = held.enter_context(connect(server, source))
        connection.sendall(request)
        return connection

    with contextlib.ExitStack() as held:
        yield send


def forwarded(request, address):
    return request.replace(b"\r\n", f"\r\nX-Forwarded-For: {address}\r\n".encode(), 1)


def status_on(connection):
    """None if the host hangs up."""
    with contextlib.suppress(ConnectionError):
        (response := response_on(connection)).read()
        return response.status


def unanswered(connections):
    return len(connections) - len(select.select(connections, [], [], 0)[0])


@pytest.mark.parametrize(
    ("request_", "waits"),
    [(HELLO, False), (OPTIONS, True), (HEALTH, True), (TOKENLESS, True)],
    ids=["served", "options", "other path", "refused"],
)
def test_only_a_request_that_was_served_spares_the_next_its_turn(server, send, request_, waits):
    status = status_on(kept := send(server, request_))
    ahead = [send(server, HEALTH) for _ in range(7)]
    status_on(ahead.pop(0))
    kept.sendall(request_)
    assert status_on(kept) == status
    assert (unanswered(ahead) == 0) == waits
    assert set(map(status_on, ahead)) == {200}


@pytest.mark.parametrize(
    ("request_", "address", "waits"),
    [
        (HELLO, "192.0.2.1", False),
        (TOKENLESS, "192.0.2.2", False),
        (TOKENLESS, "192.0.2.1", True),
        (HELLO.replace(b"POST", b"OPTIONS"), "192.0.2.1", True),
        (HELLO.replace(b"localhost", b"elsewhere.example"), "192.0.2.1", True),
    ],
    ids=["token", "other address", "same address", "options with a token", "foreign host with a token"],
)
def test_behind_a_proxy_only_strangers_of_one_address_wait_for_each_other(server, send, request_, address, waits):
    ahead = [send(server, forwarded(TOKENLESS, "192.0.2.1"), PROXY) for _ in range(8)]
    status_on(ahead.pop(0))
    assert status_on(send(server, forwarded(request_, address), PROXY))
    assert (unanswered(ahead) == 0) == waits
    assert set(map(status_on, ahead)) == {401}


@pytest.mark.parametrize(("source", "refusal"), [(STRANGER, None), (PROXY, 429)])
def test_an_address_with_too_many_waiting_is_turned_away_and_no_other_is(server, send, source, refusal):
    before, flood = dropped(server, "flood"), []
    while unanswered(flood) < CAP or unanswered(flood[-1:]):
        flood.append(send(server, forwarded(HEALTH, "192.0.2.3"), source))
        select.select(flood[-1:], [], [], 0.01)
        assert len(flood) < 10 * CAP
    assert status_on(send(server, forwarded(HEALTH, "192.0.2.4"), PROXY)) == 200
    statuses = list(map(status_on, flood))
    assert set(statuses) == {200, refusal}
    assert dropped(server, "flood") - before == statuses.count(refusal)


def test_closes_that_wait_neither_count_towards_the_cap_nor_hold_up_a_request(server, send):
    idle = [connect(server, STRANGER) for _ in range(2 * CAP)]
    for each in idle:
        each.shutdown(1)
    try:
        assert read_to_end(idle[0]) == b""
        assert status_on(send(server, HELLO)) == 200
        assert unanswered(idle) > 0
        until(lambda: unanswered(idle) == 0)
    finally:
        for each in idle:
            each.close()


def test_a_request_that_waits_for_its_turn_outlasts_the_cap_on_connections_and_a_drain(tmp_path, send):
    with slowed_server(tmp_path, max_connections=20) as server:
        waiting = [send(server, TOKENLESS) for _ in range(9)]
        assert set(map(status_on, waiting)) == {401}
        for each in waiting:
            each.sendall(HELLO)
        assert status_on(send(server, forwarded(HELLO, "192.0.2.1"), PROXY)) == 200
        idle = [send(server, b"", "127.0.0.7") for _ in range(20)]
        assert read_to_end(idle[0]) == b""
        server.process.terminate()
        assert set(map(status_on, waiting)) == {200}
