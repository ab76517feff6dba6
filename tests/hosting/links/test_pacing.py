"""When a plugin's long line waits for its turn."""

import asyncio
import socket

import pytest

from mcphost.hosting.links.pacing import PROMPT_LINE_BYTES, Pacer


@pytest.mark.parametrize(("callers", "waits"), [(["a"], True), (["a", "a", None], True), (["a", "b"], False)])
def test_a_long_line_waits_unless_another_callers_answer_is_behind_it(callers, waits):
    async def check():
        ours, theirs = socket.socketpair()
        with theirs:
            stream, _ = await asyncio.get_running_loop().connect_accepted_socket(asyncio.Protocol, ours)
            Pacer(print, lambda: callers).charge(stream, 0, b"", PROMPT_LINE_BYTES + 1)
            assert stream.is_reading() != waits
            stream.close()

    asyncio.run(check())
