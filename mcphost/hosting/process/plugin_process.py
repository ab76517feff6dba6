"""One plugin process, from launch to exit."""

import asyncio
import contextlib
import io
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from mcphost.hosting.catalog.items import Manifest
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.links.link import PluginLink
from mcphost.hosting.links.server_memory import ServerMemory
from mcphost.hosting.process.downloaders import with_cache_advice
from mcphost.hosting.process.launcher import Launcher
from mcphost.hosting.process.output import MAX_LINE_BYTES, PluginOutput
from mcphost.hosting.process.sandbox_plan import denial_hint, fragile_system_files, inodes_of
from mcphost.logs import Log
from mcphost.protocol.channel import MAX_SOURCES, OPERATOR_LOG, SOURCES, Launch
from mcphost.protocol.errors import shorten

STOP_SECONDS = 5
_LAST_WORDS_SECONDS = 0.25
_LONGEST_PATH = 4096


class PluginProcess:
    ended: asyncio.Task[PluginFailure]  # done when nothing of it is left

    def __init__(
        self,
        spec: PluginSpec,
        memory: ServerMemory,
        log: Log,
        max_result_bytes: int,
        on_failure: Callable[["PluginProcess", str | None], None],
        on_notice: Callable[["PluginProcess", str, dict[str, Any]], None],
    ) -> None:
        self.spec = spec
        self.secrets = log.secrets
        self.pid: int | None = None
        self.started = 0.0  # when it became ready for calls
        self.last_call = 0  # the number of its latest call, so that idle processes can take turns
        self.manifest: Manifest | None = None
        self.has_new_manifest = False
        self.source_files: list[str] = []  # as it reports them, if its Launch asks
        self.lifespan_ended = asyncio.get_running_loop().create_future()
        self.lifespan_ended.set_result(None)  # none has begun
        self.link = PluginLink(
            lambda link: spec.kind.client(link, memory),
            max_result_bytes,
            kill=self.kill,
            on_trouble=lambda cause: on_failure(self, cause),
            on_notice=self._notified,
        )
        self._on_failure = on_failure
        self._on_notice = on_notice
        self._connected = asyncio.get_running_loop().create_future()
        self._system_files: dict[Path, int] = {}  # their inodes, as its sandbox found them
        self._log = log
        self._output = PluginOutput(spec, log, self.kill)
        self._killed_because: str | None = None
        self._pausing: asyncio.Task[None] | None = None

    def launch(self, launcher: Launcher, launch: Launch) -> None:
        self._system_files = inodes_of(fragile_system_files(launch))
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as always:
            pairs = [socket.socketpair(), socket.socketpair()]
            lifeline, channel = (on_failure.enter_context(ours) for ours, _ in pairs)
            ends = [always.enter_context(theirs).fileno() for _, theirs in pairs]
            reading, writing = os.pipe()  # not a socket, which cannot be opened as /dev/stderr
            output = on_failure.enter_context(io.FileIO(reading))
            always.callback(os.close, writing)
            launcher.fork([*ends, writing])
            on_failure.pop_all()
        self.ended = asyncio.create_task(self._live(launch, lifeline, channel, output))
        self.ended.add_done_callback(lambda _: self._note_lifespan_ended())

    async def wait_until_connected(self) -> None:
        await asyncio.wait([self._connected, self.ended], return_when=asyncio.FIRST_COMPLETED)
        if not self._connected.done():
            self.ended.result()

    async def _live(
        self, launch: Launch, lifeline: socket.socket, channel: socket.socket, output: io.FileIO
    ) -> PluginFailure:
        """Returns why it ended. The keeper reports on `lifeline`, and kills the process when we close our side."""
        loop = asyncio.get_running_loop()
        reader, writer = await asyncio.open_connection(sock=lifeline)
        with contextlib.ExitStack() as closing:
            closing.callback(writer.close)
            writer.write(msgspec.json.encode(launch) + b"\n")
            closing.callback((await loop.connect_read_pipe(lambda: self._output, output))[0].close)
            closing.callback((await loop.connect_accepted_socket(lambda: self.link, channel))[0].abort)
            self._connected.set_result(None)
            if self._killed_because:
                self.link.abort()
            report = loop.create_task(self._read_report(reader))
            await asyncio.wait([report, self.link.closed], return_when=asyncio.FIRST_COMPLETED)
            self._on_failure(self, None)
            if not self._killed_because:
                await asyncio.wait([report], timeout=_LAST_WORDS_SECONDS)
            with contextlib.suppress(OSError, RuntimeError):  # the keeper may have gone
                writer.write_eof()
            await asyncio.wait([report], timeout=STOP_SECONDS)
            await asyncio.wait([self.link.closed, self._output.closed], timeout=_LAST_WORDS_SECONDS)
            cause = self._killed_because or (report.result() if report.done() else "closed its channel")
        failure = PluginFailure(f"the process {cause}", with_cache_advice(self.spec, self._output.last_words))
        self.link.fail_all(failure)
        return failure

    async def _read_report(self, reader: asyncio.StreamReader) -> str:
        with contextlib.suppress(OSError, ValueError):
            self.pid = int(await reader.readline())
            if cause := (await reader.readline()).decode().strip():
                return "closed its channel" if cause == "was stopped" else cause
        if not self.pid:
            return f"could not be started with {sys.executable}"
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        return "lost its keeper"

    def kill(self, cause: str) -> None:
        self._killed_because = self._killed_because or cause
        self.link.abort()
        self._on_failure(self, None)

    async def start(self, timeout: float) -> None:
        if not self.ended.done():
            self.lifespan_ended = asyncio.get_running_loop().create_future()
        self._pausing = None
        await self.link.client.start(timeout)

    def mark_ready(self) -> None:
        self.link.expect_heartbeats(True)
        self.started = time.monotonic()

    def is_stale(self) -> bool:
        """Whether its sandbox bars a system file, because the file has been replaced since the launch."""
        return inodes_of(self._system_files) != self._system_files

    def pause(self, *, is_responsive: bool = True) -> asyncio.Task[None]:
        """Let its calls finish and its lifespan clean up. If that goes well, it can start again."""
        if self._pausing is None:
            self.link.expect_heartbeats(False)
            self._pausing = asyncio.create_task(self._wind_down(STOP_SECONDS if is_responsive else 1))
        return self._pausing

    async def _wind_down(self, seconds: float) -> None:
        await self.link.drain()
        if self.link.is_closing:
            return
        try:
            await self.link.client.stop(seconds)
        except PluginFailure as failure:
            failure.reword(lambda text: self.secrets.hide_from_operator(text, self.spec.name))
            self._log.warning(
                "plugin_cleanup_failed", plugin=self.spec.name, cause=failure.cause, traceback=failure.traceback
            )
        else:
            if not (self.link.in_flight() or self.link.is_closing):  # a thread may have outlived its call
                self._note_lifespan_ended()
                return
        self.kill("was stopped")

    def _note_lifespan_ended(self) -> None:
        if not self.lifespan_ended.done():
            self.lifespan_ended.set_result(None)

    async def retire(self, *, is_responsive: bool = True) -> None:
        try:
            await self.pause(is_responsive=is_responsive)
        finally:
            self.kill("was stopped")

    def _notified(self, method: str, params: dict[str, Any]) -> None:
        if method == SOURCES and isinstance(files := params.get("files"), list):
            room = MAX_SOURCES - len(self.source_files)
            self.source_files += (str(file)[:_LONGEST_PATH] for file in files[:room])
            return
        if method not in (OPERATOR_LOG, "notifications/message"):
            self._on_notice(self, method, params)
            return
        fields = params.get("fields") or None
        if (size := len(msgspec.json.encode(fields))) > 8 * MAX_LINE_BYTES:
            fields, size = "too large to log", 0
        message = self._output.cut(str(params.get("message", params.get("data"))))
        self._output.record(
            str(params.get("level")).replace("notice", "info"),
            "plugin_log",
            size + len(message),
            message=message,
            request_id=shorten(str(params.get("request") or "")) or None,
            fields=fields,
            **denial_hint(self.spec.config, message),
        )
