"""The runner serves anything that implements the adapter interface."""

import asyncio
import contextlib
import json
import socket
import threading

import msgspec

from mcphost.protocol import channel
from mcphost.protocol.call_stages import StageReader
from mcphost.protocol.principal import Principal
from mcphost.sdk.errors import DeclarationError
from mcphost.sdk.runtime.runner import Runner


class WaitsForCancel:
    def __init__(self, item):
        self.item, self.cancelled = item, asyncio.Event()

    async def run(self, stages):
        await self.cancelled.wait()
        return {"cancelled": self.item}

    def cancel(self):
        self.cancelled.set()


class Announcer:
    def __init__(self, notify):
        self.notify = notify

    def describe(self):
        return {"tools": []}

    def configure(self, settings):
        self.notify("configured", settings)

    async def start(self):
        self.notify("started", {})

    def call(self, request, meta, call):
        return WaitsForCancel(call.item)

    async def stop(self):
        self.notify("stopped", {})


@contextlib.contextmanager
def serving(load):
    """Gives a function that sends requests in one write, and returns the next message."""
    ours, theirs = socket.socketpair()
    StageReader(ours.fileno())
    hook = threading.excepthook
    thread = threading.Thread(target=lambda: Runner(load).serve(theirs), daemon=True)
    thread.start()
    with ours, ours.makefile("rb") as lines:

        def exchange(*requests):
            ours.sendall(msgspec.json.Encoder().encode_lines([{"id": 1, "params": {}} | each for each in requests]))
            return json.loads(lines.readline())

        yield exchange
    thread.join()
    threading.excepthook = hook


def test_each_step_of_a_plugins_life_reaches_the_adapter():
    with serving(Announcer) as exchange:
        assert exchange({"method": channel.DESCRIBE})["result"] == {"tools": []}
        steps = [
            (channel.CONFIGURE, "configured", {"a": 1}),
            (channel.START, "started", {}),
            (channel.STOP, "stopped", {}),
        ]
        for method, notice, params in steps:
            heard = exchange({"method": method, "params": {"settings": {"a": 1}}})
            assert (heard["method"], heard["params"]) == (notice, params)
            assert exchange()["result"] == {}


def test_a_cancellation_that_arrives_with_its_call_reaches_that_call():
    meta = channel.CallMeta(
        "2026-07-28", {}, channel.CallOrigin("slow", Principal("someone", "Someone", ()), "id", "address")
    )
    with serving(Announcer) as exchange:
        call = {"method": "tools/call", "params": {"_meta": meta}}
        answer = exchange(call, {"method": "notifications/cancelled", "params": {"requestId": 1}})
        assert answer["result"] == {"cancelled": "slow"}


def test_an_error_in_loading_answers_every_request():
    def load(notify):
        raise DeclarationError("it is broken")

    with serving(load) as exchange:
        for method in (channel.DESCRIBE, channel.HEARTBEAT):
            assert exchange({"method": method})["error"]["message"] == "it is broken"
