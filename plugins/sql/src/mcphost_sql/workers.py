"""The plugin's side of `worker`: one database's workers, which start at need and stop when idle."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE, Process
from io import FileIO
from typing import Any, NamedTuple

from mcphost import ToolError
from mcphost_sql.worker.job import MEMORY_BYTES, Job, too_slow

_CONCURRENT_QUERIES = 4
_START_SECONDS = 2  # for a worker to start and connect
_IDLE_SECONDS = 60


class _Worker(NamedTuple):
    process: Process
    control: FileIO

    @classmethod
    async def start(cls, engine: str) -> "_Worker":
        theirs, ours = os.pipe()
        with FileIO(theirs):
            control = FileIO(ours, "w")
            command = sys.executable, "-P", "-m", "mcphost_sql.worker", engine, str(theirs)
            process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, pass_fds=[theirs], limit=MEMORY_BYTES
            )
        return cls(process, control)

    async def run(self, job: Job) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        self.control.write(b"!")
        self.process.stdin.write(f"{json.dumps(job._asdict())}\n".encode())
        if not (line := await self.process.stdout.readline()).endswith(b"\n"):
            raise RuntimeError(f"the query's process ended with status {await self.process.wait()}")
        return json.loads(line)

    async def stop(self) -> None:
        self.control.close()
        await self.process.wait()


class Workers:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_CONCURRENT_QUERIES)
        self._idle: dict[_Worker, asyncio.TimerHandle] = {}

    async def run(self, job: Job) -> Any:
        """The job's outcome. A worker whose query did not end by itself is never used again."""
        async with self._turns:
            worker = self._take_idle() or await _Worker.start(job.engine)
            try:
                async with asyncio.timeout(job.max_seconds + _START_SECONDS):
                    outcome = await worker.run(job)
            except BaseException as error:
                await worker.stop()
                if isinstance(error, TimeoutError):
                    raise ToolError(too_slow(job.max_seconds)) from None
                raise
            self._idle[worker] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, worker)
            return outcome

    def _take_idle(self) -> _Worker | None:
        """The one used last, so that those left from a burst can retire."""
        while self._idle:
            worker, retirement = self._idle.popitem()
            retirement.cancel()
            if worker.process.returncode is None:
                return worker
            worker.control.close()
        return None

    def _retire(self, worker: _Worker) -> None:
        del self._idle[worker]
        worker.control.close()
