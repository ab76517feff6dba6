"""Hosts that share a state folder share plugins' data, so only one of them at a time may run an exclusive plugin."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path

from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.process.plugin_process import PluginProcess


@contextlib.contextmanager
def starting_alone(process: PluginProcess, state_dir: Path) -> Iterator[None]:
    """Start the lifespan of `process` inside this. Other hosts are kept out until that lifespan has ended."""
    (folder := state_dir / "exclusive").mkdir(mode=0o700, exist_ok=True)
    lock = (folder / process.spec.name).open("wb")
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PluginFailure(
                f"it is exclusive, and another host on the state in {state_dir} runs it; "
                "serve it from one host alone (see docs/scaling.md)"
            ) from None
        yield
    finally:
        process.lifespan_ended.add_done_callback(lambda _: lock.close())
