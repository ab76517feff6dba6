"""The control socket, by which commands reach the hosts that serve a state folder.

Each host has a socket of its own in `control/`. A plugin may be able to connect to one, so the client first sends a
secret that only the state folder's readers know. Then: one byte of welcome, a length, a JSON request, a JSON reply.
"""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

import msgspec

from mcphost.config import ConfigError
from mcphost.store import StoreError
from mcphost.store.folder import preparing
from mcphost.store.reserve import make_room

GREETING_SECONDS = 10
_FOLDER, _SECRET_FILE = "control", "secret"
_SECRET_BYTES, _LENGTH_BYTES, _WELCOME = 32, 4, b"+"
_LONGEST_ADDRESS = 103  # 107 on Linux

Answerer = Callable[[dict[str, Any]], Coroutine[Any, Any, Any]]


class ControlError(OSError):
    """A service is there, but did not do what it was asked."""


class NoService(OSError):
    """No host is serving the state folder."""


async def ask_service(state_dir: Path, command: str, *, every_host: bool = True, **arguments: Any) -> list[Any]:
    """The answer of each host on `state_dir`, or of one.

    Raises NoService if there is none, ConfigError if one refuses the configuration, and otherwise ControlError.
    """
    folder, request = state_dir / _FOLDER, msgspec.json.encode({"command": command, **arguments})
    answers, errors = [], []
    for path in _sockets_in(folder):
        try:
            answers.append(await _ask(path, request))
        except NoService:
            continue
        except (ConfigError, ControlError) as error:
            errors.append(error)  # the other hosts are still asked
        if not every_host:
            break
    if errors:
        raise errors[0]
    if not answers:
        raise NoService(f"no service is running on the state in {state_dir}")
    return answers


async def _ask(path: Path, request: bytes) -> Any:
    try:
        with _address_of(path) as address:
            reader, writer = await asyncio.open_unix_connection(address)
    except (ConnectionRefusedError, FileNotFoundError):  # its host was killed, or has just stopped
        raise NoService from None
    except OSError as error:
        raise ControlError(f"cannot connect to {path}: {error.strerror}") from None
    with contextlib.closing(writer):
        secret = path.with_name(_SECRET_FILE).read_bytes()
        try:
            writer.write(secret)
            await asyncio.wait_for(reader.readexactly(len(_WELCOME)), GREETING_SECONDS)
        except TimeoutError:
            raise ControlError(f"the service at {path} does not answer") from None
        except (EOFError, ConnectionError):
            raise ControlError(f"the service at {path} refused the state folder's secret, or has stopped") from None
        try:
            writer.write(len(request).to_bytes(_LENGTH_BYTES) + request)
            reply = msgspec.json.decode(await reader.read())
        except (ValueError, ConnectionError):
            raise ControlError("the service stopped or failed before it answered; see its log") from None
    if "error" in reply:
        raise (ConfigError if reply["in_config"] else ControlError)(reply["error"])
    return reply["answer"]


@contextlib.asynccontextmanager
async def control_socket(state_dir: Path, answer: Answerer) -> AsyncIterator[None]:
    """`answer` may raise ConfigError, StoreError or ControlError. It is cancelled if its asker leaves."""
    folder = state_dir / _FOLDER
    path = folder / f"{secrets.token_hex(4)}.sock"
    make_room(state_dir)
    with preparing(state_dir):  # under its lock, no other host is between bind and listen
        folder.mkdir(mode=0o700, exist_ok=True)
        secret = _secret_in(folder)
        for stale in filter(_is_stale, _sockets_in(folder)):
            stale.unlink(missing_ok=True)
        with _address_of(path) as address:
            listener = socket.create_server(address, family=socket.AF_UNIX)

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(EOFError, OSError, asyncio.CancelledError):
            async with asyncio.timeout(GREETING_SECONDS):
                if not hmac.compare_digest(await reader.readexactly(_SECRET_BYTES), secret):
                    return
                writer.write(_WELCOME)
                request = await reader.readexactly(int.from_bytes(await reader.readexactly(_LENGTH_BYTES)))
            work = asyncio.create_task(answer(msgspec.json.decode(request)))
            asker_left = asyncio.create_task(reader.read(1))
            asker_left.add_done_callback(lambda _: work.cancel())
            try:
                writer.write(msgspec.json.encode({"answer": await work}))
            except (ConfigError, StoreError, ControlError) as error:
                writer.write(msgspec.json.encode({"error": str(error), "in_config": isinstance(error, ConfigError)}))

    try:
        with contextlib.closing(await asyncio.start_unix_server(converse, sock=listener)):
            yield
    finally:
        path.unlink(missing_ok=True)


def _sockets_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix == ".sock")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ControlError(f"cannot read {folder}: {error.strerror}; run this as its owner, or as root") from None


def _secret_in(folder: Path) -> bytes:
    """It is kept across starts, so that hosts share it and a full disk does not stop one."""
    path = folder / _SECRET_FILE
    path.touch(mode=0o600)
    if len(secret := path.read_bytes()) != _SECRET_BYTES:
        path.write_bytes(secret := secrets.token_bytes(_SECRET_BYTES))
    return secret


def _is_stale(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, _address_of(path) as address:
        probe.setblocking(False)
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            try:
                probe.connect(address)
            except ConnectionRefusedError:
                return True
    return False


@contextlib.contextmanager
def _address_of(path: Path) -> Iterator[str]:
    """A socket's address has a small limit, so one in a deep folder is reached through a short link."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # TMPDIR may be as deep
        (link := Path(short, "to")).symlink_to(path.parent.absolute())
        yield str(link / path.name)
