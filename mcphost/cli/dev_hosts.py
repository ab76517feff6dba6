"""The throw-away state of `mcphost dev`, which `mcphost call` finds by the state folder that it stands in for."""

import contextlib
import hashlib
import json
import os
import stat
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mcphost.atomic_file import replace_file
from mcphost.operations.control import NoService
from mcphost.operations.status import Status

_DEVELOPED = "developed.json"


@contextlib.contextmanager
def throw_away_state(state_dir: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_prefix(state_dir)) as folder:
        yield Path(folder)


def announce(state: Path, plugins: Iterable[str]) -> None:
    """Say which plugins are served from PATH. The tools of all others are still called on the real state."""
    replace_file(state / _DEVELOPED, json.dumps(list(plugins)).encode())


class DevCopy(NamedTuple):
    state: Path
    plugin: str


def dev_states(state_dir: Path) -> Iterator[Path]:
    """Those of each `mcphost dev` that stands in for `state_dir`, or did until it was killed."""
    for state in Path(tempfile.gettempdir()).glob(f"{_prefix(state_dir)}*"):
        with contextlib.suppress(FileNotFoundError):
            found = state.lstat()
            if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid():  # Any user can make a folder there.
                yield state


async def dev_copies(tool: str, state_dir: Path) -> AsyncIterator[DevCopy]:
    """One for each running `mcphost dev` whose PATH has `tool`."""
    for state in dev_states(state_dir):
        with contextlib.suppress(FileNotFoundError, NoService):
            developed = json.loads((state / _DEVELOPED).read_bytes())
            [host] = await Status().ask(state, every_host=False)
            for plugin in host.plugins:
                if plugin.name in developed and tool in plugin.tools:
                    yield DevCopy(state, plugin.name)


def _prefix(state_dir: Path) -> str:
    return f"mcphost-{hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()[:6]}-"
