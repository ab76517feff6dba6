"""Moving many small requests through the host together, a stage at a time.

A processor runs a short stretch of Python far faster when it has just run the same stretch, probably since it then
predicts the interpreter's branches. The whole path of a call is too long for that, so requests that come together wait
for each other between stages. That serves about a quarter more calls a second.

A request skips these waits if no other is open. A stream counts as open, and beside it each wait is an empty turn of
the loop.
"""

import types
from collections.abc import Generator


@types.coroutine
def next_stage() -> Generator[None, None, None]:
    """Let the others finish this stage. It is `asyncio.sleep(0)` with one frame less."""
    yield
