"""One plugin process, from launch to exit."""

import asyncio
import contextlib
import io
import os
import socket
import time
from typing import Any, Protocol

import msgspec

from mcphost.hosting.command_link import CommandLink
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.launcher import Launcher
from mcphost.hosting.link import Link
from mcphost.hosting.output import MAX_LINE_BYTES, PluginOutput
from mcphost.hosting.sdk_link import SdkLink
from mcphost.logs import Log
from mcphost.protocol.channel import OPERATOR_LOG, Launch
from mcphost.protocol.errors import shorten

STOP_SECONDS = 5
_LAST_WORDS_SECONDS = 0.25


class ProcessOwner(Protocol):
    def process_failed(self, process: "PluginProcess", cause: str | None) -> None:
        """It should get no more calls. With no `cause` it is exiting, and `ended` will give one."""

    def process_notified(self, process: "PluginProcess", method: str, params: dict[str, Any]) -> None: ...


class PluginProcess:
    ended: asyncio.Task[PluginFailure]  # done when nothing of it is left

    def __init__(self, spec: PluginSpec, owner: ProcessOwner, log: Log, max_result_bytes: int) -> None:
        self.spec = spec
        self.pid: int | None = None
        self.launched = time.monotonic()
        self.has_new_manifest = False
        self.link: Link = (
            CommandLink(self, max_result_bytes, spec.config) if spec.config.command else SdkLink(self, max_result_bytes)
        )
        self._owner = owner
        self._log = log
        self._output = PluginOutput(spec.name, log, self.kill)
        self._killed_because: str | None = None

    async def launch(self, launcher: Launcher, launch: Launch) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as always:
            pairs = [socket.socketpair(), socket.socketpair()]
            lifeline, channel = (on_failure.enter_context(ours) for ours, _ in pairs)
            ends = [always.enter_context(theirs).fileno() for _, theirs in pairs]
            reading, writing = os.pipe()  # not a socket, which cannot be opened as /dev/stderr
            output = on_failure.enter_context(io.FileIO(reading))
            always.callback(os.close, writing)
            launcher.fork(self.spec.python, [*ends, writing])
            on_failure.pop_all()
        # Shielded: if the launch is given up, the watch must still run, to close the lifeline.
        connected = loop.create_future()
        self.ended = loop.create_task(self._live(launch, lifeline, channel, output, connected))
        await asyncio.shield(connected)

    async def _live(
        self,
        launch: Launch,
        lifeline: socket.socket,
        channel: socket.socket,
        output: io.FileIO,
        connected: asyncio.Future[None],
    ) -> PluginFailure:
        loop = asyncio.get_running_loop()
        reader, writer = await asyncio.open_connection(sock=lifeline)
        try:
            writer.write(msgspec.json.encode(launch) + b"\n")
            await loop.connect_read_pipe(lambda: self._output, output)
            await loop.connect_accepted_socket(lambda: self.link, channel)
            connected.set_result(None)
            if self._killed_because:
                self.link.transport.abort()
            report = loop.create_task(self._read_report(reader))
            await asyncio.wait([report, self.link.closed], return_when=asyncio.FIRST_COMPLETED)
            self._owner.process_failed(self, None)
            if not self._killed_because:
                await asyncio.wait([report, self.link.closed, self._output.closed], timeout=_LAST_WORDS_SECONDS)
            if not writer.is_closing():
                writer.write_eof()
            await asyncio.wait([report], timeout=STOP_SECONDS)
            cause = self._killed_because or (report.result() if report.done() else "closed its channel")
        finally:
            writer.close()
        self.link.transport.abort()
        self._output.transport.close()
        failure = PluginFailure(f"the process {cause}", "\n".join(self._output.last_lines))
        self.link.fail_all(failure)
        return failure

    async def _read_report(self, reader: asyncio.StreamReader) -> str:
        with contextlib.suppress(OSError, ValueError):
            self.pid = int(await reader.readline())
            if cause := (await reader.readline()).decode().strip():
                return "closed its channel" if cause == "was stopped" else cause
        return "lost its keeper" if self.pid else f"could not be started with {self.spec.python}"

    def kill(self, cause: str) -> None:
        self._killed_because = self._killed_because or cause
        if hasattr(self.link, "transport"):
            self.link.transport.abort()

    async def retire(self, *, is_responsive: bool = True) -> PluginFailure:
        """Let its calls finish and its lifespan clean up, then end it."""
        self.link.expects_heartbeats = False
        try:
            await self.link.drain()
            if not self.link.closed.done():
                try:
                    await self.link.stop(STOP_SECONDS if is_responsive else _LAST_WORDS_SECONDS)
                except PluginFailure as failure:
                    self._output.record(
                        "warning", "plugin_cleanup_failed", cause=failure.cause, traceback=failure.traceback
                    )
                self.kill("was stopped")
        except asyncio.CancelledError:
            self.kill("was stopped before its calls finished")
            raise
        return await asyncio.shield(self.ended)

    def troubled(self, cause: str) -> None:
        self._owner.process_failed(self, f"the process {cause}")

    def notified(self, method: str, params: dict[str, Any]) -> None:
        if method not in (OPERATOR_LOG, "notifications/message"):
            self._owner.process_notified(self, method, params)
            return
        fields = params.get("fields") or None
        if len(msgspec.json.encode(fields)) > 8 * MAX_LINE_BYTES:
            fields = "too large to log"
        self._output.record(
            str(params.get("level")).replace("notice", "info"),
            "plugin_log",
            message=shorten(str(params.get("message", params.get("data"))), MAX_LINE_BYTES),
            request_id=shorten(str(params.get("request") or "")) or None,
            fields=fields,
        )
