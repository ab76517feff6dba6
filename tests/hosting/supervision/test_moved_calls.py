"""A call that never started goes to the replacement of a failed process, and no handler runs twice."""

import pytest

from tests.support.server import Server
from tests.support.supervision import FAULTY, hold, in_background, printed, release, text_of

PLUGIN = (
    FAULTY
    + """
def block_until(ctx, name):
    print("blocking", name)
    while not (ctx.data_dir / name).exists():
        time.sleep(0.01)

@plugin.tool(timeout=0.3)
async def block(name: str, ctx: Context):
    block_until(ctx, name)

@plugin.tool
async def exit_with_a_call_unread():
    import select
    print("blocking")
    select.select([CHANNEL], [], [])
    while b"tools/call" not in socket.socket(fileno=os.dup(CHANNEL)).recv(65536, socket.MSG_PEEK):
        time.sleep(0.01)
    os._exit(3)

import socket

@plugin.tool(timeout=0.3)
async def once(name: str) -> int:
    print("ran", name)
    return os.getpid()

@plugin.tool
async def block_and_log(ctx: Context):
    for _ in range(2):
        time.sleep(1.4)  # long enough for a heartbeat
        ctx.log.info("still here")
"""
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("moves"), {"faulty": PLUGIN}) as running:
        yield running


def test_a_call_sent_to_a_blocked_process_runs_once_in_the_replacement(server):
    client = server.client()
    before, neighbour = client.text("pid"), hold(server, "neighbour")
    assert client.call("block", name="unblock").status_code == 500
    assert client.text("once", name="after") == client.text("pid") != before

    # The old process now reads the call that was moved, and finishes the one that had started.
    release(server, "faulty", "unblock")
    release(server, "faulty", "neighbour")
    assert text_of(neighbour.result()) == before
    server.wait_for_log("plugin_output", line="ran after")
    assert [printed(server).count(line) for line in ("ran after", "holding neighbour")] == [1, 1]


def test_a_call_that_a_dying_process_never_read_is_moved(server):
    client = server.client()
    before, dying = client.text("pid"), in_background(server.client().call, "exit_with_a_call_unread")
    server.wait_for_log("plugin_output", line="blocking")
    assert client.text("once", name="unread") != before
    assert dying.result().status_code == 500


def test_heartbeats_that_pile_up_behind_a_handler_do_no_harm(serve):
    server = serve({"faulty": PLUGIN})
    assert server.client().call("block_and_log").status_code == 200
    server.client().text("pid")
    server.stop()
    assert not [record for record in server.log if record["event"] in ("incident", "plugin_output")]
