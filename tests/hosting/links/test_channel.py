"""Whatever a plugin writes to its channel, and however it is cut up, the host reads it safely."""

import asyncio
import io
import json
import os
import socket
import tracemalloc
from itertools import pairwise
from unittest.mock import Mock

import pytest
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.config import PluginConfig
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import NeverStarted, PluginFailure
from mcphost.hosting.links.link import DELIVERY_SECONDS, MAX_UNSENT_BYTES
from mcphost.hosting.process.output import PluginOutput
from mcphost.hosting.process.plugin_process import PluginProcess
from mcphost.protocol.call_stages import CELLS, CallWithdrawn, StageWriter
from mcphost.protocol.channel import LineChannel
from mcphost.protocol.errors import Refusal

LIMIT = 300

keys = st.sampled_from(["_meta", "progressToken", "mcphost/request", "mcphost/fault", "level", "fields", "traceback"])
scalars = st.none() | st.booleans() | st.integers(0, 4) | st.integers() | st.floats() | st.text(max_size=8)
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=4)
messages = st.fixed_dictionaries(
    {},
    optional={
        "id": st.integers(0, 4) | values,
        "method": st.sampled_from(["mcphost/log", "notifications/progress", "notifications/message"]) | values,
        "params": st.dictionaries(keys, values, max_size=3) | values,
        "result": values,
        "error": st.fixed_dictionaries({"code": st.integers(), "message": st.text(), "data": values}) | values,
    },
)
oddities = st.sampled_from(
    [b"[" * 290, b'{"id":1,"result":"' + b"x" * LIMIT, b'{"method":"\\ud800"}', b'{"method":"\xff"}', b'{"id":1e999}']
)
lines = messages.map(lambda message: json.dumps(message).encode()) | oddities | st.binary(max_size=20)
cuts = st.lists(st.integers(0, 600), max_size=8)


def pieces(data, positions):
    return [data[start:end] for start, end in pairwise([0, *sorted(positions), None])]


async def feed(link, chunks):
    """As a transport does, this gives the link nothing new while it has paused."""
    for chunk in chunks:
        link.data_received(chunk)
        while not (link.is_closing or link._lines.transport.is_reading()):
            await asyncio.sleep(0)


async def with_process(check, **config):
    process = PluginProcess(PluginSpec("subject", PluginConfig(**config)), Mock(), Mock(), LIMIT, Mock(), Mock())
    ours, theirs = socket.socketpair()
    with theirs:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: process.link, ours)
        try:
            await check(process.link, theirs)
        finally:
            process.link.abort()


@given(st.lists(st.binary(max_size=12).map(lambda line: line.replace(b"\n", b""))), cuts)
def test_lines_do_not_depend_on_how_the_bytes_arrive(sent, positions):
    channel = LineChannel(8)
    channel.line_received, channel.line_too_long, channel.long_line_ended = Mock(), Mock(), Mock()
    for piece in pieces(b"".join(line + b"\n" for line in sent), positions):
        channel.data_received(piece)
    assert [call.args[0] for call in channel.line_received.mock_calls] == [line for line in sent if 0 < len(line) <= 8]
    assert channel.line_too_long.call_count == sum(len(line) > 8 for line in sent)
    assert [call.args[1] for call in channel.long_line_ended.mock_calls] == [line for line in sent if len(line) > 8]


@settings(max_examples=300)
@given(st.lists(lines, max_size=4), cuts)
def test_anything_is_an_answer_a_failure_or_ignored(sent, positions):
    async def check(link, _):
        futures = [link.request("tools/call", {}, 60, Mock()) for _ in range(3)]
        await feed(link, pieces(b"\n".join([*sent, b""]), positions))
        for identifier, future in enumerate(futures, 1):
            assert future.done() != (identifier in link._pending)
            assert not future.done() or isinstance(future.exception(), PluginFailure | Refusal | None)

    uvloop.run(with_process(check))


@given(st.permutations(range(5)), cuts)
def test_each_call_gets_its_own_answer(order, positions):
    async def check(link, _):
        futures = [link.request("tools/call", {}, 60) for _ in order]
        await feed(link, pieces(b"".join(b'{"id":%d,"result":%d}\n' % (n + 1, n) for n in order * 2), positions))
        assert [int(bytes(future.result())) for future in futures] == list(range(5))

    uvloop.run(with_process(check))


def test_a_plugin_that_talks_without_end_is_made_to_wait_and_loses_nothing():
    async def check(link, theirs):
        loop, answer = asyncio.get_running_loop(), link.request("tools/call", {}, 60)
        theirs.setblocking(False)
        while link._lines.transport.is_reading():
            await loop.sock_sendall(theirs, b"\n" * 50_000)
            await asyncio.sleep(0)
        await loop.sock_sendall(theirs, b'{"id":1,"result":7}\n')
        assert bytes(await answer) == b"7"

    uvloop.run(with_process(check))


def test_many_short_lines_are_read_over_many_turns_and_in_order():
    async def check(link, theirs):
        heard, answer = [], link.request("tools/call", {}, 60)
        link.on_notice = lambda _, params: heard.append(int(params["message"]))
        theirs.sendall(b'ult":7}\n')
        link.data_received(b"".join(b"%d\n" % number for number in range(10_000)) + b'{"id":1,"res')
        assert 0 < len(heard) < 10_000
        assert (bytes(await answer), heard) == (b"7", list(range(10_000)))

    uvloop.run(with_process(check, command=["server"]))


def test_many_printed_lines_are_logged_over_many_turns_and_in_order():
    async def check():
        log, (reading, writing) = Mock(), os.pipe()
        output = PluginOutput(PluginSpec("subject", PluginConfig()), log, Mock())
        await asyncio.get_running_loop().connect_read_pipe(lambda: output, io.FileIO(reading))
        os.close(writing)
        output.data_received(b"".join(b"%d\n" % number for number in range(2000)))
        assert 0 < log.info.call_count < 2000
        await output.closed
        assert [int(call.kwargs["line"]) for call in log.info.mock_calls] == list(range(2000))

    uvloop.run(check())


def test_a_caller_whose_requests_are_unread_leaves_room_for_another():
    async def check(link, _):
        for _ in range(MAX_UNSENT_BYTES // 2**20 + 1):
            assert link.has_room_for("busy", 256)
            link.request("tools/call", {"text": "x" * 2**20}, 60, None, "busy")
            if link.unsent_bytes() >= MAX_UNSENT_BYTES:
                break
        assert (link.has_room_for("busy", 256), link.has_room_for("other", 256)) == (False, True)

    uvloop.run(with_process(check))


def test_answers_do_not_pile_up_for_a_server_that_asks_without_reading():
    async def check(link, _):
        for _ in range(MAX_UNSENT_BYTES // 2**20 + 8):
            link.line_received(b'{"method":"ping","id":"%s"}' % (b"x" * 2**20))
        assert MAX_UNSENT_BYTES <= link.unsent_bytes() < MAX_UNSENT_BYTES + 2 * 2**20

    uvloop.run(with_process(check, command=["server"]))


def test_a_withdrawal_stops_no_later_call_that_looks_the_same_in_its_cell():
    async def check(link, theirs):
        stages, answer = StageWriter(theirs), link.request("tools/call", {}, 60, None, "someone")
        link.withdraw_calls()
        with pytest.raises(CallWithdrawn):
            stages.start(1)
        link.data_received(b'{"id":1,"error":{"code":1,"message":"","data":{"mcphost/fault":"overloaded"}}}\n')
        assert isinstance(answer.exception(), NeverStarted)
        stages.start(1 + 64 * CELLS)

    uvloop.run(with_process(check))


def test_a_finished_call_whose_reply_waits_to_be_read_is_not_timed_out():
    async def check(link, theirs):
        stages = StageWriter(theirs)
        finished, running = (link.request("tools/call", {}, 0.01, None, "someone") for _ in range(2))
        stages.start(1)
        stages.finish(1)
        stages.start(2)
        with pytest.raises(PluginFailure, match="timed out"):
            await running
        link.data_received(b'{"id":1,"result":7}\n')
        assert bytes(await finished) == b"7"

    uvloop.run(with_process(check))


def test_a_reply_stuck_in_a_silent_process_that_is_retiring_gets_no_extra_time():
    async def check(link, theirs):
        link.expect_heartbeats(False)
        stages, stuck = StageWriter(theirs), link.request("tools/call", {}, 0.01, None, "someone")
        stages.start(1)
        stages.finish(1)
        with pytest.raises(PluginFailure, match="timed out"):
            await asyncio.wait_for(stuck, DELIVERY_SECONDS / 2)

    uvloop.run(with_process(check))


@pytest.mark.parametrize(
    "template",
    [
        b'{"method":"notifications/progress","params":{"progressToken":1,"more":%s}}',
        b'{"method":"mcphost/log","params":{"fields":%s}}',
        b'{"id":9,"method":"ping","params":%s}',
        b'{"id":1,"error":{"code":1,"message":"no","data":%s}}',
    ],
)
@pytest.mark.parametrize(("value", "count"), [(b"{},", 300_000), (b"9" * 4000 + b",", 600)], ids=["many", "long"])
def test_large_members_other_than_a_result_are_never_decoded(template, value, count):
    line = template % (b"[" + value * count + b"{}]")

    async def check(link, _):
        observer = Mock()
        answer = link.request("tools/call", {}, 60, observer)
        tracemalloc.start()
        try:
            link.line_received(line)
            assert tracemalloc.get_traced_memory()[1] < 5 * len(line)  # decoded, it takes over 20 times its size
        finally:
            tracemalloc.stop()
        assert not (observer.called or link.is_closing)
        assert answer.exception().cause == "no" if b"error" in template else not answer.done()

    uvloop.run(with_process(check))
