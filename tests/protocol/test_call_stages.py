"""The host knows how far each call has got, and can stop one that has not started."""

import socket
from itertools import islice

import pytest

from mcphost.protocol.call_stages import (
    CELLS,
    FINISHED,
    RUNNING,
    UNREAD,
    CallWithdrawn,
    StageReader,
    StageWriter,
    request_ids,
)


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        return StageReader(ours.fileno()), StageWriter(theirs)


@pytest.mark.parametrize("first", [1, CELLS - 1, 63 * CELLS + 5, 2**40 + 5])
def test_what_one_call_left_in_a_cell_says_nothing_about_the_next(ends, first):
    host, plugin = ends
    host.withdraw(first)
    with pytest.raises(CallWithdrawn):
        plugin.start(first)
    plugin.finish(first)
    assert [host.snapshot()(each) for each in (first, first + CELLS)] == [FINISHED, UNREAD]
    plugin.start(first + CELLS)
    assert host.snapshot()(first + CELLS) == RUNNING


def test_no_id_shares_a_cell_with_a_request_in_flight():
    in_flight = set()
    for identifier in islice(request_ids(in_flight), 3 * CELLS):
        if identifier % CELLS in (7, 8, CELLS - 1):
            in_flight.add(identifier)
    assert in_flight == {7, 8, CELLS - 1}
