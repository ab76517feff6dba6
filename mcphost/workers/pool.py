"""The host's side of the workers. They start when needed, are shared out among owners, and exit when idle.

Threads would not do: the JSON and schema libraries keep the interpreter's lock, and a thread cannot be stopped.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

MAX_WORKERS = 8
LARGE_JOB_BYTES, MAX_LARGE_JOBS = 256 * 2**10, 2  # decoded JSON can take thirty times the memory of its text
CPU_SECONDS = 5
MEMORY_BYTES = 160 * 2**20
IDLE_SECONDS = 10
_NICENESS = 10  # so that on a busy core the event loop comes first
LENGTH_BYTES = 4


class NeedsWorker(Exception):
    """Raised on the event loop by work that might hold it up. The caller runs the same work in a worker."""


class TooCostly(Exception):
    """A job used up its processor time or its memory, and was stopped."""


class _Worker:
    idle_timer: asyncio.TimerHandle

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, str(theirs.fileno())],
                env={name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
        self._socket.setblocking(False)
        self._reaper = threading.Thread(target=self._process.wait, name="reaper", daemon=True)
        self._reaper.start()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    async def run(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], cpu_seconds: float, memory_bytes: int
    ) -> Any:
        """The function's result and its exception, one of them None."""
        try:
            await self._send(pickle.dumps((function, arguments, cpu_seconds, memory_bytes)))
            return pickle.loads(await self._receive(int.from_bytes(await self._receive(LENGTH_BYTES))))
        except ConnectionError:
            await asyncio.to_thread(self._reaper.join, 1)
            if self._process.returncode == -signal.SIGPROF:
                raise TooCostly(f"it takes more than {cpu_seconds:g} s of processor time") from None
            if self._process.returncode == -signal.SIGABRT:
                raise TooCostly(f"it takes more than {memory_bytes // 2**20} MiB of memory") from None
            raise RuntimeError(f"a worker process ended with status {self._process.returncode}") from None

    async def _send(self, job: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, len(job).to_bytes(LENGTH_BYTES) + job)

    async def _receive(self, size: int) -> bytearray:
        rest = memoryview(data := bytearray(size))
        while rest:
            if not (count := await asyncio.get_running_loop().sock_recv_into(self._socket, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return data

    def kill(self) -> None:
        self._process.kill()
        self._socket.close()


class Workers:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._is_closed = False
        self._any_jobs = asyncio.Semaphore(MAX_WORKERS)
        self._large_jobs = asyncio.Semaphore(MAX_LARGE_JOBS)
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def run(
        self,
        owner: str,
        size: int,
        function: Callable[..., T],
        *arguments: Any,
        cpu_seconds: float = CPU_SECONDS,
        memory_bytes: int = MEMORY_BYTES,
    ) -> T:
        """Call a module's `function` on about `size` bytes. Raises what it raises, or TooCostly.

        An owner (a caller or a plugin) has one job running at a time, so it only ever waits behind itself, unless
        several owners are costly at once. Cancelling this stops the job.
        """
        turn = self._turns.setdefault(owner, asyncio.Lock())
        async with turn, self._large_jobs if size > LARGE_JOB_BYTES else contextlib.nullcontext(), self._any_jobs:
            worker = self._take()
            try:
                result, error = await worker.run(function, arguments, cpu_seconds, memory_bytes)
            except BaseException:
                worker.kill()
                raise
            self._put_back(worker)
        if error is not None:
            raise error
        typed: T = result
        return typed

    def _take(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            worker.idle_timer.cancel()
            if worker.is_alive:
                return worker
            worker.kill()
        return _Worker()

    def _put_back(self, worker: _Worker) -> None:
        self._idle.append(worker)
        worker.idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._dismiss, worker)
        if self._is_closed:
            self._dismiss(worker)

    def _dismiss(self, worker: _Worker) -> None:
        self._idle.remove(worker)
        worker.idle_timer.cancel()
        worker.kill()

    def close(self) -> None:
        """A job that is running ends its own worker, when it finishes or is cancelled."""
        self._is_closed = True
        for worker in list(self._idle):
            self._dismiss(worker)
