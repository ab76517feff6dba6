"""The host's side of the workers. They start when needed, are shared out among owners, and exit when idle.

Threads would not do: the JSON and schema libraries keep the interpreter's lock, and a thread cannot be stopped.
"""

import asyncio
import contextlib
import copyreg
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from msgspec import Raw

from mcphost.loop_turns import loop_turns
from mcphost.tuning import release_free_memory
from mcphost.workers.jobs import LENGTH_BYTES

T = TypeVar("T")

MAX_WORKERS = 8
LARGE_JOB_BYTES = 2**20  # decoded JSON can take thirty times the memory of its text
MODEST_SHARE = 0.4  # of a job's memory limit; only one job at a time may take more
WAIT_FACTOR = 6  # a job waits for a worker for this many times its processor time
CPU_SECONDS = 5
MEMORY_BYTES = 160 * 2**20
IDLE_SECONDS = 10
_NICENESS = 10  # so that on a busy core the event loop comes first


class TooCostly(Exception):
    """A job used up its processor time or its memory, and was stopped."""


class _OutOfMemory(TooCostly):
    pass


class WorkersBusy(TooCostly):
    """A job waited too long behind others, and may be tried again."""


class _Pieces(list[memoryview]):
    """A file for a pickler, which hands it long text uncopied. Each copy of a large result holds up the loop."""

    def write(self, piece: Any) -> None:
        self.append(memoryview(piece))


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
            await self._send((function, arguments, cpu_seconds, memory_bytes))
            outcome = await self._receive(int.from_bytes(await self._receive(LENGTH_BYTES)))
            if len(outcome) <= LARGE_JOB_BYTES:
                return pickle.loads(outcome)
            return await loop_turns().run("workers", pickle.loads, outcome)
        except ConnectionError:
            await asyncio.to_thread(self._reaper.join, 1)
            if self._process.returncode == -signal.SIGPROF:
                raise TooCostly(f"it takes more than {cpu_seconds:g} s of processor time") from None
            if self._process.returncode == -signal.SIGABRT:
                raise _OutOfMemory(f"it takes more than {memory_bytes // 2**20} MiB of memory") from None
            raise RuntimeError(f"a worker process ended with status {self._process.returncode}") from None

    async def _send(self, job: object) -> None:
        pieces = _Pieces()
        pickler = pickle.Pickler(pieces, protocol=5)
        pickler.dispatch_table = copyreg.dispatch_table | {Raw: lambda text: (Raw, (pickle.PickleBuffer(text),))}
        pickler.dump(job)
        for piece in (sum(map(len, pieces)).to_bytes(LENGTH_BYTES), *pieces):
            await asyncio.get_running_loop().sock_sendall(self._socket, piece)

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


@contextlib.asynccontextmanager
async def _held(lock: asyncio.Lock | asyncio.Semaphore, deadline: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            await lock.acquire()
    except TimeoutError:
        raise WorkersBusy("it has waited too long behind other costly checks") from None
    try:
        yield
    finally:
        lock.release()


class Workers:
    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._is_closed = False
        self._any_jobs = asyncio.Semaphore(MAX_WORKERS)
        self._large_job = asyncio.Lock()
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
        deadline = time.monotonic() + WAIT_FACTOR * cpu_seconds
        if size > LARGE_JOB_BYTES:  # The pieces that it came in must not stay beside a large worker.
            await loop_turns().run(owner, release_free_memory)
        async with _held(self._turns.setdefault(owner, asyncio.Lock()), deadline):
            if size <= LARGE_JOB_BYTES:
                with contextlib.suppress(_OutOfMemory):  # then it is a large job after all, and starts again as one
                    return await self._run(function, arguments, cpu_seconds, int(MODEST_SHARE * memory_bytes), deadline)
            async with _held(self._large_job, deadline):
                return await self._run(function, arguments, cpu_seconds, memory_bytes, deadline)

    async def _run(
        self, function: Callable[..., T], arguments: tuple[Any, ...], cpu_seconds: float, memory: int, deadline: float
    ) -> T:
        async with _held(self._any_jobs, deadline):
            worker = self._take()
            try:
                result, error = await worker.run(function, arguments, cpu_seconds, memory)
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
