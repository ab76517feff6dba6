import asyncio
import signal
import socket

import pytest

from mcphost.config import ConfigError
from mcphost.operations import control
from mcphost.operations.control import ControlError, NoService, ask_service, control_socket
from tests.support.operating import PLUGIN, read_to_end
from tests.support.server import WAIT_SECONDS, Server

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def echo(request):
    return request


def sockets_in(state):
    return list((state / "control").glob("*.sock"))


@pytest.mark.parametrize("depth", [0, 300])
async def test_a_service_is_reached_however_deep_its_state_is(tmp_path, depth):
    state = tmp_path.joinpath(*["é" * 49] * (depth // 100))
    async with control_socket(state, echo):
        text = "x" * 1_000_000
        assert await ask_service(state, "say", text=text) == [{"command": "say", "text": text}]
    assert not sockets_in(state)
    with pytest.raises(NoService):
        await ask_service(state, "say")


async def test_asking_where_no_service_has_run_creates_nothing(tmp_path):
    with pytest.raises(NoService):
        await ask_service(tmp_path / "state", "say")
    assert not (tmp_path / "state").exists()


async def test_one_hosts_refusal_is_raised_after_all_have_been_asked(tmp_path):
    asked = []

    async def refuse(request):
        asked.append(request)
        raise ConfigError("no")

    async with control_socket(tmp_path, refuse), control_socket(tmp_path, refuse):
        with pytest.raises(ConfigError, match=r"^no$"):
            await ask_service(tmp_path, "say")
        assert len(asked) == 2
        with pytest.raises(ConfigError):
            await ask_service(tmp_path, "say", every_host=False)
        assert len(asked) == 3


async def test_nothing_is_done_without_the_secret(tmp_path):
    asked = []

    async def record(request):
        asked.append(request)

    async with control_socket(tmp_path, record):
        secret = tmp_path / "control" / "secret"
        assert secret.stat().st_mode & 0o077 == 0
        secret.write_bytes(bytes(len(secret.read_bytes())))
        with pytest.raises(ControlError, match="refused the state folder's secret"):
            await ask_service(tmp_path, "say")
    assert not asked


async def test_a_command_is_cancelled_when_its_asker_leaves(tmp_path):
    begun, cancelled = asyncio.Event(), asyncio.Event()

    async def wait(request):
        begun.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with control_socket(tmp_path, wait):
        asking = asyncio.create_task(ask_service(tmp_path, "say"))
        await begun.wait()
        asking.cancel()
        assert await asyncio.wait_for(cancelled.wait(), WAIT_SECONDS)


async def test_a_frozen_service_is_an_error_and_not_an_absence(serve, monkeypatch):
    server = serve()
    monkeypatch.setattr(control, "GREETING_SECONDS", 0.2)
    server.process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ControlError, match="does not answer"):
            await ask_service(server.state, "status")
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_a_killed_hosts_socket_is_no_service_and_the_next_host_removes_it(tmp_path):
    server = Server(tmp_path, {"a": PLUGIN}).start()
    server.stop(signal.SIGKILL)
    [stale] = sockets_in(server.state)
    done = server.cli("status", check=False)
    assert (done.returncode, done.stderr) == (1, f"Error: no service is running on the state in {server.state}\n")
    with server:
        assert not stale.exists()
        assert len(server.cli_json("status")["hosts"]) == 1


def test_a_request_with_no_secret_gets_no_byte(serve, monkeypatch):
    server = serve()
    monkeypatch.chdir(server.state / "control")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sockets_in(server.state)[0].name)
        connection.sendall(b'{"command": "reload"}'.ljust(100))
        assert read_to_end(connection) == b""
